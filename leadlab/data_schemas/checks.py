"""Problems that show only across columns or rows. Each check runs on the rows that it can read."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from leadlab import limits
from leadlab.arrays import Bools, Ints
from leadlab.data_schemas.choice_sets import in_zone
from leadlab.data_schemas.defects import Defect, in_rows
from leadlab.data_schemas.gathering import codes_of, taken
from leadlab.data_schemas.names import loose
from leadlab.data_schemas.ordering import (
    MICROSECONDS_PER_HOUR,
    events_before,
    instants,
    opens_group,
    order_by,
    packed,
    repeated_rows,
    running_maximum,
)
from leadlab.data_schemas.schema import FILL_IN
from leadlab.threads import by_rows, together

_ROUNDING_HOURS = 1 / 60  # stamps are often cut to the minute
_FALLS_TOLERATED = 0.02  # refunds and stale caches explain a few falling counts, and no more
_ENOUGH_TO_TELL = 30  # purchases
_COUNT = "observed_competition"


def lead_keys(frame: pd.DataFrame) -> Ints:
    """Markets may reuse an id."""
    lead = codes_of(frame["lead_id"]) + 1
    return pd.factorize(packed(codes_of(frame["market"]) + 1, lead))[0] if "market" in frame else lead


def row_defects(frame: pd.DataFrame, lifetime: float) -> list[Defect]:
    checks = (lambda: _pair_defects(frame), lambda: _own_defects(frame, lifetime))
    return [defect for found in together(*checks)[::-1] for defect in found]


def _own_defects(frame: pd.DataFrame, lifetime: float) -> list[Defect]:
    """Within single rows."""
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
    return defects


def _pair_defects(frame: pd.DataFrame) -> list[Defect]:
    """Across the rows of a lead, or of a lead and an agent."""
    keys = ["agent_id", "lead_id", "viewed_at"]
    if not set(keys) <= set(frame):
        return []
    frame = frame.dropna(subset=keys) if any(frame[key].hasnans for key in keys) else frame
    if frame.empty:
        return []
    lead, agent, tick = lead_keys(frame), codes_of(frame["agent_id"]), instants(frame["viewed_at"])
    copies, reposted, falling = together(
        lambda: _copies(frame, lead, agent, tick),
        lambda: _reposted(frame["posted_at"], lead) if "posted_at" in frame else [],
        lambda: _falling_counts(frame[_COUNT], lead, tick) if _COUNT in frame else [],
    )
    defects = in_rows(
        copies,
        frame["lead_id"],
        "a duplicate of an earlier row",
        "Each counts once. Check the export for a join that repeats rows.",
        blocking=False,
    )
    defects += reposted + falling
    if "purchased" in frame:
        purchased, pair = (frame["purchased"] == 1).to_numpy() & ~copies, packed(lead, agent)
        defects += _repeat_purchases(frame, pair, tick, purchased)
        if _COUNT in frame:
            defects += _leaking_counts(frame[_COUNT], lead, tick, purchased)
        if "hired" in frame:
            defects += _hires(frame["hired"], lead, pair, purchased)
    return defects


def age_defects(frame: pd.DataFrame, lifetime: float) -> list[Defect]:
    viewed, posted = instants(frame["viewed_at"]), instants(frame["posted_at"])

    def in_life(part: slice) -> bool:
        hours = (viewed[part] - posted[part]) / MICROSECONDS_PER_HOUR
        return bool(hours.min() >= 0 and hours.max() <= lifetime + _ROUNDING_HOURS)

    if all(by_rows(in_life, len(frame))):
        return []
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


def _copies(frame: pd.DataFrame, lead: Ints, agent: Ints, tick: Ints) -> Bools:
    rows = repeated_rows(lead, agent)
    tied = np.sort(rows[repeated_rows(lead[rows], agent[rows], tick[rows])])
    copies = np.zeros(len(frame), bool)
    copies[tied] = frame.take(tied).duplicated()
    return copies


def _reposted(posted: pd.Series, lead: Ints) -> list[Defect]:
    when, any_one = instants(posted), np.empty(lead.max() + 1, np.int64)
    any_one[lead] = when
    if all(by_rows(lambda part: (any_one[lead[part]] == when[part]).all(), len(lead))):
        return []
    return in_rows(
        posted > posted.groupby(lead, sort=False).transform("min"),
        posted,
        "a second posting time for one lead",
        "Give a lead that was posted again a new id.",
    )


def _falling_counts(count: pd.Series, lead: Ints, tick: Ints) -> list[Defect]:
    order, known = order_by(lead, tick), count.between(0, 1e9).to_numpy()
    order = order if known.all() else order[known[order]]
    shown, lead = taken(count.to_numpy(), order), taken(lead, order)
    if not ((shown[1:] < shown[:-1]) & (lead[1:] == lead[:-1])).any():
        return []
    shown = shown.astype(np.int64)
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

    def repeats(levels: pd.Index) -> Bools:
        keys = [loose(each) if len(loose(each)) > 2 and str(each)[0].isalpha() else each for each in levels]
        return pd.Index(keys).duplicated()

    if not repeats(labels.cat.categories).any():
        return []
    counts = labels.value_counts()
    levels = counts.index[counts > 0]
    return in_rows(
        labels.isin(levels[repeats(levels)]),
        labels,
        "a label that differs from a commoner one only in case or punctuation",
        "It counts as a label of its own. Spell them alike if they are the same.",
        blocking=False,
    )
