"""How much to smooth, chosen from the running curvature of the loss and no stored samples."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.special import softmax

from leadlab.arrays import Floats
from leadlab.learning.curves.grid import quadrature, roughness, spline_basis
from leadlab.learning.curves.learners import SplineLearner, TreeLearner

# On a finer grid the function is estimated at this many points and interpolated.
MOST_KNOTS = 256
_VARIANCES = np.exp(np.arange(-6, 30, 0.25))
_LENGTHS = (0.03, 0.06, 0.12, 0.24, 0.5)
# Of the white, the exponential and the smooth priors. Weak data should not pick a rough one by chance.
_LOG_ODDS = np.array([-2, -1, -1, 0, 0, 0, 0])


@dataclass(frozen=True)
class Quadratic:
    """The loss (total - 2 slope @ g + g @ curvature @ g) / 2, with the intercept solved out."""

    curvature: Floats
    slope: Floats
    total: float
    count: int
    known_noise: bool


class Smoother(Protocol):
    @property
    def basis(self) -> Floats | None:
        """Maps coefficients to values on the grid. None if they are those values."""

    def choose(self, loss: Quadratic) -> Floats:
        """R such that the coefficients are R @ u, with the penalty u @ u / 2."""


def _factor(matrix: Floats) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    kept = values > 1e-12 * values[-1]
    return np.asarray(vectors[:, kept] * np.sqrt(values[kept]))


def _spectrum(loss: Quadratic, root: Floats) -> tuple[Floats, Floats]:
    """The curvature's eigenvalues within the span of `root`, and the squared slope along each."""
    values, vectors = np.linalg.eigh(root.T @ loss.curvature @ root)
    kept = values > max(1e-14 * values[-1], 0.0)
    return values[kept], (loss.slope @ root @ vectors[:, kept]) ** 2


def _most_likely(loss: Quadratic, root: Floats) -> tuple[float, Floats]:
    """Scale a Gaussian prior's root to its largest marginal likelihood. Returns the log of that too."""
    values, slopes = _spectrum(loss, root)
    if not len(values):
        return 0.0, 0 * root
    variances = _VARIANCES[:, None] / values[-1]
    if loss.known_noise:
        # With separable classes the likelihood rises without end, so the scores' spread is bounded.
        variances = variances[: max(np.searchsorted(variances[:, 0], 1e4 / values.mean() * loss.count), 1)]
    explained = (slopes / (values + 1 / variances)).sum(axis=1)
    left = np.maximum(loss.total - explained, 1e-14 * loss.total + 1e-300)
    misfit = -explained if loss.known_noise else (loss.count - 1) * np.log(left)
    evidence = -(misfit + np.log1p(values * variances).sum(axis=1)) / 2
    return float(evidence.max()), root * np.sqrt(variances[evidence.argmax(), 0])


@dataclass(frozen=True)
class Evidence:
    """Weighs, by marginal likelihood, Gaussian priors that run from white noise to very smooth."""

    basis: Floats | None
    roots: tuple[Floats, ...]
    tree: TreeLearner | None

    @classmethod
    def on(cls, grid: Floats, degrees: int | None = None, leaves: int | None = None) -> "Evidence":
        knots = grid[np.linspace(0, len(grid) - 1, min(len(grid), MOST_KNOTS)).round().astype(int)]
        basis = None
        if len(knots) < len(grid):
            basis = np.column_stack([np.interp(grid, knots, peak) for peak in np.eye(len(knots))])
        gaps = np.abs(knots[:, None] - knots) / (np.ptp(knots) or 1.0)
        roots = [np.eye(len(knots)), np.linalg.cholesky(np.exp(-gaps / 0.3) + 1e-10 * np.eye(len(knots)))]
        roots += [_factor(np.exp(-((gaps / length) ** 2) / 2)) for length in _LENGTHS]
        if degrees is not None:
            spline = SplineLearner.on(knots, degrees)
            roots = [spline(root.T).T for root in roots]
        return cls(basis, tuple(roots), None if leaves is None else TreeLearner(quadrature(knots), leaves))

    def choose(self, loss: Quadratic) -> Floats:
        evidence, roots = zip(*(_most_likely(loss, root) for root in self.roots), strict=True)
        weights = softmax(np.array(evidence) + _LOG_ODDS)
        root = np.hstack(
            [np.sqrt(share) * each for share, each in zip(weights, roots, strict=True) if share > 0.02]
        )
        if self.tree is None:
            return root
        # As in gradient boosting, the tree gives the leaves and a Newton step gives their values.
        fitted = self.tree(minimise(loss, root)[None])[0]
        leaf = np.cumsum(np.diff(fitted, prepend=fitted[0]) != 0)
        members = np.eye(leaf[-1] + 1)[leaf]
        shares = members * self.tree.weights[:, None]
        return _most_likely(loss, members @ (shares / shares.sum(axis=0)).T @ root)[1]


@dataclass(frozen=True)
class CrossValidatedSpline:
    """B-splines whose second differences are penalised, by generalised cross-validation."""

    basis: Floats

    @classmethod
    def on(cls, grid: Floats, size: int) -> "CrossValidatedSpline":
        return cls(spline_basis(grid, size))

    def choose(self, loss: Quadratic) -> Floats:
        values, vectors = np.linalg.eigh(roughness(self.basis.shape[1]))
        # Straight lines are all but free, which keeps the problem well posed with very few samples.
        root = vectors / np.sqrt(np.maximum(values, values[2] / 1e3))
        values, slopes = _spectrum(loss, root)
        if not len(values):
            return np.zeros(root.shape)
        variances = _VARIANCES[:, None] / values[-1]
        kept = values / (values + 1 / variances)
        left = np.maximum(loss.total - (slopes / values * kept * (2 - kept)).sum(axis=1), 0.0)
        # Plain GCV now and then undersmooths badly, so each degree of freedom counts as 1.4.
        used = 1.4 * kept.sum(axis=1) + 1
        score = left + 2 * used if loss.known_noise else left / np.maximum(loss.count - used, 1e-9) ** 2
        scaled: Floats = root * np.sqrt(variances[score.argmin(), 0])
        return scaled


def minimise(loss: Quadratic, root: Floats) -> Floats:
    inner = root.T @ loss.curvature @ root + np.eye(root.shape[1])
    return root @ np.linalg.solve(inner, loss.slope @ root)
