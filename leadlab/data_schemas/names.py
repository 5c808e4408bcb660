"""Finding a column by name, however its case, spaces and punctuation were typed."""

import re
import unicodedata
from collections.abc import Collection

from leadlab.errors import InputError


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
