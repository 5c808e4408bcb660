"""Checks on settings that arrive as plain values, from Python or from a study file."""

import math
from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any

from leadlab.errors import InputError, unknown


def table(place: str, value: object, keys: Collection[str] | None = None) -> dict[str, Any]:
    """A mapping, holding no key outside `keys` if they are given."""
    if not isinstance(value, Mapping):
        raise InputError(f"{place} takes a table of settings, not {value!r}.")
    for key in value:
        if keys is not None and key not in keys:
            raise unknown(f"setting in {place}:", key, keys)
    return dict(value)


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def number(
    place: str, value: Any, *, above: float = -math.inf, least: float = -math.inf, most: float = math.inf
) -> float:
    """A finite number within the bounds."""
    if _is_number(value):
        real = float(value)
        if math.isfinite(real) and real > above and least <= real <= most:
            return real
    bounds = {"above": above, "at least": least, "at most": most}
    wanted = " and".join(f" {word} {bound:,.10g}" for word, bound in bounds.items() if math.isfinite(bound))
    raise InputError(f"{place} is {value!r}. Give a number{wanted}.")


def whole_number(place: str, value: Any, *, least: int = 1, most: float = math.inf) -> int:
    if _is_number(value) and least <= value <= most and value % 1 == 0:
        return int(value)
    bounds = f"from {least} to {most:,.0f}" if math.isfinite(most) else f"of at least {least}"
    raise InputError(f"{place} is {value!r}. Give a whole number {bounds}.")
