"""Arguments turned into finite arrays and numbers, or refused before any state changes."""

import numpy as np
from numpy.typing import ArrayLike

from leadlab.arrays import Floats
from leadlab.errors import InputError
from leadlab.limits import require
from leadlab.plain_settings import whole_number


def finite(name: str, values: ArrayLike, *shape: int | None) -> Floats:
    """A private float copy of `values`, with this shape. None stands for any length."""
    try:
        array = np.array(values, order="C")
        if array.dtype.kind in "cmM":
            raise TypeError(f"its type is {array.dtype}")
        array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a regular array of real numbers: {error}.") from None
    if array.ndim != len(shape) or any(
        wanted not in (None, found) for wanted, found in zip(shape, array.shape, strict=True)
    ):
        expected = " x ".join("any" if size is None else str(size) for size in shape) or "a single number"
        raise InputError(f"{name} has shape {array.shape}, but must be {expected}.")
    if not np.isfinite(array).all():
        bad = np.argwhere(~np.isfinite(np.atleast_1d(array)))
        raise InputError(
            f"{name} has {len(bad):,} NaN or infinite values (first at {bad[0].tolist()}). "
            "Fill them in or leave those observations out."
        )
    return array


def dimension(dim: object) -> int:
    require("learned features", size := whole_number("dim", dim))
    return size


def unit(vectors: Floats) -> Floats:
    """Each vector along the last axis at length one. Zero stays zero."""
    largest = np.abs(vectors).max(axis=-1, keepdims=True)
    scaled = vectors / np.where(largest > 0, largest, 1.0)  # Squares of raw values could overflow.
    result: Floats = scaled / np.maximum(np.linalg.norm(scaled, axis=-1, keepdims=True), 1.0)
    return result
