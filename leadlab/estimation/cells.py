"""The design Z of many group effects, held row by row. A *cell* is one column of Z."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from leadlab.arrays import Floats, Ints
from leadlab.compiled import kernel
from leadlab.estimation.problem import Problem, RandomBlock


class Cells(NamedTuple):
    """Slot m of a row holds `loads[source[m], row]` (or a one, if the source is -1) in cell `at[m, row]`."""

    at: Ints
    source: Ints
    loads: Floats
    edges: Ints  # block b owns cells edges[b]:edges[b + 1], group by group
    slots: Ints  # and slots slots[b]:slots[b + 1]

    @classmethod
    def of(cls, problem: Problem, blocks: Sequence[RandomBlock]) -> "Cells":
        edges = np.cumsum([0, *(block.groups.size * block.dim for block in blocks)])
        slots = np.cumsum([0, *(block.dim for block in blocks)])
        at = np.empty((slots[-1], len(problem.x)), np.int32)
        for b, block in enumerate(blocks):
            own = at[slots[b] : slots[b + 1]]
            np.multiply(block.groups.codes, block.dim, out=own)
            own += np.arange(edges[b], edges[b] + block.dim, dtype=np.int32)[:, None]
        columns = np.array([column for block in blocks for column in block.columns or (-1,)], np.int64)
        used = np.unique(columns[columns >= 0])
        source = np.where(columns < 0, -1, np.searchsorted(used, columns))
        return cls(at.view(np.uint32), source, np.ascontiguousarray(problem.x.T[used]), edges, slots)

    @property
    def size(self) -> int:
        return int(self.edges[-1])

    def part(self, block: int) -> slice:
        return slice(int(self.edges[block]), int(self.edges[block + 1]))

    def to_rows(self, values: Floats, onto: Floats | None = None, first: int = 0) -> Floats:
        """Z @ values, or that added in place to `onto`, which holds the rows from `first` on."""
        rows = np.zeros(self.at.shape[1]) if onto is None else onto
        _add_rows(self, first, np.ascontiguousarray(values), rows)
        return rows

    def totals(self, rows: Floats, first: int = 0) -> Floats:
        """Z' @ rows, for the rows from `first` on."""
        totals = np.zeros(self.size)
        add_totals(self, 0, len(self.source), first, rows, totals)
        return totals


@kernel
def _add_rows(cells: Cells, first: int, values: Floats, rows: Floats) -> None:
    for slot, source in enumerate(cells.source):
        at = cells.at[slot, first:]
        if source < 0:
            for row in range(len(rows)):
                rows[row] += values[at[row]]
        else:
            loads = cells.loads[source, first:]
            for row in range(len(rows)):
                rows[row] += values[at[row]] * loads[row]


@kernel
def add_totals(
    cells: Cells, first_slot: int, last_slot: int, first: int, rows: Floats, totals: Floats
) -> None:
    for slot in range(first_slot, last_slot):
        at, source = cells.at[slot, first:], cells.source[slot]
        if source < 0:
            for row in range(len(rows)):
                totals[at[row]] += rows[row]
        else:
            loads = cells.loads[source, first:]
            for row in range(len(rows)):
                totals[at[row]] += rows[row] * loads[row]
