"""Columns of text as labels, ids, numbers and yes-or-no answers. Each distinct spelling is parsed once."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from leadlab.arrays import Bools, Floats
from leadlab.data_schemas.defects import Defect, in_rows

Parsed = tuple[pd.Series, list[Defect]]

_BLANKS = ["", "na", "n/a", "#n/a", "nan", "nat", "<na>", "null", "none", "\\n", "-", "."]
_BLANK_LABELS = ["", "NULL", "\\N"]  # "NA" and "None" can be the name of a region or a plan
_ANSWERS = dict.fromkeys(["true", "t", "yes", "y"], 1.0) | dict.fromkeys(["false", "f", "no", "n"], 0.0)
_GROUPING = {".": ",", ",": "."}
_STARTS_AS_NUMBER = "^(?:[A-Z]{0,2}[$]|[-+.,(€£¥₹ \N{MINUS SIGN}])*[0-9]"
_MOST_BANDS = 12  # labels such as "1-5" and "10+"
_CURRENCY = r"^(?:[A-Z]{0,2}\$|[€£¥₹])\s*|\s*[$€£¥₹]$"


def is_text(column: pd.Series) -> bool:
    return column.dtype.kind not in "biufmMc"


class Spellings:
    """A column's distinct texts, and which one each row holds."""

    def __init__(self, column: pd.Series) -> None:
        self.column = column
        try:
            self._codes, distinct = pd.factorize(column)
        except TypeError:  # lists and other unhashable cells
            self._codes, distinct = pd.factorize(column.map(str))
        if distinct.inferred_type == "bytes":  # such as binary UUIDs
            distinct = distinct.map(bytes.hex)
        self._codes = self._codes.astype(np.int32)
        text = pa.array(distinct.astype("string[pyarrow]").array).cast(pa.large_string())
        self.text = pc.utf8_trim_whitespace(text)
        if not pc.all(pc.string_is_ascii(self.text), min_count=0).as_py():
            self.text = pa.array(self.text.to_pandas().str.normalize("NFC"), pa.large_string())
        self.blank = among(pc.utf8_lower(self.text), _BLANKS)

    def by_row(self, values: np.ndarray, missing: object) -> np.ndarray:
        return np.asarray(np.append(values, np.array([missing], values.dtype))[self._codes])

    def series(self, values: np.ndarray, missing: object) -> pd.Series:
        return pd.Series(self.by_row(values, missing), self.column.index, name=self.column.name, copy=False)

    def defects(self, wrong: Bools, what: str, remedy: str) -> list[Defect]:
        return in_rows(self.by_row(wrong, False), self.column, what, remedy) if wrong.any() else []

    def matches(self, pattern: str) -> Bools:
        return np.asarray(pc.match_substring_regex(self.text, pattern))

    def labels(self, blank: Bools) -> pd.Series:
        codes, levels = pd.factorize(pc.if_else(blank, None, self.text).to_pandas(), sort=True)
        labels = pd.Categorical.from_codes(self.by_row(codes, -1), levels)
        return pd.Series(labels, self.column.index, name=self.column.name)

    def numbers(self, decimal: str) -> Floats:
        """NaN where the text is no number with that decimal mark."""
        group = f"[{_GROUPING[decimal]} '\u00a0\u202f]"
        whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+)"
        pattern = rf"(?i)^[-+]?(?:(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[-+]?\d+)?|inf|infinity)$"
        text = pc.replace_substring_regex(self.text, _CURRENCY, "")
        text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
        text = pc.if_else(pc.match_substring_regex(text, pattern), text, None)
        text = pc.replace_substring(pc.replace_substring_regex(text, group, ""), decimal, ".")
        return np.array(text.cast(pa.float64()), np.float64)

    def answers(self) -> Floats:
        return np.array([_ANSWERS.get(text.lower(), np.nan) for text in self.text.to_pylist()])


def among(text: pa.Array, choices: list[str]) -> Bools:
    return np.asarray(pc.is_in(text, pa.array(choices, text.type)))


def decimal_mark(columns: Iterable[Spellings]) -> str | None:
    """The mark that the table's numeric columns prove, if they agree."""
    proven = set()
    for column in columns:
        if column.matches("[.,]").any():
            fits = [mark for mark in ".," if (column.blank | ~np.isnan(column.numbers(mark))).all()]
            proven.update(fits if len(fits) == 1 else [])
    return proven.pop() if len(proven) == 1 else None


def as_numbers(cells: Spellings, stated: str | None, proven: str | None) -> Parsed:
    """`stated` is the user's decimal mark, and `proven` the one that other columns use."""
    defects = []
    if stated or not cells.matches("[.,]").any():
        values = cells.numbers(stated or ".")
    else:
        point, comma = cells.numbers("."), cells.numbers(",")
        failures = np.isnan(point).sum() - np.isnan(comma).sum()
        values = comma if failures > 0 or (failures == 0 and proven == ",") else point
        # A column written to three decimals throughout is not taken for thousands.
        if failures == 0 and proven is None and not (cells.matches(r"\.") | cells.blank).all():
            defects += cells.defects(
                np.abs(point - comma) > 0,
                "a mark that could separate decimals or thousands",
                'Set `decimal` to "." or ",".',
            )
    defects += cells.defects(
        np.isnan(values) & ~cells.blank,
        "text that is not a number",
        "Correct these cells, and remove totals and rows of units.",
    )
    return cells.series(values, np.nan), defects


def as_answers(cells: Spellings) -> Parsed:
    """1, 0, or NaN where blank."""
    values = cells.answers()
    for mark in ".,":
        values = np.where(np.isnan(values), cells.numbers(mark), values)
    wrong = ~np.isin(values, (0, 1)) & ~cells.blank
    defects = cells.defects(wrong, "neither yes nor no", "Use 1 and 0, true and false, or yes and no.")
    return cells.series(np.where(wrong, np.nan, values), np.nan), defects


def as_labels(cells: Spellings) -> pd.Series:
    return cells.labels(among(cells.text, _BLANK_LABELS))


def as_ids(column: pd.Series) -> Parsed:
    """Integers where that loses nothing, and otherwise labels: 007 is not 7."""
    if column.dtype.kind in "iu" and not column.hasnans:
        return column.astype(np.uint64 if column.dtype.kind == "u" else np.int64), []
    cells = Spellings(column)
    rounded = cells.matches(r"^\d[.,]\d+[eE]\+\d+$")
    if column.dtype.kind == "f":
        rounded = ~(np.abs(cells.numbers(".")) < 2.0 ** (24 if "32" in str(column.dtype) else 53))
    defects = cells.defects(
        rounded, "an id stored as a rounded number", "Its last digits may be lost. Export the column as text."
    )
    if (cells.matches(r"^\d+[.,]0$") | cells.blank).all():
        cells.text = pc.replace_substring_regex(cells.text, r"[.,]0$", "")
    if cells.matches(r"^(?:0|-?[1-9]\d{0,17})$").all() and not column.hasnans:
        return cells.series(np.asarray(cells.text.cast(pa.int64())), 0), defects
    return cells.labels(cells.blank), defects


def as_found(cells: Spellings, stated: str | None, proven: str | None) -> Parsed:
    """A column of no declared type. With a defect it stays text, which matters only if it is used."""
    filled = ~cells.blank
    if not filled.any():
        return cells.series(np.full(len(filled), np.nan), np.nan), []
    if among(pc.utf8_lower(cells.text), list(_ANSWERS))[filled].all():
        return _whole_if_possible(cells.series(cells.answers(), np.nan)), []
    numeral = cells.matches(_STARTS_AS_NUMBER)
    if cells.matches(r"^0\d+$").any() or not numeral.any():
        return as_labels(cells), []
    values, defects = as_numbers(cells, stated, proven)
    if not defects:
        long = np.abs(values).max() >= 2**53 and cells.matches(r"^\d+$")[filled].all()
        return (as_labels(cells) if long else _whole_if_possible(values)), []
    # Many values such as "12 km" are a measurement, which must not become a factor unnoticed.
    measured = numeral[filled].all() and filled.sum() > _MOST_BANDS
    if not measured and values.notna().sum() < cells.by_row(filled, False).sum() / 2:
        return as_labels(cells), []
    hint = " If the column holds labels, list it under `text`."
    return as_labels(cells), [Defect(each.message + hint, column=each.column) for each in defects]


def _whole_if_possible(values: pd.Series) -> pd.Series:
    whole = (np.abs(values) < 2**53).all() and (values == np.floor(values)).all()
    return values.astype(np.int64) if whole else values
