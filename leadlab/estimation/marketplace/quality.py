"""Mundlak terms: what a lead's list price and popularity say about its unobserved quality.

Neither may depend on the lead's own purchases, which would leak each choice into its covariates.
"""

import numpy as np
import pandas as pd

from leadlab.arrays import Bools, Floats
from leadlab.data_schemas.market import Market
from leadlab.estimation.beliefs import Beliefs
from leadlab.estimation.design.formula import Encoder
from leadlab.estimation.pricing import PriceRule
from leadlab.estimation.utility import PRICE
from leadlab.threads import together

LIST_PRICE, POPULARITY = "lead_list_price", "lead_popularity"

_LEAST_LEADS = 30
_LEAST_PRICE_VARIATION = 0.03  # the share of price's own variance that must outlive the list price
_SAMPLE_ROWS = 40_000


def lead_means(
    market: Market, beliefs: Beliefs, rule: PriceRule, encoder: Encoder, frame: pd.DataFrame, with_price: bool
) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """One row per lead, and notes. `encoder` and `frame` give the model without these terms."""
    means, notes = pd.DataFrame(index=pd.RangeIndex(market.n_leads)), []
    if market.n_leads < _LEAST_LEADS:
        return means, ()
    rows = np.arange(0, market.n_rows, 1 + market.n_rows // _SAMPLE_ROWS)
    x, (listed, withdrawn, popularity) = together(
        lambda: encoder.transform(frame.take(rows)),
        lambda: (_list_price(market, rule), _views_fall_with_sales(market), _popularity(market, beliefs)),
    )
    lead = market.lead[rows]
    if with_price:
        others = np.delete(x, encoder.names.index(PRICE), axis=1)
        price, term = _residuals(others, np.column_stack([market.price[rows], listed[lead]])).T
        if term @ term > 1e-8 * (listed[lead] @ listed[lead]):
            if 1 - (price @ term) ** 2 / (price @ price * (term @ term) + 1e-300) > _LEAST_PRICE_VARIATION:
                means[LIST_PRICE] = listed
            else:
                notes.append(
                    "Prices hardly change except across leads, so the price coefficient assumes that they "
                    "are unrelated to lead quality beyond the covariates. An intervention or an instrument "
                    "would test that."
                )
    if withdrawn:
        notes.append(
            "Leads are viewed less once they sell, so their popularity is left out of the model. "
            "Replays keep the logged views."
        )
    elif popularity.any():
        term = _residuals(x, popularity[lead, None])[:, 0]
        if term @ term > 1e-4 * len(term):
            means[POPULARITY] = popularity
    return means, tuple(notes)


def _residuals(x: Floats, y: Floats) -> Floats:
    """Net of the columns of x and a constant."""
    x, y = (each - np.ones(len(each)) @ each / len(each) for each in (x, y))  # far faster than `mean`
    gram = x.T @ x
    size = np.sqrt(np.diag(gram)) + 1e-300
    slopes = np.linalg.lstsq(gram / size / size[:, None], x.T @ y / size[:, None], rcond=1e-12)[0]
    return np.asarray(y - x @ (slopes / size[:, None]))


def _list_price(market: Market, rule: PriceRule) -> Floats:
    """At the first view, net of the regime's level and scale, so either kind of price shift drops out."""
    price = pd.Series(rule.list_prices(market, market.first_row))
    by_regime = price.groupby(market.regime[market.first_row])
    centred = price - by_regime.transform("mean")
    spread = by_regime.transform("std").where(by_regime.transform("size") >= _LEAST_LEADS, centred.std())
    return np.asarray((centred * centred.std() / spread).where(spread > 1e-9 * price.abs().max(), 0.0))


def _popularity(market: Market, beliefs: Beliefs) -> Floats:
    """Log viewers against those expected in the part of the lead's life that the log covers, shrunk and
    scaled.
    """
    viewers = np.bincount(market.lead, market.earlier_row < 0)
    ages = np.clip([-market.posted, market.time.max() - market.posted], 0, market.lifetime)
    expected = np.abs(np.subtract(*beliefs.views_to_come(ages))) + 1e-9 * np.ptp(ages, axis=0)
    expected *= viewers.sum() / expected.sum()
    excess = np.sum((viewers - expected) ** 2 - expected) / np.sum(expected**2)
    prior = 1 / np.clip(excess, 0.01, 1.0)
    popularity = np.log((viewers + prior) / (expected + prior))
    return np.asarray(
        (popularity - popularity.mean()) / popularity.std() if popularity.std() > 1e-9 else 0 * viewers
    )


def _views_fall_with_sales(market: Market) -> bool:
    """Whether the platform withdraws leads at a cap, or early sales predict fewer new viewers."""
    top = market.count.max()
    if np.count_nonzero(market.purchased & (market.count == top)) >= max(10, 0.02 * market.purchased.sum()):
        return True
    whole = market.ends_in_log & (market.posted >= 0)
    if whole.sum() < _LEAST_LEADS:
        return False
    early, new = market.age < market.lifetime / 4, market.earlier_row < 0

    def by_lead(rows: Bools) -> Floats:
        return np.bincount(market.lead, rows, market.n_leads)[whole].astype(float)

    seen, hour = by_lead(early & new), 2 * np.pi * market.posted[whole] / 24
    rhythm = np.column_stack(
        [np.ones(len(hour)), np.sin(hour), np.cos(hour), np.sin(2 * hour), np.cos(2 * hour)]
    )
    controls = np.hstack([rhythm, rhythm * seen[:, None]])
    sales, later = _residuals(
        controls, np.column_stack([by_lead(early & market.purchased), by_lead(~early & new)])
    ).T
    return bool(sales @ later < -4 * np.linalg.norm(sales * later))


def explained_covariance(means: pd.DataFrame, lead_level: Floats) -> Floats:
    """The terms' covariance across leads, net of the covariates that describe leads."""
    own = _residuals(lead_level, means.to_numpy())
    return np.asarray(own.T @ own / len(own))
