"""The grid on which the unknown function is estimated, and kernels that link it to an observation."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import BSpline

from leadlab.arrays import Floats
from leadlab.errors import InputError
from leadlab.learning.checks import finite
from leadlab.plain_settings import number

Kernel = Callable[[Floats, Floats], ArrayLike]


@dataclass(frozen=True)
class Convolution:
    """The kernel Phi(x, w) = response(x - w), for deconvolution."""

    response: Callable[[Floats], ArrayLike]

    def __call__(self, x: Floats, w: Floats) -> ArrayLike:
        if x.shape[1] != 1:
            raise InputError(f"A convolution takes one column of positions, but X has {x.shape[1]}.")
        return self.response(x - w)


def step_response(lag: Floats) -> Floats:
    """One from lag zero on, so that an observation is the running total of the function."""
    return (lag >= 0).astype(np.float64)


@dataclass(frozen=True)
class GaussianBlur:
    """A normal density with standard deviation `width`."""

    width: float

    def __call__(self, lag: Floats) -> Floats:
        width = number("width", self.width, above=0)
        density: Floats = np.exp(-((lag / width) ** 2) / 2) / (width * np.sqrt(2 * np.pi))
        return density


def checked_grid(grid: ArrayLike | None, size: int | None) -> Floats:
    """`grid`, or `size` even points on [0, 1]."""
    if grid is None:
        if size is None:
            raise InputError("A kernel needs `grid`, the points at which to estimate the function.")
        return np.linspace(0, 1, size)
    points = finite("grid", grid, size)
    if not len(points) or (np.diff(points) <= 0).any():
        raise InputError(
            "The grid must have at least one point and increase strictly. Sort it, and X with it."
        )
    return points


def quadrature(grid: Floats) -> Floats:
    """Trapezoid weights."""
    if len(grid) == 1:
        return np.ones(1)
    padded = np.r_[grid[0], grid, grid[-1]]
    weights: Floats = (padded[2:] - padded[:-2]) / 2
    return weights


def spline_basis(grid: Floats, size: int) -> Floats:
    """`size` cubic B-splines on even knots, a column each."""
    if len(grid) == 1:
        return np.full((1, size), 1 / size)
    knots = np.arange(-3, size + 1) / (size - 3)
    basis: Floats = BSpline.design_matrix((grid - grid[0]) / np.ptp(grid), knots, 3).toarray()
    return basis


def roughness(size: int) -> Floats:
    """The sum of squared second differences, as a matrix."""
    differences = np.diff(np.eye(size), 2, axis=0)
    return differences.T @ differences
