"""The base learners of ML-SGD: least-squares fits to a gradient's values on the grid."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from leadlab.arrays import Floats, Ints
from leadlab.compiled import inlined, kernel
from leadlab.learning.curves.grid import quadrature, roughness, spline_basis


@dataclass(frozen=True)
class SplineLearner:
    """A smoothing spline with fixed degrees of freedom: a fit is values @ left @ right."""

    left: Floats
    right: Floats

    @classmethod
    def on(cls, grid: Floats, degrees: int) -> "SplineLearner":
        root = np.sqrt(quadrature(grid) / quadrature(grid).mean())[:, None]
        basis = spline_basis(grid, 3 * degrees)
        gram, penalty = (root * basis).T @ (root * basis), roughness(3 * degrees)
        # Diagonalise both at once. `kept` is the share of each shape's norm that is fit, not roughness.
        values, vectors = np.linalg.eigh(gram + penalty)
        whiten = vectors[:, values > 1e-12] / np.sqrt(values[values > 1e-12])
        kept, vectors = np.linalg.eigh(whiten.T @ gram @ whiten)
        shapes, kept = basis @ whiten @ vectors[:, kept > 1e-10], np.minimum(kept[kept > 1e-10], 1.0)

        def surplus(log_penalty: float) -> float:
            return float((kept / (kept + np.exp(log_penalty) * (1 - kept))).sum()) - degrees

        weight = np.exp(brentq(surplus, -40, 40)) if surplus(-40) > 0 else 0.0
        return cls(root**2 * shapes / (kept + weight * (1 - kept)), shapes.T)

    def __call__(self, values: Floats) -> Floats:
        return values @ self.left @ self.right


@dataclass(frozen=True)
class TreeLearner:
    """A regression tree on the position in the grid, grown best split first."""

    weights: Floats
    leaves: int

    def __call__(self, values: Floats) -> Floats:
        return _fit_trees(np.array(values, order="C"), self.weights, self.leaves)


@inlined
def _best_split(sums: Floats, mass: Floats, low: int, high: int, gains: Floats, splits: Ints) -> None:
    """Record, at index `low`, the best split of the leaf [low, high)."""
    gains[low] = 0.0
    for at in range(low + 1, high):
        left, right = mass[at] - mass[low], mass[high] - mass[at]
        gap = (sums[at] - sums[low]) / left - (sums[high] - sums[at]) / right
        gain = gap * gap * left * right / (left + right)
        if gain > gains[low]:
            gains[low], splits[low] = gain, at


@kernel
def _fit_trees(values: Floats, weights: Floats, leaves: int) -> Floats:
    """Overwrite each row with its tree's fit. A leaf is known by its first index."""
    size = len(weights)
    sums, mass, gains = np.zeros(size + 1), np.zeros(size + 1), np.zeros(size)
    splits, ends = np.zeros(size, dtype=np.int64), np.zeros(size, dtype=np.int64)
    starts = np.zeros(min(leaves, size), dtype=np.int64)
    for row in values:
        for at in range(size):
            sums[at + 1], mass[at + 1] = sums[at] + row[at] * weights[at], mass[at] + weights[at]
        ends[0], grown = size, 1
        _best_split(sums, mass, 0, size, gains, splits)
        while grown < len(starts):
            low = 0
            for leaf in range(1, grown):
                if gains[starts[leaf]] > gains[low]:
                    low = starts[leaf]
            if gains[low] <= 0:
                break
            middle = splits[low]
            starts[grown], ends[middle], ends[low] = middle, ends[low], middle
            _best_split(sums, mass, low, middle, gains, splits)
            _best_split(sums, mass, middle, ends[middle], gains, splits)
            grown += 1
        for low in starts[:grown]:
            row[low : ends[low]] = (sums[ends[low]] - sums[low]) / (mass[ends[low]] - mass[low])
    return values
