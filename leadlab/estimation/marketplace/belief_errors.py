"""The error of the belief steps, as an earlier step of the utility's covariance."""

import numpy as np

from leadlab.arrays import Floats, Ints
from leadlab.data_schemas.market import Market
from leadlab.estimation.beliefs import Beliefs
from leadlab.estimation.covariance import Step
from leadlab.estimation.design.terms import INTERCEPT
from leadlab.estimation.problem import Problem, Solution
from leadlab.estimation.utility import FUTURE
from leadlab.threads import by_rows

_BY_AGE = "beliefs(future competition by age)"


def _future_in(regime: int) -> str:
    return f"beliefs(future competition in regime {regime})"


def _dummy(regime: int) -> str:
    return f"beliefs(regime {regime})"


def belief_columns(market: Market) -> tuple[str, ...]:
    """Held columns for the ways in which beliefs move the utility, and in which choices move P."""
    regimes = range(market.n_regimes)
    return (_BY_AGE, *map(_future_in, regimes), *map(_dummy, regimes[1:]))


def fill_belief_columns(problem: Problem, market: Market, source: Ints) -> None:
    def fill(rows: slice) -> None:
        x, regime = problem.x[rows], market.regime[source[rows]]
        future = x[:, problem.names.index(FUTURE)].copy()
        x[:, problem.names.index(_BY_AGE)] = future * market.age[source[rows]]
        for r in range(market.n_regimes):
            x[:, problem.names.index(_future_in(r))] = future * (regime == r)
            if r:
                x[:, problem.names.index(_dummy(r))] = regime == r

    by_rows(fill, len(source), 8192)


def belief_step(
    problem: Problem, solution: Solution, market: Market, source: Ints, beliefs: Beliefs, weight: float
) -> Step:
    """The step estimates log n0, log decay and each log P. `weight` is the coefficient of future competition.

    By Definition 1, the error of P is the mean of (purchase - probability), so it is correlated with the
    score.
    """
    regimes = market.n_regimes
    unit = np.eye(2 + regimes)
    regime, bought = market.regime[source[problem.starts[:-1]]], problem.choice[problem.choice >= 0]
    sales = np.maximum(np.bincount(market.regime[source[bought]], minlength=regimes), 1.0)
    inside: Floats = np.add.reduceat(solution.fitted(), problem.starts[:-1])
    covariance = np.zeros_like(unit)
    covariance[:2, :2] = beliefs.curve_covariance
    covariance[2:, 2:] = np.diag(np.bincount(regime, inside * (1 - inside), regimes) / sales**2)
    shifts = {_BY_AGE: weight * unit[1]} | {
        _future_in(r): weight * (unit[0] + unit[2 + r]) for r in range(regimes)
    }
    outcomes = {_dummy(r): unit[2 + r] / sales[r] - unit[2] / sales[0] for r in range(1, regimes)}
    if INTERCEPT in problem.names:
        outcomes[INTERCEPT] = unit[2] / sales[0]
    return Step(covariance, shifts, outcomes)
