"""A market as long-format choice data.

The columns that the model adds, and the sets that agents chose from.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from leadlab.arrays import Bools, Floats, Ints
from leadlab.data_schemas.gathering import taken, taken_rows
from leadlab.data_schemas.market import Market
from leadlab.errors import InputError, unknown
from leadlab.estimation.beliefs import Beliefs
from leadlab.estimation.design.columns import first_few, holds_numbers
from leadlab.estimation.history import BUDGET, History, UnsoldFlag
from leadlab.estimation.marketplace.groups import thesis_groups
from leadlab.estimation.marketplace.quality import LIST_PRICE, POPULARITY
from leadlab.estimation.marketplace.settings import MarketSettings
from leadlab.estimation.pricing import PriceRule
from leadlab.estimation.utility import FUTURE, OBSERVED, PRICE

WEEKDAY, REPEAT, DISCOUNT = "weekday", "repeat_purchase", "last_hours_discount"
DERIVED = (OBSERVED, FUTURE, WEEKDAY, "age", "regime")  # a formula may use these though the log lacks them
_RESERVED = (FUTURE, REPEAT, LIST_PRICE, POPULARITY, "choice_set", "lead_group", "agent_group")
_LEAST_DISCOUNTED = 5  # purchases
_DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")


def _logged_columns(settings: MarketSettings, present: pd.Index) -> list[str]:
    """The log's columns that the settings use."""
    used = settings.columns
    for name in used:
        if name in _RESERVED and name in present:
            raise InputError(
                f"The model computes a column called {name!r}, and the log has one too. Rename it."
            )
        if name not in present and name not in DERIVED:
            raise unknown("column", name, [*present, *DERIVED])
    return [name for name in used if name in present]


def view_frame(market: Market, beliefs: Beliefs, settings: MarketSettings, history: History) -> pd.DataFrame:
    """One row per row of the market."""
    logged = _logged_columns(settings, market.rows.columns)
    logged += [rule.column for rule in history if rule.column == DISCOUNT]
    frame = market.rows[list(dict.fromkeys(["agent_id", "lead_id", PRICE, OBSERVED, *logged]))].copy(
        deep=False
    )
    frame = with_columns(frame, {FUTURE: beliefs.future_competition(market.age, market.regime)})
    used = settings.columns
    if WEEKDAY not in frame and (settings.weekdays or WEEKDAY in used):
        frame[WEEKDAY] = _weekdays(market)
    for name, values in (("age", market.age), ("regime", market.regime)):
        if name in used and name not in frame:
            frame[name] = values
    # The rows of unsold levels are left out, so any level will do.
    for name, unsold in unsold_levels(market, settings).items():
        column = frame[name].mask(unsold, frame[name].iloc[int(np.argmax(market.purchased))])
        frame[name] = column.astype("category").cat.remove_unused_categories()
    for rule in history:
        if rule.column in frame and not isinstance(rule, UnsoldFlag):
            frame[rule.column] = frame[rule.column].to_numpy()[_up_to_purchase(market)]
    if settings.estimator == "thesis":
        for factor in thesis_groups(market, settings.min_views):
            frame[factor.name] = pd.Categorical.from_codes(factor.codes, factor.levels)
    frame[REPEAT] = np.int8(0)
    return frame


def with_discount_flag(
    market: Market, rule: PriceRule, history: History, settings: MarketSettings
) -> tuple[Market, History]:
    """Flag a last-hours discount that no covariate marks, or its own appeal would pass for price's."""
    flag = UnsoldFlag(DISCOUNT, rule.last_hours)
    if not rule.discount.any() or DISCOUNT in settings.columns:
        return market, history
    values = flag.values(market, market)
    given = [market.rows[name] for name in settings.covariate_columns if name in market.rows]
    marked = (
        each.nunique() == 2 and abs(np.corrcoef(each.factorize()[0], values)[0, 1]) > 0.7 for each in given
    )
    if values[market.purchased].sum() < _LEAST_DISCOUNTED or any(marked):
        return market, history
    return replace(market, rows=market.rows.assign(**{DISCOUNT: values.astype(np.int8)})), (*history, flag)


def unsold_levels(market: Market, settings: MarketSettings) -> dict[str, Bools]:
    """By category, the rows of levels that nobody bought. Their coefficient is minus infinity."""
    found: dict[str, Bools] = {}
    for name in settings.covariate_columns:
        if (
            name in market.rows
            and not holds_numbers(column := market.rows[name])
            and column.dtype.kind not in "mM"
        ):
            sold = column.take(np.flatnonzero(market.purchased)).unique()
            if column.dtype != "category" or len(sold) < len(column.cat.categories):
                unsold = ~column.isin(sold).to_numpy()
                found |= {name: unsold} if unsold.any() else {}
    return found


def options_of(market: Market, settings: MarketSettings) -> tuple[Bools, tuple[str, ...]]:
    """The rows that the utility is fitted on, and a note for each category that rules some out."""
    options, notes = market.available, []
    for name, unsold in unsold_levels(market, settings).items():
        options = options & ~unsold
        notes.append(
            f"Separation: nobody bought a lead where {name} is "
            f"{first_few(market.rows[name][unsold].unique())}. The coefficient is minus infinity, so these "
            f"{unsold.sum():,} views never sell, in the fit or a replay."
        )
    return options, tuple(notes)


def _weekdays(market: Market) -> "pd.Categorical[str]":
    """A day with no purchase would have an effect of minus infinity, so it joins the reference day."""
    first = int(market.day.min())
    weekday = (np.arange(first, market.day.max() + 1) + 3) % 7
    sold = np.bincount(weekday[market.day[market.purchased] - first], minlength=7) > 0
    codes = np.where(sold, np.cumsum(sold) - 1, 0).astype(np.int8)
    return pd.Categorical.from_codes(taken(codes[weekday], market.day - first), pd.Index(_DAYS)[sold])


def _up_to_purchase(market: Market) -> Ints:
    """Each row, or its set's first purchase if that came before: an agent's state after it would leak it."""
    after = market.purchases_before() > 0
    return np.maximum.accumulate(np.where(after, 0, np.arange(market.n_rows)))


@dataclass(frozen=True, eq=False)
class Choices:
    """Rows of the choice data, sorted by set. The first round holds every option of every agent-day."""

    source: Ints  # rows of the market
    sets: Ints
    chosen: Ints
    first_round: int  # how many rows it has
    again: bool  # later rounds are a buyer's further choices, with a constant of their own

    def frame(self, views: pd.DataFrame) -> pd.DataFrame:
        whole = len(self.source) == self.first_round == len(views)
        repeat = np.zeros(len(self.source), np.int8)
        repeat[self.first_round :] = self.again
        return with_columns(
            views if whole else taken_rows(views, self.source),
            {"choice_set": self.sets, "purchased": self.chosen, REPEAT: repeat},
        )


def with_columns(frame: pd.DataFrame, columns: Mapping[str, Floats | Ints]) -> pd.DataFrame:
    """`assign`, which would copy each array."""
    return frame.assign(**{name: pd.Series(each, frame.index, copy=False) for name, each in columns.items()})


def with_lead_means(frame: pd.DataFrame, means: pd.DataFrame, lead: Ints) -> pd.DataFrame:
    return with_columns(frame, {str(name): taken(each.to_numpy(), lead) for name, each in means.items()})


def choices_of(market: Market, thesis: bool, history: History, used: Bools) -> Choices:
    """Several purchases in a day are rounds, in the order of their views.

    By default a buyer chooses again among the remaining leads, until the outside option. If nobody ever buys
    twice, there is one round. The thesis repeats the whole set once for each purchase.
    """
    bought = np.bincount(market.set_of_row[market.purchased & used], minlength=market.n_sets)
    if bought.max() < 2:
        rows = np.flatnonzero(used).astype(np.int32)
        chosen = market.purchased[used].view(np.int8)
        return Choices(rows, market.set_of_row[used], chosen, len(rows), again=False)
    rank = market.purchases_before()
    rounds = np.maximum(bought, 1) if thesis else bought + 1
    budget = market.budget if any(rule.column == BUDGET for rule in history) and not thesis else None
    spent = np.zeros(market.n_sets)
    rows, parts = np.flatnonzero(used).astype(np.int32), []
    for turn in range(rounds.max()):
        sets = market.set_of_row[rows]
        chosen = market.purchased[rows] & (rank[rows] == turn)
        offered: slice | Ints = slice(None)
        if budget is not None and turn:
            left = np.minimum(budget[rows], budget[market.starts[sets]] - spent[sets])
            offered = np.flatnonzero(chosen | (market.price[rows] <= left))
        parts.append((rows[offered], (sets + turn * market.n_sets)[offered], chosen[offered].astype(np.int8)))
        spent[sets[chosen]] += market.price[rows[chosen]]
        rows = rows[(rounds[sets] > turn + 1) & (thesis | ~chosen)]
    source, sets, chosen = map(np.concatenate, zip(*parts, strict=True))
    return Choices(source, sets, chosen, len(parts[0][0]), again=not thesis)
