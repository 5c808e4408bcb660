"""The default steps: each batch's gradient, preconditioned by all the curvature seen so far.

Plain steps crawl along the directions in which curves hardly vary, and on real data those carry the signal.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from leadlab.arrays import Floats
from leadlab.errors import ConvergenceError, InputError
from leadlab.learning.curves.grid import quadrature
from leadlab.learning.curves.smoothing import Quadratic, Smoother, minimise
from leadlab.learning.curves.stream import Samples, logistic_quadratic

_MOST_STEPS = 500
_STEPS_THAT_RESMOOTH = 12
# Choosing the smoothing costs far more than a step, so it waits until the data have grown by this factor.
_GROWTH = 1.02


@dataclass(frozen=True)
class SecondOrder:
    """`moments` sums the weighted products of (centred row, 1, target) over every sample so far.

    Unless `centred`, there is no intercept and nothing is centred.
    """

    smoother: Smoother
    logistic: bool
    centred: bool
    weights: Floats
    centre: Floats
    origin: float
    moments: Floats
    coefficients: Floats
    root: Floats
    level: float = 0.0
    count: int = 0
    smoothed_at: int = 0

    @classmethod
    def start(cls, samples: Samples, y: Floats, smoother: Smoother, logistic: bool, centred: bool) -> Self:
        size = len(samples.grid) if smoother.basis is None else smoother.basis.shape[1]
        moments = np.zeros((size + 2, size + 2))
        # A faint prior keeps the intercept finite while only one class has been seen.
        moments[size, size] = 0.01 if logistic else 0.0
        # Any point near the data stops the sums from cancelling; it need not be the mean.
        centre = next(samples.blocks())[1].mean(axis=0) * centred
        origin = float(y.mean()) if centred and not logistic else 0.0
        weights = quadrature(samples.grid)
        return cls(
            smoother, logistic, centred, weights, centre, origin, moments, np.zeros(size), np.zeros((size, 1))
        )

    @property
    def function(self) -> Floats:
        return self.coefficients if self.smoother.basis is None else self.smoother.basis @ self.coefficients

    @property
    def intercept(self) -> float:
        return float(self.origin + self.level - self.centre @ (self.weights * self.function))

    def after(self, samples: Samples, y: Floats) -> Self:
        count = self.count + len(y)
        resmooth = count >= _GROWTH * self.smoothed_at
        state = replace(self, count=count, smoothed_at=count if resmooth else self.smoothed_at)
        for taken in range(_MOST_STEPS):
            before = state
            moments = self.moments + state._moments_of(samples, y)
            state = state._stepped(moments, resmooth and taken < _STEPS_THAT_RESMOOTH)
            move = np.append(state.coefficients - before.coefficients, state.level - before.level)
            if not self.logistic or move @ moments[:-1, :-1] @ move < 1e-4:
                return state
        raise ConvergenceError(f"The logistic fit did not settle in {_MOST_STEPS} steps. Use steps='stable'.")

    def _moments_of(self, samples: Samples, y: Floats) -> Floats:
        # Single precision halves the time. It is used only where its rounding cannot matter.
        trial = 5 * len(self.moments)
        quick = len(y) > 20 * trial and _well_conditioned(
            self._products(replace(samples, inputs=samples.inputs[:trial]), y[:trial], np.float64)
        )
        if not (quick and _well_conditioned(moments := self._products(samples, y, np.float32))):
            moments = self._products(samples, y, np.float64)
        if not np.isfinite(moments).all():
            raise InputError("The data are so large that their squares overflow. Rescale them.")
        scale = np.append(self.weights if self.smoother.basis is None else np.ones(len(moments) - 2), [1, 1])
        return moments * np.outer(scale, scale)

    @np.errstate(over="ignore", invalid="ignore")
    def _products(self, samples: Samples, y: Floats, precision: type[np.floating[Any]]) -> Floats:
        basis = self.smoother.basis
        integrals = None if basis is None else basis * self.weights[:, None]
        effect = self.function * self.weights
        size, length = len(self.coefficients), min(samples.block_length, len(y))
        # A tiled centre and a width that fills the vector registers each save about a tenth.
        centre = np.tile(self.centre, (length, 1))
        buffer = np.zeros((length, -(-(size + 2) // 8) * 8), precision)
        products = np.zeros((buffer.shape[1], buffer.shape[1]))
        for at, block in samples.blocks():
            rows, centred = buffer[: len(block)], block - centre[: len(block)]
            rows[:, :size] = centred if integrals is None else centred @ integrals
            rows[:, size], rows[:, size + 1] = 1.0, y[at] - self.origin
            if self.logistic:
                weights, rows[:, size + 1] = logistic_quadratic(centred @ effect + self.level, y[at])
                rows *= np.sqrt(weights).astype(precision)[:, None]
            products += rows.T @ rows
        return products[: size + 2, : size + 2]

    def _stepped(self, moments: Floats, resmooth: bool) -> Self:
        means = moments[-2] / moments[-2, -2] * self.centred
        centred = moments - np.outer(moments[-2], means)
        loss = Quadratic(centred[:-2, :-2], centred[-1, :-2], centred[-1, -1], self.count, self.logistic)
        root = self.smoother.choose(loss) if resmooth else self.root
        coefficients = minimise(loss, root)
        level = float(means[-1] - means[:-2] @ coefficients)
        return replace(self, moments=moments, coefficients=coefficients, root=root, level=level)


def _well_conditioned(products: Floats) -> bool:
    varying = np.diag(products) != 0
    sizes = np.sqrt(np.diag(products)[varying])
    if not np.isfinite(products).all() or sizes.min() < 1e-10:
        return False
    return bool(np.linalg.eigvalsh(products[varying][:, varying] / sizes / sizes[:, None])[0] > 3e-4)
