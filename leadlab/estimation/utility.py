"""A market's utility in the form that a replay needs."""

from collections.abc import Mapping
from dataclasses import dataclass

from leadlab.arrays import Floats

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
