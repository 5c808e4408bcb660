"""Delimited files and workbooks as grids of text, and the header among their rows."""

import io
import tempfile
from collections.abc import Collection
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from leadlab import limits
from leadlab.data_schemas.defects import in_rows, refuse
from leadlab.data_schemas.names import loose
from leadlab.data_schemas.reading import Reading
from leadlab.errors import InputError, unknown

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_PREAMBLE_ROWS = 50
# Without a limit DuckDB keeps every block of the file that it has read.
_DUCKDB: dict[str, Any] = {"threads": 1, "memory_limit": "256MB", "autoinstall_known_extensions": False}


def workbook_grid(path: Path, reading: Reading, expected: Collection[str]) -> pa.Table:
    with pd.ExcelFile(path, engine="calamine") as book:
        names = [str(name) for name in book.sheet_names]
        if reading.sheet is not None and reading.sheet not in names:
            raise unknown("sheet", reading.sheet, names)
        sheets = pd.read_excel(
            book, names if reading.sheet is None else [reading.sheet], header=None, dtype=str, na_filter=False
        )
    grids = {
        name: _trimmed(
            pa.record_batch(
                {str(label): pa.array(cells.tolist(), pa.string()) for label, cells in sheet.items()}
            )
        )
        for name, sheet in sheets.items()
        if not sheet.empty
    }
    named = {name: grid for name, grid in grids.items() if max(_names_found(_top(grid), expected)) > 1}
    if len(named or grids) > 1:
        raise InputError(f"{path} has the sheets {list(grids)}. Set `sheet` to the one that holds the data.")
    return next(iter((named or grids).values()), pa.table({}))


def delimited_grid(path: Path, reading: Reading) -> pa.Table:
    import duckdb

    with tempfile.TemporaryDirectory() as folder:
        # DuckDB gets a UTF-8 copy under our own name: it would take a user's path for a pattern or a URL.
        copy, lines = Path(folder, "table.csv"), 0
        with (
            path.open("rb") as file,
            pa.input_stream(file, compression=_COMPRESSIONS.get(path.suffix.lower())) as stream,
            io.TextIOWrapper(stream, reading.encoding) as text,
            copy.open("w", encoding="utf-8", newline="") as plain,
        ):
            while block := text.read(1 << 22):
                lines += block.count("\n")
                limits.require("rows", lines - 1, f"the start of {path}")
                plain.write(block)
        mark = reading.separator or _separator_of_plain_header(copy)
        separator: dict[str, Any] = {"sep": mark} if mark else {}
        with duckdb.connect(config={**_DUCKDB, "temp_directory": folder}) as database:
            database.execute("SET enable_progress_bar = false")
            relation = database.read_csv(
                str(copy),
                header=False,
                all_varchar=True,
                null_padding=True,
                parallel=False,
                quotechar='"',
                escapechar='"',
                comment="",
                sample_size=2048,
                hive_partitioning=False,
                **separator,
            )
            limits.require("columns", len(relation.columns), str(path))
            batches = [_trimmed(batch) for batch in pa.RecordBatchReader.from_stream(relation)]
            return pa.concat_tables(batches) if batches else pa.table({})


def _separator_of_plain_header(path: Path) -> str | None:
    """The mark in a header without commas. DuckDB would split at decimal commas if they gave more columns."""
    with path.open(encoding="utf-8") as file:
        lines = [line for line in map(str.strip, islice(file, _PREAMBLE_ROWS)) if line]
    for at, line in enumerate(lines[: len(lines) // 2]):
        mark = max(";\t|", key=line.count)
        if "," not in line and all(mark in each for each in lines[at:]):
            return mark
    return None


def _trimmed(grid: pa.RecordBatch) -> pa.Table:
    """Cells without the spaces around them, and null where nothing is left."""
    columns = []
    for cells in map(pc.utf8_trim_whitespace, grid.columns):
        empty = pc.equal(pc.binary_length(cells), 0)
        # A copy, because a trimmed array shares a buffer with its source and would keep all of it alive.
        columns.append(pc.if_else(empty, None, cells) if pc.any(empty).as_py() else pa.concat_arrays([cells]))
    return pa.table(columns, grid.column_names)


def _top(grid: pa.Table) -> list[list[str]]:
    return [[(cell or "").strip() for cell in row.values()] for row in grid[:_PREAMBLE_ROWS].to_pylist()]


def _names_found(rows: list[list[str]], expected: Collection[str]) -> list[int]:
    wanted = {loose(name) for name in expected}
    return [len(wanted & {loose(cell) for cell in row}) for row in rows]


def below_header(grid: pa.Table, expected: Collection[str]) -> pd.DataFrame:
    """Name the columns of a grid of text. Rows above the header and empty rows hold no data."""
    if not grid.num_rows:
        return pd.DataFrame()
    top = _top(grid)
    known = _names_found(top, expected)
    filled = [sum(map(bool, row)) for row in top]
    wide = [count > max(filled) / 2 for count in filled]
    at = int(np.argmax(known if max(known) else wide))

    columns, stray = {}, []
    for position, (name, cells) in enumerate(zip(top[at], grid[at + 1 :].columns, strict=True)):
        column = pd.Series(pd.arrays.ArrowExtensionArray(cells))
        if name or (position == 0 and column.notna().any()):
            columns[position] = column.rename(name or "row_label")
        else:
            column = column.rename(f"column {position + 1}").set_axis(column.index + 1)
            stray += in_rows(
                column.notna(),
                column,
                "a value under no header",
                "Name the column, or put quotes around text that holds the separator.",
            )
    refuse(stray)
    return pd.concat(columns.values(), axis=1) if columns else pd.DataFrame()
