"""The logit's curvature in many group effects, without dummies or a dense Hessian.

With Z the effects' design and W = weight * (diag(p) - pp') within sets, this file applies and inverts Z'WZ.
*Moves* say how far each cell goes with each parameter.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from leadlab.arrays import Floats, Ints
from leadlab.compiled import inlined, kernel
from leadlab.estimation.cells import Cells
from leadlab.estimation.lanes import WIDTH, Lanes, fill, load, prefetch, read, scratch, store, write
from leadlab.estimation.problem import Problem
from leadlab.threads import spread

_BUFFER_ROWS = 256
_AHEAD = 64  # rows: a large market's cells are scattered over more memory than the caches hold
_CACHED_BYTES = 1_000_000

unsigned = np.uint64  # an index that numba need not test for being negative


@inlined
def _moved(
    at: Ints, source: Ints, loads: Floats, x: Floats, direct: int, moves: Floats, row: int, first: int
) -> Lanes:
    """A row of x + Z @ moves, from column `first` on."""
    width = moves.shape[1]
    value = read(x, row * x.shape[1] + first, direct - first) if first < direct else fill(0.0)
    for slot in range(len(source)):
        own = read(moves, np.int64(at[slot, unsigned(row)]) * width + first, width - first)
        value += own if source[slot] < 0 else loads[source[slot], row] * own
    return value


@inlined
def _largest(starts: Ints) -> int:
    largest = 0
    for s in range(len(starts) - 1):
        largest = max(largest, starts[s + 1] - starts[s])
    return largest


@kernel
def _cross(
    starts: Ints,
    weights: Floats,
    p: Floats,
    cells: Cells,
    x: Floats,
    direct: int,
    moves: Floats,
    totals: Floats,
) -> None:
    at, source, loads, width = cells.at, cells.source, cells.loads, moves.shape[1]
    rows, fetched = scratch(_largest(starts)), len(at) * (moves.nbytes > _CACHED_BYTES)
    for s in range(len(weights)):
        top, bottom = starts[s], starts[s + 1]
        for first in range(0, width, WIDTH):
            mean = fill(0.0)
            for row in range(top, bottom):
                for slot in range(fetched):
                    place = np.int64(at[slot, unsigned(min(row + _AHEAD, len(p) - 1))]) * width + first
                    prefetch(moves, place)
                    prefetch(totals, place)
                value = _moved(at, source, loads, x, direct, moves, row, first)
                store(rows, row - top, value)
                mean += p[unsigned(row)] * value
            for slot in range(len(source)):
                run = fill(0.0)  # a person's rows share a cell, which is written once
                for row in range(top, bottom):
                    share = p[unsigned(row)] * (1.0 if source[slot] < 0 else loads[source[slot], row])
                    run += weights[s] * share * (load(rows, row - top) - mean)
                    cell = at[slot, unsigned(row)]
                    if row + 1 == bottom or at[slot, unsigned(row + 1)] != cell:
                        place = np.int64(cell) * width + first
                        write(totals, place, read(totals, place, WIDTH) + run)
                        run = fill(0.0)


@kernel
def _gram(
    starts: Ints,
    weights: Floats,
    p: Floats,
    cells: Cells,
    x: Floats,
    direct: int,
    moves: Floats,
    gram: Floats,
) -> None:
    at, source, loads, width = cells.at, cells.source, cells.loads, moves.shape[1]
    tiles, most, fetched = -(-width // WIDTH), _largest(starts) + 1, len(at) * (moves.nbytes > _CACHED_BYTES)
    rows, means, possible = scratch(most * tiles), scratch(tiles), np.empty(most, np.int64)
    shares, buffer, used = np.empty(most), np.empty((_BUFFER_ROWS + most + WIDTH, width)), 0
    for s in range(len(weights)):
        count, outside = 0, 1.0
        for row in range(starts[s], starts[s + 1]):
            ahead = min(row + _AHEAD, len(p) - 1)
            prefetch(x, ahead * x.shape[1])
            for slot in range(fetched):
                prefetch(moves, np.int64(at[slot, unsigned(ahead)]) * width)
            possible[unsigned(count)], shares[unsigned(count)] = row, p[unsigned(row)]
            outside -= p[unsigned(row)]
            count += p[unsigned(row)] != 0.0
        for tile in range(tiles):
            mean = fill(0.0)
            for k in range(count):
                value = _moved(at, source, loads, x, direct, moves, possible[k], tile * WIDTH)
                store(rows, k * tiles + tile, value)
                mean += shares[k] * value
            store(means, tile, mean)
            store(rows, count * tiles + tile, 0.0)
        shares[count] = outside
        for k in range(count + (outside > 1e-14)):
            root = np.sqrt(weights[s] * shares[k])
            for tile in range(tiles):
                away = load(rows, k * tiles + tile) - load(means, tile)
                write(buffer, used * width + tile * WIDTH, root * away)
            used += 1
        if used >= _BUFFER_ROWS or s == len(weights) - 1:
            add_squares(buffer[:used], gram)
            used = 0


@kernel
def add_squares(rows: Floats, gram: Floats) -> None:
    """gram += rows' @ rows."""
    product = np.dot(rows.T, rows)
    for i in range(len(gram)):
        for j in range(len(gram)):
            gram[i, j] += product[i, j]


@kernel
def _own(
    starts: Ints, weights: Floats, p: Floats, at: Ints, source: Ints, loads: Floats, own: Floats
) -> None:
    dim = len(source)
    if dim == 1 and source[0] < 0:  # an intercept, the common case
        for s in range(len(weights)):
            share = 0.0
            for row in range(starts[s], starts[s + 1]):
                share += p[row]
                if row + 1 == starts[s + 1] or at[row + 1] != at[row]:
                    own[at[row], 0] += weights[s] * share * (1.0 - share)
                    share = 0.0
        return
    load, mean = np.empty(dim), np.zeros(dim)
    for s in range(len(weights)):
        for row in range(starts[s], starts[s + 1]):
            cell = at[row]
            for i in range(dim):
                load[i] = 1.0 if source[i] < 0 else loads[source[i], row]
                mean[i] += p[row] * load[i]
            closes = row + 1 == starts[s + 1] or at[row + 1] != cell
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

    def cross(self, moves: Floats, direct: int = 0) -> Floats:
        """Z'W (x + Z @ moves)."""
        return self._summed(_cross, moves, direct, moves.shape, moves.dtype)

    def gram(self, moves: Floats, direct: int) -> Floats:
        """(x + Z @ moves)'W (x + Z @ moves)."""
        return self._summed(_gram, moves, direct, (moves.shape[1],) * 2, np.float64)

    def _summed(
        self, work: Callable[..., None], moves: Floats, direct: int, shape: tuple[int, ...], kind: DTypeLike
    ) -> Floats:
        rest = (self.p, self.cells, self.problem.x, direct, np.ascontiguousarray(moves))

        def summed(rows: slice, piece: Problem) -> Floats:
            sums = np.zeros(shape, kind)
            work(piece.starts + rows.start, piece.weights, *rest, sums)
            return sums

        total, *others = spread(lambda each: summed(*each), self.problem.pieces)
        for part in others:
            total += part
        return total

    def own(self, block: int) -> Floats:
        """Each group's diagonal block of Z'WZ.

        Too large, harmlessly, where its rows in a set are not adjacent.
        """
        cells, problem = self.cells, self.problem
        first, last = cells.slots[block], cells.slots[block + 1]
        own = np.zeros((cells.size, last - first))
        _own(
            problem.starts,
            problem.weights,
            self.p,
            cells.at[first],
            cells.source[first:last],
            cells.loads,
            own,
        )
        return own[cells.part(block)].reshape(-1, last - first, last - first)

    def solve_intercepts(
        self, ridge: Floats | float, right: Floats, tolerance: Floats | float, known: Floats | None = None
    ) -> tuple[Floats, bool]:
        """Solve (Z'WZ + ridge) y = right where every block is an intercept, to each column's tolerance.

        That is relative to `right`, or to the `known` values that y corrects if they are larger.
        """
        own = np.concatenate(spread(self.own, range(len(self.cells.source)))).ravel()
        root = 1 / np.sqrt(np.maximum(own, 0.0) + ridge)
        right = root[:, None] * right
        scale = np.linalg.norm(right, axis=0)
        if known is not None:
            scale = np.maximum(scale, np.linalg.norm(known / root[:, None], axis=0))
        basis, ridges = (sparse.diags_array(each).tocsr() for each in (root, ridge * root**2))
        solved, met = self.solve(basis, ridges, right, tolerance * scale)
        return root[:, None] * solved, met

    def solve(
        self, basis: sparse.csr_array, ridge: sparse.csr_array, right: Floats, allowed: Floats
    ) -> tuple[Floats, bool]:
        """Solve (B'Z'WZB + ridge) y = right, leaving each column a residual of at most `allowed`.

        The basis B should bring the diagonal near one. `right` is overwritten. Also returns whether the
        tolerance was met.
        """
        scale = np.where(allowed > 0, allowed, 1.0)
        basis, ridge = basis.astype(right.dtype), ridge.astype(right.dtype)
        transposed = basis.T.tocsr()

        def apply(flat: Floats) -> Floats:
            y = flat.reshape(right.shape)
            product = transposed @ self.cross(basis @ y)
            product += ridge @ y
            return np.ravel(product)

        right /= scale
        operator = LinearOperator((right.size, right.size), apply, dtype=right.dtype)
        flat, failed = cg(operator, right.ravel(), rtol=0.0, atol=1.0, maxiter=2_000)
        return flat.reshape(right.shape) * scale, not failed
