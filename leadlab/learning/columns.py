"""Columns of a user's table, read by the shared reader and checked for what the learners need."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from leadlab.arrays import Floats
from leadlab.data_schemas.defects import in_rows, refuse
from leadlab.data_schemas.sources import Source
from leadlab.data_schemas.tables import read_table
from leadlab.errors import InputError


def read_complete(
    source: Source, columns: Sequence[str], labels: Sequence[str] = (), **reading: Any
) -> pd.DataFrame:
    """The table, indexed from 1, with no gaps in `columns` or `labels`. `labels` stay text."""
    needs = list(dict.fromkeys([*columns, *labels]))
    table = read_table(source, needs=needs, **{**reading, "text": (*(reading.get("text") or ()), *labels)})
    if table.empty:
        raise InputError("The table has no rows. Check the export.")
    table.index = pd.RangeIndex(1, len(table) + 1)
    gaps = table[needs].isna() | table[needs].isin([np.inf, -np.inf])
    remedy = "Fill them in or remove them. No row is dropped for you."
    refuse(
        each
        for name in needs
        for each in in_rows(gaps[name], table[name], "a missing or infinite value", remedy)
    )
    return table


def numeric(table: pd.DataFrame, columns: Sequence[str]) -> Floats:
    words = np.ones(len(table), dtype=bool)
    refuse(
        defect
        for name in columns
        if table[name].dtype.kind not in "biuf"
        for defect in in_rows(words, table[name], "text or a date", "This column must hold numbers.")
    )
    values = table[list(columns)].to_numpy(np.float64)
    totals = values[:-1].sum(axis=0)
    # Totals of several rows in several columns do not match by chance.
    if (
        ((values[:-1] != 0).sum(axis=0) > 2).sum() > 1
        and totals.any()
        and np.allclose(values[-1], totals, atol=0)
    ):
        raise InputError(f"Row {len(values):,} is the total of the rows above it. Remove it.")
    return values
