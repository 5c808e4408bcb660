"""Whether a population can be given its best actions in spite of gaming, and one that cannot."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from leadlab.arrays import Floats, Ints
from leadlab.learning.bandits.policies import Policy, Rewards, StrategyAware
from leadlab.plain_settings import number, whole_number


@dataclass(frozen=True)
class Separation:
    """What each agent gets after responding, and the regret of that. `stranded` lists those with any."""

    actions: Ints
    regret: Floats
    moved: float

    @property
    def stranded(self) -> Ints:
        return np.flatnonzero(self.regret > 0)

    @property
    def separable(self) -> bool:
        return not len(self.stranded)


def play(policy: Policy, truth: Rewards, types: ArrayLike, budget: ArrayLike) -> Separation:
    """Let agents of these true types respond to `policy`, and score the result by `truth`."""
    shown = policy.respond(types, budget)
    actions = policy.assign(shown)
    moved = (shown != np.asarray(types)).any(axis=1).sum() / max(len(shown), 1)
    return Separation(actions, truth.regret(types, actions), float(moved))


def check_separation(
    rewards: Rewards, types: ArrayLike, *, budget: ArrayLike, agent_rewards: ArrayLike
) -> Separation:
    """Whether the strategy-aware rule gives each of these true types the action that is best for it."""
    return play(StrategyAware(rewards, agent_rewards, budget), rewards, types, budget)


@dataclass(frozen=True)
class Population:
    rewards: Rewards
    agent_rewards: Floats
    budget: float
    types: Floats


def inseparable_population(budget: float = 0.3, each: int = 20) -> Population:
    """Theorem 4.1's five groups of `each` agents, which no linear policy can separate.

    Agents prefer action 1, whose region is a wedge. Shifts that keep out the groups just outside its
    sides push its tip beyond the reach of the group that belongs there.
    """
    gap = 0.1 * number("budget", budget, above=0)
    across = np.linspace(0.1, 4.0, each := whole_number("each", each)) * budget
    sides = [np.column_stack([sign * across, 2 * across + up]) for sign in (1, -1) for up in (-2 * gap, gap)]
    types = np.vstack([np.tile([0.0, gap], (each, 1)), *sides])
    return Population(
        Rewards([[1.0, 0.5], [0.0, 1.0], [-1.0, 0.5]]), np.array([0.0, 1.0, 0.0]), budget, types
    )
