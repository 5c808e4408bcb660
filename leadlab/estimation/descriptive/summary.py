"""What a market's log shows before any model is fitted."""

import numpy as np
import pandas as pd

from leadlab.arrays import Ints
from leadlab.data_schemas.market import Market
from leadlab.estimation.beliefs import later_views


def summary_statistics(market: Market) -> "pd.Series[float]":
    """The figures of the thesis's Section 1.2.2. A view is a row of the market: one agent, day and lead."""
    bought = market.purchased
    per_set = np.bincount(market.set_of_row, bought)
    sales = np.bincount(market.lead, bought)
    days = int(np.ptp(market.day)) + 1
    visits = pd.Series(market.day[market.starts[:-1]]).sort_values()
    gaps = visits.groupby(market.agent[market.starts[:-1]][visits.index]).diff()
    statistics = {
        "views": market.n_rows,
        "leads": market.n_leads,
        "agents": market.n_agents,
        "agent_days": market.n_sets,
        "purchases": bought.sum(),
        "days": days,
        "leads_per_day": market.n_leads / days,
        "views_per_lead": market.n_rows / market.n_leads,
        "views_per_agent_day": market.n_rows / market.n_sets,
        "days_between_visits": gaps.mean(),
        "purchases_per_view": bought.mean(),
        "share_of_agent_days_with_a_purchase": (per_set >= 1).mean(),
        "share_of_agent_days_with_several": (per_set >= 2).mean(),
        "most_purchases_in_an_agent_day": per_set.max(),
        "share_of_leads_sold": (sales > 0).mean(),
        "mean_price": market.price.mean(),
        "sd_price": market.price.std(),
    }
    return pd.Series(statistics, dtype=float, name=market.name)


def _purchase_rates(market: Market, group: Ints) -> pd.DataFrame:
    """Over the views that were an option. Groups without one are left out."""
    views = np.bincount(group, market.available)
    purchases = np.bincount(group, market.purchased & market.available)
    seen = np.flatnonzero(views)
    counts = {"views": views[seen].astype(int), "purchases": purchases[seen].astype(int)}
    return pd.DataFrame({**counts, "rate": purchases[seen] / views[seen]}, index=seen)


def rates_by_regime(market: Market) -> pd.DataFrame:
    """Table 1.2: purchases per view in each pricing regime, with binomial standard errors."""
    rates = _purchase_rates(market, market.regime).rename_axis("regime")
    return rates.assign(std_error=np.sqrt(rates["rate"] * (1 - rates["rate"]) / rates["views"]))


def age_profile(market: Market, bins: int = 16) -> pd.DataFrame:
    """By age: the purchase rate, and the views that followed where the log holds the lead's end."""
    band = np.minimum(market.age / market.lifetime * bins, bins - 1).astype(np.int64)
    later = np.where(market.available & market.ends_in_log[market.lead], later_views(market), np.nan)
    means = pd.DataFrame({"age": market.age, "later_views": later}).groupby(band).mean()
    return means.join(_purchase_rates(market, band), how="inner").reset_index(drop=True)


def daily_rhythm(market: Market) -> pd.DataFrame:
    """Figure 1.1: the share of views, and of leads posted, in each local hour of the day."""
    times = {"views": market.rows["viewed_at"], "leads": market.rows["posted_at"].iloc[market.first_row]}
    shares = {name: np.bincount(each.dt.hour, minlength=24) / len(each) for name, each in times.items()}
    return pd.DataFrame(shares).rename_axis("hour")
