"""Numbers as a reader wants them. A value that is not available is a dash."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

MISSING = "\N{EN DASH}"
MINUS = "\N{MINUS SIGN}"


def _signed(text: str, sign: bool) -> str:
    if not any(digit in text for digit in "123456789"):
        return text.lstrip("-")
    return MINUS + text[1:] if text.startswith("-") else "+" * sign + text


def number(value: float, digits: int = 3, *, sign: bool = False) -> str:
    """At least `digits` significant digits, with separators for thousands."""
    if math.isnan(value):
        return MISSING
    if math.isinf(value):
        return MINUS * (value < 0) + "∞"
    if value == 0:
        return "0"
    if not 1e-5 <= abs(value) < 1e12:
        return _signed(f"{value:.{digits - 1}e}", sign)
    magnitude = math.floor(math.log10(abs(float(f"{value:.{digits - 1}e}"))))
    return fixed(value, max(0, digits - 1 - magnitude), sign=sign)


def fixed(value: float, decimals: int = 0, *, sign: bool = False) -> str:
    return _signed(f"{value:,.{decimals}f}", sign) if math.isfinite(value) else number(value)


def percent(share: float, decimals: int = 1, *, sign: bool = False) -> str:
    return fixed(100 * share, decimals, sign=sign) + "%" * math.isfinite(share)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def shown(value: object) -> str:
    """Any table cell."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    if isinstance(value, float | np.floating):
        return number(float(value))
    return MISSING if value is None or value is pd.NA else str(value)


def listed(items: Sequence[str]) -> str:
    return " and ".join([", ".join(items[:-1]), items[-1]] if len(items) > 1 else items)
