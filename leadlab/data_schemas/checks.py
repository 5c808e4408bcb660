"""Problems that show only across columns or rows. Each check runs on the rows that it can read."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from leadlab import limits
from leadlab.arrays import Bools, Ints
from leadlab.data_schemas.choice_sets import in_zone
from leadlab.data_schemas.defects import Defect, in_rows
from leadlab.data_schemas.ordering import (
    codes_of,
    dense_rank,
    events_before,
    instants,
    opens_group,
    order_by,
    packed,
    running_maximum,
)
from leadlab.data_schemas.schema import FILL_IN
from leadlab.data_schemas.sources import loose

_ROUNDING_HOURS = 1 / 60  # stamps are often cut to the minute
_FALLS_TOLERATED = 0.02  # refunds and stale caches explain a few falling counts, and no more
_ENOUGH_TO_TELL = 30  # purchases


def lead_keys(frame: pd.DataFrame) -> Ints:
    """Markets may reuse an id."""
    lead = codes_of(frame["lead_id"]) + 1
    return pd.factorize(packed(codes_of(frame["market"]) + 1, lead))[0] if "market" in frame else lead


def row_defects(frame: pd.DataFrame, lifetime: float) -> list[Defect]:
    defects = age_defects(frame, lifetime) if {"viewed_at", "posted_at"} <= set(frame) else []
    if {"price", "budget", "purchased"} <= set(frame):
        defects += in_rows(
            (frame["purchased"] == 1) & (frame["price"] > frame["budget"]),
            frame["budget"],
            "a purchase above the budget",
            "The purchase is kept. Check that the budget is the one before the purchase.",
            blocking=False,
        )
    if {"viewed_at", "purchased_at"} <= set(frame) and "purchased" in frame:
        defects += in_rows(
            (frame["purchased"] == 1) & (frame["purchased_at"] < frame["viewed_at"]),
            frame["purchased_at"],
            "a purchase before its view",
            "Mark the view that came before the purchase.",
        )
    keys = ["agent_id", "lead_id", "viewed_at"]
    if not set(keys) <= set(frame):
        return defects
    readable = frame[keys].notna().all(axis=1)
    frame = frame if readable.all() else frame[readable]
    if frame.empty:
        return defects
    lead, tick = lead_keys(frame), dense_rank(instants(frame["viewed_at"]))
    pair = packed(lead, codes_of(frame["agent_id"]))
    copies = _copies(frame, packed(pair, tick))
    defects += in_rows(
        copies,
        frame["lead_id"],
        "a duplicate of an earlier row",
        "Each counts once. Check the export for a join that repeats rows.",
        blocking=False,
    )
    if "posted_at" in frame:
        defects += _reposted(frame["posted_at"], lead)
    if "observed_competition" in frame:
        defects += _falling_counts(frame["observed_competition"], lead, tick)
    if "purchased" in frame:
        purchased = (frame["purchased"] == 1).to_numpy() & ~copies
        defects += _repeat_purchases(frame, pair, tick, purchased)
        if "observed_competition" in frame:
            defects += _leaking_counts(frame["observed_competition"], lead, tick, purchased)
        if "hired" in frame:
            defects += _hires(frame["hired"], lead, pair, purchased)
    return defects


def age_defects(frame: pd.DataFrame, lifetime: float) -> list[Defect]:
    age = (frame["viewed_at"] - frame["posted_at"]).dt.total_seconds() / 3600
    early = "Correct the stamps, and check that both columns use one clock."
    late = (
        f"The oldest is {age.max():,.1f} hours after `posted_at`. Set `lifetime`, or remove these rows. "
        "If the clocks changed during the log, set `timezone`."
    )
    return in_rows(age < 0, frame["viewed_at"], "a view before posting (`posted_at`)", early) + in_rows(
        age > lifetime + _ROUNDING_HOURS,
        frame["viewed_at"],
        f"a view after expiry at {lifetime:g} hours",
        late,
    )


def _copies(frame: pd.DataFrame, key: Ints) -> Bools:
    order = np.argsort(key, kind="stable")
    opens = opens_group(key[order])
    tied = np.sort(order[~(opens & np.roll(opens, -1))])
    copies = np.zeros(len(frame), bool)
    copies[tied] = frame.take(tied).duplicated()
    return copies


def _reposted(posted: pd.Series, lead: Ints) -> list[Defect]:
    return in_rows(
        posted > posted.groupby(lead, sort=False).transform("min"),
        posted,
        "a second posting time for one lead",
        "Give a lead that was posted again a new id.",
    )


def _falling_counts(count: pd.Series, lead: Ints, tick: Ints) -> list[Defect]:
    known = np.flatnonzero(count.between(0, 1e9))
    order = known[order_by(lead[known], tick[known])]
    shown, lead = count.to_numpy()[order].astype(np.int64), lead[order]
    # Views at one instant have no order, so each is compared with the instant before.
    opens = opens_group(lead, tick[order])
    before = np.flatnonzero(opens)[np.cumsum(opens) - 1] - 1
    falls = np.zeros(len(count), bool)
    falls[order] = (before >= 0) & (lead[before] == lead) & (shown < running_maximum(shown, lead)[before])
    many = falls.sum() > max(_FALLS_TOLERATED * len(count), _ENOUGH_TO_TELL)
    remedy = "Leave the column out to have it rebuilt from the purchases."
    return in_rows(
        falls,
        count,
        "a count that falls below an earlier one of its lead",
        f"It must count purchases so far. {remedy}" if many else f"The counts are used as shown. {remedy}",
        blocking=bool(many),
    )


def _leaking_counts(count: pd.Series, lead: Ints, tick: Ints, purchased: Bools) -> list[Defect]:
    """A count taken after the purchase would make competition look attractive."""
    sales = (lead[purchased], tick[purchased])
    ahead = count.to_numpy()[purchased] > events_before(*sales, *sales)
    leaks = len(ahead) >= _ENOUGH_TO_TELL and ahead.all() and (count == 0).any()
    return in_rows(
        purchased & leaks,
        count,
        "a count that includes the row's own purchase",
        "Give the count that the agent saw before buying, or leave the column out to have it rebuilt.",
    )


def _repeat_purchases(frame: pd.DataFrame, pair: Ints, tick: Ints, purchased: Bools) -> list[Defect]:
    rows = np.flatnonzero(purchased)
    rows = rows[np.argsort(tick[rows], kind="stable")]
    again = np.zeros(len(frame), bool)
    again[rows] = pd.Series(pair[rows]).duplicated()
    # A join on agent and lead marks every view by a buyer, so that no buyer is ever seen to decline.
    joined = again.sum() >= _ENOUGH_TO_TELL and not np.isin(pair[frame["purchased"] == 0], pair[rows]).any()
    treatment = "" if joined else "A repeat on the same day counts once, and on a later day as a new sale. "
    return in_rows(
        again,
        frame["purchased"],
        "the same agent buying a lead twice",
        f"{treatment}Mark only the view that ended in the purchase.",
        blocking=bool(joined),
    )


def _hires(hired: pd.Series, lead: Ints, pair: Ints, purchased: Bools) -> list[Defect]:
    rows = np.flatnonzero(hired == 1)
    unbought, second = np.zeros((2, len(hired)), bool)
    unbought[rows] = ~np.isin(pair[rows], pair[purchased])
    second[rows] = pd.Series(lead[rows]).duplicated() & ~pd.Series(pair[rows]).duplicated()
    return in_rows(
        unbought,
        hired,
        "a hire without a purchase",
        "Only a buyer can be hired. Correct `hired` or `purchased`.",
    ) + in_rows(second, hired, "a second hire for one lead", "At most one buyer gets the job. Keep one hire.")


def market_defects(frame: pd.DataFrame, place: str) -> list[Defect]:
    """What makes one market, or the whole log, impossible to fit."""
    defects = []
    if "purchased" in frame and frame["purchased"].notna().any():
        if not (frame["purchased"] == 1).any():
            defects.append(
                Defect(f"`purchased`: {place} has no purchases. Check the column, or add more days.")
            )
        elif (frame["purchased"] == 1).all():
            defects.append(
                Defect(f"`purchased`: every view in {place} is a purchase. Add the views that were not.")
            )
    if "price" in frame and frame["price"].min() == frame["price"].max():
        defects.append(
            Defect(
                f"`price`: {place} has no price variation (always {frame['price'].min():g}), so its "
                "effect cannot be estimated. Use a period in which prices differ."
            )
        )
    return defects


def intervention_defects(times: pd.Series, dates: Iterable[pd.Timestamp]) -> list[Defect]:
    first, last = times.min(), times.max()
    if pd.isna(first):
        return []
    return [
        Defect(
            f"The intervention {date:%Y-%m-%d %H:%M} is outside the log, which runs from "
            f"{first:%Y-%m-%d %H:%M} to {last:%Y-%m-%d %H:%M}. Correct the date, or leave it out."
        )
        for date in dates
        if not first < in_zone(date, times) <= last
    ]


def covariate_defects(frame: pd.DataFrame, names: Sequence[str]) -> list[Defect]:
    defects = []
    for name in names:
        values = frame[name]
        defects += in_rows(values.isna(), values, "a missing value", FILL_IN)
        if values.dtype.kind == "f":
            defects += in_rows(np.isinf(values), values, "an infinite value", "Correct these rows.")
        elif values.dtype == "category" and len(values.cat.categories) <= limits.LIMITS["factor levels"][0]:
            defects += similar_labels(values)
    return defects


def similar_labels(labels: pd.Series) -> list[Defect]:
    """Labels such as Heavy and heavy, each of which would get its own coefficient."""
    counts = labels.value_counts()
    levels = counts.index[counts > 0]
    keys = pd.Index(
        [loose(level) if len(loose(level)) > 2 and str(level)[0].isalpha() else level for level in levels]
    )
    return in_rows(
        labels.isin(levels[keys.duplicated()]),
        labels,
        "a label that differs from a commoner one only in case or punctuation",
        "It counts as a label of its own. Spell them alike if they are the same.",
        blocking=False,
    )
