"""All that a report says about one market, without its rows: small enough to save or to send."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import pandas as pd

from leadlab.counterfactuals.comparison import Comparison
from leadlab.counterfactuals.scenarios import STATUS_QUO
from leadlab.counterfactuals.search import Search
from leadlab.errors import InputError
from leadlab.estimation.beliefs import Beliefs, unseen_share
from leadlab.estimation.descriptive.effects import partial_effects
from leadlab.estimation.descriptive.summary import age_profile, summary_statistics
from leadlab.estimation.marketplace import MarketFit
from leadlab.estimation.results.estimates import Estimates
from leadlab.reports.changes import Change, changes_of
from leadlab.simulation.validation import Validation, thesis_bias


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Findings:
    market: str
    period: tuple[str, str]  # the first and last days viewed
    interventions: tuple[str, ...]
    statistics: "pd.Series[float]"
    estimator: str
    seed: int
    covariates: str
    estimates: Estimates
    method: dict[str, str]
    instrumented: tuple[str, ...]  # the endogenous columns of the main fit
    weak_instruments: bool  # of the main fit, or else of the robustness check
    instruments: dict[str, pd.DataFrame | str]
    robustness: pd.DataFrame | None  # the estimates with the thesis's control function
    beliefs: Beliefs
    unseen_share: float  # purchases that the log omits, for each one that it holds
    ages: pd.DataFrame
    effects: pd.DataFrame
    comparison: Comparison
    closing: pd.DataFrame | None = None
    closing_notes: tuple[str, ...] = ()
    search: Search | None = None
    recovery: pd.DataFrame | None = None  # each estimator's bias and coverage on this market's design
    held_out: pd.DataFrame | None = None
    validation_notes: tuple[str, ...] = ()
    bootstrap: pd.DataFrame | None = None

    @cached_property
    def changes(self) -> dict[str, dict[str, Change]]:
        """By policy and then by metric, against the status quo."""
        return changes_of(self.comparison)

    @cached_property
    def today(self) -> dict[str, dict[str, Any]]:
        """The replayed status quo's row of `Comparison.levels`, by metric."""
        levels = self.comparison.levels
        rows = levels[levels["scenario"] == STATUS_QUO]
        return {row["metric"]: {str(k): v for k, v in row.items()} for row in rows.to_dict("records")}

    @property
    def reach(self) -> str:
        """The metric that says how well customers are served."""
        return "closed_deals" if "closed_deals" in self.today else "wasted_leads"

    def __repr__(self) -> str:
        return (
            f"Findings(market={self.market!r}, estimator={self.estimator!r}, policies={list(self.changes)})"
        )


def gather_findings(
    fit: MarketFit,
    comparison: Comparison,
    *,
    search: Search | None = None,
    validation: Validation | None = None,
    bootstrap: Estimates | None = None,
    seed: int = 0,
) -> Findings:
    """`comparison` may hold other markets too. A `thesis` fit's bias is measured if `validation` lacks it."""
    if not isinstance(fit, MarketFit):
        raise InputError(
            "gather_findings takes one market's fit. For several, call it on each of `fit.fits`."
        )
    market, closing = fit.market, fit.closing
    recovery = None if validation is None else _rows_of(validation.recovery, market.name)
    if fit.estimator == "thesis" and (recovery is None or "thesis" not in set(recovery["estimator"])):
        recovery = pd.concat([recovery, thesis_bias(fit, seed=seed)], ignore_index=True)
    control, viewed = (fit.robustness or fit.choice).control, market.rows["viewed_at"]
    return Findings(
        market=market.name,
        period=(f"{viewed.min():%Y-%m-%d}", f"{viewed.max():%Y-%m-%d}"),
        interventions=tuple(f"{each:%Y-%m-%d %H:%M}".removesuffix(" 00:00") for each in market.interventions),
        statistics=summary_statistics(market),
        estimator=fit.estimator,
        seed=fit.settings.seed,
        covariates=fit.settings.covariates,
        estimates=Estimates(**{each.name: getattr(fit, each.name) for each in fields(Estimates)}),
        method={"Estimator": f"{fit.estimator}: {fit.choice.method}", **fit.facts()},
        instrumented=fit.settings.endogenous,
        weak_instruments=control is not None and control.weak,
        instruments=fit.details(),
        robustness=None if fit.robustness is None else fit.robustness.table,
        beliefs=fit.beliefs,
        unseen_share=unseen_share(market),
        ages=age_profile(market),
        effects=partial_effects(fit, seed=seed),
        comparison=_only(comparison, market.name),
        closing=None if closing is None else closing.table[closing.table["market"] == market.name],
        closing_notes=() if closing is None else closing.notes,
        search=search,
        recovery=recovery,
        held_out=None if validation is None else _rows_of(validation.held_out, market.name),
        validation_notes=()
        if validation is None
        else _notes_of(validation.notes, market.name, set(validation.recovery["market"])),
        bootstrap=None if bootstrap is None else bootstrap.table,
    )


def _rows_of(frame: pd.DataFrame, market: str) -> pd.DataFrame:
    return frame[frame["market"] == market].reset_index(drop=True)


def _only(comparison: Comparison, market: str) -> Comparison:
    markets = set(comparison.levels["market"])
    if market not in markets:
        raise InputError(
            f"The comparison has no market {market!r}. Pass the result of compare() on this fit."
        )
    if len(markets) == 1:
        return comparison
    parts = {each.name: getattr(comparison, each.name) for each in fields(comparison)}
    frames: dict[str, Any] = {k: _rows_of(v, market) for k, v in parts.items() if isinstance(v, pd.DataFrame)}
    return replace(comparison, **frames, notes=_notes_of(comparison.notes, market, markets))


def _notes_of(notes: tuple[str, ...], market: str, markets: set[str]) -> tuple[str, ...]:
    """In a result for several markets, each note starts with its market's name."""
    if len(markets) == 1:
        return notes
    own, longer = f"{market}: ", tuple(f"{name}: " for name in markets if len(name) > len(market))
    return tuple(n.removeprefix(own) for n in notes if n.startswith(own) and not n.startswith(longer))
