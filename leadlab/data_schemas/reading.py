"""The settings that say how an export is to be read."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from numbers import Real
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
        if isinstance(self.text, str | list):
            object.__setattr__(self, "text", (self.text,) if isinstance(self.text, str) else tuple(self.text))
        self._require_text()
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
            "".encode(self.encoding)
        except LookupError:
            raise unknown("encoding", self.encoding, ["utf-8", "utf-16", "cp1252", "latin-1"]) from None

    def _require_text(self) -> None:
        if not isinstance(self.columns, Mapping) or not isinstance(self.text, tuple):
            raise InputError("`columns` is a table of names, and `text` a list of names. Check both.")
        names = {"columns": [*self.columns, *self.columns.values()], "text": list(self.text)}
        for setting in ("timezone", "stored_timezone", "encoding", "separator", "sheet"):
            names[setting] = [getattr(self, setting) or ""]
        for setting, values in names.items():
            for value in values:
                if not isinstance(value, str):
                    raise InputError(f"`{setting}` holds {value!r}. Give text, in quotes.")


def require_lifetime(lifetime: object) -> None:
    if isinstance(lifetime, bool) or not isinstance(lifetime, Real) or not 0 < float(lifetime) < 1e6:
        raise InputError(
            f"`lifetime` is {lifetime!r}. Give the hours for which a lead is on sale, such as 48."
        )


def reading_from(settings: Mapping[str, Any]) -> Reading:
    valid = [each.name for each in fields(Reading)]
    for name in settings:
        if name not in valid:
            raise unknown("setting", name, valid)
    return Reading(**{name: value for name, value in settings.items() if value is not None})
