"""Columns of a caller's frame as numbers, categories or ids. Bad values are named, never dropped."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_numeric_dtype

from leadlab.arrays import Bools, Floats, Ints
from leadlab.data_schemas.gathering import factorized, positions, taken
from leadlab.data_schemas.ordering import dense_rank, packed
from leadlab.errors import InputError, unknown
from leadlab.estimation.problem import Factor, Problem

_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean")


def as_frame(data: Any) -> pd.DataFrame:
    """A pandas frame as it is; a path, or another library's frame, read into one."""
    if isinstance(data, pd.DataFrame):
        return data
    from leadlab.data_schemas.tables import read_table

    return read_table(data)


def first_few(values: Iterable[object] | pd.Index, count: int = 5) -> str:
    """The start of a list, for a message."""
    shown = [str(value) for value, _ in zip(values, range(count + 1), strict=False)]
    return ", ".join(shown[:count]) + (", ..." if len(shown) > count else "")


def rows_at_fault(frame: pd.DataFrame, bad: Bools) -> str:
    return f"{bad.sum():,} of {len(frame):,} rows (first: {first_few(frame.index[bad])})"


def column_of(frame: pd.DataFrame, name: str) -> pd.Series:
    if name not in frame.columns:
        raise unknown("column", name, frame.columns)
    column = frame[name]
    if column.ndim > 1:
        raise InputError(f"Several columns are called {name!r}. Rename or remove all but one.")
    return column


def _refuse_missing(frame: pd.DataFrame, name: str, bad: Bools, what: str = "missing") -> None:
    if bad.any():
        raise InputError(
            f"Column {name!r} is {what} in {rows_at_fault(frame, bad)}. Fill these in, or remove their whole "
            "choice sets: dropping single rows would change the sets."
        )


def holds_numbers(column: pd.Series) -> bool:
    return is_numeric_dtype(column.dtype) or (column.dtype == object and infer_dtype(column) in _NUMBERS)


def numbers(frame: pd.DataFrame, name: str) -> Floats:
    """A column as finite floats. It may share memory with the frame."""
    column = column_of(frame, name)
    if isinstance(column.dtype, pd.CategoricalDtype) and is_numeric_dtype(column.dtype.categories):
        column = column.astype(float)
    if not holds_numbers(column) or column.dtype.kind == "c":
        _refuse_missing(frame, name, column.isna().to_numpy())
        raise InputError(
            f"Column {name!r} must hold numbers here, but it holds {column.dtype} values such as "
            f"{first_few(column, 3)}. Convert it with pandas.to_numeric."
        )
    values = column.to_numpy(dtype=float, na_value=np.nan)
    _refuse_missing(frame, name, ~np.isfinite(values), "missing or infinite")
    return values


def outcomes(frame: pd.DataFrame, name: str) -> Floats:
    """A column of choices as 0 and 1. Text may say yes or true."""
    column = column_of(frame, name)
    _refuse_missing(frame, name, column.isna().to_numpy())
    if holds_numbers(column):
        values = column.to_numpy(dtype=float)
    else:
        from leadlab.data_schemas.cells import Spellings, as_answers

        values = as_answers(Spellings(column.astype(str)))[0].to_numpy(dtype=float)
    if (bad := (values != 0) & (values != 1)).any():
        raise InputError(
            f"Column {name!r} is neither 0 nor 1 in {rows_at_fault(frame, bad)}. Mark chosen rows with 1."
        )
    return values


def as_text(values: pd.Index) -> pd.Index:
    """Distinct values spelt the same way whatever their type, so that 7, 7.0 and "7" meet."""
    if isinstance(values, pd.CategoricalIndex):
        values = values.astype(values.categories.dtype)
    if values.dtype == object or values.dtype.kind == "f":
        whole = (int(v) if isinstance(v, float | np.floating) and v.is_integer() else v for v in values)
        return pd.Index([str(value) for value in whole], dtype=str)
    return values.astype(str)


def distinct(frame: pd.DataFrame, name: str) -> tuple[Ints, pd.Index]:
    """Each row's position among the column's distinct values, and those values."""
    codes, values = factorized(column_of(frame, name))
    _refuse_missing(frame, name, codes < 0)
    return codes, values


def known_codes(frame: pd.DataFrame, name: str, levels: pd.Index) -> Ints:
    """Each row's position among the levels of a fit."""
    codes, seen = distinct(frame, name)
    position = as_text(levels).get_indexer(as_text(seen)).astype(np.int32)
    if (position < 0).any():
        raise InputError(
            f"{name!r} has levels that the fit never saw ({first_few(seen[position < 0])}), so their effects "
            "are unknown. Remove those choice sets."
        )
    return position[codes]


def id_factor(frame: pd.DataFrame, name: str) -> Factor:
    """Codes that follow the ids in order of length and then text, whatever their type or the row order."""
    codes, levels = distinct(frame, name)
    if isinstance(levels, pd.CategoricalIndex):
        levels = levels.astype(levels.categories.dtype)
    if levels.dtype.kind in "mM" or (levels.dtype.kind in "iu" and levels.min() >= 0):
        order = levels.argsort()
    else:
        text = as_text(levels)
        if levels.dtype == object and not text.is_unique:
            merged, spellings = text.factorize()
            levels = text = pd.Index(spellings)
            codes = merged[codes]
        order = text.argsort()
        order = order[np.argsort(text.str.len().to_numpy()[order], kind="stable")]
    return Factor(name, taken(positions(order), codes), levels[order])


def crossed(factors: Sequence[Factor]) -> Factor:
    """The combinations of levels that occur. They are labelled only by number."""
    if len(factors) == 1:
        return factors[0]
    codes = dense_rank(packed(*(factor.codes for factor in factors)))
    return Factor(" x ".join(factor.name for factor in factors), codes, pd.RangeIndex(codes.max() + 1))


def homes(inner: Factor, outer: Factor) -> tuple[Ints, Bools]:
    """A level of `outer` for each level of `inner`, and the rows that lie in another."""
    home = np.zeros(inner.size, dtype=outer.codes.dtype)
    home[inner.codes] = outer.codes
    return home, home[inner.codes] != outer.codes


def nested(inner: Factor, outer: Factor) -> bool:
    """Whether each level of `inner` lies within one level of `outer`."""
    return not homes(inner, outer)[1].any()


def set_factor(problem: Problem) -> Factor:
    """The choice sets as a grouping of rows. The empty name tells it from a column of the data."""
    return Factor("", problem.set_of_row, pd.RangeIndex(problem.n_sets))
