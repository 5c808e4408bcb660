"""What one replay's purchases amount to, for the whole market and by segment."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from leadlab.arrays import Bools, Floats, Ints
from leadlab.counterfactuals.replay import MOST_STAND_INS, Arena, Sales
from leadlab.data_schemas.market import Market
from leadlab.errors import unknown
from leadlab.estimation.closing import HiringOdds
from leadlab.estimation.design.columns import as_text
from leadlab.limits import require

METRICS = (
    "congestion",
    "wasted_leads",
    "purchases",
    "revenue",
    "agent_surplus",
    "closed_deals",
    "spend_per_job",
)
SHARES = METRICS[:2]
NEED_HIRES = METRICS[5:]
LOWER_IS_BETTER = (*SHARES, "spend_per_job")
FLOWS = ("kept", "redirected", "lost", "gained")
SALES_PER_LEAD = ("0", "1", "2", "3", "4", "5+")
REGIME = "regime"
_MOST_NUMBER_LEVELS = 12  # a column with more distinct numbers is cut into quarters
_LEAST_WHOLE_LIVES = 0.2


@dataclass(frozen=True, eq=False)
class Grouping:
    column: str
    labels: tuple[str, ...]
    of_row: Ints
    of_lead: Ints | None  # None where a lead's rows fall in several segments


def check_segments(by: Sequence[str], rows: pd.DataFrame) -> None:
    for column in by:
        if column != REGIME and column not in rows:
            raise unknown("column to segment by:", column, [*rows.columns, REGIME])
        if column in rows and not pd.api.types.is_numeric_dtype(rows[column]):
            require("factor levels", rows[column].nunique(), f"the segment column {column!r}")


def grouping(market: Market, column: str) -> Grouping:
    if column not in market.rows:
        labels = tuple(map(str, range(market.n_regimes)))
        return Grouping(column, labels, market.regime, market.regime[market.first_row])
    values = market.rows[column]
    if pd.api.types.is_numeric_dtype(values) and values.nunique() > _MOST_NUMBER_LEVELS:
        edges = np.unique(np.nanquantile(values.to_numpy(np.float64, na_value=np.nan), np.linspace(0, 1, 5)))
        names = [f"{'(' if k else '['}{edges[k]:.6g}, {edges[k + 1]:.6g}]" for k in range(len(edges) - 1)]
        values = pd.cut(values, edges.tolist(), labels=names, include_lowest=True, ordered=False)
    codes, levels = pd.factorize(values, sort=True)
    labels = (*as_text(pd.Index(levels)), *["(blank)"] * bool((codes < 0).any()))
    codes = np.where(codes < 0, len(levels), codes).astype(np.int32)
    of_lead = codes[market.first_row]
    return Grouping(column, labels, codes, of_lead if (of_lead[market.lead] == codes).all() else None)


@dataclass(frozen=True, eq=False)
class Meter:
    """Measures replays of one market. Segment 0 is the whole market, and those of each grouping follow."""

    arena: Arena
    hiring: HiringOdds | None
    groupings: tuple[Grouping, ...]

    @property
    def market(self) -> Market:
        return self.arena.market

    @cached_property
    def judged(self) -> Bools:
        """The leads behind the shares: those whose whole life is in the log, if there are enough."""
        return (
            self._whole_lives
            if self._whole_lives.mean() >= _LEAST_WHOLE_LIVES
            else np.ones_like(self._whole_lives)
        )

    @property
    def notes(self) -> tuple[str, ...]:
        leads, whole = self.market.n_leads, int(self._whole_lives.sum())
        notes = []
        if whole < self.judged.sum():
            notes.append(
                f"Only {whole:,} of {leads:,} leads lived wholly within the log, so congestion and wasted "
                "leads count all leads, and understate sales per lead. Export a longer period."
            )
        elif whole < leads:
            notes.append(
                f"Congestion and wasted leads count the {whole:,} of {leads:,} leads whose whole life "
                "lies within the log. Purchases and revenue count every lead."
            )
        if self.arena.stand_ins:
            notes.append(
                "The counts reveal buyers whom the log omits. In a replay they are played by copies of "
                f"logged agents, {self.arena.stand_ins:.1%} as many. Their purchases count towards "
                "congestion and wasted leads, and not towards the totals."
            )
        if self.arena.stand_ins == MOST_STAND_INS:
            notes.append("The log omits more buyers than that, so replays understate sales per lead.")
        return tuple(notes)

    def sales_per_lead(self, row: Ints) -> Ints:
        """Those from before the log's start included."""
        market = self.market
        return np.asarray(
            np.bincount(market.lead[row], minlength=market.n_leads) + market.unseen[market.first_row]
        )

    def distribution(self, sold: Ints) -> Floats:
        top = len(SALES_PER_LEAD) - 1
        return np.asarray(
            np.bincount(np.minimum(sold[self.judged], top), minlength=top + 1) / self.judged.sum()
        )

    def metrics(self, sales: Sales, sold: Ints, exchange_rate: float, hiring_theta: Floats | None) -> Floats:
        """Segments by `METRICS`, with NaN for what cannot be measured. A util is worth `exchange_rate`."""
        won = np.full(len(sales.row), np.nan)
        if self.hiring is not None and hiring_theta is not None:
            won = self.hiring.chances(hiring_theta, sales.row, sales.rank, self.market.lead[sales.row])
        amounts = [sales.counted * each for each in (1.0, sales.price, sales.surplus * exchange_rate, won)]
        judged, blocks = sold[self.judged], []
        for each in (self._everything, *self.groupings):
            size, segment = len(each.labels), each.of_row[sales.row]
            totals = [np.bincount(segment, weights, size) for weights in amounts]
            shares = np.full((2, size), np.nan)
            if each.of_lead is not None:
                cells = np.bincount(3 * each.of_lead[self.judged] + np.minimum(judged, 2), minlength=3 * size)
                never, once, more = cells.reshape(size, 3).T
                leads = np.where(never + once + more > 0, never + once + more, np.nan)
                shares[:] = more / np.maximum(leads - never, 1), never / leads
            blocks.append(
                np.column_stack([*shares, *totals, totals[1] / np.where(totals[3] > 0, totals[3], np.nan)])
            )
        return np.concatenate(blocks)

    def flows(self, before: Sales, after: Sales) -> Floats:
        """`FLOWS` of purchases between two replays that share their shocks, agent-day by agent-day."""
        both, n_rows, n_sets = (before, after), np.int64(self.market.n_rows), np.int64(self.market.n_sets)
        rows = [(each.row + each.copy * n_rows)[each.counted] for each in both]
        days = [(each.choice_set + each.copy * n_sets)[each.counted] for each in both]
        size = max(int(each.max(initial=0)) for each in days) + 1
        staying = np.minimum(*(np.bincount(each, minlength=size) for each in days)).sum()
        kept = len(np.intersect1d(rows[0], rows[1], assume_unique=True))
        return np.array([kept, staying - kept, len(rows[0]) - staying, len(rows[1]) - staying], np.float64)

    @cached_property
    def _everything(self) -> Grouping:
        return Grouping(
            "", ("",), np.zeros(self.market.n_rows, np.int8), np.zeros(self.market.n_leads, np.int8)
        )

    @cached_property
    def _whole_lives(self) -> Bools:
        return np.asarray(self.market.ends_in_log & (self.market.posted >= 0))
