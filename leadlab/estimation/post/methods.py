"""The methods that a `ChoiceFit` offers after the fit."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import pandas as pd

from leadlab.estimation.post import groups, prediction, substitution, welfare
from leadlab.estimation.post.intervals import Uncertainty
from leadlab.estimation.post.scene import Scene
from leadlab.threads import serial_blas

if TYPE_CHECKING:
    from leadlab.estimation.results.choice import ChoiceFit


class AfterFit:
    """Arguments that these methods share:

    data: Rows like the fitted ones, which are the default. The outcome may be absent.
    population: Ignore what the fit learnt about each person and group, and treat all as new.
    level: Of the intervals. None skips them, which is much faster on large data.
    """

    @property
    def _fit(self) -> "ChoiceFit":
        return cast("ChoiceFit", self)

    @serial_blas()
    def predict(self, data: Any = None, *, population: bool = False) -> pd.Series:
        """Each row's probability of being chosen in its set."""
        return prediction.probabilities(Scene.of(self._fit, data, population))

    @serial_blas()
    def predict_intervals(
        self, data: Any = None, *, population: bool = False, level: float = 0.95
    ) -> pd.DataFrame:
        """`predict`, with standard errors and intervals."""
        return prediction.probability_intervals(
            Scene.of(self._fit, data, population), Uncertainty.of(self._fit, level)
        )

    @serial_blas()
    def predict_shares(
        self, by: str, data: Any = None, *, population: bool = False, level: float | None = 0.95
    ) -> pd.DataFrame:
        """The share of choices that goes to each level of `by`, and to the outside option."""
        return prediction.shares(Scene.of(self._fit, data, population), by, Uncertainty.of(self._fit, level))

    @serial_blas()
    def elasticities(
        self,
        column: str = "price",
        by: str | None = None,
        data: Any = None,
        *,
        population: bool = False,
        level: float | None = 0.95,
    ) -> pd.DataFrame:
        """Of the demand for each level of `by`, when `column` rises in proportion for one level.

        Without `by`: a row's own elasticity, its rivals', and that of total demand when all rows rise.
        """
        scene = Scene.of(self._fit, data, population)
        return substitution.elasticities(scene, column, by, Uncertainty.of(self._fit, level))

    @serial_blas()
    def diversion(
        self,
        column: str | None = None,
        by: str | None = None,
        data: Any = None,
        *,
        population: bool = False,
        level: float | None = 0.95,
    ) -> pd.DataFrame:
        """Where the demand goes that one level of `by` loses when `column`, or else its utility, changes.

        Without `by`: the parts of a row's loss that go to its rivals and to the outside option.
        """
        scene = Scene.of(self._fit, data, population)
        return substitution.diversion(scene, column, by, Uncertainty.of(self._fit, level))

    @serial_blas()
    def willingness_to_pay(
        self,
        attributes: str | Sequence[str] = (),
        price: str = "price",
        data: Any = None,
        *,
        level: float | None = 0.95,
    ) -> pd.DataFrame:
        """The average marginal utility of each attribute, over the average marginal utility of money.

        With random coefficients the table adds quantiles of people's own ratios.
        """
        reach = Uncertainty.of(self._fit, level, fixed_effects=False).reach
        names = [attributes] if isinstance(attributes, str) else list(attributes)
        return welfare.willingness_to_pay(Scene.of(self._fit, data), names, price, reach)

    @serial_blas()
    def consumer_surplus(
        self,
        data: Any = None,
        baseline: Any = None,
        *,
        price: str = "price",
        population: bool = False,
        level: float | None = 0.95,
    ) -> pd.DataFrame:
        """The expected best utility in money, or its gain over the same sets in `baseline`."""
        scene = Scene.of(self._fit, data, population)
        before = None if baseline is None else Scene.of(self._fit, baseline, population)
        return welfare.consumer_surplus(scene, before, price, Uncertainty.of(self._fit, level))

    @serial_blas()
    def person_coefficients(self, *, level: float | None = 0.95) -> pd.DataFrame:
        """Each person's random coefficients given their own choices, by person and term."""
        return groups.person_coefficients(self._fit, level)

    @serial_blas()
    def group_effects(self, name: str | None = None, *, level: float | None = 0.95) -> pd.DataFrame:
        """The effect of each level of a column in `effects` or `absorb`."""
        return groups.group_effects(self._fit, name, level)
