"""Sorting and counting on integer keys, in ways that depend on neither row order nor the spelling of ids."""

import numpy as np
import pandas as pd

from leadlab.arrays import Bools, Ints

MICROSECONDS_PER_HOUR = 3_600_000_000


def instants(times: pd.Series) -> Ints:
    """Microseconds since 1970: in UTC for zoned times, on the wall clock for naive ones."""
    return np.asarray(times.to_numpy("datetime64[us]").view(np.int64))


def codes_of(values: pd.Series) -> Ints:
    """Equal values get equal codes, in no stated order."""
    return pd.factorize(values)[0].astype(np.int32)


def opens_group(*sorted_keys: Ints | Bools) -> Bools:
    """Rows that differ from the one before in any key."""
    opens = np.zeros(len(sorted_keys[0]), bool)
    opens[:1] = True
    for key in sorted_keys:
        opens[1:] |= key[1:] != key[:-1]
    return opens


def positions(order: Ints) -> Ints:
    """The inverse of a permutation."""
    inverse = np.empty(len(order), np.int32)
    inverse[order] = np.arange(len(order), dtype=np.int32)
    return inverse


def stable_order(key: Ints) -> Ints:
    """A stable argsort. With the position packed into the key, NumPy's far faster plain sort gives it."""
    bits, least = len(key).bit_length(), int(key.min()) if len(key) else 0
    if (int(key.max(initial=least)) - least).bit_length() + bits > 63:
        return np.argsort(key, kind="stable").astype(np.int32)
    both = np.subtract(key, least, dtype=np.int64)
    both <<= bits
    both |= np.arange(len(key))
    both.sort()
    both &= (1 << bits) - 1
    return both.astype(np.int32)


def dense_rank(key: Ints) -> Ints:
    order = stable_order(key)
    rank = np.empty(len(key), np.int32)
    rank[order] = np.cumsum(opens_group(key[order]), dtype=np.int32) - 1
    return rank


def packed(*keys: Ints | Bools) -> Ints:
    """One key that sorts as the non-negative `keys` do, the first mattering most. Far faster than lexsort."""
    whole = keys[0].astype(np.int64)
    for key in keys[1:]:
        span = int(key.max(initial=0)) + 1
        if (int(whole.max(initial=0)) + 1) * span >= 2**63:
            whole = dense_rank(whole).astype(np.int64)
        whole *= span
        whole += key
    return whole


def order_by(*keys: Ints | Bools) -> Ints:
    return stable_order(packed(*keys))


def codes_by_first_view(ids: pd.Series, tick: Ints) -> Ints:
    """Ties go by the length and then the text of the id, so 2/10, 0002/0010 and A2/A10 order alike."""
    codes, distinct = pd.factorize(ids)
    first = np.full(len(distinct), np.iinfo(tick.dtype).max, tick.dtype)
    np.minimum.at(first, codes, tick)
    text = np.asarray(distinct).astype(str)
    return positions(np.lexsort((text, np.strings.str_len(text), first)))[codes]


def earlier_in_group(flags: Bools, opens: Bools) -> Ints:
    """How many flagged rows precede each row in its group."""
    before = np.cumsum(flags, dtype=np.int32) - flags
    return np.asarray(before - np.maximum.accumulate(np.where(opens, before, 0)))


def running_maximum(values: Ints, group: Ints) -> Ints:
    """Of non-negative values, within groups numbered in ascending order."""
    floor = group.astype(np.int64) * (int(values.max(initial=0)) + 1)
    return np.asarray(np.maximum.accumulate(values + floor) - floor)


def events_before(group: Ints, when: Ints, event_group: Ints, event_when: Ints) -> Ints:
    """For each row, how many events of its group came strictly earlier."""
    moments = np.unique(event_when)
    span = len(moments) + 1
    events = np.sort(event_group.astype(np.int64) * span + np.searchsorted(moments, event_when))
    floor = group.astype(np.int64) * span
    passed = np.searchsorted(events, floor + np.searchsorted(moments, when))
    return (passed - np.searchsorted(events, floor)).astype(np.int32)
