"""Dates and times as people write them, and the local clock."""

from collections.abc import Iterable, Mapping
from datetime import date, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from leadlab import limits
from leadlab.arrays import Floats
from leadlab.data_schemas.cells import Parsed, Spellings, is_text
from leadlab.data_schemas.defects import Defect, in_rows
from leadlab.data_schemas.reading import TIME_UNITS, Reading
from leadlab.errors import InputError

Dates = str | date | np.datetime64 | Iterable[str | date | np.datetime64] | None

_STAMP = (
    r"(?i)^(?P<date>.+?)(?:[T ,]+(?P<hour>\d{1,2}):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?"
    r"\s*(?P<half>[AP]M)?\s*(?P<zone>Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)?)?$"
)
_PLAIN = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%d%b%Y")
_ORDERS = {True: ("%d %m %Y", "%d %m %y"), False: ("%m %d %Y", "%m %d %y")}
_SEPARATORS = str.maketrans("-/.,", "    ")
_EARLIEST, _LATEST = pd.Timestamp("1900-01-01"), pd.Timestamp("2200-01-01")


def read_times(columns: Mapping[str, pd.Series], reading: Reading) -> dict[str, Parsed]:
    """The times of one table. Its columns share an order of day and month."""
    quick = {name: _standard(column) for name, column in columns.items()}
    written = {name: _Written(columns[name]) for name, times in quick.items() if times is None}
    dayfirst, doubt = reading.dayfirst, False
    if dayfirst is None:
        failures = [
            sum(int(np.sum(each.days(order).isna())) for each in written.values()) for order in (True, False)
        ]
        dayfirst, doubt = bool(failures[0] < failures[1]), failures[0] == failures[1]
    return {
        name: written[name].times(dayfirst, doubt, reading) if times is None else (times, [])
        for name, times in quick.items()
    }


def _standard(column: pd.Series) -> pd.Series | None:
    """Typed times, and ISO text without offsets: the usual cases, and the fastest."""
    if column.dtype.kind != "M" and not is_text(column):
        return None
    try:
        if column.dtype.kind != "M":
            parsed = pa.array(column.astype("string[pyarrow]").array).cast(pa.timestamp("us"))
        elif isinstance(column.dtype, pd.ArrowDtype):
            parsed = pa.array(column.array).cast(pa.timestamp("us", column.dt.tz), safe=False)
        else:
            return column if column.dt.unit == "us" else pd.Series(column.dt.as_unit("us"))
    except pa.ArrowInvalid:
        return None
    return pd.Series(parsed.to_pandas().array, column.index, name=column.name)


class _Written:
    """Stamps split into a date, of which there are few, and a clock time."""

    def __init__(self, column: pd.Series) -> None:
        self._cells = Spellings(column)
        self._parts = pc.extract_regex(pc.if_else(self._cells.blank, "-", self._cells.text), _STAMP)
        self._serials = self._cells.numbers(".")
        self._serials = np.where(np.isnan(self._serials), self._cells.numbers(","), self._serials)
        dates = pc.if_else(np.isnan(self._serials), self._parts.field("date"), "-")
        self._date_codes, self._dates = pd.factorize(dates.to_pandas())

    def days(self, dayfirst: bool) -> pd.DatetimeIndex:
        words = pd.Series(
            [" ".join(text.translate(_SEPARATORS).split()) for text in self._dates], dtype=object
        )
        days = pd.Series(pd.NaT, words.index, dtype="datetime64[us]")
        for form in (*_ORDERS[dayfirst], *_PLAIN):
            found = pd.to_datetime(words, format=form, errors="coerce")
            days = days.where(days.notna(), found.where(found.between(_EARLIEST, _LATEST)).dt.as_unit("us"))
        return pd.DatetimeIndex(days).take(self._date_codes)

    def times(self, dayfirst: bool, doubt: bool, reading: Reading) -> Parsed:
        cells, numeric = self._cells, ~np.isnan(self._serials)
        days = self.days(dayfirst)
        wall = (days + pd.to_timedelta(np.round(self._seconds() * 1e6), unit="us")).as_unit("us")
        defects = cells.defects(
            wall.isna() & ~cells.blank & ~numeric,
            "text that is not a date and time",
            "Write it like 2022-03-21 14:30:00, or check `dayfirst`.",
        )
        offsets = self._offsets()
        if doubt and (either := days.notna() & (days != self.days(not dayfirst))).any():
            defects += cells.defects(
                either, "a date that could be day-first or month-first", "Set `dayfirst` to true or false."
            )
            wall = pd.DatetimeIndex(
                [pd.NaT] * len(wall), dtype=wall.dtype
            )  # so that no check builds on a guess
        if reading.time_unit:
            wall = pd.DatetimeIndex(np.where(numeric, _from_serials(self._serials, reading.time_unit), wall))
            offsets[numeric] = np.nan if reading.time_unit == "excel" else 0
            defects += cells.defects(numeric & wall.isna(), "a time out of range", "Check `time_unit`.")
        else:
            remedy = f"Set `time_unit` to one of {', '.join(TIME_UNITS)}."
            defects += cells.defects(numeric, "a time stored as a number", remedy)
        times = cells.series(wall.to_numpy("datetime64[us]"), "NaT")
        distinct = np.unique(offsets[wall.notna() & ~np.isnan(offsets)])
        if not len(distinct):
            return times, defects
        defects += cells.defects(
            wall.notna() & np.isnan(offsets), "no UTC offset, unlike other rows,", "Write all stamps alike."
        )
        if len(distinct) > 1 and not reading.timezone:
            message = "the stamps have several UTC offsets. Set `timezone` to the market's."
            defects.append(Defect(f"`{times.name}`: {message}", column=str(times.name)))
        times -= pd.to_timedelta(cells.series(offsets, np.nan), unit="min")
        zone = timezone(timedelta(minutes=float(distinct[0])))
        return times.dt.tz_localize("UTC").dt.tz_convert(zone).dt.as_unit("us"), defects

    def _seconds(self) -> Floats:
        def number(part: str) -> Floats:
            text = pc.replace_substring(self._parts.field(part), ",", ".")
            return np.asarray(pc.if_else(pc.equal(text, ""), "0", text).cast(pa.float64()))

        hour, half = number("hour"), np.asarray(pc.utf8_lower(self._parts.field("half")))
        valid = hour < np.where(half == "", 24, 13)
        hour = np.where(half == "", hour, hour % 12 + 12 * (half == "pm"))
        return np.where(valid, 3600 * hour + 60 * number("minute") + number("second"), np.nan)

    def _offsets(self) -> Floats:
        """Minutes east of UTC, or NaN."""
        codes, zones = pd.factorize(self._parts.field("zone").to_pandas())
        return np.array([_minutes(zone) for zone in zones], np.float64)[codes]


def _minutes(zone: str) -> float:
    if zone[:1] not in ("+", "-"):
        return 0.0 if zone else np.nan
    minutes = 60 * int(zone[1:3]) + int(zone[3:].lstrip(":") or 0)
    return np.nan if minutes >= 24 * 60 else -minutes if zone[0] == "-" else minutes


def _from_serials(serials: Floats, unit: str) -> pd.DatetimeIndex:
    if unit == "excel":
        micro = np.round((serials - 25_569) * 86_400) * 1e6  # days since 1899-12-30, good to the second
    else:
        micro = np.round(serials * {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}[unit])
    valid = (micro > 1e14) & (micro < _LATEST.value / 1e3)
    stamps = np.where(valid, micro, 0).astype(np.int64).view("datetime64[us]")
    return pd.DatetimeIndex(np.where(valid, stamps, np.datetime64("NaT", "us")))


def local_zone(times: Iterable[pd.Series], reading: Reading) -> tzinfo | None:
    if reading.timezone:
        return ZoneInfo(reading.timezone)
    return next((column.dt.tz for column in times if column.dt.tz is not None), None)


def on_local_clock(times: pd.Series, zone: tzinfo | None, reading: Reading) -> Parsed:
    if zone is None:
        return times, []
    if times.dt.tz is not None:
        return times.dt.tz_convert(zone), []
    stored = ZoneInfo(reading.stored_timezone) if reading.stored_timezone else zone
    zoned = times.dt.tz_localize(stored, ambiguous=np.ones(len(times), bool), nonexistent="NaT")
    defects = in_rows(
        zoned.isna() & times.notna(),
        times,
        f"a time that the clocks skipped in {stored}",
        'If the stamps are in UTC, set `stored_timezone` to "UTC".',
    )
    defects += in_rows(
        times.dt.tz_localize(stored, ambiguous="NaT", nonexistent="NaT").isna() & zoned.notna(),
        times,
        "a time in the hour that repeats when the clocks go back",
        "The first such hour is used. Export stamps with offsets to be exact.",
        blocking=False,
    )
    return zoned.dt.tz_convert(zone), defects


def intervention_dates(dates: Dates) -> tuple[pd.Timestamp, ...]:
    """One date or several, in any form that can be read in only one way."""
    if dates is None:
        return ()
    given = [dates] if isinstance(dates, str) or not isinstance(dates, Iterable) else list(dates)
    limits.require("interventions", len(given))
    parsed = []
    for each in given:
        ((times, defects),) = read_times({"date": pd.Series([str(each)])}, Reading()).values()
        if defects or not 1900 < times[0].year < 2200:
            raise InputError(
                f"The intervention {each!r} is not a date that can be read in only one way. "
                "Write it like 2022-03-21 or 2022-03-21 14:30."
            )
        parsed.append(times[0])
    if len(set(parsed)) < len(parsed):
        raise InputError("An intervention date is given twice. Give each once.")
    return tuple(parsed)
