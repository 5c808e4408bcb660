"""Summaries over runs. Each run is one draw of the parameters, the effects and the shocks."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from leadlab.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class OverRuns:
    """Runs are the first axis, and those with NaN are left out."""

    mean: Floats
    sd: Floats
    runs: Ints

    @classmethod
    def of(cls, values: Floats) -> "OverRuns":
        known = np.isfinite(values)
        runs = known.sum(axis=0)
        mean = np.where(known, values, 0).sum(axis=0) / np.where(runs > 0, runs, np.nan)
        squares = np.where(known, (values - mean) ** 2, 0).sum(axis=0)
        return cls(mean, np.sqrt(squares / np.where(runs > 1, runs - 1, np.nan)), runs)

    @property
    def monte_carlo_error(self) -> Floats:
        return np.asarray(self.sd / np.sqrt(np.maximum(self.runs, 1)))

    def interval(
        self, least: Floats | float = -np.inf, most: Floats | float = np.inf
    ) -> tuple[Floats, Floats]:
        """The 95% Student interval for one more run. Unlike quantiles, it holds its level with few runs."""
        half = stdtrit(np.maximum(self.runs - 1, 1), 0.975) * self._scale
        return np.clip(self.mean - half, least, most), np.clip(self.mean + half, least, most)

    @property
    def chance_positive(self) -> Floats:
        """A difference of exactly zero in every run beats nothing."""
        score = self.mean / np.where(self.sd == 0, np.nan, self._scale)
        return np.where(self.sd == 0, self.mean > 0, stdtr(np.maximum(self.runs - 1, 1), score))

    @property
    def _scale(self) -> Floats:
        return np.asarray(np.hypot(self.sd, self.monte_carlo_error))


def ratio(values: Floats, baseline: Floats) -> Floats:
    return np.asarray(values / np.where(baseline != 0, baseline, np.nan))
