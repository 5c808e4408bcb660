"""Newton's method in a trust region, on the exact Hessian."""

from dataclasses import dataclass

import numpy as np

from leadlab.arrays import Floats, Ints
from leadlab.errors import ConvergenceError, IdentificationError
from leadlab.estimation.mixed.likelihood import Likelihood, Point
from leadlab.progress import Advance

_MOST_STEPS = 200
_RUNAWAY = 500.0  # in units of utility


@dataclass(frozen=True, eq=False)
class Summit:
    point: Point
    step: Floats  # the Newton step that is left
    distance: float  # its length in standard errors
    steps: int


@dataclass(frozen=True, eq=False)
class Ascent:
    names: list[str]  # of theta
    free: Ints
    units: Floats  # how much one unit of each free parameter moves utility
    weight: float  # of an average set, so that tolerances do not depend on the scale of the weights
    advance: Advance

    def curvature(self, point: Point) -> tuple[Floats, Floats]:
        """Eigenvalues and eigenvectors of the information, in `units`."""
        information = point.information[np.ix_(self.free, self.free)]
        return np.linalg.eigh(information / np.outer(self.units, self.units) / self.weight)

    def climb(self, likelihood: Likelihood, point: Point, tolerance: float) -> Summit:
        radius, recentre, previous = 2.0, likelihood.centred, np.inf
        for steps in range(_MOST_STEPS):
            values, vectors = self.curvature(point)
            slope = vectors.T @ (point.score[self.free] / self.units / self.weight)
            floor = 1e-9 + 1e-13 * values[-1]
            newton = slope / np.maximum(np.abs(values), floor)
            distance = float(np.sqrt(slope @ newton))
            if distance < tolerance and values[0] > -1e-6:
                left = np.where(values > 1e-3, newton, 0.0)
                return Summit(point, self._in_theta(vectors @ left), distance, steps)

            # The score ignores the centres' motion. Once that error shows, they stay where they are.
            recentre = recentre and not previous / 2 < distance < 0.1
            move = _within(radius, slope, values, floor)
            expected = slope @ move - values @ move**2 / 2
            trial = likelihood.at(point.theta + self._in_theta(vectors @ move), point.centres, recentre)
            self.advance()
            gain = (trial.loglik - point.loglik + 1e-13 * abs(point.loglik)) / self.weight
            if gain >= 0 and np.isfinite(trial.information).all():
                point, previous = trial, distance
                self._require_finite(point.theta)
            elif recentre and expected < 0.1:
                recentre = False
                continue
            if gain > 0.6 * expected:
                radius = max(radius, 2 * float(np.linalg.norm(move)))
            elif not gain > 0.2 * expected:
                radius = float(np.linalg.norm(move)) / 3
        raise ConvergenceError(
            f"After {_MOST_STEPS} Newton steps the mixed logit is {distance:.2g} standard errors from its "
            f"maximum, mostly in {self.involved(vectors @ newton)}. Use more draws, or fewer random terms."
        )

    def involved(self, direction: Floats) -> str:
        large = np.abs(direction) > 0.3 * np.abs(direction).max()
        return ", ".join(repr(self.names[k]) for k in self.free[large])

    def _in_theta(self, move: Floats) -> Floats:
        step = np.zeros(len(self.names))
        step[self.free] = move / self.units
        return step

    def _require_finite(self, theta: Floats) -> None:
        size = theta[self.free] * self.units
        if np.abs(size).max() > _RUNAWAY:
            raise IdentificationError(
                f"No finite estimate exists for {self.involved(size)}: the fit keeps improving as they "
                "grow, as if tastes alone explained every choice. Make fewer terms random, or name the panel."
            )


def _within(radius: float, slope: Floats, values: Floats, floor: float) -> Floats:
    """The best move of the quadratic model inside the radius, in the basis of its eigenvectors."""
    shifted = values + max(-values[0], 0.0) + floor
    move, damping = slope / shifted, 0.0
    while (length := np.linalg.norm(move)) > 1.01 * radius:
        damping += (length / radius - 1) * length**2 / (move**2 / (shifted + damping)).sum()
        move = slope / (shifted + damping)
    if values[0] < -1e-6 and length < radius:  # a saddle, as where a spread is exactly zero
        move[0] = np.copysign(np.sqrt(radius**2 - length**2 + move[0] ** 2), move[0])
    return move
