"""Theorem 3: an instance on which the greedy circumcenter policy has linear regret."""

import numpy as np

from leadlab.arrays import Floats
from leadlab.learning.checks import unit
from leadlab.learning.costs.forward import Menu
from leadlab.learning.costs.online import OnlineLearner
from leadlab.plain_settings import whole_number


class GreedyTrap:
    """A prior whose circumcenter lies on a face, and menus that only shave that face.

    Build a three-dimensional learner with `prior=trap.prior` and pass it to `regret`.
    """

    def __init__(self) -> None:
        edges = unit(np.array([[1.0, 0.0, 1.0], [-1.0, 0.0, 1.0], [0.0, 0.7, 1.0]]))
        self.prior: Floats = np.linalg.inv(edges).T
        self.cost: Floats = unit(np.array([0.0, 0.6, 1.0]))

    def regret(self, learner: OnlineLearner, rounds: int) -> Floats:
        """Cumulative regret when each menu has two actions that the proxy only just ranks wrongly."""
        losses = np.zeros(rounds := whole_number("rounds", rounds))
        for at in range(rounds):
            proxy = learner.cost
            towards = unit(self.cost - proxy * (proxy @ self.cost))
            menu = Menu([unit(towards - 0.01 / rounds * proxy), np.zeros(3)])
            played, expert = learner.act(menu), menu(self.cost)
            losses[at] = (played - expert) @ self.cost
            learner.update(played, expert)
        return np.cumsum(losses)
