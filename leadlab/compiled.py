"""The one way that hot loops are compiled."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

from numba import njit

P = ParamSpec("P")
R = TypeVar("R")


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile on first call, cache on disk, and release the GIL so that `threads.spread` scales."""
    return cast(Callable[P, R], njit(cache=True, nogil=True, error_model="numpy")(function))


def summing_kernel(function: Callable[P, R]) -> Callable[P, R]:
    """A kernel whose sums may be reordered, so that they vectorise. Infinities and NaN keep their meaning.

    No loop in it may both store and sum. Such a loop is compiled twice, and picks its version, and so its
    rounding, by where the arrays happen to lie in memory.
    """
    compiled = njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"})
    return cast(Callable[P, R], compiled(function))


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    """A helper that is pasted into the kernels that call it, and takes on their arithmetic."""
    return cast(Callable[P, R], njit(inline="always", error_model="numpy")(function))
