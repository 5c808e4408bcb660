"""A file or a frame as a table of cells, before any of them is given a meaning."""

import hashlib
import os
import unicodedata
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from leadlab import limits
from leadlab.data_schemas.grids import (
    below_header,
    delimited_grid,
    workbook_grid,
)
from leadlab.data_schemas.reading import Reading
from leadlab.errors import InputError, LeadlabError
from leadlab.threads import spread

Source = Any  # a path, a pandas frame, or anything that exports an Arrow stream, such as a Polars frame

_PARQUET = (".parquet", ".pq")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
_LARGE_FILE_ROWS = 500_000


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
    grid = workbook_grid(path, reading, expected) if suffix in _WORKBOOKS else delimited_grid(path, reading)
    if grid.num_columns == 1 and grid.num_rows > 1 and len(expected) > 1 and suffix not in _WORKBOOKS:
        raise InputError(f"{path} reads as a single column. Set `separator`, or look for an unclosed quote.")
    return _numbered(below_header(grid, expected))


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


def holds_only_text(source: Source) -> bool:
    """Whether the format leaves it to the reader to tell numbers from labels."""
    return (
        is_path(source)
        and not Path(source).is_dir()
        and Path(source).suffix.lower() not in (*_PARQUET, ".dta")
    )
