"""`optimize`: the best policy of a family for an objective, under constraints."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from leadlab.arrays import Bools, Floats
from leadlab.counterfactuals.comparison import (
    Comparison,
    Models,
    compare,
    models_of,
    read_runs,
    scenarios_for,
)
from leadlab.counterfactuals.experiment import Experiment, Model
from leadlab.counterfactuals.intervals import OverRuns, ratio
from leadlab.counterfactuals.outcomes import METRICS, NEED_HIRES
from leadlab.counterfactuals.scenarios import (
    NAMED,
    STATUS_QUO,
    Scenario,
    ScenarioLike,
    as_scenario,
    read_scenarios,
)
from leadlab.errors import InputError, unknown
from leadlab.limits import require
from leadlab.plain_settings import number, table
from leadlab.tasks import Client
from leadlab.threads import serial_blas

Family = Mapping[str, Any] | Iterable[ScenarioLike] | None
DEFAULT_FAMILY: dict[str, list[Any]] = {
    "disclosure": ["display", "coarse", "be-first", "hide"],
    "cap": [None, 3, 2],
    "price_change": [-0.2, -0.1, 0.0, 0.1],
}
_SCREENING_RUNS = 10
_DOUBT = 3.5  # Monte Carlo errors within which a candidate stays in the race
_FRESH = 1_000_003  # added to the seed, so that the winner meets new random numbers


@dataclass(frozen=True)
class Goal:
    """Bounds are ratios to the status quo: `at_least={"revenue": 0.98}` allows a fall of 2%."""

    metric: str
    maximize: bool
    at_least: Mapping[str, float]
    at_most: Mapping[str, float]

    @property
    def metrics(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([self.metric, *self.at_least, *self.at_most]))

    def describe(self) -> str:
        bounds = [f"{metric} at least {share:.1%}" for metric, share in self.at_least.items()]
        bounds += [f"{metric} at most {share:.1%}" for metric, share in self.at_most.items()]
        limits = f", with {' and '.join(bounds)} of the status quo" if bounds else ""
        return f"the {'highest' if self.maximize else 'lowest'} {self.metric}{limits}"

    def score(self, ratios: Floats) -> Floats:
        return np.asarray(ratios[..., METRICS.index(self.metric)] * (1 if self.maximize else -1))

    def slack(self, ratios: Floats) -> Floats:
        """How far each constraint is from binding, on a new last axis."""
        slacks = [ratios[..., METRICS.index(metric)] - share for metric, share in self.at_least.items()]
        slacks += [share - ratios[..., METRICS.index(metric)] for metric, share in self.at_most.items()]
        return np.stack(slacks or [np.ones(ratios.shape[:-1])], axis=-1)


@dataclass(frozen=True, eq=False, repr=False)
class Search:
    goal: Goal
    best: Scenario
    candidates: pd.DataFrame  # each metric as a ratio to the status quo
    frontier: pd.DataFrame  # the candidates that no other beats on both revenue and deals, by revenue
    confirmation: Comparison  # the winner on fresh random numbers, free of the luck that helped it win
    notes: tuple[str, ...]

    def summary(self) -> str:
        return "\n".join(
            [f"For {self.goal.describe()}: {self.best.name}", *self.notes, "", repr(self.confirmation)]
        )

    def __repr__(self) -> str:
        return self.summary()


def read_goal(
    maximize: str | None = None,
    minimize: str | None = None,
    at_least: Mapping[str, float] | None = None,
    at_most: Mapping[str, float] | None = None,
) -> Goal:
    """With nothing given: the most closed deals, with revenue down no more than 2%."""
    if maximize is not None and minimize is not None:
        raise InputError("Give one of maximize and minimize, and put the other under at_least or at_most.")
    if (maximize, minimize, at_least, at_most) == (None,) * 4:
        at_least = {"revenue": 0.98}
    metric = "closed_deals" if maximize is None and minimize is None else maximize or minimize
    if metric not in METRICS:
        raise unknown("objective", metric, METRICS)
    low, high = (
        {
            name: number(
                f"{name} in {place}, a ratio to the status quo such as 0.98,", share, least=0, most=100
            )
            for name, share in table(place, bounds or {}, METRICS).items()
        }
        for place, bounds in (("at_least", at_least), ("at_most", at_most))
    )
    return Goal(str(metric), minimize is None, low, high)


def read_family(
    family: Family = None, rows: pd.DataFrame | None = None, lifetime: float = 48.0
) -> tuple[Scenario, ...]:
    """A list of scenarios, or every combination of some levers' values, where "none" unsets a lever."""
    family = DEFAULT_FAMILY if family is None else family
    if isinstance(family, Mapping):
        options = {key: list(each) if _is_list(each) else [each] for key, each in family.items()}
        if empty := [key for key, values in options.items() if not values]:
            raise InputError(f"The family lists no values of {empty[0]}. Give at least one, or remove it.")
        require("scenarios", prod(map(len, options.values())), "the family")
        grid = (zip(options, values, strict=True) for values in product(*options.values()))
        settings = [
            {key: value for key, value in each if value is not None and value != "none"} for each in grid
        ]
        family = [as_scenario(each) for each in settings if _applies(each)] or list(
            map(as_scenario, settings)
        )
    return read_scenarios(family, rows, lifetime)


def optimize(
    fit: Model | Models,
    family: Family = None,
    *,
    maximize: str | None = None,
    minimize: str | None = None,
    at_least: Mapping[str, float] | None = None,
    at_most: Mapping[str, float] | None = None,
    runs: int = 50,
    seed: int = 0,
    client: Client | None = None,
) -> Search:
    """Screen every policy on a few runs, give the contenders all `runs`, and confirm the winner afresh.

    Args:
        fit: One market's fit.
        family: Levers and their values, such as {"disclosure": ["display", "hide"], "cap": [2, 3]}, or a list
            of scenarios. The status quo always competes.
        maximize, minimize: The metric to optimise.
        at_least, at_most: Bounds on the expected ratio of a metric to the status quo's.
        runs, seed, client: As in `compare`.
    """
    goal, (runs, seed) = read_goal(maximize, minimize, at_least, at_most), read_runs(runs, seed)
    model, *others = models_of(fit)
    if others:
        raise InputError("optimize searches one market at a time. Pass one of `fit.fits`.")
    scenarios = [
        s for s in scenarios_for([model], read_family(family, None, model.market.lifetime)) if s.levers
    ]
    hires = model.closing is not None and model.closing.odds(model.market) is not None
    if not hires and (needed := [metric for metric in goal.metrics if metric in NEED_HIRES]):
        reason = "The log has no `hired` column." if model.closing is None else " ".join(model.closing.notes)
        raise InputError(f"{needed[0]} cannot be optimised. {reason} Try minimize='wasted_leads'.")

    with serial_blas():
        ratios = _race(Experiment(model, seed, diagnose=False), scenarios, goal, runs, client)
    scenarios.insert(0, Scenario())
    mean = OverRuns.of(ratios).mean
    if missing := [metric for metric in goal.metrics if not np.isfinite(ratios[0, 0, METRICS.index(metric)])]:
        raise InputError(
            f"The status quo has no {missing[0]} to compare with in this market. Use another metric."
        )
    feasible, played = (goal.slack(mean) >= 0).all(axis=1), np.isfinite(ratios).any(axis=2).sum(axis=0)
    score = np.nan_to_num(goal.score(mean), nan=-np.inf)
    notes = []
    if feasible.any():
        best = max(np.flatnonzero(feasible), key=lambda k: (played[k], score[k]))
    else:
        best = np.argmax(np.nan_to_num(goal.slack(mean).min(axis=1), nan=-np.inf))
        notes.append("No policy of the family meets the constraints. The one that comes nearest is shown.")

    reach = "closed_deals" if hires else "wasted_leads"
    if not hires:
        notes.append("Without a closing model, the frontier sets revenue against wasted leads.")
    candidates = pd.DataFrame(mean, columns=list(METRICS)).dropna(axis=1, how="all")
    on_frontier = _undominated(
        mean[:, METRICS.index("revenue")], mean[:, METRICS.index(reach)] * (1 if hires else -1)
    )
    candidates = candidates.assign(feasible=np.ravel(feasible), on_frontier=on_frontier, runs=played)
    candidates.insert(0, "scenario", [each.name for each in scenarios])
    candidates.insert(0, "market", model.market.name)
    confirmation = compare(model, [STATUS_QUO, scenarios[best]], runs, seed + _FRESH, client=client)
    notes += _doubts(goal, confirmation) if feasible.any() else []
    frontier = candidates[on_frontier].sort_values("revenue", ignore_index=True)
    return Search(goal, scenarios[best], candidates, frontier, confirmation, tuple(notes))


def _race(
    experiment: Experiment, scenarios: Sequence[Scenario], goal: Goal, runs: int, client: Client | None
) -> Floats:
    """Ratios to the status quo, runs by candidates by metrics, and NaN once a candidate has dropped out."""
    arms = experiment.arms(scenarios)
    ratios = np.full((runs, 1 + len(arms), len(METRICS)), np.nan)
    racing, done = np.arange(1 + len(arms)), 0
    while done < runs:
        batch = range(done, min(max(_SCREENING_RUNS, 3 * done), runs))
        results = experiment.results([arms[k - 1] for k in racing[1:]], batch, client)
        values = np.array([[result.metrics[0] for result in run] for run in results])
        ratios[done : batch.stop, racing], done = ratio(values, values[:, :1]), batch.stop
        racing = racing[_contenders(ratios[:done, racing], goal) | (racing == 0)]
    return ratios


def _contenders(ratios: Floats, goal: Goal) -> Bools:
    """Not surely infeasible, and not surely worse than the best policy that is surely feasible."""
    slack, score = OverRuns.of(goal.slack(ratios)), goal.score(ratios)
    possible = ~(slack.mean + _DOUBT * slack.monte_carlo_error < 0).any(axis=1)
    sure = (slack.mean - _DOUBT * slack.monte_carlo_error >= 0).all(axis=1)
    if not sure.any():
        return np.asarray(possible)
    leader = np.argmax(np.where(sure, np.nan_to_num(OverRuns.of(score).mean, nan=-np.inf), -np.inf))
    behind = OverRuns.of(score[:, [leader]] - score)
    return np.asarray(possible & ~(behind.mean > _DOUBT * behind.monte_carlo_error))


def _undominated(first: Floats, second: Floats) -> Bools:
    order = np.lexsort((-second, -first))
    undominated = np.empty(len(order), bool)
    undominated[order] = second[order] > np.r_[-np.inf, np.maximum.accumulate(second[order])[:-1]]
    return undominated


def _doubts(goal: Goal, confirmation: Comparison) -> list[str]:
    """Constraints that the winner may well break, judged on the fresh runs."""
    notes = []
    for change in confirmation.differences.to_dict("records"):
        metric, (mean, low, high) = (
            change["metric"],
            (1 + change[f"relative{end}"] for end in ("", "_low", "_high")),
        )
        if low < goal.at_least.get(metric, -np.inf) or high > goal.at_most.get(metric, np.inf):
            notes.append(
                f"The winner may break the bound on {metric}: on fresh random numbers it gives {mean:.1%} "
                f"of the status quo's (95% interval {low:.1%} to {high:.1%})."
            )
    return notes


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range | np.ndarray)


def _applies(settings: Mapping[str, Any]) -> bool:
    """A grid may cross a disclosure with levers that only other disclosures take. Those cells are skipped."""
    implied = NAMED.get(str(settings.get("disclosure", STATUS_QUO)), {})
    given = {key for key, value in settings.items() if key == "signal" or value} - {"disclosure"}
    if implied.get("disclosure") == "hide":
        return given.isdisjoint({"signal", "delay", "show_where", "show_after", *implied})
    return given.isdisjoint({"weight", *implied})
