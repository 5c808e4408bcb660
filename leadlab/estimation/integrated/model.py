"""A problem's latent values laid out as cells: each random block's u, then each absorbed factor's effects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leadlab.arrays import Floats, Ints
from leadlab.estimation.cells import Cells
from leadlab.estimation.design.columns import nested, set_factor
from leadlab.estimation.logit import normalise
from leadlab.estimation.mixed.tastes import Tastes, fixed_part, tastes_of
from leadlab.estimation.problem import GroupValues, Problem, RandomBlock
from leadlab.threads import spread

_NEVER = -50.0  # stands in for the effect of a level that is never chosen


def latent_of(groups: Sequence[GroupValues]) -> Floats:
    means = np.concatenate([np.empty(0), *(values.mean.ravel() for values in groups)])
    return np.asarray(np.maximum(means, _NEVER))


@dataclass(frozen=True, eq=False)
class SharedEffect(RandomBlock):
    """One normal effect for each group, with a loading of its own on each kind of row.

    The columns mark the kinds.
    """

    @property
    def entries(self) -> list[tuple[int, int]]:
        return [(i, 0) for i in range(self.dim)]


@dataclass(frozen=True, eq=False)
class Block:
    tastes: Tastes
    part: slice  # its cells
    slots: slice
    sold: Floats  # groups by dim: the covariates summed over chosen rows
    nested: bool  # it has tastes, and every set has one group

    @property
    def exact(self) -> bool:
        """Whether each group has one normal effect, which can be drawn exactly."""
        return not self.tastes.block.columns or isinstance(self.tastes.block, SharedEffect)

    @property
    def codes(self) -> Ints:
        return np.ascontiguousarray(self.tastes.block.groups.codes, np.int32).view(np.uint32)

    def of(self, cells: Floats) -> Floats:
        """This block's share of an array whose last axis is cells, as ... by groups by dim."""
        return cells[..., self.part].reshape(*cells.shape[:-1], *self.sold.shape)

    def rows_of(self, cells: Floats) -> Floats:
        """The same for an array of cells by theta."""
        return cells[self.part].reshape(*self.sold.shape, -1)


@dataclass(frozen=True, eq=False)
class Model:
    problem: Problem

    @cached_property
    def cells(self) -> Cells:
        return Cells.of(self.problem, [*self.problem.blocks, *map(RandomBlock, self.problem.absorbed)])

    @cached_property
    def sold(self) -> Floats:
        """By cell."""
        return self.cells.totals(self.problem.purchases)

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        blocks = []
        for b, tastes in enumerate(tastes_of(self.problem.blocks, self.columns)):
            part, slots = self.cells.part(b), slice(*self.cells.slots[b : b + 2])
            block = Block(tastes, part, slots, self.sold[part].reshape(-1, tastes.block.dim), nested=False)
            if not block.exact:
                block = replace(block, nested=nested(set_factor(self.problem), tastes.block.groups))
            blocks.append(block)
        return tuple(blocks)

    @property
    def columns(self) -> int:
        return len(self.problem.names)

    @property
    def absorbed(self) -> slice:
        return slice(self.blocks[-1].part.stop, self.cells.size)

    def fixed(self, values: Floats) -> Floats:
        """One value per column, zero where a block supplies the coefficient."""
        return fixed_part([block.tastes for block in self.blocks], values, self.columns)

    def probabilities(self, theta: Floats, latent: Floats, out: Floats | None = None) -> tuple[Floats, float]:
        """Each row's at these latent values, and the log-likelihood."""
        values, p = latent.copy(), np.empty(len(self.problem.x)) if out is None else out
        for block in self.blocks:
            values[block.part] = block.tastes.coefficients(theta, block.of(latent)).ravel()

        def fill(rows: slice, piece: Problem) -> float:
            return normalise(piece, self.cells.to_rows(values, piece.index(fixed, p[rows]), rows.start))

        fixed = self.fixed(theta)
        return p, sum(spread(lambda each: fill(*each), self.problem.pieces))
