"""Symmetric matrices whose rows have very different units, decomposed after those are divided out."""

from dataclasses import dataclass

import numpy as np

from leadlab.arrays import Floats


@dataclass(frozen=True, eq=False)
class Spectrum:
    values: Floats  # ascending
    vectors: Floats
    size: Floats  # each row's unit

    @classmethod
    def of(cls, matrix: Floats, size: Floats | None = None) -> "Spectrum":
        """By default in the units that make the diagonal one."""
        size = np.sqrt(np.maximum(np.abs(np.diag(matrix)), 1e-300)) if size is None else size
        return cls(*np.linalg.eigh(matrix / size / size[:, None]), size)

    def root(self, values: Floats) -> Floats:
        """R such that RR' is the matrix with these eigenvalues instead."""
        return np.asarray(self.size[:, None] * self.vectors * np.sqrt(values))

    def inverse(self, values: Floats | None = None) -> Floats:
        """Of the matrix, or of the one with these eigenvalues instead."""
        vectors = self.vectors / self.size[:, None]
        return np.asarray(vectors / (self.values if values is None else values) @ vectors.T)

    def uphill(self, gradient: Floats) -> Floats:
        """A Newton step that climbs whatever the sign of the curvature."""
        vectors = self.vectors / self.size[:, None]
        return np.asarray(vectors @ (gradient @ vectors / np.maximum(np.abs(self.values), 1e-14)))
