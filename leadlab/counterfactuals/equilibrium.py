"""Beliefs that confirm themselves: Definition 1 on the logged counts, and the tatonnement over a replay."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from leadlab.arrays import Floats
from leadlab.counterfactuals import kernel
from leadlab.counterfactuals.kernel import Draw, Policy
from leadlab.counterfactuals.replay import Arena, Replayable, Sales
from leadlab.errors import ConvergenceError
from leadlab.estimation.utility import FUTURE, Utility

MOST_STEPS = 200
_CYCLE = 12  # replays
NOISE_SHARE = 0.25  # the tolerance, as a share of the sampling noise of one replay
_PRIOR_VIEWS = 5.0  # a thin cell borrows from its signal's other ages, or it would reveal its own counts

# For a belief P: the realised rates, their tolerances, and whether any other beliefs have settled.
Response = Callable[[Floats], tuple[Floats, Floats, bool]]


@dataclass(frozen=True, eq=False)
class Equilibrium:
    """The path of the tatonnement, steps by regimes. Its last step is the equilibrium."""

    beliefs: Floats
    realised: Floats
    tolerance: Floats

    @property
    def rates(self) -> Floats:
        return np.asarray(self.beliefs[-1])

    @property
    def residual(self) -> Floats:
        return np.asarray(self.realised[-1] - self.beliefs[-1])


@dataclass(frozen=True, eq=False)
class Settled:
    """An equilibrium of a replay, with the beliefs about counts and the purchases that go with it."""

    equilibrium: Equilibrium
    excess: Floats
    sales: Sales


def tatonnement(
    respond: Response, start: Floats, slope: Floats | float = 0.0, steps: int = MOST_STEPS
) -> Equilibrium:
    """P <- P + (F(P) - P) / (1 - slope), with the slope of F learnt along the way and never above zero.

    A step that overshoots halves the longest step allowed, so the search closes in as bisection would.
    """
    belief, slope = np.asarray(start, np.float64), np.minimum(slope, 0.0)
    beliefs: list[Floats] = []
    realised: list[Floats] = []
    jumped, reach = np.zeros(len(belief), bool), np.ones(len(belief))
    for _ in range(steps):
        rates, tolerance, rest_settled = respond(belief)
        gap = rates - belief
        if beliefs:
            move = belief - beliefs[-1]
            moved, crossed = move != 0, gap * (realised[-1] - beliefs[-1]) < 0
            secant = np.minimum((rates - realised[-1]) / np.where(moved, move, 1), 0)
            slope = np.where(moved & (crossed | (np.abs(move) > 2 * tolerance)), secant, slope / (1 + moved))
            reach = np.where(crossed & moved, np.abs(move) / 2, 1.4 * reach)
            # A step function may jump over its fixed point, and then the jump itself is the answer.
            jumped = np.where(moved, crossed & (np.abs(move) < tolerance / 10), jumped)
        beliefs.append(belief)
        realised.append(rates)
        settled = (np.abs(gap) <= tolerance) | jumped
        if settled.all() and rest_settled:
            return Equilibrium(np.array(beliefs), np.array(realised), tolerance)
        jumped &= rest_settled
        belief = np.clip(np.where(settled, belief, belief + np.clip(gap / (1 - slope), -reach, reach)), 0, 1)
    worst = int(np.argmax(np.abs(gap) / tolerance))
    cause = (
        "agents' beliefs about hidden counts kept moving"
        if settled.all()
        else f"in regime {worst} agents believed P = {beliefs[-1][worst]:.6f} and bought at "
        f"{rates[worst]:.6f}, against a tolerance of {tolerance[worst]:.2g}"
    )
    raise ConvergenceError(
        f"No equilibrium after {steps} steps: {cause}. This happens when agents are drawn to competition, or "
        "when a market is so small that single purchases move it. Check the signs of the competition terms."
    )


def settle(
    arena: Arena,
    policy: Policy,
    draw: Draw,
    start: Floats,
    slope: Floats | float = 0.0,
    excess: Floats | None = None,
) -> Settled:
    """Repeat one replay, with the same random numbers, until P and the beliefs about hidden counts settle."""
    believed = arena.no_excess(policy) if excess is None else excess
    played: list[tuple[Floats, Sales]] = []
    missed: list[Floats] = []  # the tallies of replays that did not confirm `believed`
    cycles = False

    def respond(rates: Floats) -> tuple[Floats, Floats, bool]:
        nonlocal believed, cycles
        sales = arena.play(policy, draw, rates, believed)
        played[:] = [(believed, sales)]
        confirmed = True
        if policy.mode == kernel.SIGNAL and not cycles:
            found, confirmed = _realised_excess(sales.tallies, believed, arena.market.n_leads)
            if not confirmed and len(missed) >= 2 * _CYCLE:
                # In a tiny market, replays jump around a belief that only their mean confirms.
                recent = np.mean(missed[-_CYCLE:], axis=0)
                confirmed = cycles = _realised_excess(recent, believed, arena.market.n_leads)[1]
            if not confirmed:
                believed = believed + (found - believed) * 3 / (4 + len(missed))
                missed.append(sales.tallies)
        return *purchase_rates(arena, sales), confirmed

    return Settled(tatonnement(respond, start, slope), *played[0])


def purchase_rates(arena: Arena, sales: Sales) -> tuple[Floats, Floats]:
    """Purchases per available view in each regime, and the tolerance: never less than two purchases."""
    purchases = np.bincount(arena.views.regime[sales.row], minlength=len(sales.available))
    views = np.maximum(sales.available, 1)
    return purchases / views, np.maximum(NOISE_SHARE * np.sqrt(purchases), 2) / views


def _realised_excess(tallies: Floats, believed: Floats, leads: int) -> tuple[Floats, bool]:
    """Each cell's mean of count less floor, and whether the mean error of `believed` is within tolerance."""
    views, total, squares = np.moveaxis(tallies, -1, 0)
    by_signal = total.sum(axis=2, keepdims=True) / np.maximum(views.sum(axis=2, keepdims=True), 1)
    found = (total + _PRIOR_VIEWS * by_signal) / (views + _PRIOR_VIEWS)
    all_views = max(views.sum(), 1)
    variance = (squares - total**2 / np.maximum(views, 1)).sum() / all_views
    leads_a_regime = leads / len(views)  # a lead's views share one history, so leads set the noise
    tolerance = 2 * NOISE_SHARE * np.sqrt(max(variance, 0) / leads_a_regime) + 2 / leads_a_regime
    return found, bool((views * np.abs(found - believed)).sum() / all_views <= tolerance)


def logged_equilibrium(
    model: Replayable, utility: Utility, start: float | None = None, tolerance: float = 1e-10
) -> Equilibrium:
    """Definition 1: the P that equals the mean purchase probability per view, with all else as logged.

    A buyer's later choices of the day enter as logged, among the leads that were left.
    """
    market, beliefs = model.market, model.beliefs
    fixed = utility.as_logged(market, 0.0)
    shocks = np.random.default_rng(0).standard_normal(market.n_rows) * utility.shock_sd
    per_unit = utility.slopes[FUTURE] * beliefs.views_to_come(market.age)
    views = np.maximum(np.bincount(market.regime, market.available, market.n_regimes), 1)

    turns = [(np.arange(market.n_rows), 0.0)]
    if np.isfinite(utility.repeat_shift):
        bought = np.bincount(market.set_of_row, market.purchased)[market.set_of_row]
        rank = market.purchases_before()
        for turn in range(1, int(bought.max()) + 1):
            left = (bought >= turn) & ~(market.purchased & (rank < turn))
            turns.append((np.flatnonzero(left), utility.repeat_shift))

    def respond(rates: Floats) -> tuple[Floats, Floats, bool]:
        value, expected = fixed + shocks + per_unit * rates[market.regime], np.zeros(market.n_regimes)
        for rows, shift in turns:
            odds, sets = np.exp(np.minimum(value[rows] + shift, 600)), market.set_of_row[rows]
            chance = odds / (1 + np.bincount(sets, odds)[sets])
            expected += np.bincount(market.regime[rows], chance, market.n_regimes)
        return expected / views, np.full(market.n_regimes, tolerance), True

    return tatonnement(respond, beliefs.rates if start is None else np.full(market.n_regimes, start))
