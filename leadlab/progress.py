"""Progress of long steps. Silent unless a caller, such as the command line, installs a display."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

Advance = Callable[[], None]
Display = Callable[[str, int | None], AbstractContextManager[Advance]]


@contextmanager
def _silent(description: str, total: int | None) -> Iterator[Advance]:
    yield lambda: None


display: ContextVar[Display] = ContextVar("display", default=_silent)


def step(description: str, total: int | None = None) -> AbstractContextManager[Advance]:
    """`with step("Replaying", 50) as advance:`, then call `advance()` after each unit, from any thread."""
    return display.get()(description, total)
