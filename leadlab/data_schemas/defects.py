"""What is wrong with the data: the count, the first rows and the remedy."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from leadlab.arrays import Bools
from leadlab.errors import InputError

_EXAMPLES = 5


@dataclass(frozen=True)
class Defect:
    message: str
    blocking: bool = True  # otherwise the message says how the fit deals with it
    column: str | None = None


def in_rows(
    affected: Bools | pd.Series,
    values: pd.Series,
    what: str,
    remedy: str,
    *,
    blocking: bool = True,
) -> list[Defect]:
    """No defect, or one. The index of `values` holds row numbers, counted from 1 below the header."""
    rows = np.flatnonzero(np.asarray(affected))
    if not len(rows):
        return []
    first = values.iloc[rows[:_EXAMPLES]]
    shown = ", ".join(f"{row}{_quoted(value)}" for row, value in first.items())
    place = f"row {shown}" if len(rows) == 1 else f"first: rows {shown}"
    message = f"`{values.name}`: {what} in {len(rows):,} of {len(values):,} rows ({place}). {remedy}"
    return [Defect(message, blocking, str(values.name))]


def _quoted(value: object) -> str:
    return "" if pd.isna([value]).all() else f" {str(value)[:40]!r}"


def refuse(defects: Iterable[Defect]) -> None:
    """Raise one error that lists every blocking defect."""
    messages = [defect.message for defect in defects if defect.blocking]
    if len(messages) == 1:
        raise InputError(messages[0])
    if messages:
        raise InputError("\n- ".join([f"The data have {len(messages)} problems:", *messages]))
