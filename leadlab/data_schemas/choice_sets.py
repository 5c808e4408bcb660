"""From a clean frame of views to a market's choice sets."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from leadlab.arrays import Bools, Ints
from leadlab.data_schemas.gathering import factorized, placed, taken, taken_rows
from leadlab.data_schemas.market import Market
from leadlab.data_schemas.ordering import (
    MICROSECONDS_PER_HOUR,
    codes_by_first_view,
    earlier_in_group,
    events_before,
    in_company,
    instants,
    opens_group,
    order_by,
    repeated_rows,
    running_maximum,
)
from leadlab.threads import by_rows, spread, together


def build_market(
    frame: pd.DataFrame,
    *,
    name: str = "all",
    interventions: Iterable[pd.Timestamp | str] = (),
    lifetime: float = 48.0,
) -> Market:
    """Arrange views that are already valid. Times are naive and local, or carry the local time zone."""
    when, purchased = instants(frame["viewed_at"]), frame["purchased"].to_numpy(bool)
    leads, agents, day = together(
        lambda: factorized(frame["lead_id"]), lambda: factorized(frame["agent_id"]), lambda: _days(frame)
    )
    keep, previous, owned = _one_row_a_day(frame, leads[0], agents[0], when, day, purchased)
    kept: slice | Ints = slice(None) if keep.all() else np.flatnonzero(keep)
    lead, agent = spread(lambda ids: codes_by_first_view(ids[0][kept], ids[1], when[kept]), (leads, agents))
    del leads, agents
    order, starts = _sets_by_last_view(agent, day[kept], when[kept], lead)
    source = order if isinstance(kept, slice) else taken(kept, order)
    columns = ((lead, order), (agent, order), (day, source), (owned, source), (previous, source))
    lead, agent, day, owned, earlier_row = spread(lambda each: taken(*each), columns)
    rows = taken_rows(frame, source)
    if len(again := np.flatnonzero(earlier_row >= 0)):
        previous[source] = np.arange(len(source))
        earlier_row[again] = previous[earlier_row[again]]
    del columns, order, source, previous
    when, purchased = instants(rows["viewed_at"]), rows["purchased"].to_numpy(bool)
    rows = without_unused_levels(rows)
    if "observed_competition" in rows:
        unseen = _unseen(rows["observed_competition"].to_numpy(np.int32), lead, when, purchased)
    else:
        bought_at = instants(_purchase_times(rows[purchased]))
        rows["observed_competition"] = purchases_by_others(
            (lead, agent, when), (lead[purchased], agent[purchased], bought_at)
        )
        unseen = np.zeros(len(rows), np.int32)

    owned &= ~purchased
    too_dear = np.zeros(len(rows), bool)
    if "budget" in rows:
        too_dear = (rows["price"] > rows["budget"]).to_numpy(bool) & ~purchased & ~owned
    dates = tuple(sorted(in_zone(pd.Timestamp(date), rows["viewed_at"]) for date in interventions))
    time, age, regime = np.empty(len(rows)), np.empty(len(rows)), np.zeros(len(rows), np.int32)
    first, posted = when.min(), instants(rows["posted_at"])

    def fill(part: slice) -> None:
        time[part] = (when[part] - first) / MICROSECONDS_PER_HOUR
        age[part] = (when[part] - posted[part]) / MICROSECONDS_PER_HOUR
        for date in dates:
            regime[part] += when[part] >= date.value // 1000

    by_rows(fill, len(rows))
    return Market(
        name=name,
        rows=rows,
        starts=starts,
        lead=lead,
        agent=agent,
        time=time,
        age=age,
        day=day,
        regime=regime,
        available=~(owned | too_dear),
        earlier_row=earlier_row,
        unseen=unseen,
        lifetime=float(lifetime),
        interventions=dates,
        notes=_notes(len(frame), len(rows), int(owned.sum()), int(too_dear.sum())),
    )


def without_unused_levels(frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.copy(deep=False)
    for name, column in frame.items():
        if column.dtype == "category" and len(factorized(column)[1]) < len(column.cat.categories):
            frame[name] = column.cat.remove_unused_categories()
    return frame


def _days(frame: pd.DataFrame) -> Ints:
    clock, day = instants(frame["viewed_at"].dt.tz_localize(None)), np.empty(len(frame), np.int32)
    by_rows(lambda part: day.__setitem__(part, clock[part] // (24 * MICROSECONDS_PER_HOUR)), len(day))
    return day


def in_zone(date: pd.Timestamp, times: pd.Series) -> pd.Timestamp:
    """A local date, in the form that compares with `times`."""
    if date.tz is None or times.dt.tz is None:
        return date.tz_localize(times.dt.tz, ambiguous=True, nonexistent="shift_forward")
    return date.tz_convert(times.dt.tz)


def purchases_by_others(views: tuple[Ints, Ints, Ints], purchases: tuple[Ints, Ints, Ints]) -> Ints:
    """The count that each view showed. Both arguments hold lead codes, agent codes and instants."""
    (lead, agent, when), (sold, buyer, bought_at) = views, purchases
    span = int(max(agent.max(initial=0), buyer.max(initial=0))) + 1
    pairs, pair_of_purchase = np.unique(sold.astype(np.int64) * span + buyer, return_inverse=True)
    pair = pd.Index(pairs).get_indexer(pd.Index(lead.astype(np.int64) * span + agent))
    count = events_before(lead, when, sold, bought_at)
    own = pair >= 0
    count[own] -= events_before(pair[own], when[own], pair_of_purchase, bought_at)
    return count


def _purchase_times(purchases: pd.DataFrame) -> pd.Series:
    if "purchased_at" in purchases:
        return purchases["purchased_at"].where(purchases["purchased_at"].notna(), purchases["viewed_at"])
    return purchases["viewed_at"]


def _one_row_a_day(
    frame: pd.DataFrame, lead: Ints, agent: Ints, when: Ints, day: Ints, purchased: Bools
) -> tuple[Bools, Ints, Bools]:
    """Which views stay: each agent's purchase of a lead on a day, or else their last view of it.

    For those, also the pair's previous one (or -1), and whether the agent had bought the lead by then.
    """
    keep, previous, owned = (
        np.ones(len(frame), bool),
        np.full(len(frame), -1, np.int32),
        np.zeros(len(frame), bool),
    )
    rows = repeated_rows(lead, agent)
    rows = rows[order_by(lead[rows], agent[rows], when[rows])]
    _break_ties(rows, opens_group(lead[rows], agent[rows], when[rows]), frame)
    opens = opens_group(lead[rows], agent[rows], day[rows])
    keep[rows] = (purchased[rows] | np.roll(opens, -1)) & (earlier_in_group(purchased[rows], opens) == 0)
    rows = rows[keep[rows]]
    new_pair = opens_group(lead[rows], agent[rows])
    previous[rows] = np.where(new_pair, -1, np.roll(rows, 1))
    owned[rows] = earlier_in_group(purchased[rows], new_pair) > 0
    return keep, previous, owned


def _break_ties(rows: Ints, opens: Bools, frame: pd.DataFrame) -> None:
    """Views of one lead by one agent at one instant go by their contents, not by their place in the file."""
    tied = np.flatnonzero(in_company(opens))
    if len(tied):
        views = frame.take(rows[tied])
        columns = sorted(views, key=lambda column: (column != "observed_competition", str(column)))
        ranks = [pd.factorize(views[column], sort=True)[0] for column in columns]
        rows[tied] = rows[tied][order_by(np.cumsum(opens[tied]), *ranks)]


def _sets_by_last_view(agent: Ints, day: Ints, when: Ints, lead: Ints) -> tuple[Ints, Ints]:
    order = order_by(day, agent, when)
    opens = opens_group(taken(day, order), taken(agent, order))
    firsts, moments = np.flatnonzero(opens), taken(when, order)
    opens[1:] |= moments[1:] != moments[:-1]
    if len(tied := np.flatnonzero(in_company(opens))):
        order[tied] = order[tied][order_by(np.cumsum(opens[tied]), lead[order[tied]])]
    sizes = np.diff(firsts, append=len(order))
    sets = order_by(moments[firsts + sizes - 1], agent[order[firsts]])
    starts = np.concatenate([[0], np.cumsum(sizes[sets])]).astype(np.int64)
    rows = np.repeat((firsts[sets] - starts[:-1]).astype(np.int32), sizes[sets])
    rows += np.arange(len(rows), dtype=np.int32)
    return taken(order, rows), starts


def _unseen(count: Ints, lead: Ints, when: Ints, purchased: Bools) -> Ints:
    """The most by which a lead's count has exceeded the logged purchases that could be in it."""
    order = order_by(lead, when)
    count, lead, purchased = spread(lambda each: taken(each, order), (count, lead, purchased))
    earlier = earlier_in_group(purchased, opens_group(lead))
    if (count <= earlier).all():
        return np.zeros(len(order), np.int32)
    opens = opens_group(lead, taken(when, order))
    last = np.flatnonzero(np.roll(opens, -1))  # views at one instant have no order
    last = np.repeat(last, np.diff(last, prepend=-1))
    logged = taken(earlier + purchased, last) - purchased
    return placed(taken(running_maximum(np.maximum(count - logged, 0), lead).astype(np.int32), last), order)


def _notes(views: int, rows: int, owned: int, too_dear: int) -> tuple[str, ...]:
    counted = {
        "repeat a view on the same day, and were merged into the purchase or the last view": views - rows,
        "are of a lead that the agent had bought on an earlier day, and are not options": owned,
        "are of a lead that cost more than the agent's budget, and are not options": too_dear,
    }
    return tuple(f"{count:,} of {views:,} views {what}." for what, count in counted.items() if count)
