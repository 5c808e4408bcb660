"""The default online learner: a Gaussian belief about the cost's direction that allows for expert error."""

import numpy as np
from scipy.special import ndtr, softmax

from leadlab.arrays import Floats
from leadlab.learning.checks import unit
from leadlab.learning.costs.geometry import nearest_in_cone
from leadlab.learning.costs.online import OnlineLearner

# Kinds of expert: the length of the noise on their cost, and the odds of a choice that ignores it.
_NOISE, _SLIP = (each.ravel() for each in np.meshgrid([0, 0.01, 0.03, 0.1, 0.3, 1], [0.002, 0.02, 0.1]))
_MEMORY_OF_KIND = 0.99
_MEMORY_OF_TREND = 0.9
# A near tie says little about the kind of expert, because discrete features make them common.
_MOST_SCORE = 4.0
# The most that the belief's variances add up to: that of the gap between two random unit vectors.
_IGNORANCE = 2.0


class RobustLearner(OnlineLearner):
    """Plays the mean of its belief, and matches the moments of the posterior after each correction.

    A correction delta has likelihood slip + Phi(delta @ cost / noise). The learner weighs a grid of slip
    and noise levels by how well they predicted past corrections. It has no proved regret bound.
    """

    def _start(self) -> None:
        mean, variance = np.zeros(self.dim), np.eye(self.dim)
        for row in self._prior:
            spread = np.sqrt(row @ variance @ row)
            z = row @ mean / spread
            ratio = _density(z) / ndtr(z)
            gain = variance @ row / spread
            mean, variance = mean + ratio * gain, variance - ratio * (ratio + z) * np.outer(gain, gain)
        self._variance = variance / max(mean @ mean, np.trace(variance) / _IGNORANCE)
        self._evidence = -6 * np.sqrt(_NOISE) - 5 * _SLIP
        self._trend, self._trend_by_chance = np.zeros(self.dim), 0.0

    def _learn(self, delta: Floats) -> None:
        if not self._cost.any() or self.dim == 1:
            self._cost = nearest_in_cone(_MEMORY_OF_TREND * self._cost + delta, self._prior)
            return
        cost = self.cost
        # Only the direction can be learned, so the belief lives in the plane that touches the sphere.
        along = self._variance @ cost
        along -= cost * (cost @ along) / 2
        variance = self._variance - np.outer(along, cost) - np.outer(cost, along)
        # Exact ties among discrete features would otherwise shrink the belief to nothing.
        variance += (np.eye(self.dim) - np.outer(cost, cost)) * (0.1 / (self.mistakes + 1)) ** 2 / self.dim

        gain = variance @ delta
        spread = np.sqrt(np.maximum(gain @ delta + _NOISE**2 / self.dim, 1e-18))
        z = cost @ delta / spread
        likelihood = _SLIP + ndtr(z)
        # Only disagreements are seen, so each kind is scored given that there was one.
        score = np.minimum(likelihood / (_SLIP + spread / np.sqrt(2 * np.pi)), _MOST_SCORE)
        self._evidence = _MEMORY_OF_KIND * self._evidence + np.log(score)
        pull = softmax(self._evidence) * _density(z) / (likelihood * spread)
        step = pull.sum()
        variance -= (pull @ (z / spread) + step**2) * np.outer(gain, gain)
        if self._trending(delta - cost * (cost @ delta)):
            variance *= 1.5
        self._variance = variance / max(1.0, np.trace(variance) / (2 * _IGNORANCE))
        self._cost = unit(nearest_in_cone(cost + step * gain, self._prior))

    def _trending(self, sideways: Floats) -> bool:
        """Corrections that keep pointing one way mean that the belief is too narrow or the expert changed."""
        self._trend = _MEMORY_OF_TREND * self._trend + sideways
        self._trend_by_chance = _MEMORY_OF_TREND**2 * self._trend_by_chance + float(sideways @ sideways)
        three_sigma = 1 + 3 * np.sqrt(2 / (self.dim - 1))
        return bool(self._trend @ self._trend > three_sigma * self._trend_by_chance)


def _density(z: Floats) -> Floats:
    density: Floats = np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
    return density
