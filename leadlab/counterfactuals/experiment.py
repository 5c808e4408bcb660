"""Paired equilibrium runs: each draws parameters, effects and shocks once, and plays every policy on them."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol, TypeVar

import numpy as np

from leadlab.arrays import Floats
from leadlab.counterfactuals.equilibrium import Equilibrium, Settled, purchase_rates, settle
from leadlab.counterfactuals.kernel import Policy
from leadlab.counterfactuals.outcomes import Meter, grouping
from leadlab.counterfactuals.replay import Arena, Replayable, Run
from leadlab.counterfactuals.scenarios import Scenario
from leadlab.counterfactuals.status_quo import purchase_profile
from leadlab.data_schemas.market import Market
from leadlab.errors import ConvergenceError
from leadlab.estimation.closing import HiringOdds
from leadlab.estimation.utility import Utility
from leadlab.progress import step
from leadlab.tasks import Client, map_tasks
from leadlab.threads import serial_blas, spread

_PROFILED_RUNS = 10  # runs whose status quo is also broken down by count and by age
_APART = 8  # tolerances: twice the sampling noise of one replay
_TASKS = 25
_SHARED_ROWS = 10_000  # a smaller market's replays are mostly Python, which a second thread only slows

Item = TypeVar("Item")
Done = TypeVar("Done")


class HiringModel(Protocol):
    @property
    def notes(self) -> tuple[str, ...]: ...
    def odds(self, market: Market) -> HiringOdds | None: ...


class Model(Replayable, Protocol):
    """A fit, or the truth of a simulated market."""

    @property
    def closing(self) -> HiringModel | None: ...
    def utility(self, draw: int | None = None, *, seed: int = 0, uncertain: bool = True) -> Utility: ...


@dataclass(frozen=True, eq=False)
class Arm:
    """A scenario, with the equilibrium at the estimates from which its runs start."""

    scenario: Scenario
    policy: Policy
    pilot: Equilibrium
    excess: Floats
    slope: Floats  # of the realised rate in the believed one
    sides: tuple[Equilibrium, ...]  # reached from P = 0 and from P = 1, if both were tried

    @property
    def unique(self) -> bool:
        ends = np.array([side.rates for side in self.sides])
        return bool((np.ptp(ends, axis=0) <= _APART * self.pilot.tolerance).all())


@dataclass(frozen=True, eq=False)
class Result:
    """One scenario in one run."""

    metrics: Floats  # segments by metrics
    distribution: Floats
    flows: Floats
    equilibrium: Equilibrium
    price_slope: float
    profile: Floats | None = None


class Experiment:
    """The status quo of one market, ready to be set against any scenarios."""

    def __init__(self, model: Model, seed: int, by: Sequence[str] = (), diagnose: bool = True) -> None:
        self.model, self.seed, self._diagnose = model, seed, diagnose
        self.arena = Arena.of(model).with_stand_ins()
        hiring = None if model.closing is None else model.closing.odds(model.market)
        self.meter = Meter(self.arena, hiring, tuple(grouping(model.market, column) for column in by))
        self._trial = self.arena.run(model.utility(0, seed=seed, uncertain=False), seed)
        self.status_quo = self.arm(Scenario())

    def arms(self, scenarios: Sequence[Scenario]) -> list[Arm]:
        with step("Finding equilibria", len(scenarios)) as advance:

            def one(scenario: Scenario) -> Arm:
                arm = self.arm(scenario) if scenario.levers else replace(self.status_quo, scenario=scenario)
                advance()
                return arm

            return self._each(one, scenarios)

    def arm(self, scenario: Scenario, both_sides: bool = True) -> Arm:
        arena, logged = self.arena, self.model.beliefs.rates
        policy = arena.policy(scenario)
        starts = [0 * logged, 0 * logged + 1] if both_sides and self._diagnose else [logged]
        found = [self._settle(scenario, policy, self._trial, start) for start in starts]
        pilot = min(found, key=lambda each: float(np.abs(each.equilibrium.rates - logged).sum()))
        rates, realised = pilot.equilibrium.rates, pilot.equilibrium.realised[-1]
        raised, _ = purchase_rates(
            arena, arena.play(policy, self._trial.draw(policy), 1.2 * rates, pilot.excess)
        )
        slope = (raised - realised) / np.maximum(0.2 * rates, 1e-12)
        sides = tuple(each.equilibrium for each in found)
        return Arm(scenario, policy, pilot.equilibrium, pilot.excess, slope, sides)

    def results(
        self, arms: Sequence[Arm], runs: range, client: Client | None = None, few: Sequence[Arm] = ()
    ) -> list[list[Result]]:
        """By run: the status quo, each arm, and in the profiled runs each of `few` that settles."""
        if client is not None:
            batches = [runs[k::_TASKS] for k in range(min(_TASKS, len(runs)))]
            done = map_tasks(partial(self.results, arms, few=few), batches, client, description="Replaying")
            return [done[k % _TASKS][k // _TASKS] for k in range(len(runs))]
        with serial_blas(), step(f"Replaying {self.model.market.name}", len(runs)) as advance:

            def one(number: int) -> list[Result]:
                results = self._run(arms, few if number < _PROFILED_RUNS else (), number)
                advance()
                return results

            return self._each(one, runs)

    def _each(self, work: Callable[[Item], Done], items: Iterable[Item]) -> list[Done]:
        return spread(work, items) if self.model.market.n_rows >= _SHARED_ROWS else list(map(work, items))

    def _run(self, arms: Sequence[Arm], few: Sequence[Arm], number: int) -> list[Result]:
        meter, first = self.meter, self.status_quo
        run = self.arena.run(self.model.utility(number, seed=self.seed), self.seed, number)
        rng = np.random.default_rng([self.seed, number, 0xDEA1])
        theta = None if meter.hiring is None else meter.hiring.draw(rng)
        # The delta method in logs, because one over a coefficient drawn near zero would swamp the mean.
        estimate = self._trial.price_slope
        exchange_rate = (
            np.exp(min(1 - run.price_slope / estimate, 50)) / -estimate if estimate < 0 else np.nan
        )
        baseline = self._settle(first.scenario, first.policy, run, first.pilot.rates, first.slope)
        # What moved this run's status quo moves the other policies much alike.
        shift = baseline.equilibrium.rates / np.maximum(first.pilot.rates, 1e-12)

        def measure(settled: Settled) -> Result:
            sold = meter.sales_per_lead(settled.sales.row)
            metrics = meter.metrics(settled.sales, sold, exchange_rate, theta)
            flows = meter.flows(baseline.sales, settled.sales)
            return Result(metrics, meter.distribution(sold), flows, settled.equilibrium, run.price_slope)

        def replay(arm: Arm) -> Result:
            start = np.minimum(arm.pilot.rates * shift, 1)
            return measure(self._settle(arm.scenario, arm.policy, run, start, arm.slope, arm.excess))

        results = [measure(baseline)]
        results += [replay(arm) if arm.scenario.levers else results[0] for arm in arms]
        with suppress(ConvergenceError):  # nobody asked for these, so they must not cost the answer
            results += map(replay, few)
        if self._diagnose and number < _PROFILED_RUNS:
            results[0] = replace(results[0], profile=self._profile(run, baseline.equilibrium.rates))
        return results

    def _profile(self, run: Run, rates: Floats) -> Floats:
        market, policy = self.model.market, self.status_quo.policy
        shown = np.empty((market.n_rows, 3))
        sales = self.arena.play(policy, run.draw(policy), rates, shown=shown)
        return purchase_profile(market, shown[:, 0], shown[:, 2], sales.row[sales.counted])

    def _settle(
        self,
        scenario: Scenario,
        policy: Policy,
        run: Run,
        start: Floats,
        slope: Floats | float = 0.0,
        excess: Floats | None = None,
    ) -> Settled:
        try:
            return settle(self.arena, policy, run.draw(policy), start, slope, excess)
        except ConvergenceError as error:
            raise ConvergenceError(
                f"Scenario {scenario.name!r} in market {self.model.market.name!r}. {error}"
            ) from None
