"""A file or a frame as a table of cells, before any of them is given a meaning."""

import hashlib
import io
import os
import re
import tempfile
import unicodedata
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from leadlab import limits
from leadlab.data_schemas.defects import in_rows, refuse
from leadlab.data_schemas.reading import Reading
from leadlab.errors import InputError, LeadlabError, unknown
from leadlab.threads import spread

Source = Any  # a path, a pandas frame, or anything that exports an Arrow stream, such as a Polars frame

_PARQUET = (".parquet", ".pq")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_PREAMBLE_ROWS = 50
_LARGE_FILE_ROWS = 500_000
# Without a limit DuckDB keeps every block of the file that it has read.
_DUCKDB: dict[str, Any] = {"threads": 1, "memory_limit": "256MB", "autoinstall_known_extensions": False}


def loose(name: object) -> str:
    """What is left of a column's name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", str(name)).casefold())


def find_column(name: str, columns: Collection[str]) -> str | None:
    """The column of that name, or the only one that differs from it in case, spaces or punctuation."""
    if name in columns:
        return name
    matches = [column for column in columns if loose(column) == loose(name)]
    if len(matches) > 1:
        raise InputError(f"Columns {matches} could each be `{name}`. Rename one, or choose under `columns`.")
    return matches[0] if matches else None


def is_path(source: Source) -> bool:
    return isinstance(source, str | os.PathLike)


def load_cells(source: Source, reading: Reading, expected: Collection[str] = ()) -> pd.DataFrame:
    """Rows are numbered from 1 below the header, which is the row that holds most of the `expected` names."""
    if is_path(source):
        path = existing(source)
        try:
            cells = _load_file(path, reading, expected)
        except (LeadlabError, MemoryError):
            raise
        except UnicodeError as error:
            raise InputError(
                f"{path} is not {reading.encoding} text. Set `encoding`: Excel writes cp1252 or utf-16."
            ) from error
        except Exception as error:  # each reader has its own errors for a damaged file
            cause = " ".join(str(error).split("Possible")[0].split())[:400]
            raise InputError(f"Cannot read {path}: {cause} Check the file, or export it again.") from error
    elif isinstance(source, pd.DataFrame):
        named = [name for name in source.index.names if name is not None and name not in source.columns]
        cells = _numbered(source.reset_index(named) if named else source.copy(deep=False))
    elif hasattr(source, "__arrow_c_stream__"):
        cells = _numbered(_from_arrow(pa.table(source)))
    else:
        raise InputError(
            f"Cannot read a {type(source).__name__}. Give a path, or a pandas, Polars or Arrow frame."
        )
    cells.columns = pd.Index([unicodedata.normalize("NFC", str(name)).strip() for name in cells.columns])
    if cells.columns.has_duplicates:
        repeated = cells.columns[cells.columns.duplicated()][0]
        raise InputError(f"Several columns are named {repeated!r}. Rename or remove all but one.")
    if cells.empty:
        raise InputError(f"{source if is_path(source) else 'The table'} has no data rows. Export it again.")
    return cells


def existing(source: Source) -> Path:
    path = Path(source).expanduser()
    if not os.path.exists(path):
        raise InputError(f"There is no file {source}. Check the path.")
    return path


def digest_of(source: Source, cells: pd.DataFrame | None = None) -> str:
    """SHA-256 of a file's bytes, of a folder's files, or of a frame's cells."""
    if not is_path(source):
        assert cells is not None
        digest = hashlib.sha256(repr(list(cells.columns)).encode())
        for _, column in cells.items():
            hashable = column.map(str) if column.dtype == object else column
            digest.update(pd.util.hash_pandas_object(hashable, index=False).to_numpy().tobytes())
        return digest.hexdigest()
    path = existing(source)
    if path.is_dir():
        files = sorted(each for each in path.rglob("*") if each.is_file())
        listing = [(each.relative_to(path).as_posix(), digest_of(each)) for each in files]
        return hashlib.sha256(repr(listing).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _require_size(rows: int, columns: int) -> None:
    limits.require("rows", rows)
    limits.require("columns", columns)


def _numbered(cells: pd.DataFrame) -> pd.DataFrame:
    _require_size(*cells.shape)
    cells.index = pd.RangeIndex(1, len(cells) + 1)
    blank = np.ones(len(cells), bool)
    for _, column in cells.items():
        blank &= column.isna().to_numpy()
        if not blank.any():
            return cells
    return cells[~blank]


def _from_arrow(table: pa.Table) -> pd.DataFrame:
    _require_size(*table.shape)
    for position, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type) and pa.types.is_string_view(field.type.value_type):
            labels = pa.dictionary(pa.int32(), pa.large_string())
            table = table.set_column(position, field.name, table[position].cast(labels))
        elif pa.types.is_string_view(field.type) or (
            pa.types.is_decimal(field.type) and not field.type.scale
        ):
            table = table.set_column(position, field.name, table[position].cast(pa.large_string()))
            if pa.types.is_decimal(field.type) and pc.max(pc.binary_length(table[position])).as_py() < 19:
                table = table.set_column(position, field.name, table[position].cast(pa.int64()))
        elif pa.types.is_decimal(field.type):
            table = table.set_column(
                position, field.name, table[position].cast(pa.string()).cast(pa.float64())
            )
    # Integers with blanks would become floats, and long ids would lose digits.
    types = {pa.int64(): pd.Int64Dtype()} if any(column.null_count for column in table.columns) else {}
    frame: pd.DataFrame = table.to_pandas(
        ignore_metadata=True,
        date_as_object=False,
        types_mapper=types.get,
        memory_pool=pa.system_memory_pool(),
    )
    return frame


def _load_file(path: Path, reading: Reading, expected: Collection[str]) -> pd.DataFrame:
    suffix = path.suffix.lower()
    if path.is_dir() or suffix in _PARQUET:
        return _numbered(_from_parquet(parquet_dataset(path)))
    if suffix == ".dta":
        return _numbered(pd.read_stata(path))
    grid = _workbook(path, reading, expected) if suffix in _WORKBOOKS else _delimited(path, reading)
    if grid.num_columns == 1 and grid.num_rows > 1 and len(expected) > 1 and suffix not in _WORKBOOKS:
        raise InputError(f"{path} reads as a single column. Set `separator`, or look for an unclosed quote.")
    return _below_header(grid, expected)


def _from_parquet(dataset: Any) -> pd.DataFrame:
    rows, names = dataset.count_rows(), dataset.schema.names
    _require_size(rows, len(names))
    if rows < _LARGE_FILE_ROWS * max(len(dataset.files), 1):
        return _from_arrow(dataset.to_table())
    # Column by column, so that the table is never in memory twice.
    columns = spread(lambda name: _from_arrow(dataset.to_table([name], use_threads=False)), names)
    return pd.concat(columns, axis=1)


def parquet_dataset(path: Path) -> Any:
    """A Parquet file or folder. Only its metadata are read."""
    import pyarrow.dataset as ds

    dataset = ds.dataset(path.resolve(), partitioning="hive")
    found = getattr(dataset.partitioning, "schema", dataset.schema)
    if path.is_dir() and "market" in found.names and any("market=" in file for file in dataset.files):
        # A folder named market=007 is a name, not the number 7.
        names = found.set(found.get_field_index("market"), pa.field("market", pa.string()))
        dataset = ds.dataset(path.resolve(), partitioning=ds.partitioning(names, flavor="hive"))
    return dataset


def _workbook(path: Path, reading: Reading, expected: Collection[str]) -> pa.Table:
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


def _delimited(path: Path, reading: Reading) -> pa.Table:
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
        separator: dict[str, Any] = {"sep": reading.separator} if reading.separator else {}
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


def _below_header(grid: pa.Table, expected: Collection[str]) -> pd.DataFrame:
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
    return _numbered(pd.concat(columns.values(), axis=1)) if columns else pd.DataFrame()


def holds_only_text(source: Source) -> bool:
    """Whether the format leaves it to the reader to tell numbers from labels."""
    return (
        is_path(source)
        and not Path(source).is_dir()
        and Path(source).suffix.lower() not in (*_PARQUET, ".dta")
    )
