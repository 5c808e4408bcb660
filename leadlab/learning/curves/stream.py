"""What the step rules share: data in blocks of bounded size, and the two losses."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
from scipy.special import expit

from leadlab.arrays import Floats, Ints
from leadlab.learning.checks import finite
from leadlab.learning.curves.grid import Kernel

# A block of this many values stays in the processor's cache.
_BLOCK_VALUES = 131_072


@dataclass(frozen=True)
class Samples:
    """Rows of Phi on the grid, made a block at a time."""

    inputs: Floats
    grid: Floats
    kernel: Kernel | None

    @property
    def block_length(self) -> int:
        return max(_BLOCK_VALUES // len(self.grid), 64)

    def blocks(self, order: Ints | None = None) -> Iterator[tuple[slice | Ints, Floats]]:
        length = self.block_length
        for start in range(0, len(self.inputs), length):
            rows = slice(start, start + length) if order is None else order[start : start + length]
            block = np.ascontiguousarray(self.inputs[rows])
            # Checked here, while the block is in the cache, to save a pass over the data.
            if not np.isfinite(np.vdot(block, block)):
                finite("X", self.inputs, None, None)
            if self.kernel is not None:
                values = self.kernel(block.copy(), self.grid.copy())
                block = finite("The kernel's result", values, len(block), len(self.grid))
            yield rows, block

    def centre(self) -> Floats:
        total: Floats = sum((np.ones(len(block)) @ block for _, block in self.blocks()), np.zeros(1))
        return total / len(self.inputs)


class StepRule(Protocol):
    """An immutable state of fixed size. Predictions are intercept + integral of Phi times function."""

    @property
    def function(self) -> Floats: ...

    @property
    def intercept(self) -> float: ...

    def after(self, samples: Samples, y: Floats) -> Self:
        """The state after these samples. With the logistic loss, y is 0 or 1."""


def logistic_quadratic(scores: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Weights and targets of the least-squares problem that matches the logistic loss's slope here."""
    chance = expit(scores)
    # A confident mistake has almost no curvature, and an undamped step on it would overshoot.
    weights = np.maximum(chance * (1 - chance), np.abs(y - chance) / 8) + 1e-12
    return weights, scores + (y - chance) / weights
