"""Sorting and counting on integer keys, in ways that depend on neither row order nor the spelling of ids."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from leadlab.arrays import Bools, Ints
from leadlab.data_schemas.gathering import placed, positions, taken
from leadlab.threads import by_rows, spread

MICROSECONDS_PER_HOUR = 3_600_000_000
_SHARED_ROWS = 50_000  # fewer are not worth a second thread


def instants(times: pd.Series) -> Ints:
    """Microseconds since 1970: in UTC for zoned times, on the wall clock for naive ones."""
    return np.asarray(times.to_numpy("datetime64[us]").view(np.int64))


def opens_group(*sorted_keys: Ints | Bools) -> Bools:
    """Rows that differ from the one before in any key."""
    opens = np.zeros(len(sorted_keys[0]), bool)
    opens[:1] = True
    for key in sorted_keys:
        opens[1:] |= key[1:] != key[:-1]
    return opens


def order_by(*keys: Ints | Bools) -> Ints:
    """The stable order by several keys, of which the first matters most."""
    rows = len(keys[0])
    while keys and (keys[-1][1:] >= keys[-1][:-1]).all():
        keys = keys[:-1]
    if not keys:
        return np.arange(rows, dtype=np.int32)
    # NumPy sorts plain integers many times faster than it finds their order. So each row's position goes
    # into the low bits of one, below as many leading bits of the keys as fit.
    bits, codes, order = rows.bit_length(), np.empty(rows, np.uint64), np.empty(rows, np.int32)
    fields = _fields(keys, bits)

    def pack(part: slice) -> None:
        codes[part] = np.arange(part.start, part.stop, dtype=np.uint64)
        for field in fields:
            codes[part] |= field.values(part) >> field.dropped << field.shift

    by_rows(pack, rows)
    if rows > _SHARED_ROWS:
        codes.partition(rows // 2)
        spread(np.ndarray.sort, np.split(codes, [rows // 2]))
    else:
        codes.sort()
    by_rows(lambda part: order.__setitem__(part, codes[part] & np.uint64(2**bits - 1)), rows)
    if (last := fields[-1]).dropped:
        codes >>= np.uint64(bits)
        opens = opens_group(codes)
        tied = np.flatnonzero(in_company(opens))
        own, low_bits = order[tied], np.uint64(2 ** int(last.dropped) - 1)
        rest = (last.values(own) & low_bits, *(key[own] for key in keys[len(fields) :]))
        order[tied] = own[order_by(np.cumsum(opens[tied]), *rest)]
    return order


class _Field(NamedTuple):
    key: Ints | Bools
    least: np.uint64
    dropped: np.uint64  # low bits that do not fit
    shift: np.uint64

    def values(self, rows: Ints | slice) -> Ints:
        return np.asarray(self.key[rows].astype(np.uint64) - self.least)


def _fields(keys: Sequence[Ints | Bools], reserved: int) -> list[_Field]:
    """Up to the first key that does not fit whole."""
    top, fields = 64, []
    for key in keys:
        least = int(key.min())
        wanted = (int(key.max()) - least).bit_length()
        used = min(wanted, top - reserved)
        top -= used
        fields.append(_Field(key, *map(np.uint64, (least % 2**64, wanted - used, top))))
        if used < wanted:
            break
    return fields


def in_company(opens: Bools) -> Bools:
    """Rows whose group has another."""
    return np.asarray(~(opens & np.roll(opens, -1)))


def repeated_rows(*keys: Ints) -> Ints:
    """The rows that share all their keys with another, in the order of the keys."""
    order = order_by(*keys)
    return np.asarray(order[in_company(opens_group(*(taken(key, order) for key in keys)))])


def dense_rank(key: Ints) -> Ints:
    order = order_by(key)
    return placed(np.cumsum(opens_group(taken(key, order)), dtype=np.int32) - 1, order)


def packed(*keys: Ints | Bools) -> Ints:
    """One key that sorts as the non-negative `keys` do, the first mattering most."""
    whole = keys[0].astype(np.int64)
    for key in keys[1:]:
        span = int(key.max(initial=0)) + 1
        if (int(whole.max(initial=0)) + 1) * span >= 2**63:
            whole = dense_rank(whole).astype(np.int64)
        whole *= span
        whole += key
    return whole


def codes_by_first_view(codes: Ints, ids: pd.Index, when: Ints) -> Ints:
    """Renumber codes of `ids`. Ties go by length and then text, so 2/10, 0002/0010 and A2/A10 order alike."""
    first = np.full(len(ids), np.iinfo(when.dtype).max, when.dtype)
    np.minimum.at(first, codes, when)
    values = np.asarray(ids)
    if values.dtype.kind in "iu" and values.min() >= 0:
        return taken(positions(order_by(first, values)), codes)
    text = values.astype(str)
    return taken(positions(np.lexsort((text, np.strings.str_len(text), first))), codes)


def earlier_in_group(flags: Bools, opens: Bools) -> Ints:
    """How many flagged rows precede each row in its group."""
    before, firsts = np.cumsum(flags, dtype=np.int32), np.flatnonzero(opens)
    before -= flags
    before -= np.repeat(before[firsts], np.diff(firsts, append=len(flags)))
    return before


def running_maximum(values: Ints, group: Ints) -> Ints:
    """Of non-negative values, within groups numbered in ascending order."""
    floor = group.astype(np.int64) * (int(values.max(initial=0)) + 1)
    raised = values + floor
    np.maximum.accumulate(raised, out=raised)
    return np.asarray(np.subtract(raised, floor, out=raised))


def events_before(group: Ints, when: Ints, event_group: Ints, event_when: Ints) -> Ints:
    """For each row, how many events of its group came strictly earlier."""
    moments = np.unique(event_when)
    span = len(moments) + 1
    events = np.sort(event_group.astype(np.int64) * span + np.searchsorted(moments, event_when))
    floor = group.astype(np.int64) * span
    passed = np.searchsorted(events, floor + np.searchsorted(moments, when))
    return (passed - np.searchsorted(events, floor)).astype(np.int32)
