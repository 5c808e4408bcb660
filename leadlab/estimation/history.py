"""Covariates that depend on past purchases: recognised from the log, so that a replay can recompute them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from leadlab.arrays import Bools, Floats, Ints
from leadlab.data_schemas.market import Market
from leadlab.data_schemas.ordering import earlier_in_group, opens_group, order_by
from leadlab.errors import InputError, unknown
from leadlab.estimation.utility import FUTURE, OBSERVED, PRICE
from leadlab.plain_settings import number, table

BUDGET = "budget"
_MISFIT = 0.02  # the share of rows on which a recognised rule may be wrong
_LONGEST_WINDOW = 366


@dataclass(frozen=True)
class UnsoldFlag:
    """One while a lead is unsold and has at most `hours` left."""

    column: str
    hours: float

    def values(self, market: Market, logged: Market) -> Bools:
        return late_and_unsold(market.count, market.age, market.lifetime, self.hours)

    def describe(self) -> str:
        return f"{self.column} is 1 for unsold leads in their last {self.hours:g} hours"


@dataclass(frozen=True)
class RecentPurchase:
    """One if the agent bought within `days`: calendar days, or else spans of 24 hours."""

    column: str
    days: float
    calendar: bool = True

    def oldest_set(self, market: Market) -> Ints:
        """Per row, the first set whose purchases count; -1 where one from before the log sets the flag."""
        clock, flag = _clock(market, self.calendar), _numbers(market, self.column) > 0
        oldest = np.searchsorted(clock[market.starts[1:] - 1], clock - self.days).astype(np.int32)
        flag = np.where(market.purchases_before() > 0, flag[market.starts[market.set_of_row]], flag)
        oldest[flag & (_last_purchase(market) < 0) & (clock - clock.min() <= self.days)] = -1
        return oldest

    def values(self, market: Market, logged: Market) -> Bools:
        return np.asarray(_last_purchase(market) >= self.oldest_set(logged))

    def describe(self) -> str:
        return f"{self.column} is 1 if the agent bought in the last {self.days:g} days"


@dataclass(frozen=True)
class Credits:
    """A balance that falls by each price paid. Top-ups stay as logged."""

    column: str

    def funds(self, market: Market) -> Floats:
        """The balance that each row would show if the agent had bought nothing."""
        balance, paid = _numbers(market, self.column), market.price * market.purchased
        first = market.starts[:-1][market.set_of_row]
        paid_before = np.cumsum(paid) - paid
        # Some logs charge at once, and others when the agent's day ends.
        charged_today = np.clip(balance[first] - balance, 0, paid_before - paid_before[first])
        return np.asarray(balance + _spent_before(market) + charged_today)

    def values(self, market: Market, logged: Market) -> Floats:
        return np.round(self.funds(logged) - _spent_before(market), 6)

    def describe(self) -> str:
        return f"{self.column} falls by each price that the agent pays, with top-ups as logged"


Rule = UnsoldFlag | RecentPurchase | Credits
History = tuple[Rule, ...]


def late_and_unsold(count: Ints, age: Floats, lifetime: float, hours: float) -> Bools:
    return np.asarray((count == 0) & (age >= lifetime - hours))


def recomputed(history: History, market: Market, logged: Market) -> dict[str, pd.Series]:
    """Each column as the purchases of `market` imply it. `logged` has the same rows and its own purchases."""
    columns = {}
    for rule in history:
        values = pd.Series(rule.values(market, logged))
        # A flag keeps its type, and so the name of its term.
        columns[rule.column] = (
            values.astype(logged.rows[rule.column].dtype) if values.dtype == bool else values
        )
    return columns


def find_history(
    market: Market, columns: Iterable[str], declared: Mapping[str, Any] | None = None
) -> History:
    """The rules that `columns` and the budget follow. `declared` overrides what the log suggests."""
    rules = read_history(declared)
    candidates = [name for name in dict.fromkeys([*columns, BUDGET]) if name in market.rows]
    for name, rule in rules.items():
        if name not in market.rows:
            raise unknown("column in history", name, market.rows.columns)
        if rule and not pd.api.types.is_numeric_dtype(market.rows[name]):
            raise InputError(f"history declares a rule for {name!r}, which does not hold numbers. Recode it.")
    found = (rules[name] if name in rules else _recognise(market, name) for name in candidates)
    return tuple(rule for rule in found if rule)


def read_history(declared: Mapping[str, Any] | None) -> dict[str, Rule | None]:
    """Rules from plain tables such as {"rule": "recent", "days": 7}. "fixed" keeps a column as logged."""
    keys = {"unsold": ("hours",), "recent": ("days", "calendar"), "credits": (), "fixed": ()}
    rules: dict[str, Rule | None] = {}
    for column, entry in table("history", declared or {}).items():
        place = f"history of {column}"
        entry = table(place, {"rule": entry} if isinstance(entry, str) else entry)
        kind = str(entry.get("rule"))
        if kind not in keys:
            raise unknown(f"rule in the {place}:", kind, keys)
        table(place, entry, ("rule", *keys[kind]))
        if column in (PRICE, OBSERVED, FUTURE):
            raise InputError(f"A replay recomputes {column} by itself. Remove it from history.")
        if kind == "unsold":
            rules[column] = UnsoldFlag(column, number(f"hours in the {place}", entry.get("hours"), above=0))
        elif kind == "recent":
            days = number(f"days in the {place}", entry.get("days"), above=0)
            rules[column] = RecentPurchase(column, days, bool(entry.get("calendar", True)))
        else:
            rules[column] = Credits(column) if kind == "credits" else None
    return rules


def _recognise(market: Market, column: str) -> Rule | None:
    if column in (PRICE, OBSERVED, FUTURE) or not pd.api.types.is_numeric_dtype(market.rows[column]):
        return None
    values = _numbers(market, column)
    flag = values == 1
    if (flag | (values == 0)).all():
        if flag.all() or not flag.any():
            return None
        return _as_unsold_flag(market, column, flag) or _as_recent_purchase(market, column, flag)
    return Credits(column) if _falls_with_spending(market, values) else None


def _as_unsold_flag(market: Market, column: str, flag: Bools) -> UnsoldFlag | None:
    if np.mean(market.count[flag] > 0) > _MISFIT:
        return None
    most_left = market.lifetime - market.age[flag].min()
    for hours in (np.ceil(most_left), np.ceil(2 * most_left) / 2, most_left + 1e-9):
        wrong = flag != late_and_unsold(market.count, market.age, market.lifetime, hours)
        spared = (market.count > 0) & (market.age >= market.lifetime - hours)
        if wrong.sum() <= _MISFIT * min(flag.sum(), spared.sum()) and spared.any():
            return UnsoldFlag(column, float(hours))
    return None


def _as_recent_purchase(market: Market, column: str, flag: Bools) -> RecentPurchase | None:
    flagged = np.bincount(market.agent, flag)
    if not ((flagged > 0) & (flagged < np.bincount(market.agent))).any():
        return None
    judged = market.purchases_before() == 0
    last, flag = _last_purchase(market)[judged], flag[judged]

    def within(days: Floats) -> Ints:
        """How many values are at most 0, 1, 2, ... days."""
        whole = np.ceil(np.minimum(days, _LONGEST_WINDOW + 1)).astype(np.int64)
        return np.cumsum(np.bincount(whole, minlength=_LONGEST_WINDOW + 2))[:-1]

    best: tuple[float, RecentPurchase | None] = (_MISFIT, None)
    for calendar in (True, False):
        clock = _clock(market, calendar)
        waited = np.where(last >= 0, clock[judged] - clock[market.starts[1:] - 1][last], np.inf)
        # Early in the log, a flag may come from a purchase that the log does not hold.
        excused = np.minimum(waited, clock[judged] - clock.min())
        wrong = within(waited[~flag]) + flag.sum() - within(excused[flag])
        support = np.minimum(within(waited[flag]), (~flag).sum())
        misfit = np.where(support >= 10, wrong / np.maximum(support, 1), np.inf)
        days = int(np.argmin(misfit))
        if misfit[days] < best[0]:
            best = (misfit[days], RecentPurchase(column, float(days), calendar))
    return best[1]


def _falls_with_spending(market: Market, balance: Floats) -> bool:
    order, opens = _sets_by_agent(market)
    fall = -np.diff(balance[market.starts[:-1]][order])[~opens[1:]]
    paid = _paid_in_set(market)[order][:-1][~opens[1:]]
    charged = np.abs(fall - paid)[paid > 0] <= 0.011 + 1e-3 * paid[paid > 0]
    # A visit that follows a top-up shows a rise, so only a fall is evidence.
    return bool(charged.sum() >= max(3, 0.5 * (fall > 0).sum(), 0.1 * len(charged)))


def _numbers(market: Market, column: str) -> Floats:
    return market.rows[column].to_numpy(np.float64)


def _clock(market: Market, calendar: bool) -> Floats:
    return market.day.astype(np.float64) if calendar else market.time / 24


def _sets_by_agent(market: Market) -> tuple[Ints, Bools]:
    agent = market.agent[market.starts[:-1]]
    order = order_by(agent)
    return order, opens_group(agent[order])


def _paid_in_set(market: Market) -> Floats:
    return np.add.reduceat(market.price * market.purchased, market.starts[:-1])


def _spent_before(market: Market) -> Floats:
    """Per row, what the agent paid in earlier sets."""
    paid = pd.Series(_paid_in_set(market))
    spent = paid.groupby(market.agent[market.starts[:-1]]).cumsum() - paid
    return spent.to_numpy()[market.set_of_row]


def _last_purchase(market: Market) -> Ints:
    """Per row, the agent's latest earlier set with a purchase, or -1."""
    order, opens = _sets_by_agent(market)
    bought = np.logical_or.reduceat(market.purchased, market.starts[:-1])[order]
    latest = np.roll(np.maximum.accumulate(np.where(bought, np.arange(len(order)), 0)), 1)
    last = np.empty(len(order), np.int32)
    last[order] = np.where(earlier_in_group(bought, opens) > 0, order[latest], -1)
    return last[market.set_of_row]
