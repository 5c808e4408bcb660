"""Taking, placing and coding rows, on several threads."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from leadlab.arrays import Ints
from leadlab.threads import by_rows, spread


def codes_of(values: pd.Series) -> Ints:
    """Equal values get equal codes, in no stated order."""
    return factorized(values)[0]


def factorized(values: pd.Series) -> tuple[Ints, pd.Index]:
    """Codes, which are -1 where a value is missing, and the distinct values, in no stated order."""
    if isinstance(labels := values.array, pd.Categorical):
        codes, used = labels.codes.astype(np.int32), np.arange(len(labels.categories))
        if not np.isin(used, codes[:5_000]).all():  # the first rows usually show every label
            used = np.flatnonzero(np.bincount(codes + 1)[1:])
            table = np.full(len(labels.categories) + 1, -1, np.int32)
            table[used] = np.arange(len(used))
            codes = taken(table, codes)
        return codes, pd.CategoricalIndex(pd.Categorical.from_codes(used, dtype=labels.dtype))
    if isinstance(values.dtype, np.dtype) and values.dtype.kind == "i" and len(raw := values.to_numpy()):
        least = int(raw.min())
        if (span := int(raw.max()) - least + 1) <= 2 * len(raw):
            # Close integers index a table, which is several times faster than hashing them.
            present, codes = np.zeros(span, bool), np.empty(len(raw), np.int32)
            by_rows(lambda part: present.__setitem__(raw[part].astype(np.intp) - least, True), len(raw))
            table = np.cumsum(present, dtype=np.int32) - 1
            by_rows(lambda part: np.copyto(codes[part], table[raw[part].astype(np.intp) - least]), len(raw))
            return codes, pd.Index((np.flatnonzero(present) + least).astype(raw.dtype))
    found, distinct = values.factorize()
    return found.astype(np.int32), pd.Index(distinct)


def taken(values: NDArray[Any], rows: Ints) -> NDArray[Any]:
    """values[rows], on several threads."""
    out = np.empty((len(rows), *values.shape[1:]), values.dtype)
    by_rows(lambda part: np.copyto(out[part], values.take(rows[part], axis=0)), len(rows))
    return out


def taken_rows(frame: pd.DataFrame, rows: Ints) -> pd.DataFrame:
    """These rows of a frame, numbered from zero."""

    def take(column: pd.Series) -> pd.Series:
        plain = isinstance(column.dtype, np.dtype)
        values = taken(column.to_numpy(), rows) if plain else column.array.take(rows)
        return pd.Series(values, index, column.dtype, copy=False)

    index = pd.RangeIndex(len(rows))
    columns = spread(take, [column for _, column in frame.items()])
    return pd.DataFrame(dict(zip(frame.columns, columns, strict=True)), index, copy=False)


def placed(values: NDArray[Any], order: Ints) -> NDArray[Any]:
    """Undo `taken` for a permutation."""
    out = np.empty(len(order), values.dtype)
    by_rows(lambda part: out.__setitem__(order[part], values[part]), len(order))
    return out


def positions(order: Ints) -> Ints:
    """The inverse of a permutation."""
    return placed(np.arange(len(order), dtype=np.int32), order)
