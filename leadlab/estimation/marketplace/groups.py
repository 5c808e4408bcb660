"""The thesis's grouped fixed effects (footnote 5)."""

import numpy as np
import pandas as pd

from leadlab.arrays import Bools, Ints
from leadlab.data_schemas.gathering import taken
from leadlab.data_schemas.market import Market
from leadlab.estimation.problem import Factor
from leadlab.threads import by_rows

MIN_VISITS = 20
_MIN_VIEWS = {"plumb": 40, "babysit": 30}  # by the start of the market's name; 50 for any other


def default_min_views(market: Market) -> int:
    return next((views for name, views in _MIN_VIEWS.items() if market.name.lower().startswith(name)), 50)


def thesis_groups(market: Market, min_views: int | None = None) -> tuple[Factor, Factor]:
    """A lead or agent with a purchase and enough data has its own group. The rest share two."""
    views = np.bincount(market.lead, market.available, market.n_leads)
    visits = np.bincount(market.agent[market.starts[:-1]], minlength=market.n_agents)
    return (
        _grouped(market, "lead", market.lead, views >= (min_views or default_min_views(market))),
        _grouped(market, "agent", market.agent, visits >= MIN_VISITS),
    )


def _grouped(market: Market, kind: str, codes: Ints, enough: Bools) -> Factor:
    bought = np.bincount(codes[market.purchased], minlength=len(enough)) > 0
    keys, group = np.unique(
        np.where(bought, np.where(enough, np.arange(len(enough)), -1), -2), return_inverse=True
    )
    ids = id_levels(market, f"{kind}_id", codes)
    shared = {-2: "never sold" if kind == "lead" else "never bought", -1: "other"}
    labels = [shared[key] for key in keys[keys < 0]] + [f"{kind} {each}" for each in ids[keys[keys >= 0]]]
    return Factor(f"{kind}_group", taken(group.astype(np.int32), codes), pd.Index(labels))


def id_levels(market: Market, column: str, codes: Ints) -> pd.Index:
    """The id behind each code."""
    row = np.empty(codes.max() + 1, np.int32)
    by_rows(lambda part: row.put(codes[part], np.arange(part.start, part.stop, dtype=np.int32)), len(codes))
    return pd.Index(market.rows[column].take(row).to_numpy())
