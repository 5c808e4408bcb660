"""Writing files so that a reader sees the old contents or the new, and users' text stays text."""

import hashlib
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from leadlab.errors import InputError

FilePath = str | os.PathLike[str]

_FORMULA_START = re.compile(r"\s*[=+\-@]|[\t\r]")


@contextmanager
def atomic(path: FilePath) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which replaces `path` if the block succeeds."""
    target = Path(path)
    scratch = target.with_name(f".partial-{uuid.uuid4().hex[:12]}-{target.name[-100:]}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write {target}: {error.strerror or error}. Choose another place."
        ) from error


def write_text(path: FilePath, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def csv_text(table: pd.DataFrame, *, index: bool = False) -> str:
    """CSV in which text that a spreadsheet would run as a formula starts with an apostrophe."""
    safe = (table.reset_index() if index else table).rename(columns=_inert)
    for position, dtype in enumerate(safe.dtypes):
        if dtype.kind not in "biufmM":
            safe.isetitem(position, safe.iloc[:, position].map(_inert).array)
    # With this line ending the writer quotes cells that hold either of its characters.
    return safe.to_csv(index=False, lineterminator="\r\n")


def write_csv(path: FilePath, table: pd.DataFrame, *, index: bool = False) -> None:
    write_text(path, csv_text(table, index=index))


def _inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA_START.match(cell) else cell


def file_stem(name: str) -> str:
    """A name that stays inside its folder, and differs for different names on any file system."""
    readable = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:40]
    return f"{readable or 'x'}-{hashlib.sha256(name.encode()).hexdigest()[:10]}"
