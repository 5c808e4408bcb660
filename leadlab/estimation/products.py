"""Products with a tall matrix, summed in double precision whatever it holds, and without the GIL."""

import numpy as np

from leadlab.arrays import Floats
from leadlab.compiled import kernel
from leadlab.estimation.lanes import WIDTH, prefetch, read, total, write

_CACHED_ROWS = 64


@kernel
def row_totals(x: Floats, coefficients: Floats, out: Floats) -> None:
    """out = x @ coefficients."""
    width = x.shape[1]
    out[:] = 0.0
    for first in range(0, width, WIDTH):
        own = read(coefficients, first, width - first)
        for row in range(len(x)):
            out[row] += total(own * read(x, row * width + first, width - first))


@kernel
def column_totals(values: Floats, x: Floats) -> Floats:
    """values @ x, which reads x once however many rows `values` has."""
    rows, width = x.shape
    totals = np.zeros((len(values), width + WIDTH))
    for top in range(0, rows, _CACHED_ROWS):
        for k in range(len(values)):
            for first in range(0, width, WIDTH):
                sums = read(totals, k * (width + WIDTH) + first, WIDTH)
                for row in range(top, min(top + _CACHED_ROWS, rows)):
                    if k == len(values) - 1:
                        prefetch(x, (row + _CACHED_ROWS) * width)
                    sums += values[k, np.uint64(row)] * read(x, row * width + first, WIDTH)
                write(totals, k * (width + WIDTH) + first, sums)
    return totals[:, :width].copy()
