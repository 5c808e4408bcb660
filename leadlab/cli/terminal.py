"""Text, tables and progress bars. Users' text is never read as markup or as a control sequence."""

import re
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

from leadlab import progress

if TYPE_CHECKING:
    import pandas as pd

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_WIDTH_OF_A_FILE = 200
_COMPILING = "Compiling (only the first run does this)"

_out = Console(highlight=False)
_errors = Console(stderr=True, highlight=False)


def _text(value: str, style: str = "") -> Text:
    return Text(_CONTROLS.sub("\N{REPLACEMENT CHARACTER}", value), style)


def say(text: str = "", style: str = "") -> None:
    _out.print(_text(text, style), soft_wrap=not _out.is_terminal)


def warn(text: str) -> None:
    _errors.print(_text(text, "yellow"), soft_wrap=not _errors.is_terminal)


def show_table(frame: "pd.DataFrame", title: str = "") -> None:
    """The frame's columns, without its index."""
    from leadlab.reports.formats import shown

    columns = [
        Column(_text(str(name)), justify="right" if position else "left", overflow="fold")
        for position, name in enumerate(frame.columns)
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False)
    for row in frame.itertuples(index=False):
        table.add_row(*(_text(shown(cell)) for cell in row))
    say(f"\n{title}".rstrip(), "bold")
    (_out if _out.is_terminal else Console(width=_WIDTH_OF_A_FILE)).print(table)


class _Bars:
    """Bars that vanish when done. Off a terminal, each outermost step is one line on standard error."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open = 0
        self._said: set[str] = set()
        self._bars = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TimeElapsedColumn(),
            console=_errors,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
            disable=not _errors.is_terminal,
        )

    @contextmanager
    def __call__(self, description: str, total: int | None) -> Iterator[progress.Advance]:
        with self._lock:
            if _errors.is_terminal:
                self._bars.start()
            elif description not in self._said and (not self._open or description == _COMPILING):
                self._said.add(description)
                _errors.print(_text(description), soft_wrap=True)
            self._open += 1
            task = self._bars.add_task(_text(description).plain, total=total)
        try:
            yield lambda: self._bars.advance(task)
        finally:
            with self._lock:
                self._bars.remove_task(task)
                self._open -= 1
                if not self._open and _errors.is_terminal:
                    self._bars.stop()


@contextmanager
def progress_bars() -> Iterator[None]:
    token = progress.display.set(_Bars())
    try:
        yield
    finally:
        progress.display.reset(token)


@contextmanager
def compilation_shown() -> Iterator[None]:
    """A step for as long as numba compiles, which it does only for kernels that are not in its cache."""
    from numba.core import event

    display = progress.display.get()

    class Listener(event.Listener):  # type: ignore[misc]
        depth = 0  # numba holds a global lock while it compiles, so no other thread changes this
        step: AbstractContextManager[Any]

        def on_start(self, _: object) -> None:
            if not self.depth:
                self.step = display(_COMPILING, None)
                self.step.__enter__()
            self.depth += 1

        def on_end(self, _: object) -> None:
            self.depth -= 1
            if not self.depth:
                self.step.__exit__(None, None, None)

    with event.install_listener("numba:compile", Listener()):
        yield
