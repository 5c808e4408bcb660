"""The log of views: read, checked in one pass, and cut into markets."""

import hashlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from leadlab import limits
from leadlab.arrays import Ints
from leadlab.data_schemas import checks
from leadlab.data_schemas.choice_sets import build_market, without_unused_levels
from leadlab.data_schemas.columns import Table, absent_columns, located, read_typed
from leadlab.data_schemas.defects import Defect, refuse
from leadlab.data_schemas.gathering import codes_of
from leadlab.data_schemas.joining import KEYS, join
from leadlab.data_schemas.market import Market
from leadlab.data_schemas.names import find_column, loose
from leadlab.data_schemas.ordering import packed
from leadlab.data_schemas.reading import Reading, reading_from, require_lifetime
from leadlab.data_schemas.schema import KINDS, REQUIRED
from leadlab.data_schemas.sources import Source
from leadlab.data_schemas.tables import respelled
from leadlab.data_schemas.times import Dates, intervention_dates, local_zone, on_local_clock
from leadlab.errors import InputError, unknown

WHOLE_LOG = "all"


@dataclass(frozen=True, eq=False, repr=False)
class LeadLog:
    frame: pd.DataFrame  # one row per view, indexed by its row in the source, counted from 1
    notes: tuple[str, ...]
    digest: str  # SHA-256 of the source
    lifetime: float
    doubts: tuple[Defect, ...] = ()  # about covariates, which matter only if the model uses them
    part: bool = False  # one market of a longer log, which need not span every intervention

    def __repr__(self) -> str:
        return f"LeadLog({len(self.frame):,} views in {len(self.markets):,} market(s))"

    @cached_property
    def _rows(self) -> dict[str, Ints | slice]:
        if "market" not in self.frame:
            return {WHOLE_LOG: slice(None)}
        groups = self.frame.groupby("market", observed=True).indices
        return {str(name): np.asarray(groups[name]) for name in sorted(groups, key=str)}

    @property
    def markets(self) -> tuple[str, ...]:
        return tuple(self._rows)

    def require(self, columns: Iterable[str], optional: Collection[str] = ()) -> "LeadLog":
        """The log with these columns checked and spelled as given, however the file spells them.

        Those that are also `optional` may be absent.
        """
        frame, defects = _with_covariates(self.frame, columns, optional, self.doubts)
        refuse(defects)
        notes = dict.fromkeys([*self.notes, *(defect.message for defect in defects)])
        return replace(self, frame=frame, notes=tuple(notes))

    def only(self, name: str) -> "LeadLog":
        """The log of one market."""
        if name not in self._rows:
            raise unknown("market", name, self.markets)
        if len(self._rows) == 1:
            return self
        return replace(self, frame=without_unused_levels(self.frame.iloc[self._rows[name]]), part=True)

    def market(
        self, name: str | None = None, intervention: Dates = None, lifetime: float | None = None
    ) -> Market:
        """One market's choice sets. `intervention` is a local date, or several."""
        if name is None and len(self.markets) > 1:
            raise InputError(
                f"The log has {len(self.markets):,} markets. Name one, such as {self.markets[0]!r}."
            )
        name = self.markets[0] if name is None else str(name)
        frame, dates = self.only(name).frame, intervention_dates(intervention)
        defects = checks.market_defects(frame, "the log" if name == WHOLE_LOG else f"market {name!r}")
        if not self.part:
            defects += checks.intervention_defects(self.frame["viewed_at"], dates)
        if lifetime is not None and lifetime != self.lifetime:
            require_lifetime(lifetime)
            defects += checks.age_defects(frame, lifetime)
        refuse(defects)
        market = build_market(frame, name=name, interventions=dates, lifetime=lifetime or self.lifetime)
        limits.require("set size", np.diff(market.starts).max(), "one agent's day")
        kept = _without_empty_regimes(market)
        idle = tuple(
            f"The intervention {date:%Y-%m-%d %H:%M} divides no views of this market, and is left out."
            for date in market.interventions
            if date not in kept.interventions
        )
        return replace(kept, notes=self.notes + idle + market.notes)


def _without_empty_regimes(market: Market) -> Market:
    used = np.array([(market.regime == regime).any() for regime in range(market.n_regimes)])
    if used.all():
        return market
    dates = tuple(market.interventions[regime - 1] for regime in np.flatnonzero(used)[1:])
    return replace(market, regime=(np.cumsum(used, dtype=np.int32) - 1)[market.regime], interventions=dates)


@dataclass(frozen=True, eq=False)
class Inspection:
    defects: tuple[Defect, ...]
    doubts: tuple[Defect, ...]  # about columns that the model does not use
    frame: pd.DataFrame  # as far as it could be read
    log: LeadLog | None  # None if a defect blocks it


def read_log(
    source: Source,
    *,
    columns: Mapping[str, str] | None = None,
    leads: Source | None = None,
    agents: Source | None = None,
    purchases: Source | None = None,
    hires: Source | None = None,
    **settings: Any,
) -> LeadLog:
    """Read views from a path or a frame, with any separate tables, and refuse them with every problem named.

    `columns` maps leadlab's names to the source's. `settings` are the fields of `Reading`: `lifetime`,
    `timezone`, `stored_timezone`, `dayfirst`, `time_unit`, `decimal`, `text`, `encoding`, `separator`,
    `sheet` and `unlisted_leads`.
    """
    sources = {"views": source, "leads": leads, "agents": agents, "purchases": purchases, "hires": hires}
    given = {role: each for role, each in sources.items() if each is not None or role == "views"}
    inspection = inspect_log(given, reading_from({"columns": columns, **settings}))
    refuse(inspection.defects)
    assert inspection.log is not None
    return inspection.log


def inspect_log(
    sources: Mapping[str, Source],
    reading: Reading,
    *,
    covariates: Iterable[str] = (),
    optional: Collection[str] = (),
    intervention: Dates = None,
) -> Inspection:
    """Everything that is wrong with the log, found in one pass."""
    dates = intervention_dates(intervention)
    tables = {role: read_typed(role, source, reading) for role, source in sources.items()}
    pa.default_memory_pool().release_unused()
    frame, defects, notes = _assembled(tables, reading)
    defects += checks.row_defects(frame, reading.lifetime) + checks.market_defects(frame, "the log")
    if "viewed_at" in frame:
        defects += checks.intervention_defects(frame["viewed_at"], dates)
    if "market" in frame:
        limits.require("markets", len(frame["market"].cat.categories))
        defects += checks.similar_labels(frame["market"])
    doubts = tuple(doubt for table in tables.values() for doubt in table.doubts)
    frame, found = _with_covariates(frame, covariates, optional, doubts)
    defects += found
    unused = tuple(doubt for doubt in doubts if doubt not in defects)
    if any(defect.blocking for defect in defects):
        return Inspection(tuple(defects), unused, frame, None)

    digests = [table.digest for table in tables.values()]
    digest = digests[0] if len(digests) == 1 else hashlib.sha256(" ".join(digests).encode()).hexdigest()
    if "observed_competition" not in frame:
        notes.append("`observed_competition` was rebuilt from the purchases.")
    notes += [defect.message for defect in defects]
    frame = _finished(frame)
    return Inspection(
        tuple(defects), unused, frame, LeadLog(frame, tuple(notes), digest, reading.lifetime, doubts)
    )


def _assembled(tables: Mapping[str, Table], reading: Reading) -> tuple[pd.DataFrame, list[Defect], list[str]]:
    defects = [defect for table in tables.values() for defect in table.defects]
    headers = [header for table in tables.values() for header in table.headers]
    for name in [*reading.columns.values(), *reading.text]:
        if loose(name) not in map(loose, [*headers, *reading.columns]):
            defects.append(Defect(str(unknown("column", name, headers))))

    frames = {role: table.frame for role, table in tables.items()}
    times = [
        (role, name) for role in frames for name in KINDS if KINDS[name] == "time" and name in frames[role]
    ]
    zone = local_zone((frames[role][name] for role, name in times), reading)
    for role, name in times:
        frames[role][name], found = on_local_clock(frames[role][name], zone, reading)
        defects += located(role, found)
    notes = []
    if zone is not None and not reading.timezone:
        notes.append(
            f"Days and dates follow the stamps' zone, {zone}. Set `timezone` if the market is elsewhere."
        )

    needs = {"views": ("agent_id", "lead_id", "viewed_at"), **KEYS}
    absent = [each for role in frames for each in absent_columns(role, frames[role].columns, needs[role])]
    frame = frames["views"]
    if len(frames) > 1:
        if absent:
            return frame, absent + defects, notes
        frame, found, joined = join(frames, reading)
        defects, notes = defects + found, notes + joined
    return frame, absent_columns("views", frame.columns, REQUIRED) + defects, notes


def _with_covariates(
    frame: pd.DataFrame, names: Iterable[str], optional: Collection[str], doubts: Iterable[Defect]
) -> tuple[pd.DataFrame, list[Defect]]:
    names = [name for name in dict.fromkeys(names) if name not in KINDS]
    absent = [name for name in names if find_column(name, frame.columns) is None]
    defects = [Defect(str(unknown("column", name, frame.columns))) for name in absent if name not in optional]
    names = [name for name in names if name not in absent]
    defects += [doubt for doubt in doubts if loose(doubt.column) in map(loose, names)]
    frame = respelled(frame, [*names, *(name for name in KINDS if name in frame)])
    return frame, defects + checks.covariate_defects(frame, names)


def _finished(frame: pd.DataFrame) -> pd.DataFrame:
    """Types that have no room for a missing value, now that there is none."""
    frame["purchased"] = frame["purchased"].astype(bool)
    if "observed_competition" in frame:
        frame["observed_competition"] = frame["observed_competition"].astype(np.int32)
    if "hired" in frame and (frame["hired"].notna() & ~frame["purchased"]).any():
        # An export may put the outcome on any of the buyer's views of the lead.
        pair = packed(checks.lead_keys(frame), codes_of(frame["agent_id"]))
        frame["hired"] = frame["hired"].groupby(pair, sort=False).transform("max").where(frame["purchased"])
    return frame
