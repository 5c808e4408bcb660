"""The one way that hot loops are compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import ParamSpec, TypeVar, cast

from numba import njit

P = ParamSpec("P")
R = TypeVar("R")


def _compiled(function: Callable[P, R], **options: object) -> Callable[P, R]:
    dispatcher = njit(nogil=True, error_model="numpy", **options)(function)
    with suppress(RuntimeError):  # no folder is writable, so each process compiles for itself
        if hasattr(dispatcher, "enable_caching"):  # not under NUMBA_DISABLE_JIT
            dispatcher.enable_caching()
    return cast(Callable[P, R], dispatcher)


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile on first call, cache on disk, and release the GIL so that `threads.spread` scales."""
    return _compiled(function)


def summing_kernel(function: Callable[P, R]) -> Callable[P, R]:
    """A kernel whose sums may be reordered, so that they vectorise. Infinities and NaN keep their meaning.

    No loop in it may both store and sum. Such a loop is compiled twice, and picks its version, and so its
    rounding, by where the arrays happen to lie in memory.
    """
    return _compiled(function, fastmath={"reassoc", "contract", "nsz"})


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    """A helper that is pasted into the kernels that call it, and takes on their arithmetic."""
    return cast(Callable[P, R], njit(inline="always", error_model="numpy")(function))
