"""The online protocol, and the learners that take a few lines each."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from leadlab.arrays import Floats
from leadlab.errors import InputError
from leadlab.learning.checks import dimension, finite, unit
from leadlab.learning.costs.forward import Forward, solve
from leadlab.learning.costs.geometry import CostCone, Prior, hull_direction, nearest_in_cone, prior_rows
from leadlab.plain_settings import whole_number


class OnlineLearner(ABC):
    """Act on `cost`, see what the expert did, and call `update` with the features of both actions.

    Lower cost is better. `horizon` is the number of rounds expected; only the cone learners use it.
    """

    def __init__(self, dim: int, horizon: int | None = None, *, prior: Prior = None) -> None:
        self.dim = dimension(dim)
        self.horizon = None if horizon is None else whole_number("horizon", horizon)
        self.mistakes = 0
        self._prior = prior_rows(prior, self.dim)
        self._first = hull_direction(self._prior)[0] if len(self._prior) else np.eye(1, self.dim)[0]
        self._cost = self._first if len(self._prior) else np.zeros(self.dim)
        self._start()

    @property
    def cost(self) -> Floats:
        """The current proxy for the expert's cost, at length one."""
        return unit(self._cost) if self._cost.any() else self._first.copy()

    def act(self, problem: Forward) -> Floats:
        """The features of the action that is best under the current proxy."""
        return solve(problem, self.cost)

    def update(self, played: ArrayLike, expert: ArrayLike) -> None:
        ours, theirs = finite("played", played, self.dim), finite("expert", expert, self.dim)
        half = ours / 2 - theirs / 2
        # The same action, summed in another order, differs by rounding in a direction that means nothing.
        if (np.abs(half) > 1e-12 * np.abs(ours)).any():
            self._learn(unit(half))
            self.mistakes += 1

    def _start(self) -> None:  # noqa: B027  (optional for subclasses)
        """Set up the state that this learner needs."""

    @abstractmethod
    def _learn(self, delta: Floats) -> None:
        """Take in a unit vector with delta @ (true cost) >= 0. Raise before changing anything."""


class GradientDescent(OnlineLearner):
    """Projected online gradient descent on the unit ball (Bärmann et al.). Regret grows like sqrt(T)."""

    def _learn(self, delta: Floats) -> None:
        cost = nearest_in_cone(self._cost + delta / np.sqrt(self.mistakes + 1), self._prior)
        self._cost = cost / max(float(np.linalg.norm(cost)), 1.0)


class ExponentialWeights(OnlineLearner):
    """Multiplicative weights (Bärmann et al.). The true cost must be non-negative."""

    def __init__(self, dim: int, horizon: int | None = None, *, prior: Prior = "nonnegative") -> None:
        super().__init__(dim, horizon, prior=prior)

    def _start(self) -> None:
        if not np.array_equal(self._prior, np.eye(self.dim)):
            raise InputError(
                "Exponential weights need the prior 'nonnegative'. Negate the features that lower the cost, "
                "or use the default learner."
            )
        self._scores = np.zeros(self.dim)

    def _learn(self, delta: Floats) -> None:
        self._scores += delta / np.abs(delta).max()
        self._cost = softmax(self._scores * np.sqrt(np.log(self.dim) / (self.mistakes + 1)))


class CoRectron(OnlineLearner):
    """Sakaue's second-order perceptron. A prior sets only its first proxy."""

    def _start(self) -> None:
        self._inverse, self._total = np.eye(self.dim), np.zeros(self.dim)

    def _learn(self, delta: Floats) -> None:
        gain = self._inverse @ delta
        self._inverse -= np.outer(gain, gain) / (1 + delta @ gain)
        self._total += delta
        self._cost = self._inverse @ self._total


class OnlineIncenter(OnlineLearner):
    """The incenter of the costs that agree with every mistake so far. The expert must never slip."""

    def _start(self) -> None:
        self._rows = self._prior
        if len(self._rows):
            self._cost = self._centre(CostCone(self._rows))

    def _learn(self, delta: Floats) -> None:
        cone = CostCone(np.vstack([self._rows, delta]))
        if cone.empty:
            raise InputError(
                f"This choice contradicts the prior or the {self.mistakes:,} earlier corrections, and "
                f"{type(self).__name__} needs an expert who never slips. Use RobustLearner."
            )
        self._cost, self._rows = self._centre(cone), cone.rows

    def _centre(self, cone: CostCone) -> Floats:
        return cone.incenter


class GreedyCircumcenter(OnlineIncenter):
    """The circumcenter after every mistake: best for one round, but its regret can grow linearly."""

    def _centre(self, cone: CostCone) -> Floats:
        return cone.circumcenter().axis
