"""The settings that say how an export is to be read."""

import codecs
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from leadlab.errors import InputError, unknown

TIME_UNITS = ("s", "ms", "us", "ns", "excel")


@dataclass(frozen=True)
class Reading:
    columns: Mapping[str, str] = field(default_factory=dict)  # leadlab's name -> the file's
    lifetime: float = 48.0  # hours
    timezone: str | None = None  # where the market is
    stored_timezone: str | None = None  # of stamps without an offset, if they are not local
    dayfirst: bool | None = None
    time_unit: str | None = None  # of times stored as numbers
    decimal: str | None = None
    text: tuple[str, ...] = ()  # columns that are labels even if they look like numbers
    encoding: str = "utf-8"
    separator: str | None = None
    sheet: str | None = None
    unlisted_leads: str | None = None  # what it means that a lead is absent from the table of hires

    def __post_init__(self) -> None:
        object.__setattr__(self, "text", (self.text,) if isinstance(self.text, str) else tuple(self.text))
        require_lifetime(self.lifetime)
        for zone in (self.timezone, self.stored_timezone):
            try:
                if zone is not None:
                    ZoneInfo(zone)
            except (KeyError, ValueError, OSError):
                raise unknown("time zone", zone, sorted(available_timezones())) from None
        if self.stored_timezone and not self.timezone:
            raise InputError("`stored_timezone` needs `timezone`, the zone in which the market's days begin.")
        choices = {
            "decimal": (".", ","),
            "time_unit": TIME_UNITS,
            "dayfirst": (True, False),
            "unlisted_leads": ("unknown", "not-hired"),
        }
        for setting, valid in choices.items():
            if getattr(self, setting) not in (None, *valid):
                raise unknown(f"`{setting}`", getattr(self, setting), valid)
        try:
            codecs.lookup(self.encoding)
            "".encode(self.encoding)
        except LookupError:
            raise unknown("encoding", self.encoding, ["utf-8", "utf-16", "cp1252", "latin-1"]) from None


def require_lifetime(lifetime: float) -> None:
    if isinstance(lifetime, bool | str) or not 0 < lifetime < 1e6:
        raise InputError(
            f"`lifetime` is {lifetime!r}. Give the hours for which a lead is on sale, such as 48."
        )


def reading_from(settings: Mapping[str, Any]) -> Reading:
    valid = [each.name for each in fields(Reading)]
    for name in settings:
        if name not in valid:
            raise unknown("setting", name, valid)
    return Reading(**{name: value for name, value in settings.items() if value is not None})
