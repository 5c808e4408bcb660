"""The one way that hot loops are compiled."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

from numba import njit

P = ParamSpec("P")
R = TypeVar("R")

# Sums may be reordered so that loops vectorise. Infinities and NaN keep their meaning.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile on first call, cache on disk, and release the GIL so that `threads.spread` scales."""
    compiled = njit(cache=True, nogil=True, error_model="numpy", fastmath=_FAST_MATH)(function)
    return cast(Callable[P, R], compiled)


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    """A helper that is pasted into the kernels that call it."""
    compiled = njit(inline="always", error_model="numpy", fastmath=_FAST_MATH)(function)
    return cast(Callable[P, R], compiled)
