"""Anderson-Rubin inference for a control function: valid however weak the instruments are.

In the logit on the covariates, the instruments and the first-stage residuals, the instruments' coefficients
must equal the first-stage slopes times beta. Testing that for a given beta never divides by the slopes.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from leadlab.arrays import Floats
from leadlab.errors import InputError
from leadlab.estimation.results.estimates import HypothesisTest, critical_value, wald_test

Intervals = tuple[tuple[float, float], ...]


@dataclass(frozen=True, eq=False)
class ReducedForm:
    names: tuple[str, ...]  # the endogenous columns
    on_instruments: Floats
    covariance: Floats  # of `on_instruments`, given the first stage
    on_residuals: Floats
    slopes: Floats  # of the first stage: endogenous by instruments
    slope_covariance: Floats
    centre: Floats  # the control function's estimates and standard errors, which place the search
    scale: Floats
    degrees_of_freedom: float

    def _gap(self, beta: Floats) -> tuple[Floats, Floats]:
        mix = self.on_residuals - beta
        variance = self.covariance + np.einsum("i,iajb,j->ab", mix, self.slope_covariance, mix)
        return self.on_instruments - beta @ self.slopes, variance

    def test(self, values: Mapping[str, float]) -> HypothesisTest:
        """Test a value for the coefficient of every endogenous column."""
        if set(values) != set(self.names):
            raise InputError(f"Give one value for each of {list(self.names)}, not for {list(values)}.")
        null = ", ".join(f"{name} = {values[name]:g}" for name in self.names)
        return wald_test(null, *self._gap(np.array([values[n] for n in self.names])), self.degrees_of_freedom)

    def _statistic(self, angles: Floats) -> tuple[float, Floats]:
        """The statistic and its gradient at beta = centre + scale * tan(angles), which reaches infinity."""
        beta = self.centre + self.scale * np.tan(angles)
        gap, variance = self._gap(beta)
        weighted = np.linalg.solve(variance, gap)
        widening = np.einsum(
            "a,iajb,j,b->i", weighted, self.slope_covariance, self.on_residuals - beta, weighted
        )
        return float(gap @ weighted), 2 * (widening - self.slopes @ weighted) * self.scale / np.cos(
            angles
        ) ** 2

    def _least(self, k: int, angle: float) -> float:
        """The smallest statistic with coefficient k fixed."""
        count = len(self.names)
        if count == 1:
            return self._statistic(np.array([angle]))[0]
        from scipy.optimize import minimize

        others = np.arange(count) != k
        beta = self.centre.copy()
        beta[k] += self.scale[k] * math.tan(angle)
        gap, variance = self._gap(beta)
        root = np.linalg.cholesky(variance)
        lever = np.linalg.solve(root, self.slopes[others].T * self.scale[others])
        start = np.linalg.lstsq(lever, np.linalg.solve(root, gap))[0]
        # In units of the conditional spread around the least-squares point, where the valley is round.
        units = math.hypot(1, math.tan(angle)) / np.maximum(np.linalg.norm(lever, axis=0), 1e-3)

        def objective(move: Floats) -> tuple[float, Floats]:
            angles = np.full(count, angle)
            angles[others] = np.arctan(start + units * np.tan(move))
            value, gradient = self._statistic(angles)
            return value, gradient[others] * units * (np.cos(angles[others]) / np.cos(move)) ** 2

        starts = (np.zeros(count - 1), np.arctan(-start / units))
        return min(float(minimize(objective, each, jac=True, method="BFGS", tol=1e-4).fun) for each in starts)

    def confidence_sets(self, level: float = 0.95) -> dict[str, Intervals]:
        """Each coefficient's values that the test accepts. A set may be unbounded, in pieces, or empty."""
        critical = critical_value(level, len(self.on_instruments), self.degrees_of_freedom)
        return {name: self._accepted(k, critical) for k, name in enumerate(self.names)}

    def _accepted(self, k: int, critical: float) -> Intervals:
        from scipy.optimize import brentq

        def excess(angle: float) -> float:
            return self._least(k, angle) - critical

        grid = np.linspace(-1, 1, 401 if len(self.names) == 1 else 41) * (math.pi / 2 - 1e-5)
        inside = np.array([excess(angle) <= 0 for angle in grid])
        roots = [brentq(excess, grid[i], grid[i + 1], xtol=1e-9) for i in np.flatnonzero(np.diff(inside))]
        edges = [float(self.centre[k] + self.scale[k] * math.tan(root)) for root in roots]
        edges = [-math.inf] * int(inside[0]) + edges + [math.inf] * int(inside[-1])
        return tuple(zip(edges[::2], edges[1::2], strict=True))


def describe(intervals: Intervals) -> str:
    if not intervals:
        return "empty: the instruments contradict each other"
    if intervals == ((-math.inf, math.inf),):
        return "any value: the instruments say nothing about it"
    return " and ".join(f"[{low:.4g}, {high:.4g}]" for low, high in intervals)
