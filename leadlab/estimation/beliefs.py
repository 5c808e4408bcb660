"""What agents believe about competition to come: P in each regime and the curve of later views."""

from dataclasses import dataclass

import numpy as np

from leadlab.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Beliefs:
    rates: Floats  # P: purchases per view in each pricing regime
    n0: float
    decay: float  # per hour

    def views_to_come(self, age: Floats) -> Floats:
        return np.asarray(self.n0 * np.exp(age * np.log(self.decay)))

    def future_competition(self, age: Floats, regime: Ints) -> Floats:
        return np.asarray(self.views_to_come(age) * self.rates[regime])
