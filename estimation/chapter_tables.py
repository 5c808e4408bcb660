"""The analogue of each table of the chapter. Every function returns its table in the format asked for."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from leadlab.counterfactuals.comparison import Comparison, compare
from leadlab.errors import InputError
from leadlab.estimation.closing import Closing
from leadlab.estimation.descriptive.effects import partial_effects, utility_dispersion
from leadlab.estimation.descriptive.logit import CAUTION, descriptive_logit, later_purchases
from leadlab.estimation.descriptive.summary import rates_by_regime, summary_statistics
from leadlab.estimation.marketplace import MarketFit, fit_arrays
from leadlab.estimation.results.estimates import Estimates
from leadlab.reports.markup import Table, format_table
from leadlab.reports.tables import model_table
from leadlab.simulation.validation import thesis_bias

Formatted = Callable[[str], Table]


@dataclass(frozen=True, eq=False)
class Chapter:
    fits: dict[str, MarketFit]
    runs: int = 50
    seed: int = 0
    length_column: str | None = None  # the characters with which a customer described the lead

    @cached_property
    def comparison(self) -> Comparison:
        return compare(self, ["display", "hide", "hide-pessimistic"], self.runs, self.seed)

    @property
    def closing(self) -> Closing:
        closing = next(iter(self.fits.values())).closing
        if closing is None or closing.choice is None:
            raise InputError(" ".join(closing.notes) if closing else "The log has no `hired` column.")
        return closing

    def stacked(self, make: Callable[[MarketFit], pd.DataFrame]) -> pd.DataFrame:
        return pd.concat({name: make(fit) for name, fit in self.fits.items()}, names=["market"]).reset_index()

    def by_market(self, make: Callable[[MarketFit], dict[str, float]]) -> pd.DataFrame:
        return pd.DataFrame([{"market": name, **make(fit)} for name, fit in self.fits.items()])


def _plain(frame: pd.DataFrame, note: str = "") -> Formatted:
    return lambda format: format_table(frame, format, note=note)


def unavailable(reason: str) -> Formatted:
    return _plain(pd.DataFrame({"Not available": [reason]}))


def _models(fits: dict[str, Estimates], *, likelihood: bool = False, note: str = "") -> Formatted:
    """Weekday effects are left out, as in the thesis."""
    terms = dict.fromkeys(
        t for fit in fits.values() for t in fit.params.index if not t.startswith("weekday[")
    )
    return lambda format: model_table(fits, format, terms=list(terms), likelihood=likelihood, note=note)


def summary(chapter: Chapter) -> Formatted:
    columns = {name: summary_statistics(fit.market) for name, fit in chapter.fits.items()}
    frame = pd.DataFrame(
        {name: [int(v) if v % 1 == 0 else v for v in each] for name, each in columns.items()}, dtype=object
    )
    frame.insert(0, "", next(iter(columns.values())).index)
    return _plain(frame)


def descriptive_logits(chapter: Chapter) -> Formatted:
    fits: dict[str, Estimates] = {
        f"{name}, {label} later purchases": descriptive_logit(fit, future=label == "with")
        for name, fit in chapter.fits.items()
        for label in ("with", "without")
    }
    return _models(fits, likelihood=True, note=CAUTION)


def purchase_rates(chapter: Chapter) -> Formatted:
    return _plain(
        chapter.stacked(lambda fit: rates_by_regime(fit.market)), "Regime 0 precedes the intervention."
    )


def views_curve(chapter: Chapter) -> Formatted:
    def row(fit: MarketFit) -> dict[str, float]:
        market, beliefs = fit.market, fit.beliefs
        errors = np.sqrt(np.diag(beliefs.curve_covariance)) * [beliefs.n0, beliefs.decay]
        predicted = beliefs.future_competition(market.age, market.regime)
        whole = market.ends_in_log[market.lead]
        return {
            "n0": beliefs.n0,
            "n0_std_error": errors[0],
            "decay": beliefs.decay,
            "decay_std_error": errors[1],
            "correlation": np.corrcoef(predicted[whole], later_purchases(market)[whole])[0, 1],
        }

    return _plain(
        chapter.by_market(row), "The correlation is between predicted and realised future competition."
    )


def structural_estimates(chapter: Chapter) -> Formatted:
    exact = all(fit.estimator != "integrated" for fit in chapter.fits.values())
    return _models(dict(chapter.fits), likelihood=exact)


def estimator_bias(chapter: Chapter) -> Formatted:
    frames = [thesis_bias(fit, seed=chapter.seed) for fit in chapter.fits.values()]
    return _plain(pd.concat(frames), "On markets simulated with each log's own visits.")


def behaviour(chapter: Chapter) -> Formatted:
    return _plain(
        chapter.stacked(lambda fit: partial_effects(fit, seed=chapter.seed)),
        "Relative changes in the chance of a purchase, for one more competitor or prices 20% higher.",
    )


def control_function(chapter: Chapter) -> Formatted:
    fits = {
        name: fit_arrays(fit.market, replace(fit.settings, control_function=True), closing=False).robustness
        for name, fit in chapter.fits.items()
    }
    return _models({name: fit for name, fit in fits.items() if fit is not None})


def _outcomes(chapter: Chapter, metrics: list[str]) -> pd.DataFrame:
    keys, comparison = ["market", "scenario", "metric"], chapter.comparison
    ratios = comparison.differences.set_index(keys)[["relative", "relative_low", "relative_high"]] + 1
    table = comparison.table.join(ratios.set_axis(["ratio", "ratio_low", "ratio_high"], axis=1), on=keys)
    return table[table["metric"].isin(metrics)]


def hiding(chapter: Chapter) -> Formatted:
    return _plain(_outcomes(chapter, ["congestion", "wasted_leads", "revenue"]), "Ratios are to display.")


def dispersion(chapter: Chapter) -> Formatted:
    def row(fit: MarketFit) -> dict[str, float]:
        moments = {str(name): value for name, value in utility_dispersion(fit, seed=chapter.seed).items()}
        if chapter.length_column is None:
            return moments
        lengths = fit.market.rows[chapter.length_column].iloc[fit.market.first_row]
        if not pd.api.types.is_numeric_dtype(lengths):
            lengths = lengths.astype("string").str.len().fillna(0)
        return moments | {"median_characters": lengths.median(), "mean_characters": lengths.mean()}

    return _plain(chapter.by_market(row))


def closing_chances(chapter: Chapter) -> Formatted:
    return _plain(chapter.closing.table, " ".join(chapter.closing.notes))


def closed_deals(chapter: Chapter) -> Formatted:
    note = " ".join(["Ratios are to display.", *chapter.closing.notes])
    return _plain(_outcomes(chapter, ["closed_deals"]), note)


def closing_estimates(chapter: Chapter) -> Formatted:
    assert chapter.closing.choice is not None
    return _models({"closing model": chapter.closing.choice}, likelihood=True)


def feedback(chapter: Chapter) -> Formatted:
    def shares(fit: MarketFit) -> pd.DataFrame:
        if "hired" not in fit.market.rows:
            raise InputError("The log has no `hired` column.")
        known = fit.market.rows["hired"].notna()[fit.market.purchased]
        leads = known.groupby(fit.market.lead[fit.market.purchased]).agg(buyers="size", complete="all")
        return leads.groupby("buyers")["complete"].agg(leads="size", share_with_full_feedback="mean")

    return _plain(chapter.stacked(shares))


TABLES: dict[str, tuple[str, Callable[[Chapter], Formatted]]] = {
    "table_a_1": ("Summary statistics", summary),
    "table_1_1": ("Descriptive logits", descriptive_logits),
    "table_1_2": ("Purchases per view, by pricing regime", purchase_rates),
    "table_a_4": ("The curve of views to come", views_curve),
    "table_1_3": ("Structural estimates", structural_estimates),
    "table_1_3_bias": ("The thesis estimator's bias on this design", estimator_bias),
    "table_1_4": ("Average relative partial effects and price elasticities", behaviour),
    "table_1_5": ("Estimates with the control function", control_function),
    "table_1_6": ("Hiding the count", hiding),
    "table_1_7": ("Dispersion of utility", dispersion),
    "table_1_8": ("The chance of a deal, by number of buyers", closing_chances),
    "table_1_9": ("Closed deals", closed_deals),
    "table_a_5": ("The closing model", closing_estimates),
    "table_a_6": ("Leads with feedback from every buyer", feedback),
}
