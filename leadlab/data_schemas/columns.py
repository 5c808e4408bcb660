"""A table's columns under leadlab's names and in leadlab's types."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from difflib import get_close_matches

import numpy as np
import pandas as pd

from leadlab.data_schemas.cells import (
    Parsed,
    Spellings,
    as_answers,
    as_found,
    as_ids,
    as_labels,
    as_numbers,
    decimal_mark,
    is_text,
)
from leadlab.data_schemas.defects import Defect
from leadlab.data_schemas.names import find_column
from leadlab.data_schemas.reading import Reading
from leadlab.data_schemas.schema import KINDS, LOG_SCHEMA, schema_defects
from leadlab.data_schemas.sources import Source, digest_of, holds_only_text, load_cells
from leadlab.data_schemas.times import read_times
from leadlab.errors import InputError, unknown
from leadlab.threads import spread

TABLES = ("views", "leads", "agents", "purchases", "hires")
_NUMERIC_OBJECTS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean")


@dataclass(frozen=True, eq=False)
class Table:
    frame: pd.DataFrame  # indexed by row number
    defects: tuple[Defect, ...]
    doubts: tuple[Defect, ...]  # about covariates, which matter only if the model uses them
    digest: str
    headers: tuple[str, ...]  # as the file spells them


def read_typed(role: str, source: Source, reading: Reading) -> Table:
    """One of the `TABLES`. A cell that cannot be read is missing in the frame, and named in a defect."""
    mapping = _mapping(role, reading)
    frame = load_cells(source, reading, [*KINDS, *mapping.values()])
    digest, headers = digest_of(source, frame), tuple(frame.columns)
    names = _names(frame.columns, mapping)
    frame.columns = pd.Index([names[header] for header in headers])

    parsed = read_times({name: frame[name] for name in frame.columns if KINDS.get(name) == "time"}, reading)
    labels = {find_column(name, frame.columns) for name in reading.text} | {"market"}
    # Where a source has types, its text was meant as text: a postcode must not become a number.
    untyped = holds_only_text(source) or ("price" in frame and is_text(frame["price"]))
    numeric = {
        name: Spellings(frame[name])
        for name in frame.columns
        if is_text(frame[name])
        and name not in labels
        and (
            KINDS.get(name) == "number" or (untyped and name not in KINDS and frame[name].dtype != "category")
        )
    }
    proven = None if reading.decimal else decimal_mark(numeric.values())
    defects: list[Defect] = []
    doubts: list[Defect] = []

    def typed(name: str) -> Parsed:
        column = given.pop(name)
        if name in parsed:
            values, found = parsed.pop(name)
        elif name in numeric:
            read = as_numbers if name in KINDS else as_found
            values, found = read(numeric.pop(name), reading.decimal, proven)
        else:
            values, found = _converted(column, "label" if name in labels else KINDS.get(name))
        if name in KINDS and (role, name) != ("hires", "agent_id"):
            found = found + schema_defects(name, values, column.isna() if found else values.isna())
        return values, found

    given, frame = {name: frame[name] for name in frame.columns}, frame[[]]
    for name, (values, found) in zip(list(given), spread(typed, given), strict=True):
        given[name] = values
        (defects if name in KINDS else doubts).extend(located(role, found))
    frame = pd.DataFrame(given, frame.index, copy=False)
    return Table(frame, tuple(defects), tuple(doubts), digest, headers)


def located(role: str, defects: list[Defect]) -> list[Defect]:
    prefix = "" if role == "views" else f"In the {role} table, "
    return [replace(defect, message=prefix + defect.message) for defect in defects]


def absent_columns(role: str, present: Collection[str], needed: Collection[str]) -> list[Defect]:
    spare = [name for name in present if name not in KINDS]
    defects = []
    for name in needed:
        if name not in present:
            nearest = get_close_matches(name, spare, n=1, cutoff=0.5)
            key = name if role == "views" else f"{role}.{name}"
            defects.append(
                Defect(
                    f"The {'log' if role == 'views' else f'{role} table'} has no column `{name}` "
                    f"({LOG_SCHEMA.columns[name].description}). Add it, or give its name under "
                    f"`columns`, as in --column {key}={nearest[0] if nearest else 'NAME'}. "
                    f"Other columns: {', '.join(spare[:20])[:400] or 'none'}.",
                    column=name,
                )
            )
    return defects


def _converted(column: pd.Series, kind: str | None) -> Parsed:
    if kind == "id":
        return as_ids(column)
    if kind == "answer" and is_text(column):
        return as_answers(Spellings(column))
    if kind in ("answer", "number"):
        if column.dtype.kind in "mMc":
            return as_numbers(Spellings(column), ".", None)
        return _floats(column), []
    if column.dtype == "category" and kind is None:
        return column, []
    if kind == "label" or is_text(column):
        if pd.api.types.infer_dtype(column) in _NUMERIC_OBJECTS and kind is None:
            return _floats(column), []
        return as_labels(Spellings(column)), []
    if column.dtype.kind in "biuf":
        exact = column.dtype.kind != "f" and not column.hasnans
        return (column.astype(np.int64) if exact else _floats(column)), []
    return column, []


def _floats(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return column.astype(np.float64)
    return pd.Series(column.to_numpy(np.float64, na_value=np.nan), column.index, name=column.name, copy=False)


def _mapping(role: str, reading: Reading) -> dict[str, str]:
    """A key such as `leads.lead_id` holds for one table, and a plain key for each that has the column."""
    mapping = {}
    for key, header in sorted(reading.columns.items(), key=lambda pair: "." in pair[0]):
        table, _, name = key.rpartition(".")
        if table and table not in TABLES:
            raise unknown("table", table, TABLES)
        if name not in KINDS and header in KINDS:
            raise InputError(f"`columns` maps leadlab's names to the file's. Write {header} = {key!r}.")
        if name not in KINDS and get_close_matches(name, KINDS, cutoff=0.8):
            raise unknown("column", name, KINDS)
        if table in ("", role):
            mapping[name] = header
    return mapping


def _names(headers: Collection[str], mapping: dict[str, str]) -> dict[str, str]:
    names: dict[str, str] = {}
    for name, header in mapping.items():
        if (found := find_column(header, headers)) is not None:
            if found in names:
                raise InputError(
                    f"`columns` uses {found!r} for both `{names[found]}` and `{name}`. Choose one."
                )
            names[found] = name
    for name in KINDS:
        free = [header for header in headers if header not in names]
        if name not in names.values() and (found := find_column(name, free)) is not None:
            names[found] = name
    taken = set(names.values())
    return {
        header: names.get(header, f"{header}_in_file" if header in taken else header) for header in headers
    }
