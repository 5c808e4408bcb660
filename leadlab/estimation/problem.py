"""What every solver of the choice engine takes, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal

import numpy as np
import pandas as pd

from leadlab.arrays import Bools, Floats, Ints
from leadlab.compiled import kernel
from leadlab.estimation import products

_SPLIT_ROWS = 25_000
Distribution = Literal["normal", "lognormal", "-lognormal", "triangular", "uniform"]


@dataclass(frozen=True, eq=False)
class Factor:
    """A grouping of rows. Codes are int32 and follow the ids, never the row positions."""

    name: str
    codes: Ints
    levels: pd.Index

    @property
    def size(self) -> int:
        return len(self.levels)


@dataclass(frozen=True, eq=False)
class RandomBlock:
    """Tastes that each group draws once. With no `columns` it is a random intercept.

    A group draws independent standard normals u. Entry d keeps u, or is mapped onto [-1, 1] if triangular or
    uniform. With t the result, the coefficient of column d is beta_d + (L t)_d, its exponential if lognormal,
    or minus that if -lognormal. L is diagonal, or lower triangular if `correlated`.
    """

    groups: Factor
    columns: tuple[int, ...] = ()
    distributions: tuple[Distribution, ...] = ()
    correlated: bool = False

    @property
    def dim(self) -> int:
        return max(len(self.columns), 1)

    @property
    def entries(self) -> list[tuple[int, int]]:
        """The free entries of L, in the order that they take in theta."""
        return [(i, j) for i in range(self.dim) for j in range(i + 1) if self.correlated or i == j]


ABSENT = 2.0**-100  # the factor on the odds of a row that has left its set


@dataclass(frozen=True, eq=False)
class Unordered:
    """Runs of choices whose order is unknown.

    A run of k choices has k - 1 middle sets, which hold all k rows.

    The rows chosen before a set are absent from it. `Problem.offset` says so for one order, the listed one.
    """

    sizes: Ints
    rows: Ints  # by run, middle set and choice
    absent: Bools  # in the listed order


@dataclass(frozen=True, eq=False)
class Problem:
    """A logit on ragged sets.

    Theta holds one coefficient per column of `x`, then each block's entries of L.
    """

    x: Floats  # rows by columns, C-contiguous, sorted by set; only the mixed logit needs double precision
    names: tuple[str, ...]
    starts: Ints  # int64; set s holds rows starts[s]:starts[s + 1]
    choice: Ints  # int64; each set's chosen row, or -1 for the outside option
    weights: Floats  # one per set, meaning repeats
    outside: bool
    blocks: tuple[RandomBlock, ...] = ()
    absorbed: tuple[Factor, ...] = ()
    # The last `held` columns keep a zero coefficient but appear in the information and the scores.
    # That is how the error of an earlier step (beliefs, a first stage) reaches the covariance.
    held: int = 0
    offset: Floats | None = None  # added to each row's utility
    unordered: Unordered | None = None  # only the sampler integrates the order out

    @property
    def n_sets(self) -> int:
        return len(self.choice)

    @property
    def n_theta(self) -> int:
        return len(self.names) + sum(len(block.entries) for block in self.blocks)

    @cached_property
    def free(self) -> Ints:
        """The positions of theta that are estimated."""
        columns = len(self.names)
        return np.delete(np.arange(self.n_theta), slice(columns - self.held, columns))

    @cached_property
    def set_of_row(self) -> Ints:
        return np.repeat(np.arange(self.n_sets, dtype=np.int32), np.diff(self.starts))

    @cached_property
    def pieces(self) -> list[tuple[slice, "Problem"]]:
        """Two runs of sets for threads: their rows, and their plain logit.

        Each needs sums of its own, so more would cost memory.
        """
        rows, pieces = len(self.x), []
        cuts = np.unique(np.searchsorted(self.starts, np.linspace(0, rows, 3 if rows > _SPLIT_ROWS else 2)))
        for first, last in pairwise(cuts):
            own = slice(int(self.starts[first]), int(self.starts[last]))
            starts, choice = self.starts[first : last + 1], self.choice[first:last]
            sets = starts - own.start, np.maximum(choice - own.start, -1), self.weights[first:last]
            offset = None if self.offset is None else self.offset[own]
            pieces.append((own, Problem(self.x[own], self.names, *sets, self.outside, offset=offset)))
        return pieces

    @property
    def purchases(self) -> Floats:
        """How often each row was chosen: its set's weight, or zero."""
        return self.residuals(np.zeros(len(self.x)))

    def index(self, coefficients: Floats, out: Floats | None = None) -> Floats:
        """x @ coefficients, plus the offset."""
        index = np.empty(len(self.x)) if out is None else out
        products.row_totals(self.x, np.ascontiguousarray(coefficients), index)
        if self.offset is not None:
            index += self.offset
        return index

    def column_totals(self, values: Floats) -> Floats:
        """values @ x."""
        return np.asarray(products.column_totals(values[None], self.x)[0])

    def residuals(self, probabilities: Floats) -> Floats:
        """The log-likelihood's derivative in each row's utility."""
        residuals = np.empty(len(self.x))
        _residuals(self.starts, self.choice, self.weights, probabilities, residuals)
        return residuals


@kernel
def _residuals(starts: Ints, choice: Ints, weights: Floats, p: Floats, residuals: Floats) -> None:
    for s in range(len(choice)):
        for row in range(np.uint64(starts[s]), np.uint64(starts[s + 1])):
            residuals[row] = -weights[s] * p[row]
        if choice[s] >= 0:
            residuals[choice[s]] += weights[s]


@dataclass(frozen=True, eq=False)
class GroupValues:
    """Each group's value in one absorbed factor (the effect) or one random block (the standard normals u)."""

    mean: Floats  # groups by dim: the estimate, or the posterior mean
    draws: (
        Floats  # draws by groups by dim: joint posterior draws at the estimate (one, the mean, if absorbed)
    )
    response: Floats  # groups by dim by theta: how the values move with theta
    stretch: Floats  # groups by dim by theta: relative growth of a draw's distance from the mean

    def at(self, draw: int, step: Floats) -> Floats:
        """Draw number `draw`, moved to first order with a step of theta away from the estimate."""
        values = self.draws[draw % len(self.draws)]
        distance = np.subtract(values, self.mean, out=np.zeros(values.shape), where=np.isfinite(self.mean))
        return np.asarray(self.mean + self.response @ step + distance * np.exp(self.stretch @ step))


@dataclass(frozen=True, eq=False)
class Solution:
    """A maximum whose first-order conditions were checked. Solvers raise rather than return anything else."""

    theta: Floats  # the diagonal of each L is not negative
    information: Floats  # minus the Hessian over all of theta, absorbed effects profiled out
    loglik: Callable[[], float]  # deferred: with crossed effects it is an integral of its own
    # Scores summed within the levels of a factor (levels by theta); None asks for the independent units, sets
    # or persons. Raises InputError where the likelihood does not split along the factor.
    scores: Callable[[Factor | None], Floats]
    fitted: Callable[[], Floats]  # each row's choice probability, given the data of any random groups
    method: str
    diagnostics: dict[str, float]  # evidence of convergence, such as the last step in standard errors
    random: tuple[GroupValues, ...] = ()  # one per block, where the solver has them
    absorbed: tuple[GroupValues, ...] = ()  # one per absorbed factor
    notes: tuple[str, ...] = ()
    score: Floats | None = None  # over all of theta, where `fitted` is too noisy to give it
