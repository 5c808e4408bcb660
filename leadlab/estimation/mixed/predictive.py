"""Choice probabilities at each draw of the tastes and effects, a few sets at a time.

A group that the fit has seen gets its posterior draws. Any other, and every set of a fit without a panel,
gets the population's. Codes from `len(values.mean)` up mark new groups.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import TypeVar

import numpy as np
from scipy.special import ndtri

from leadlab.arrays import Floats, Ints
from leadlab.compiled import kernel
from leadlab.estimation.lanes import WIDTH, exp, fill, load, log, maximum, padded, store
from leadlab.estimation.mixed import rules
from leadlab.estimation.mixed.tastes import Tastes, fixed_part, tastes_of
from leadlab.estimation.problem import GroupValues, Problem
from leadlab.threads import spread

Result = TypeVar("Result")

_POPULATION_DRAWS = 512
_PIECE = 2**19  # rows times draws


def moved(values: GroupValues, groups: Ints | slice, step: Floats | None) -> Floats:
    """Every draw of these groups (draws by groups by dimensions), after a step of theta."""
    draws = values.draws[:, groups]
    if step is None:
        return draws
    return GroupValues(values.mean[groups], draws[None], values.response[groups], values.stretch[groups]).at(
        0, step
    )


def population(dim: int, count: int) -> Floats:
    """Standard normals, draws by dimensions: even quantiles, paired as the Halton sequence pairs them."""
    ranks = rules.halton(dim, count).nodes(0, 1)[0][0, :, :count].argsort(axis=1).argsort(axis=1)
    quantiles = ndtri((np.arange(count) + 0.5) / count)
    return np.asarray((quantiles / quantiles.std())[ranks.T])


@dataclass(frozen=True, eq=False)
class Predictive:
    problem: Problem
    theta: Floats
    random: Sequence[GroupValues | None]  # by block; None treats every group as new
    absorbed: Sequence[GroupValues] = ()
    least_draws: int = 1

    @cached_property
    def tastes(self) -> tuple[Tastes, ...]:
        return tastes_of(self.problem.blocks, len(self.problem.names))

    @cached_property
    def known(self) -> list[int]:
        """How many groups of each block have a posterior."""
        pairs = zip(self.problem.blocks, self.random, strict=True)
        return [len(values.mean) if values and block.groups.name else 0 for block, values in pairs]

    @cached_property
    def count(self) -> int:
        """Draws: a multiple of the posterior's number, so that each of those counts equally."""
        kept = max(
            (len(v.draws) for v, known in zip(self.random, self.known, strict=True) if v and known), default=1
        )
        new = any(
            b.groups.codes.max() >= known for b, known in zip(self.problem.blocks, self.known, strict=True)
        )
        return kept * -(-_POPULATION_DRAWS // kept) if new or self.least_draws > kept else kept

    @cached_property
    def population(self) -> list[Floats]:
        """By block: pools of draws (draws by pools by dimensions) that new groups take in turn."""
        dims = [block.dim for block in self.problem.blocks]
        points = np.split(population(sum(dims), self.count), np.cumsum(dims)[:-1], axis=1)
        pools: list[Floats] = []
        for block, own in zip(self.problem.blocks, points, strict=True):
            # Groups that meet in a set need independent draws. Others can share theirs.
            codes = block.groups.codes
            meet = (codes != codes[self.problem.starts[:-1]][self.problem.set_of_row]).any()
            many = np.repeat(own[:, None], min(block.groups.size, 1009) if meet else 1, axis=1)
            pools.append(np.random.default_rng(len(pools)).permuted(many, axis=0) if meet else many)
        return pools

    @cached_property
    def _runs(self) -> list[slice]:
        cuts = np.flatnonzero(np.diff(self.problem.starts[:-1] * padded(self.count) // _PIECE)) + 1
        return [slice(*bounds) for bounds in pairwise([0, *cuts.tolist(), self.problem.n_sets])]

    def map(self, work: Callable[["Piece"], Result]) -> list[Result]:
        return spread(lambda sets: work(Piece(self, sets)), self._runs)

    def probabilities(self) -> Floats:
        """Each row's, averaged over the draws."""
        return np.concatenate(self.map(lambda piece: piece.probabilities.mean(axis=1)))

    def total(self, work: Callable[["Piece"], Floats]) -> Floats:
        """The sum over pieces, holding only a few results at a time."""
        batches = (self._runs[first : first + 16] for first in range(0, len(self._runs), 16))
        return np.asarray(sum(sum(spread(lambda sets: work(Piece(self, sets)), each)) for each in batches))


@dataclass(frozen=True, eq=False)
class Piece:
    """Consecutive sets. A step of theta moves the groups' values with it."""

    whole: Predictive
    sets: slice
    step: Floats | None = None
    shift: Floats | float = 0.0  # of each row's utility
    layouts: dict[tuple[Predictive, int], tuple[Ints, Ints]] = field(
        default_factory=dict
    )  # copies share them

    @property
    def rows(self) -> slice:
        return slice(*self.whole.problem.starts[[self.sets.start, self.sets.stop]])

    @property
    def weights(self) -> Floats:
        """By set."""
        return self.whole.problem.weights[self.sets]

    @cached_property
    def theta(self) -> Floats:
        return self.whole.theta if self.step is None else self.whole.theta + self.step

    @cached_property
    def starts(self) -> Ints:
        return np.asarray(self.whole.problem.starts[self.sets.start : self.sets.stop + 1] - self.rows.start)

    def set_totals(self, values: Floats) -> Floats:
        """Sets by draws, from rows by draws."""
        return _set_totals(np.ascontiguousarray(values), self.starts)

    def _layout(self, b: int) -> tuple[Ints, Ints]:
        """The groups of block b that are present, and each row's place among them."""
        whole, known = self.whole, self.whole.known[b]
        if (whole, b) not in self.layouts:
            codes = whole.problem.blocks[b].groups.codes[self.rows]
            if (codes >= known).any():
                codes = np.where(codes < known, codes, known + (codes - known) % whole.population[b].shape[1])
            self.layouts[whole, b] = np.unique(codes, return_inverse=True)
        return self.layouts[whole, b]

    @cached_property
    def _coefficients(self) -> tuple[Floats, Ints]:
        """Draws of each random coefficient of each group present, and where each row finds its own."""
        whole, width = self.whole, padded(self.whole.count)
        tables: list[Floats] = [np.empty((0, width))]
        slots = [np.empty((self.starts[-1], 0), np.int64)]
        for b, (tastes, values, known) in enumerate(
            zip(whole.tastes, whole.random, whole.known, strict=True)
        ):
            groups, place = self._layout(b)
            seen, parts = groups < known, []
            if values and seen.any():
                parts.append(moved(values, groups[seen], self.step)[np.arange(width) % len(values.draws)])
            if not seen.all():
                parts.append(whole.population[b][:, groups[~seen] - known][np.arange(width) % whole.count])
            u = np.concatenate(parts, axis=1)
            dim = tastes.block.dim
            slots.append(sum(map(len, tables)) + place[:, None] * dim + np.arange(dim))
            tables.append(tastes.coefficients(self.theta, u.reshape(-1, dim)).reshape(width, -1).T)
        return np.ascontiguousarray(np.concatenate(tables)), np.hstack(slots).astype(np.int64, order="C")

    def _linear(self, x: Floats, level: Floats | None) -> Floats:
        """x times the coefficients, rows by padded draws. With a `level`, add it and random intercepts."""
        tastes = self.whole.tastes
        base = x @ fixed_part(tastes, self.theta, x.shape[1]) + (0.0 if level is None else level)
        parts = [each.covariates(x) * (level is not None or bool(each.block.columns)) for each in tastes]
        table, slots = self._coefficients
        result = np.empty((len(x), table.shape[1]))
        _combine(base, np.ascontiguousarray(np.hstack([np.empty((len(x), 0)), *parts])), slots, table, result)
        return result

    def slopes(self, change: Floats) -> Floats:
        """The change of utility, rows by draws, for a change of the whole problem's x."""
        return self._linear(change[self.rows], None)[:, : self.whole.count]

    @cached_property
    def _choices(self) -> tuple[Floats, Floats]:
        problem = self.whole.problem
        level = (
            np.zeros(self.starts[-1])
            + self.shift
            + (0.0 if problem.offset is None else problem.offset[self.rows])
        )
        for factor, values in zip(problem.absorbed, self.whole.absorbed, strict=True):
            level = level + moved(values, factor.codes[self.rows], self.step)[0, :, 0]
        p = self._linear(problem.x[self.rows], level)
        logsums = np.empty((len(self.starts) - 1, p.shape[1]))
        _normalise(p, self.starts, problem.outside, logsums)
        return p[:, : self.whole.count], logsums[:, : self.whole.count]

    @property
    def probabilities(self) -> Floats:
        """Rows by draws."""
        return self._choices[0]

    @property
    def logsums(self) -> Floats:
        """The expected best utility, up to Euler's constant: sets by draws."""
        return self._choices[1]


@kernel
def _set_totals(values: Floats, starts: Ints) -> Floats:
    totals = np.zeros((len(starts) - 1, values.shape[1]))
    for s in range(len(totals)):
        for row in range(starts[s], starts[s + 1]):
            for draw in range(values.shape[1]):
                totals[s, draw] += values[row, draw]
    return totals


@kernel
def _combine(base: Floats, multipliers: Floats, slots: Ints, table: Floats, result: Floats) -> None:
    tiles = result.shape[1] // WIDTH
    for row in range(len(base)):
        for tile in range(tiles):
            value = fill(base[row])
            for d in range(slots.shape[1]):
                value += multipliers[row, d] * load(table, slots[row, d] * tiles + tile)
            store(result, row * tiles + tile, value)


@kernel
def _normalise(v: Floats, starts: Ints, outside: bool, logsums: Floats) -> None:
    """Turn utilities into probabilities, in place. A set whose rows are all at minus infinity gets NaN."""
    tiles = v.shape[1] // WIDTH
    for s in range(len(starts) - 1):
        for tile in range(tiles):
            first, last = starts[s] * tiles + tile, starts[s + 1] * tiles
            top = fill(0.0 if outside else -np.inf)
            for slot in range(first, last, tiles):
                top = maximum(load(v, slot), top)
            denominator = exp(0.0 - top) if outside else fill(0.0)
            for slot in range(first, last, tiles):
                odds = exp(load(v, slot) - top)
                store(v, slot, odds)
                denominator += odds
            share = 1.0 / denominator
            for slot in range(first, last, tiles):
                store(v, slot, load(v, slot) * share)
            store(logsums, s * tiles + tile, top + log(denominator))
