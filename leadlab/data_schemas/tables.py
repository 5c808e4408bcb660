"""Any table, with its numbers read as numbers."""

import gzip
import os
from collections.abc import Collection
from typing import Any

import pandas as pd

from leadlab.data_schemas.cells import Spellings, as_found, as_labels, decimal_mark, is_text
from leadlab.data_schemas.defects import Defect, refuse
from leadlab.data_schemas.names import find_column
from leadlab.data_schemas.reading import reading_from
from leadlab.data_schemas.sources import Source, load_cells
from leadlab.errors import InputError, unknown
from leadlab.files import FilePath, atomic

_WRITABLE = (".csv", ".csv.gz", ".tsv", ".tsv.gz", ".parquet")


def read_table(source: Source, *, needs: Collection[str] | None = None, **settings: Any) -> pd.DataFrame:
    """A CSV, TSV, Parquet, Excel or Stata file, or a pandas, Polars or Arrow frame.

    Columns in `needs` are found whatever their case and spaces, and take the spelling given.
    A needed column (by default, any column) that mixes numbers with other text is refused. `settings` are
    `text`, `decimal`, `encoding`, `separator` and `sheet`, as for `read_log`.
    """
    reading = reading_from(settings)
    table = respelled(load_cells(source, reading, needs or ()), [*(needs or ()), *reading.text])
    written = {
        name: Spellings(table[name])
        for name in table
        if is_text(table[name]) and table[name].dtype != "category"
    }
    proven = None if reading.decimal else decimal_mark(written.values())
    defects: list[Defect] = []
    for name, cells in written.items():
        column, found = (
            (as_labels(cells), []) if name in reading.text else as_found(cells, reading.decimal, proven)
        )
        table[name] = column.astype(column.cat.categories.dtype) if column.dtype == "category" else column
        defects += found if needs is None or name in needs else []
    refuse(defects)
    return table.reset_index(drop=True)


def respelled(table: pd.DataFrame, names: Collection[str]) -> pd.DataFrame:
    """The table with these columns spelled as given."""
    for name in names:
        if (found := find_column(name, table.columns)) is None:
            raise unknown("column", name, table.columns)
        if found != name:
            table = (
                table.assign(**{name: table[found]})
                if found in names
                else table.rename(columns={found: name})
            )
    return table


def require_writable(path: FilePath) -> None:
    if not os.fspath(path).lower().endswith(_WRITABLE):
        raise InputError(
            f"Cannot tell which format {path} should have. End its name with {', '.join(_WRITABLE)}."
        )


def write_table(path: FilePath, table: pd.DataFrame) -> None:
    """A table that leadlab made, in the format of its suffix. For users' text, see `files.write_csv`."""
    require_writable(path)
    name = os.fspath(path).lower()
    with atomic(path) as scratch:
        if name.endswith(".parquet"):
            table.to_parquet(scratch, index=False)
        else:
            text = table.to_csv(index=False, sep="\t" if name.endswith((".tsv", ".tsv.gz")) else ",").encode()
            scratch.write_bytes(gzip.compress(text, 6, mtime=0) if name.endswith(".gz") else text)
