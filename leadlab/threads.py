"""Work spread over threads. Pieces are cut by the data alone, so results never depend on the thread count."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from leadlab.errors import InputError

Piece = TypeVar("Piece")
Result = TypeVar("Result")

_NAME = "leadlab-worker"


def thread_count() -> int:
    """`LEADLAB_THREADS`, else `NUMBA_NUM_THREADS`, else every core that this process may use."""
    for variable in ("LEADLAB_THREADS", "NUMBA_NUM_THREADS"):
        if value := os.environ.get(variable):
            if not value.isdecimal() or int(value) < 1:
                raise InputError(f"{variable} is {value!r}. Set it to a whole number of at least 1.")
            return int(value)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Keyed by process because a forked child inherits the pool without its threads."""
    return ThreadPoolExecutor(threads, thread_name_prefix=_NAME)


def spread(work: Callable[[Piece], Result], pieces: Iterable[Piece]) -> list[Result]:
    """`work` on each piece, in order. A call from inside a piece runs in place."""
    pieces = list(pieces)
    threads = thread_count()
    if threads == 1 or len(pieces) < 2 or threading.current_thread().name.startswith(_NAME):
        return [work(piece) for piece in pieces]
    return list(_pool(threads, os.getpid()).map(work, pieces))


class _SerialBlas:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._restore: Callable[[], None] = lambda: None

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._restore = _controller().limit(limits=1, user_api="blas").restore_original_limits
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._restore()


@cache
def _controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (loads both BLAS builds before they are listed)

    return ThreadpoolController()


# BLAS threads would fight ours and change the rounding. The caller's setting returns when the last user
# leaves.
serial_blas = _SerialBlas()
