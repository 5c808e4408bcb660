"""From a log of choices to totals by product and market."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from leadlab.errors import InputError
from leadlab.estimation.design.columns import (
    as_frame,
    column_of,
    distinct,
    holds_numbers,
    numbers,
    outcomes,
)
from leadlab.estimation.design.specification import Names, as_names

_TOTALS = ("quantity", "market_size", "availability", "share")


def aggregate_log(
    data: Any,
    *,
    product: Names,
    market: Names,
    columns: Names = "price",
    situation: Names = None,
    chosen: str = "purchased",
) -> pd.DataFrame:
    """One row per market and product: `quantity`, `market_size`, `availability` and `share`.

    `market_size` counts the market's choice sets, and `availability` is the number of times that a set offers
    the product, on average. Numeric `columns` are averaged; others must be constant within a cell.

    Without `situation`, `data` is a lead log: its sets are agent-days, repeat views count once,
    and `day`, `week` and `month` may serve as markets.
    """
    products, markets = as_names("product", product), as_names("market", market)
    kept, sets = as_names("columns", columns), as_names("situation", situation)
    if not products or not markets:
        raise InputError("Name the columns that identify a product and a market, with product= and market=.")
    if clash := [name for name in (*products, *markets, *kept) if name in _TOTALS]:
        raise InputError(f"The totals would overwrite the columns {clash}. Rename them.")
    frame = as_frame(data) if sets else _agent_days(data)
    sets = sets or ("agent_id", "day", *(["market"] if "market" in frame else []))
    keys = list(dict.fromkeys([*markets, *products]))
    for name in (*keys, *sets):
        distinct(frame, name)
    bought = outcomes(frame, chosen)
    kept = tuple(name for name in kept if name not in keys)
    numeric = {name: numbers(frame, name) for name in kept if holds_numbers(column_of(frame, name))}
    cells = frame.assign(quantity=bought, **numeric).groupby(keys, observed=True)
    for name in kept:
        if name not in numeric and (mixed := cells[name].nunique(dropna=False) > 1).any():
            raise InputError(
                f"Column {name!r} takes several values within {mixed.sum():,} products of a market (first: "
                f"{mixed.idxmax()}). Add it to product=, or leave it out of columns=."
            )
    rules: Mapping[str, str] = {name: "mean" if name in numeric else "first" for name in kept}
    table = cells.agg({**rules, "quantity": "sum"}).assign(availability=cells.size()).reset_index()
    visits = frame[list(dict.fromkeys([*markets, *sets]))].drop_duplicates()
    if (split := visits.duplicated(list(sets))).any():
        raise InputError(
            f"{split.sum():,} choice sets lie in several markets (first in row {split.idxmax()}). Choose "
            "market= so that each set belongs to one."
        )
    sizes = visits.groupby(list(markets), observed=True).size().rename("market_size")
    table = table.join(sizes, on=list(markets) if len(markets) > 1 else markets[0])
    table = table.assign(
        availability=table["availability"] / table["market_size"],
        share=table["quantity"] / table["market_size"],
    )
    return table[[*keys, *kept, *_TOTALS]]


def _agent_days(source: Any) -> pd.DataFrame:
    """Each agent's last view of a lead on each day, or the view at which they bought it."""
    from leadlab.data_schemas.log import LeadLog, read_log

    if isinstance(source, pd.DataFrame) and "viewed_at" not in source:
        raise InputError("Name the column of choice sets with situation=, or pass a lead log.")
    log = source if isinstance(source, LeadLog) else read_log(source)
    markets = [log.market(name) for name in log.markets]
    rows = pd.concat([market.rows[market.available] for market in markets], ignore_index=True)
    day = rows["viewed_at"].dt.tz_localize(None).dt.normalize()
    periods = {"week": day.dt.to_period("W").dt.start_time, "month": day.dt.to_period("M").dt.start_time}
    return rows.assign(day=day, **{name: start for name, start in periods.items() if name not in rows})
