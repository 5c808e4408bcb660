"""Columns of a user's table, read by the shared reader and checked for what the learners need."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from leadlab.arrays import Floats
from leadlab.data_schemas.checks import covariate_defects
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
    refuse(covariate_defects(table, needs))
    return table


def numeric(table: pd.DataFrame, columns: Sequence[str]) -> Floats:
    words = np.ones(len(table), dtype=bool)
    refuse(
        defect
        for name in columns
        if table[name].dtype.kind not in "biuf"
        for defect in in_rows(words, table[name], "text or a date", "This column must hold numbers.")
    )
    return table[list(columns)].to_numpy(np.float64)
