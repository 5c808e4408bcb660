"""From a clean frame of views to a market's choice sets."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from leadlab.arrays import Bools, Ints
from leadlab.data_schemas.market import Market
from leadlab.data_schemas.ordering import (
    MICROSECONDS_PER_HOUR,
    codes_by_first_view,
    codes_of,
    dense_rank,
    earlier_in_group,
    events_before,
    instants,
    opens_group,
    order_by,
    packed,
    positions,
    running_maximum,
    stable_order,
)


def build_market(
    frame: pd.DataFrame,
    *,
    name: str = "all",
    interventions: Iterable[pd.Timestamp | str] = (),
    lifetime: float = 48.0,
) -> Market:
    """Arrange views that are already valid. Times are naive and local, or carry the local time zone."""
    when = instants(frame["viewed_at"])
    tick = dense_rank(when)
    day = (instants(frame["viewed_at"].dt.tz_localize(None)) // (24 * MICROSECONDS_PER_HOUR)).astype(np.int32)
    purchased = frame["purchased"].to_numpy(bool)

    kept, same_pair, owned = _one_row_a_day(frame, tick, day, purchased)
    tick, day = tick[kept], day[kept]
    lead = codes_by_first_view(frame["lead_id"].take(kept), tick)
    agent = codes_by_first_view(frame["agent_id"].take(kept), tick)
    order, starts = _sets_by_last_view(agent, day, tick, lead)
    earlier_row = np.where(same_pair, np.roll(positions(order), 1), -1)[order]
    kept, lead, agent = kept[order], lead[order], agent[order]
    day, tick, owned = day[order], tick[order], owned[order]
    when, purchased = when[kept], purchased[kept]

    rows = frame.take(kept).reset_index(drop=True)
    for column in rows.select_dtypes("category"):
        rows[column] = rows[column].cat.remove_unused_categories()
    if "observed_competition" in rows:
        unseen = _unseen(rows["observed_competition"].to_numpy(np.int32), lead, tick, purchased)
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
    return Market(
        name=name,
        rows=rows,
        starts=starts,
        lead=lead,
        agent=agent,
        time=(when - when.min()) / MICROSECONDS_PER_HOUR,
        age=(when - instants(rows["posted_at"])) / MICROSECONDS_PER_HOUR,
        day=day,
        regime=np.searchsorted([date.value // 1000 for date in dates], when, side="right").astype(np.int32),
        available=~(owned | too_dear),
        earlier_row=earlier_row,
        unseen=unseen,
        lifetime=float(lifetime),
        interventions=dates,
        notes=_notes(len(frame), len(rows), int(owned.sum()), int(too_dear.sum())),
    )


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


def _one_row_a_day(frame: pd.DataFrame, tick: Ints, day: Ints, purchased: Bools) -> tuple[Ints, Bools, Bools]:
    """Each agent's purchase of a lead on a day, or else their last view of it, sorted by pair and day.

    Also whether the row before is of the same pair, and whether the agent had bought the lead by then.
    """
    pair = packed(codes_of(frame["lead_id"]), codes_of(frame["agent_id"]))
    key = packed(pair, tick)
    order = stable_order(key)
    _break_ties(order, key[order], frame)
    pair, purchased = pair[order], purchased[order]
    opens = opens_group(pair, day[order])
    keep = (purchased | np.roll(opens, -1)) & (earlier_in_group(purchased, opens) == 0)
    new_pair = opens_group(pair[keep])
    return order[keep], ~new_pair, earlier_in_group(purchased[keep], new_pair) > 0


def _break_ties(order: Ints, sorted_key: Ints, frame: pd.DataFrame) -> None:
    """Views of one lead by one agent at one instant go by their contents, not by their place in the file."""
    opens = opens_group(sorted_key)
    tied = np.flatnonzero(~(opens & np.roll(opens, -1)))
    if len(tied):
        rows = frame.take(order[tied])
        columns = sorted(rows, key=lambda column: (column != "observed_competition", str(column)))
        ranks = [pd.factorize(rows[column], sort=True)[0] + 1 for column in columns]
        order[tied] = order[tied][order_by(dense_rank(sorted_key[tied]), *ranks)]


def _sets_by_last_view(agent: Ints, day: Ints, tick: Ints, lead: Ints) -> tuple[Ints, Ints]:
    visit, visits = pd.factorize(packed(day - day.min(), agent))
    last = np.zeros(len(visits), tick.dtype)
    np.maximum.at(last, visit, tick)
    owner = np.empty(len(visits), agent.dtype)
    owner[visit] = agent
    choice_set = positions(order_by(last, owner))[visit]
    starts = np.concatenate([[0], np.cumsum(np.bincount(choice_set))]).astype(np.int64)
    return order_by(choice_set, tick, lead), starts


def _unseen(count: Ints, lead: Ints, tick: Ints, purchased: Bools) -> Ints:
    """The most by which a lead's count has exceeded the logged purchases that could be in it."""
    order = order_by(lead, tick)
    lead, purchased = lead[order], purchased[order]
    opens = opens_group(lead, tick[order])
    moment, last_of_moment = np.cumsum(opens, dtype=np.int32) - 1, np.roll(opens, -1)
    logged = (earlier_in_group(purchased, opens_group(lead)) + purchased)[last_of_moment][moment] - purchased
    unseen = np.empty(len(order), np.int32)
    unseen[order] = running_maximum(np.maximum(count[order] - logged, 0), lead)[last_of_moment][moment]
    return unseen


def _notes(views: int, rows: int, owned: int, too_dear: int) -> tuple[str, ...]:
    counted = {
        "repeat a view on the same day, and were merged into the purchase or the last view": views - rows,
        "are of a lead that the agent had bought on an earlier day, and are not options": owned,
        "are of a lead that cost more than the agent's budget, and are not options": too_dear,
    }
    return tuple(f"{count:,} of {views:,} views {what}." for what, count in counted.items() if count)
