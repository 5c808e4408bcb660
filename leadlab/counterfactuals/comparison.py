"""`compare`: policies against the status quo, with intervals."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any, Protocol

import numpy as np
import pandas as pd

from leadlab.arrays import Floats
from leadlab.counterfactuals.experiment import Arm, Experiment, Model
from leadlab.counterfactuals.frames import (
    LEAST,
    MOST,
    assumptions_frame,
    crossed_frame,
    differences_frame,
    empty_signal_frame,
    equilibria_frame,
    paths_frame,
    segments_frame,
    summary_columns,
)
from leadlab.counterfactuals.outcomes import (
    FLOWS,
    METRICS,
    NEED_HIRES,
    SALES_PER_LEAD,
    check_segments,
)
from leadlab.counterfactuals.scenarios import (
    DEFAULT_SCENARIOS,
    STATUS_QUO,
    Scenario,
    ScenarioLike,
    as_scenario,
    read_scenarios,
)
from leadlab.counterfactuals.status_quo import check_frame, misfit_notes
from leadlab.errors import ConvergenceError, InputError
from leadlab.estimation.design.specification import as_names
from leadlab.limits import require
from leadlab.plain_settings import whole_number
from leadlab.tasks import Client
from leadlab.threads import serial_blas


class Models(Protocol):
    @property
    def fits(self) -> Mapping[str, Model]: ...


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """95% intervals count the parameters' uncertainty, the effects' posterior and simulation noise."""

    table: pd.DataFrame  # the levels of the scenarios that were asked for
    levels: pd.DataFrame  # with the status quo, and the Monte Carlo error
    differences: pd.DataFrame  # from the status quo, paired by run
    segments: pd.DataFrame
    sales: pd.DataFrame  # the share of leads with each number of sales
    demand: pd.DataFrame  # where the status quo's purchases go
    equilibria: pd.DataFrame
    paths: pd.DataFrame  # the tatonnement at the estimates, from both sides
    check: pd.DataFrame  # the replayed status quo against the log
    empty_signal: pd.DataFrame  # "no-signal" less "hide", whenever "hide" is compared
    assumptions: pd.DataFrame
    notes: tuple[str, ...]
    runs: int
    seed: int

    def summary(self) -> str:
        return "\n".join([self._overview().to_string(), "", *self.notes])

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return self._overview().to_html()

    def _overview(self) -> pd.DataFrame:
        keys = ["market", "scenario", "metric"]
        changes = self.differences[[*keys, "relative", "probability_better"]]
        shown = self.table.merge(changes, how="left", on=keys).set_index(keys)
        return shown.map(
            lambda value: "" if np.isnan(value) else f"{value:,.{0 if abs(value) >= 1000 else 3}f}"
        )


def compare(
    fit: Model | Models,
    scenarios: ScenarioLike | Iterable[ScenarioLike] = DEFAULT_SCENARIOS,
    runs: int = 50,
    seed: int = 0,
    by: str | Sequence[str] | None = None,
    client: Client | None = None,
) -> Comparison:
    """Replay the log under each scenario, in equilibrium.

    Args:
        fit: From `fit_market`, for one market or several.
        scenarios: Names, lines such as "be-first, cap=3", dicts of settings, or `Scenario`s.
        runs: Each run draws the parameters, the effects and the shocks once, for all scenarios.
        seed: Fixes every draw.
        by: Columns of the log, or "regime", by whose values outcomes are also given.
        client: A Dask client to spread the runs over.
    """
    runs, seed = read_runs(runs, seed)
    models, columns = models_of(fit), as_names("by", by)
    chosen = scenarios_for(models, scenarios, whole_log=hasattr(fit, "fits"))
    for model in models:
        check_segments(columns, model.market.rows)
    with serial_blas():
        return joined([_compare_market(model, chosen, runs, seed, columns, client) for model in models])


def read_runs(runs: int, seed: int) -> tuple[int, int]:
    require("runs", whole_number("runs", runs, least=1))
    return int(runs), whole_number("seed", seed, least=0)


def models_of(fit: Model | Models) -> list[Model]:
    models: list[Any] = list(fit.fits.values()) if hasattr(fit, "fits") else [fit]
    if not models or not all(hasattr(model, "price_rule") for model in models):
        raise InputError(f"Policies are replayed on the result of fit_market, not on a {type(fit).__name__}.")
    return models


def scenarios_for(
    models: Sequence[Model], items: ScenarioLike | Iterable[ScenarioLike], whole_log: bool = False
) -> tuple[Scenario, ...]:
    """Scenarios that these markets can replay. One market of several may lack a value that others have."""
    scenarios = read_scenarios(items, None, min(model.market.lifetime for model in models))
    for scenario in (each for each in scenarios if each.show_where):
        for model in models:
            scenario.shown(model.market.rows.head(0))
            if moving := [rule.column for rule in model.history if rule.column in scenario.show_where]:
                raise InputError(
                    f"show_where of {scenario.name!r} uses {moving[0]!r}, which a replay changes. "
                    "Use a fixed trait instead."
                )
        if whole_log or "market" not in models[0].market.rows:
            scenario.check(
                pd.concat([model.market.rows[list(scenario.show_where)] for model in models]), np.inf
            )
    return scenarios


def joined(comparisons: Sequence[Comparison]) -> Comparison:
    """Several markets' comparisons as one."""
    if len(comparisons) == 1:
        return comparisons[0]
    frames: dict[str, Any] = {
        each.name: pd.concat([getattr(part, each.name) for part in comparisons], ignore_index=True)
        for each in fields(Comparison)
        if each.type is pd.DataFrame
    }
    notes = tuple(f"{part.table['market'].iloc[0]}: {note}" for part in comparisons for note in part.notes)
    return Comparison(**frames, notes=notes, runs=comparisons[0].runs, seed=comparisons[0].seed)


def _compare_market(
    model: Model,
    scenarios: Sequence[Scenario],
    runs: int,
    seed: int,
    by: Sequence[str],
    client: Client | None,
) -> Comparison:
    experiment = Experiment(model, seed, by)
    others = experiment.arms([each for each in scenarios if each.name != STATUS_QUO])
    arms, meter = [experiment.status_quo, *others], experiment.meter
    names = [arm.scenario.name for arm in arms]
    few = []
    if "hide" in names and "no-signal" not in names:
        with suppress(ConvergenceError):
            few.append(experiment.arm(as_scenario("no-signal"), False))
    by_run = experiment.results(others, range(runs), client, few)

    def stacked(part: str) -> Floats:
        return np.array([[getattr(result, part) for result in run[: len(arms)]] for run in by_run])

    metrics, distributions = stacked("metrics"), stacked("distribution")
    whole = metrics[:, :, 0]
    measured = np.isfinite(whole[:, 0]).all(axis=0) & (
        meter.hiring is not None or ~np.isin(METRICS, NEED_HIRES)
    )
    reported = [metric for metric, known in zip(METRICS, np.ravel(measured), strict=True) if known]

    def finish(frame: pd.DataFrame) -> pd.DataFrame:
        frame = frame[frame["metric"].isin(reported)] if "metric" in frame else frame
        return frame.reset_index(drop=True).assign(market=model.market.name)[["market", *frame.columns]]

    levels = finish(
        crossed_frame({"scenario": names, "metric": METRICS}, **summary_columns("value", whole, LEAST, MOST))
    )
    asked = pd.concat([levels[levels["scenario"] == each.name] for each in scenarios], ignore_index=True)
    profiles = np.array([run[0].profile for run in by_run if run[0].profile is not None])
    check = check_frame(model.market, meter, whole[:, 0], distributions[:, 0], profiles)
    sales = crossed_frame(
        {"scenario": names, "sales": SALES_PER_LEAD}, **summary_columns("share", distributions, 0, 1)
    )
    demand = crossed_frame(
        {"scenario": names[1:], "flow": FLOWS}, **summary_columns("purchases", stacked("flows")[:, 1:], 0)
    )
    return Comparison(
        table=asked.drop(columns="mc_error"),
        levels=levels,
        differences=finish(differences_frame(names[1:], whole[:, 1:], whole[:, :1])),
        segments=finish(segments_frame(experiment, names, metrics[:, :, 1:])),
        sales=finish(sales),
        demand=finish(demand),
        equilibria=finish(equilibria_frame(arms, by_run)),
        paths=finish(paths_frame(arms)),
        check=finish(check),
        empty_signal=finish(empty_signal_frame([*names, *(arm.scenario.name for arm in few)], by_run)),
        assumptions=finish(assumptions_frame(model, arms)),
        notes=(
            *misfit_notes(check),
            *_notes(model, arms, stacked("price_slope")[:, 0], reported),
            *meter.notes,
        ),
        runs=runs,
        seed=seed,
    )


def _notes(model: Model, arms: Sequence[Arm], price_slopes: Floats, reported: Sequence[str]) -> list[str]:
    notes = [
        f"Scenario {arm.scenario.name!r} has several equilibria: P settles at "
        f"{arm.sides[0].rates.round(4)} from below and {arm.sides[1].rates.round(4)} from above. "
        "The one nearer the log's is reported."
        for arm in arms
        if not arm.unique
    ]
    notes += [
        f"Scenario {arm.scenario.name!r} shows its signal on none of this market's views."
        for arm in arms
        if arm.scenario.partial and not arm.policy.shown.any()
    ]
    if len(price_slopes) == 1:
        notes.append("One run gives no intervals. Ask for more runs.")
    if "agent_surplus" not in reported:
        notes.append("Agents' surplus is not reported: the price coefficient is not negative.")
    elif (price_slopes >= 0).any():
        notes.append(
            "The price coefficient is not clearly negative, so price changes and the level of agents' "
            "surplus are poorly determined. Relative changes in surplus do not depend on it."
        )
    if model.closing is not None and "closed_deals" not in reported:
        notes += model.closing.notes
    if model.history:
        notes.append(f"Recomputed in each replay: {'; '.join(rule.describe() for rule in model.history)}.")
    return [*notes, *model.price_rule.describe()]
