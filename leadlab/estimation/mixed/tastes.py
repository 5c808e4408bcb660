"""From a group's standard normals u to its coefficients: b = link(beta + L shape(u)).

Arrays of u, and of anything made from it, have the block's dimensions on their last axis.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from leadlab.arrays import Floats, Ints
from leadlab.estimation.problem import Problem, RandomBlock

SHAPE_SD = {"uniform": 3**-0.5, "triangular": 6**-0.5}  # of shape(u); 1 for the others
LARGEST_LOG = 100.0  # a lognormal coefficient stops growing here, far beyond any that a choice could reveal
_SIGNS = {"lognormal": 1.0, "-lognormal": -1.0}


@dataclass(frozen=True, eq=False)
class Tastes:
    """One block's place in theta, and its coefficients as functions of theta and u."""

    block: RandomBlock
    first: int  # the position in theta of the block's first entry of L

    @cached_property
    def signs(self) -> Floats:
        """By dimension: 1 if lognormal, -1 if -lognormal, and 0 where the link is the identity."""
        return np.array([_SIGNS.get(name, 0.0) for name in self.block.distributions or ("normal",)])

    @cached_property
    def bounded(self) -> bool:
        return any(name in SHAPE_SD for name in self.block.distributions)

    @cached_property
    def spreads(self) -> Ints:
        """The positions in theta of the entries of L."""
        return self.first + np.arange(len(self.block.entries))

    @cached_property
    def positions(self) -> Ints:
        """The positions in theta that move the coefficients: the columns' own, then `spreads`."""
        return np.array([*self.block.columns, *self.spreads], dtype=np.int64)

    def factor(self, theta: Floats) -> Floats:
        """L."""
        factor = np.zeros((self.block.dim, self.block.dim))
        factor[tuple(zip(*self.block.entries, strict=True))] = theta[self.spreads]
        return factor

    def location(self, theta: Floats) -> Floats:
        """beta, by dimension. A random intercept has none of its own."""
        return theta[list(self.block.columns)] if self.block.columns else np.zeros(1)

    def covariates(self, x: Floats) -> Floats:
        """What the coefficients multiply: rows by dimension."""
        return x[:, list(self.block.columns)] if self.block.columns else np.ones((len(x), 1))

    def shape(self, u: Floats) -> Floats:
        """t. It is u itself, not a copy, when no dimension is triangular or uniform."""
        t = u.copy(order="K") if self.bounded else u
        for d, name in enumerate(self.block.distributions):
            if name in SHAPE_SD:
                tails = 2 * ndtr(-np.abs(u[..., d]))
                t[..., d] = np.copysign(1 - (tails if name == "uniform" else np.sqrt(tails)), u[..., d])
        return t

    def shape_derivatives(self, u: Floats) -> tuple[Floats, Floats]:
        """The first and second derivatives of each t in its own u."""
        first, second = np.ones(u.shape), np.zeros(u.shape)
        for d, name in enumerate(self.block.distributions):
            if name in SHAPE_SD:
                z = np.clip(u[..., d], -30, 30)
                density = np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
                if name == "uniform":
                    first[..., d], second[..., d] = 2 * density, -2 * density * z
                else:
                    tails = 2 * ndtr(-np.abs(z))
                    first[..., d] = density / np.sqrt(tails)
                    second[..., d] = first[..., d] * (np.sign(z) * density / tails - z)
        return first, second

    def link(self, index: Floats) -> tuple[Floats, Floats, Floats]:
        """The coefficients at beta + L t, and their first and second derivatives in it."""
        curved = self.signs != 0
        second = np.zeros(index.shape)
        second[..., curved] = self.signs[curved] * np.exp(np.minimum(index[..., curved], LARGEST_LOG))
        return np.where(curved, second, index), np.where(curved, second, 1.0), second

    def index(self, theta: Floats, u: Floats) -> Floats:
        t, factor = self.shape(u), self.factor(theta)
        return self.location(theta) + (t * factor[0] if len(factor) == 1 else t @ factor.T)

    def coefficients(self, theta: Floats, u: Floats) -> Floats:
        """The whole coefficient of each of the block's columns, beta included."""
        index = self.index(theta, u)
        return self.link(index)[0] if self.signs.any() else index

    def index_by_theta(self, u: Floats) -> Floats:
        """The index is linear in theta. These are its slopes: ... by dimension by `positions`."""
        t, own = self.shape(u), len(self.block.columns)
        slopes = np.zeros((*u.shape, len(self.positions)))
        slopes[..., range(own), range(own)] = 1
        for position, (i, j) in enumerate(self.block.entries, own):
            slopes[..., i, position] = t[..., j]
        return slopes

    def by_u(
        self, theta: Floats, u: Floats, gradient: Floats, hessian: Floats, concave: bool = False
    ) -> tuple[Floats, Floats]:
        """Carry a function's gradient and Hessian in the coefficients over to u.

        `concave` drops the terms that could make the Hessian indefinite.
        """
        if self.signs.any():
            gradient, hessian = _chain(gradient, hessian, *self.link(self.index(theta, u))[1:], concave)
        factor = self.factor(theta)
        gradient, hessian = gradient @ factor, factor.T @ hessian @ factor
        return (
            _chain(gradient, hessian, *self.shape_derivatives(u), concave)
            if self.bounded
            else (gradient, hessian)
        )

    def flips(self, theta: Floats) -> Floats:
        """-1 for each dimension whose diagonal entry of L is negative, else 1."""
        return np.where(np.diag(self.factor(theta)) < 0, -1.0, 1.0)

    def theta_flips(self, theta: Floats) -> Floats:
        """Signs that make the diagonal of L positive. With u times `flips`, no coefficient changes."""
        signs = np.ones(len(theta))
        signs[self.spreads] = self.flips(theta)[[j for _, j in self.block.entries]]
        return signs


def _chain(
    gradient: Floats, hessian: Floats, first: Floats, second: Floats, concave: bool
) -> tuple[Floats, Floats]:
    """The chain rule through a map that acts on each dimension alone."""
    bend = np.minimum(gradient * second, 0.0 if concave else np.inf)[..., None] * np.eye(gradient.shape[-1])
    return gradient * first, first[..., :, None] * hessian * first[..., None, :] + bend


def tastes_of(blocks: Sequence[RandomBlock], columns: int) -> tuple[Tastes, ...]:
    """The tastes of each block of a problem that has this many columns."""
    firsts = np.cumsum([columns, *(len(block.entries) for block in blocks)])
    return tuple(Tastes(block, int(first)) for block, first in zip(blocks, firsts, strict=False))


def fixed_part(tastes: Sequence[Tastes], theta: Floats, columns: int) -> Floats:
    """One coefficient per column, zero where a block supplies it instead."""
    fixed = theta[:columns].copy()
    fixed[[column for each in tastes for column in each.block.columns]] = 0
    return fixed


def starting_values(problem: Problem, logit: Floats) -> Floats:
    """All of theta, from the plain logit's coefficients. No spread starts at zero: its score vanishes."""
    theta = np.zeros(problem.n_theta)
    theta[: len(problem.names)] = logit[: len(problem.names)]
    for tastes in tastes_of(problem.blocks, len(problem.names)):
        block = tastes.block
        sds = np.ones(block.dim)
        for d, (column, name) in enumerate(zip(block.columns, block.distributions, strict=True)):
            unit = 1 / variation(problem, column)
            if tastes.signs[d]:
                theta[column] = np.log(max(tastes.signs[d] * logit[column], 0.1 * unit))
                sds[d] = 0.5
            else:
                sds[d] = np.clip(0.5 * abs(logit[column]), 0.5 * unit, 2 * unit) / SHAPE_SD.get(name, 1.0)
        theta[tastes.spreads] = [sds[i] * (i == j) for i, j in block.entries]
    return theta


def variation(problem: Problem, column: int) -> float:
    """The typical distance of a column from its set's mean, counting the outside option's zero."""
    x, sets = problem.x[:, column], problem.set_of_row
    sizes = np.diff(problem.starts) + problem.outside
    means = np.bincount(sets, x, problem.n_sets) / sizes
    squares = np.bincount(sets, (x - means[sets]) ** 2, problem.n_sets) + problem.outside * means**2
    return float(np.sqrt(np.average(squares / sizes, weights=problem.weights))) or 1.0
