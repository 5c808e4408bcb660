"""Simulated agents who game a policy."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from leadlab.arrays import Floats
from leadlab.learning.bandits.explore_first import ExploreFirst
from leadlab.learning.bandits.policies import Policy, Rewards, StrategyAware
from leadlab.learning.bandits.separation import play
from leadlab.learning.checks import finite


def strategic_regret(
    learner: ExploreFirst,
    truth: Rewards,
    types: ArrayLike,
    *,
    noise: float,
    seed: int = 0,
    deploy: Callable[[StrategyAware], Policy] | None = None,
) -> Floats:
    """Cumulative regret as these agents arrive in turn. `deploy` swaps the committed rule for another."""
    true = finite("types", types, None, learner.dim)
    expected, rng = truth.expected(true), np.random.default_rng(seed)
    spread = finite("noise", noise)
    explored: list[int] = []
    while learner.exploring and (at := len(explored)) < len(true):
        explored.append(learner.act(true[at]))
        learner.update(true[at], explored[-1], expected[at, explored[-1]] + spread * rng.standard_normal())
    regret = truth.regret(true[: len(explored)], explored)
    if learner.policy is not None:
        policy = learner.policy if deploy is None else deploy(learner.policy)
        regret = np.append(regret, play(policy, truth, true[len(explored) :], learner.budget).regret)
    return np.cumsum(regret)


def discount_trial(agents: int = 4000, seed: int = 0) -> tuple[pd.DataFrame, Rewards]:
    """A randomised trial of a discount, and the true profits of "none" and "discount".

    The discount pays on agents who look at many leads and buy few, so looking more is a way to get it.
    """
    rng = np.random.default_rng(seed)
    truth = Rewards([[0.2, 6.0], [1.0, 3.5]], [5.0, -1.0])
    activity = np.column_stack([rng.gamma(9, 20 / 9, agents), rng.gamma(5, 0.8, agents)]).round(1)
    offered = rng.integers(2, size=agents)
    profit = truth.expected(activity)[np.arange(agents), offered] + rng.normal(0, 8, agents)
    trial = pd.DataFrame(
        {
            "agent_id": np.arange(1, agents + 1),
            "weekly_views": activity[:, 0],
            "weekly_purchases": activity[:, 1],
            "offer": np.array(["none", "discount"])[offered],
            "profit": profit.round(2),
        }
    )
    return trial, truth
