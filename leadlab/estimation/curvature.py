"""The logit's curvature in many group effects, without dummies or a dense Hessian.

With Z the effects' design and W = weight * (diag(p) - pp') within sets, this file applies and inverts Z'WZ.
A *cell* is one column of Z, and *moves* say how far each cell goes with each parameter.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from leadlab.arrays import Floats, Ints
from leadlab.compiled import inlined, kernel
from leadlab.estimation.problem import Problem, RandomBlock
from leadlab.threads import spread

_SPLIT_ROWS = 25_000
_BUFFER_ROWS = 256


def pieces(starts: Ints) -> list[tuple[int, int]]:
    """Two ranges of sets with about equal rows, for threads.

    Each needs sums of its own, so more cost memory.
    """
    cuts = np.searchsorted(starts, np.linspace(0, starts[-1], 3 if starts[-1] > _SPLIT_ROWS else 2))
    return [(int(first), int(last)) for first, last in pairwise(cuts)]


@dataclass(frozen=True, eq=False)
class Cells:
    """Z, row by row.

    Slot m of a row holds column `source[m]` of x (or a one, if -1) in cell `index[row, m]`.
    """

    index: Ints
    source: Ints
    edges: Ints  # block b owns cells edges[b]:edges[b + 1], group by group
    slots: Ints  # and slots slots[b]:slots[b + 1]
    x: Floats

    @classmethod
    def of(cls, problem: Problem, blocks: Sequence[RandomBlock]) -> "Cells":
        edges = np.cumsum([0, *(block.groups.size * block.dim for block in blocks)])
        slots = np.cumsum([0, *(block.dim for block in blocks)])
        index = np.empty((len(problem.x), slots[-1]), np.uint32)
        for b, block in enumerate(blocks):
            for d in range(block.dim):
                index[:, slots[b] + d] = edges[b] + block.groups.codes * block.dim + d
        source = np.array([column for block in blocks for column in block.columns or (-1,)], np.int64)
        return cls(index, source, edges, slots, problem.x)

    @property
    def size(self) -> int:
        return int(self.edges[-1])

    def part(self, block: int) -> slice:
        return slice(int(self.edges[block]), int(self.edges[block + 1]))

    def to_rows(self, values: Floats, onto: Floats | None = None) -> Floats:
        """Z @ values, added to `onto` in place if that is given."""
        rows = np.zeros(len(self.index)) if onto is None else onto
        _add_rows(self.index, self.source, self.x, np.ascontiguousarray(values), rows)
        return rows

    def totals(self, rows: Floats) -> Floats:
        """Z' @ rows."""
        totals = np.zeros(self.size)
        _add_totals(self.index, self.source, self.x, rows, totals)
        return totals


@kernel
def _add_rows(index: Ints, source: Ints, x: Floats, values: Floats, rows: Floats) -> None:
    for slot in range(len(source)):
        column = source[slot]
        for row in range(len(rows)):
            rows[row] += values[index[row, slot]] * (1.0 if column < 0 else x[row, column])


@kernel
def _add_totals(index: Ints, source: Ints, x: Floats, rows: Floats, totals: Floats) -> None:
    for slot in range(len(source)):
        column = source[slot]
        for row in range(len(rows)):
            totals[index[row, slot]] += rows[row] if column < 0 else rows[row] * x[row, column]


# Unsigned positions spare the checks for negative ones, and rows are never sliced, which would count
# references.


@inlined
def _load_set(
    first: Any,
    last: Any,
    p: Floats,
    index: Ints,
    source: Ints,
    x: Floats,
    direct: int,
    moves: Floats,
    rows: Floats,
    at: Any,
    mean: Floats,
) -> None:
    """Write a set's possible rows of x + Z @ moves into rows[at:], with their probability-weighted mean."""
    width, out = np.uint64(len(mean)), at
    for j in range(width):
        mean[j] = 0.0
    for row in range(first, last):
        if p[row] == 0.0:
            continue
        if len(source) == 0:
            for j in range(width):
                rows[out, j] = 0.0
        for slot in range(len(source)):
            load, cell = 1.0 if source[slot] < 0 else x[row, source[slot]], index[row, slot]
            if slot:
                for j in range(width):
                    rows[out, j] += load * moves[cell, j]
            else:
                for j in range(width):
                    rows[out, j] = load * moves[cell, j]
        for j in range(np.uint64(direct)):
            rows[out, j] += x[row, j]
        share = p[row]
        for j in range(width):
            mean[j] += share * rows[out, j]
        out += np.uint64(1)


@inlined
def _largest(starts: Ints) -> int:
    largest = 0
    for s in range(len(starts) - 1):
        largest = max(largest, starts[s + 1] - starts[s])
    return largest


@kernel
def _cross(
    starts: Ints, weights: Floats, p: Floats, index: Ints, source: Ints, x: Floats, direct: int, moves: Floats
) -> Floats:
    totals, mean = np.zeros_like(moves), np.empty(moves.shape[1])
    rows, width = np.empty((_largest(starts), len(mean))), np.uint64(len(mean))
    for s in range(len(weights)):
        first, last = np.uint64(starts[s]), np.uint64(starts[s + 1])
        _load_set(first, last, p, index, source, x, direct, moves, rows, np.uint64(0), mean)
        out = np.uint64(0)
        for row in range(first, last):
            if p[row] == 0.0:
                continue
            for slot in range(len(source)):
                load = weights[s] * p[row] * (1.0 if source[slot] < 0 else x[row, source[slot]])
                cell = index[row, slot]
                for j in range(width):
                    totals[cell, j] += load * (rows[out, j] - mean[j])
            out += np.uint64(1)
    return totals


@kernel
def _gram(
    starts: Ints, weights: Floats, p: Floats, index: Ints, source: Ints, x: Floats, direct: int, moves: Floats
) -> Floats:
    mean, width = np.empty(moves.shape[1]), np.uint64(moves.shape[1])
    gram, rows = np.zeros((len(mean), len(mean))), np.empty((_BUFFER_ROWS + _largest(starts) + 1, len(mean)))
    used, one = np.uint64(0), np.uint64(1)
    for s in range(len(weights)):
        first, last = np.uint64(starts[s]), np.uint64(starts[s + 1])
        _load_set(first, last, p, index, source, x, direct, moves, rows, used, mean)
        outside = 1.0
        for row in range(first, last):
            if p[row] == 0.0:
                continue
            outside -= p[row]
            root = np.sqrt(weights[s] * p[row])
            for j in range(width):
                rows[used, j] = root * (rows[used, j] - mean[j])
            used += one
        if outside > 1e-14:
            root = np.sqrt(weights[s] * outside)
            for j in range(width):
                rows[used, j] = root * mean[j]
            used += one
        if used >= _BUFFER_ROWS or s == len(weights) - 1:
            product = np.dot(rows[:used].T, rows[:used])
            for i in range(width):
                for j in range(width):
                    gram[i, j] += product[i, j]
            used = np.uint64(0)
    return gram


@kernel
def _own(starts: Ints, weights: Floats, p: Floats, index: Ints, source: Ints, x: Floats, own: Floats) -> None:
    dim = len(source)
    if dim == 1 and source[0] < 0:  # an intercept, the common case
        for s in range(len(weights)):
            share = 0.0
            for row in range(starts[s], starts[s + 1]):
                share += p[row]
                if row + 1 == starts[s + 1] or index[row + 1] != index[row]:
                    own[index[row], 0] += weights[s] * share * (1.0 - share)
                    share = 0.0
        return
    load, mean = np.empty(dim), np.zeros(dim)
    for s in range(len(weights)):
        for row in range(starts[s], starts[s + 1]):
            cell = index[row]
            for i in range(dim):
                load[i] = 1.0 if source[i] < 0 else x[row, source[i]]
                mean[i] += p[row] * load[i]
            closes = row + 1 == starts[s + 1] or index[row + 1] != cell
            for i in range(dim):
                for j in range(dim):
                    term = p[row] * load[i] * load[j] - (mean[i] * mean[j] if closes else 0.0)
                    own[cell + i, j] += weights[s] * term
            if closes:
                mean[:] = 0.0


@dataclass(frozen=True, eq=False)
class Curvature:
    """W at the row probabilities `p`.

    In each method, the first `direct` columns of moves also move x's own.
    """

    problem: Problem
    cells: Cells
    p: Floats

    @cached_property
    def _pieces(self) -> list[tuple[Ints, Floats]]:
        starts, weights = self.problem.starts, self.problem.weights
        return [(starts[first : last + 1], weights[first:last]) for first, last in pieces(starts)]

    def cross(self, moves: Floats, direct: int = 0) -> Floats:
        """Z'W (x + Z @ moves)."""
        return self._summed(_cross, moves, direct)

    def gram(self, moves: Floats, direct: int) -> Floats:
        """(x + Z @ moves)'W (x + Z @ moves)."""
        return self._summed(_gram, moves, direct)

    def _summed(self, work: Callable[..., Floats], moves: Floats, direct: int) -> Floats:
        cells, moves = self.cells, np.ascontiguousarray(moves)
        rest = (self.p, cells.index, cells.source, self.problem.x, direct, moves)
        total, *others = spread(lambda piece: work(*piece, *rest), self._pieces)
        for part in others:
            total += part
        return total

    def own(self, block: int) -> Floats:
        """Each group's diagonal block of Z'WZ. Too large, harmlessly, where its rows in a set are not
        adjacent.
        """
        cells, problem = self.cells, self.problem
        first, last = cells.slots[block], cells.slots[block + 1]
        own = np.zeros((cells.size, last - first))
        index = np.ascontiguousarray(cells.index[:, first])
        _own(problem.starts, problem.weights, self.p, index, cells.source[first:last], problem.x, own)
        return own[cells.part(block)].reshape(-1, last - first, last - first)

    def solve(
        self, basis: sparse.csr_array, ridge: sparse.csr_array, right: Floats, tolerance: float, scale: Floats
    ) -> tuple[Floats, bool]:
        """Solve (B'Z'WZB + ridge) y = right, to `tolerance` times each column's `scale`.

        The basis B should bring the diagonal near one. `right` is overwritten. Also returns whether the
        tolerance was met.
        """
        scale = np.where(scale > 0, scale, 1.0)
        basis, ridge = basis.astype(right.dtype), ridge.astype(right.dtype)
        transposed = basis.T.tocsr()

        def apply(flat: Floats) -> Floats:
            y = flat.reshape(right.shape)
            product = transposed @ self.cross(basis @ y)
            product += ridge @ y
            return np.ravel(product)

        right /= scale
        operator = LinearOperator((right.size, right.size), apply, dtype=right.dtype)
        flat, failed = cg(operator, right.ravel(), rtol=0.0, atol=tolerance, maxiter=2_000)
        return flat.reshape(right.shape) * scale, not failed
