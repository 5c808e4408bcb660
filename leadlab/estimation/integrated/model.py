"""A problem's latent values laid out as cells: each random block's u, then each absorbed factor's effects."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leadlab.arrays import Floats, Ints
from leadlab.estimation.curvature import Cells
from leadlab.estimation.design.columns import nested, set_factor
from leadlab.estimation.mixed.tastes import Tastes, fixed_part, tastes_of
from leadlab.estimation.problem import GroupValues, Problem, RandomBlock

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
    codes: Ints
    sold: Floats  # groups by dim: the covariates summed over chosen rows
    nested: bool  # every set has one group
    cell_of_row: Ints | None  # where a row has one cell, its group can be drawn exactly

    @property
    def is_intercept(self) -> bool:
        return not self.tastes.block.columns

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
    def blocks(self) -> tuple[Block, ...]:
        problem, blocks = self.problem, []
        sold = self.cells.totals(problem.purchases)
        for b, tastes in enumerate(tastes_of(problem.blocks, self.columns)):
            groups, part = tastes.block.groups, self.cells.part(b)
            codes = np.ascontiguousarray(groups.codes, np.int32).view(np.uint32)
            whole_sets = nested(set_factor(problem), groups)
            cell_of_row = None if tastes.block.columns else codes
            if isinstance(tastes.block, SharedEffect):
                kinds = problem.x[:, list(tastes.block.columns)]
                cells = codes * tastes.block.dim + kinds.argmax(axis=1)
                cell_of_row = np.where(kinds.any(axis=1), cells, part.stop - part.start).astype(np.uint32)
            blocks.append(
                Block(tastes, part, codes, sold[part].reshape(-1, tastes.block.dim), whole_sets, cell_of_row)
            )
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

    def utility(self, theta: Floats, latent: Floats) -> Floats:
        values = latent.copy()
        for block in self.blocks:
            values[block.part] = block.tastes.coefficients(theta, block.of(latent)).ravel()
        return self.cells.to_rows(values, self.problem.index(self.fixed(theta)))
