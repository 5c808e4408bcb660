"""The tables of a comparison, from the arrays of its runs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from leadlab.arrays import Floats
from leadlab.counterfactuals.experiment import Arm, Experiment, Model, Result
from leadlab.counterfactuals.intervals import OverRuns, ratio
from leadlab.counterfactuals.outcomes import (
    LOWER_IS_BETTER,
    METRICS,
    SHARES,
)
from leadlab.counterfactuals.scenarios import (
    HIDDEN_PRICES,
)

_SURPLUS = METRICS.index("agent_surplus")
LEAST = np.where(np.arange(len(METRICS)) == _SURPLUS, -np.inf, 0.0)
MOST = np.where(np.isin(METRICS, SHARES), 1.0, np.inf)
_BETTER = np.where(np.isin(METRICS, LOWER_IS_BETTER), -1.0, 1.0)


def crossed_frame(axes: Mapping[str, Sequence[Any]], **columns: Any) -> pd.DataFrame:
    """One row for each combination of the axes, from arrays of that shape."""
    shape = [len(labels) for labels in axes.values()]
    positions = np.indices(shape).reshape(len(shape), -1)
    keys = {name: np.asarray(axes[name])[each] for name, each in zip(axes, positions, strict=True)}
    return pd.DataFrame(
        keys | {name: np.broadcast_to(values, shape).ravel() for name, values in columns.items()}
    )


def summary_columns(name: str, values: Floats, *bounds: Floats | float) -> dict[str, Floats]:
    over = OverRuns.of(values)
    low, high = over.interval(*bounds)
    return {name: over.mean, "ci_low": low, "ci_high": high, "mc_error": over.monte_carlo_error}


def differences_frame(names: Sequence[str], values: Floats, baseline: Floats) -> pd.DataFrame:
    relative = OverRuns.of(ratio(values - baseline, np.abs(baseline)))
    low, high = relative.interval(np.where(LEAST == 0, -1, -np.inf))
    return crossed_frame(
        {"scenario": np.array(names, str).tolist(), "metric": METRICS},
        **summary_columns("difference", values - baseline),
        relative=relative.mean,
        relative_low=low,
        relative_high=high,
        probability_better=OverRuns.of(_BETTER * (values - baseline)).chance_positive,
    )


def segments_frame(experiment: Experiment, names: Sequence[str], metrics: Floats) -> pd.DataFrame:
    pairs = [(each.column, label) for each in experiment.meter.groupings for label in each.labels]
    change = OverRuns.of(metrics - metrics[:, :1])
    low, high = change.interval()
    frame = crossed_frame(
        {"scenario": names, "column": [column for column, _ in pairs], "metric": METRICS},
        segment=np.array([label for _, label in pairs], str)[:, None],
        **summary_columns("value", metrics, LEAST, MOST),
        difference=change.mean,
        difference_low=low,
        difference_high=high,
    )
    frame.insert(2, "segment", frame.pop("segment"))
    return frame.dropna(subset="value")


def empty_signal_frame(names: list[str], by_run: list[list[Result]]) -> pd.DataFrame:
    complete = [run for run in by_run if len(run) == len(names)]
    if not {"hide", "no-signal"} <= set(names) or not complete:
        return differences_frame([], np.empty((1, 0, len(METRICS))), np.empty((1, 0, len(METRICS))))
    pair = [names.index("no-signal"), names.index("hide")]
    values = np.array([[run[k].metrics[0] for k in pair] for run in complete])
    return differences_frame(["no-signal"], values[:, :1], values[:, 1:])


def equilibria_frame(arms: Sequence[Arm], by_run: list[list[Result]]) -> pd.DataFrame:
    solved = [[run[k].equilibrium for run in by_run] for k in range(len(arms))]
    return crossed_frame(
        {"scenario": [arm.scenario.name for arm in arms], "regime": range(len(arms[0].slope))},
        rate=[np.mean([each.rates for each in runs], axis=0) for runs in solved],
        rate_from_below=[arm.sides[0].rates for arm in arms],
        rate_from_above=[arm.sides[-1].rates for arm in arms],
        residual=[np.max([np.abs(each.residual) for each in runs], axis=0) for runs in solved],
        tolerance=[np.max([each.tolerance for each in runs], axis=0) for runs in solved],
        replays=[[np.mean([len(each.beliefs) for each in runs])] for runs in solved],
        unique=[[arm.unique] for arm in arms],
    )


def paths_frame(arms: Sequence[Arm]) -> pd.DataFrame:
    records = [
        (arm.scenario.name, start, step, regime, belief, side.realised[step, regime])
        for arm in arms
        for start, side in zip(("below", "above"), arm.sides, strict=True)
        for (step, regime), belief in np.ndenumerate(side.beliefs)
    ]
    return pd.DataFrame(records, columns=["scenario", "start", "step", "regime", "belief", "realised"])


def assumptions_frame(model: Model, arms: Sequence[Arm]) -> pd.DataFrame:
    records = []
    for scenario in (arm.scenario for arm in arms):
        lines = [scenario.describe()]
        if scenario.hides or scenario.partial:
            moves = not model.price_rule.flat or scenario.price_per_sale
            treatment = HIDDEN_PRICES[scenario.hidden_prices] if moves else "prices do not depend on it"
            lines.append(f"Where the count is not shown, {treatment}.")
            lines.append(
                "Surplus values a purchase at the lead's true count, not at the count that was expected."
            )
        records += [(scenario.name, line) for line in lines]
    return pd.DataFrame(records, columns=["scenario", "assumption"])
