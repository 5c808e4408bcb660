"""A market's utility in the form that a replay needs."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from leadlab.arrays import Floats
from leadlab.data_schemas.market import Market

PRICE, OBSERVED, FUTURE = "price", "observed_competition", "future_competition"


@dataclass(frozen=True, eq=False)
class Utility:
    """Row r is worth `base[r]` plus each moving column times its slope, plus the shocks.

    Moving columns are price, both competitions and the covariates that depend on past purchases. A slope is
    one number, or one per row where tastes differ across agents or the column is interacted.
    """

    base: Floats  # all that a replay leaves alone, lead and agent effects included; may be minus infinity
    slopes: Mapping[str, float | Floats]
    repeat_shift: float  # added when a buyer chooses again among the remaining leads; -inf if none ever does
    shock_sd: float = 0.0  # of the view-level normal shock

    def as_logged(self, market: Market, future: Floats | float) -> Floats:
        """Each row's value at the logged columns and this future competition; -inf where it was no option."""
        value = self.base + self.slopes[FUTURE] * future
        for name, slope in self.slopes.items():
            if name != FUTURE:
                value += slope * market.rows[name].to_numpy(np.float64)
        return np.where(market.available, value, -np.inf)
