"""Work spread over threads. Pieces are cut by the data alone, so results never depend on the thread count."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import Context
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from leadlab.errors import InputError

Piece = TypeVar("Piece")
Result = TypeVar("Result")


def thread_count() -> int:
    """`LEADLAB_THREADS`, else `NUMBA_NUM_THREADS`, else every core that this process may use."""
    for variable in ("LEADLAB_THREADS", "NUMBA_NUM_THREADS"):
        if value := os.environ.get(variable):
            if not value.isdecimal() or int(value) < 1:
                raise InputError(f"{variable} is {value!r}. Set it to a whole number of at least 1.")
            return int(value)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(helpers: int, process: int) -> ThreadPoolExecutor:
    """Keyed by process because a forked child inherits the pool without its threads."""
    return ThreadPoolExecutor(helpers, thread_name_prefix="leadlab")


def spread(work: Callable[[Piece], Result], pieces: Iterable[Piece]) -> list[Result]:
    """`work` on each piece, in order. The caller works too, helped by any threads that are idle.

    If pieces fail, the first of them raises, as it would on one thread.
    """
    waiting, threads = deque(enumerate(pieces)), thread_count()
    if threads == 1 or len(waiting) < 2:
        return [work(piece) for _, piece in waiting]
    results: dict[int, Result] = {}
    failures: dict[int, Exception] = {}
    job = [work]

    def drain() -> None:
        with suppress(IndexError):  # no piece is left
            while not failures:
                position, piece = waiting.popleft()
                try:
                    results[position] = job[0](piece)
                except Exception as failure:
                    failures[position] = failure

    pool = _pool(threads - 1, os.getpid())
    helpers = [pool.submit(drain) for _ in range(min(threads, len(waiting)) - 1)]
    try:
        Context().run(drain)  # as on a helper, where no progress shows
    finally:
        waiting.clear()
        wait([helper for helper in helpers if not helper.cancel()])
        job.clear()  # a cancelled helper stays queued, and would keep the pieces' data alive
    if failures:
        raise failures[min(failures)]
    return [results.pop(position) for position in range(len(results))]


def together(*calls: Callable[[], Any]) -> list[Any]:
    """The results of independent calls. Put the longest first."""
    return spread(lambda call: call(), calls)


def by_rows(work: Callable[[slice], Result], rows: int, size: int = 80_000) -> list[Result]:
    """`work` on consecutive slices. Their temporaries stay in cache, and need no fresh memory."""
    return spread(work, (slice(first, min(first + size, rows)) for first in range(0, rows, size)))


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
