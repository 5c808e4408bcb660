"""A simulated expert who solves a new knapsack each round, to measure learners on."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from leadlab.arrays import Floats, Ints
from leadlab.compiled import inlined, kernel
from leadlab.learning.checks import unit
from leadlab.plain_settings import whole_number

if TYPE_CHECKING:
    from leadlab.learning.costs.online import OnlineLearner

ITEMS = 10


@dataclass(frozen=True)
class KnapsackExpert:
    """A set of items is a bit mask. `best` is the true optimum and `chosen` what the expert took."""

    cost: Floats
    features: Floats
    prices: Floats
    budgets: Floats
    best: Ints
    chosen: Ints

    def features_of(self, at: int, items: int) -> Floats:
        total: Floats = ((items >> np.arange(ITEMS)) & 1) @ self.features[at]
        return total

    def regret(self, learner: "OnlineLearner") -> Floats:
        """Teach `learner` every round. Returns its cumulative regret against the true optimum."""
        rounds = len(self.budgets)
        played = np.empty(rounds, dtype=np.int64)
        at = 0
        # A learner changes only when it differs from the expert, so the rounds between run compiled.
        while (
            at := _play(self.features, self.prices, self.budgets, learner.cost, self.chosen, at, played)
        ) < rounds:
            learner.update(self.features_of(at, played[at]), self.features_of(at, self.chosen[at]))
            at += 1
        bits = np.arange(ITEMS)
        extra = ((played[:, None] >> bits) & 1) - ((self.best[:, None] >> bits) & 1)
        return np.cumsum((extra * (self.features @ self.cost)).sum(axis=1))


def knapsack_expert(
    dim: int = 10, rounds: int = 20_000, *, slips: float = 0.0, jitter: float = 0.0, seed: int = 0
) -> KnapsackExpert:
    """Ten items a round and a non-negative true cost.

    In a share `slips` of rounds the expert takes a random affordable set. With `jitter`, their cost is
    off each round by Gaussian noise of about that length.
    """
    rng = np.random.default_rng(seed)
    dim, rounds = whole_number("dim", dim), whole_number("rounds", rounds)
    cost = unit(np.abs(rng.standard_normal(dim)))
    features = rng.uniform(-1, 1, (rounds, ITEMS, dim))
    prices = rng.uniform(1, 10, (rounds, ITEMS))
    budgets = rng.uniform(0.2, 0.6, rounds) * prices.sum(axis=1)
    best = _solve_all(features @ cost, prices, budgets)
    chosen = best.copy()
    if jitter:
        felt = cost + jitter * rng.standard_normal((rounds, dim)) / np.sqrt(dim)
        chosen = _solve_all(np.einsum("tid,td->ti", features, felt), prices, budgets)
    sets = (np.arange(2**ITEMS)[:, None] >> np.arange(ITEMS)) & 1
    for at in np.flatnonzero(rng.random(rounds) < slips):
        chosen[at] = rng.choice(np.flatnonzero(sets @ prices[at] <= budgets[at]))
    return KnapsackExpert(cost, features, prices, budgets, best, chosen)


@inlined
def _cheapest(costs: Floats, prices: Floats, budget: float, sums: Floats, masks: Ints) -> int:
    """Enumerate the affordable sets of those items that lower the cost."""
    sums[0, 0] = sums[0, 1] = 0.0
    masks[0] = 0
    size, best = 1, 0
    for item in range(len(costs)):
        if costs[item] < 0:
            for old in range(size):
                if sums[old, 1] + prices[item] <= budget:
                    sums[size, 0] = sums[old, 0] + costs[item]
                    sums[size, 1] = sums[old, 1] + prices[item]
                    masks[size] = masks[old] | (1 << item)
                    if sums[size, 0] < sums[best, 0]:
                        best = size
                    size += 1
    return int(masks[best])


@kernel
def _solve_all(costs: Floats, prices: Floats, budgets: Floats) -> Ints:
    sums, masks = np.empty((2**ITEMS, 2)), np.empty(2**ITEMS, dtype=np.int64)
    best = np.empty(len(budgets), dtype=np.int64)
    for at in range(len(budgets)):
        best[at] = _cheapest(costs[at], prices[at], budgets[at], sums, masks)
    return best


@kernel
def _play(
    features: Floats, prices: Floats, budgets: Floats, cost: Floats, chosen: Ints, start: int, played: Ints
) -> int:
    """Fill `played` from `start` up to the first round that differs from the expert, and return it."""
    sums, masks = np.empty((2**ITEMS, 2)), np.empty(2**ITEMS, dtype=np.int64)
    costs = np.empty(ITEMS)
    for at in range(start, len(budgets)):
        for item in range(ITEMS):
            costs[item] = 0.0
            for k in range(len(cost)):
                costs[item] += features[at, item, k] * cost[k]
        played[at] = _cheapest(costs, prices[at], budgets[at], sums, masks)
        if played[at] != chosen[at]:
            return at
    return len(budgets)
