"""Writing files so that a reader sees the old contents or the new, and users' text stays text."""

import os
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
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
    if os.path.exists(target) and not os.path.isfile(target):
        raise InputError(f"Cannot write {target}: it is a folder or a device. Give the name of a file.")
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
    write_together({Path(path): text})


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


def require_not_input(outputs: Iterable[FilePath], inputs: Iterable[FilePath]) -> None:
    """Refuse to write over an input, under any of its names, or into a folder that is read as one table."""
    sources = [Path(each) for each in inputs if os.path.exists(each)]
    for output in map(Path, outputs):
        for source in sources:
            if (output.exists() and output.samefile(source)) or output.resolve().is_relative_to(
                source.resolve()
            ):
                raise InputError(f"Writing {output} would change the input {source}. Choose another --out.")


def write_together(texts: Mapping[Path, str]) -> None:
    """No file is replaced until all have been written."""
    with ExitStack() as pending:
        for path, text in texts.items():
            pending.enter_context(atomic(path)).write_text(text, encoding="utf-8", newline="")
