"""What agents believe about competition to come: P in each regime and the curve of later views."""

from dataclasses import dataclass, field

import numpy as np

from leadlab.arrays import Bools, Floats, Ints
from leadlab.data_schemas.gathering import placed, taken
from leadlab.data_schemas.market import Market
from leadlab.data_schemas.ordering import earlier_in_group, opens_group
from leadlab.errors import IdentificationError
from leadlab.threads import by_rows

_AGE_BINS = 1_000  # the regression runs on totals by age, so its cost does not grow with the log
_LEAST_LEADS = 5


@dataclass(frozen=True, eq=False)
class Beliefs:
    rates: Floats  # P: purchases per view in each pricing regime
    n0: float
    decay: float  # per hour
    curve_covariance: Floats = field(default_factory=lambda: np.zeros((2, 2)))  # of log n0 and log decay

    def views_to_come(self, age: Floats) -> Floats:
        return np.asarray(self.n0 * np.exp(age * np.log(self.decay)))

    def future_competition(self, age: Floats, regime: Ints) -> Floats:
        future = np.empty(len(age))
        by_rows(
            lambda rows: np.multiply(self.views_to_come(age[rows]), self.rates[regime[rows]], future[rows]),
            len(age),
        )
        return future


def purchase_rates(market: Market) -> Floats:
    regimes = [market.regime == regime for regime in range(market.n_regimes)]
    sales, views = (
        [np.count_nonzero(rows & own) for own in regimes] for rows in (market.purchased, market.available)
    )
    return np.asarray(sales / np.maximum(views, 1))


def later_in_lead(market: Market, flags: Bools) -> Ints:
    """How many flagged rows of its lead follow each row."""
    backwards = market.by_lead[::-1]
    opens = opens_group(taken(market.lead, backwards))
    return placed(earlier_in_group(taken(flags, backwards), opens), backwards)


def later_views(market: Market) -> Ints:
    return later_in_lead(market, market.available)


def unseen_share(market: Market) -> float:
    """Purchases by buyers whom the log omits, for each one that it holds.

    Those before its start do not count.
    """
    if not market.unseen.any():
        return 0.0
    final = np.zeros(market.n_leads, market.unseen.dtype)
    np.maximum.at(final, market.lead, market.unseen)
    before = market.unseen[market.first_row][market.posted < 0]
    return float((final.sum() - before.sum()) / max(market.purchased.sum(), 1))


def fit_beliefs(market: Market, thesis: bool = False) -> Beliefs:
    """By default beliefs are right on average: a Poisson regression on the leads that expire within the log.

    The thesis regresses log(later views) on age (Eq. 1.6), which drops zeros and fits a geometric mean.
    """
    from statsmodels.genmod.families import Gaussian, Poisson
    from statsmodels.genmod.generalized_linear_model import GLM

    later = later_views(market)
    used = market.available & (later > 0 if thesis else market.ends_in_log[market.lead])
    age, lead, outcome = market.age[used], market.lead[used], np.log(later[used]) if thesis else later[used]
    if np.count_nonzero(np.bincount(lead)) < _LEAST_LEADS or np.ptp(age) == 0 or not outcome.any():
        raise IdentificationError(
            f"The curve of views to come needs {_LEAST_LEADS} leads that expire within the log and are "
            f"viewed at several ages. This log spans {market.time.max():.3g} hours and a lead lives "
            f"{market.lifetime:g}. Export a longer period, or correct `lifetime`."
        )
    bins = ((age - age.min()) * (_AGE_BINS / np.ptp(age))).astype(np.int32)
    views = np.bincount(bins)
    mean_age, mean = (np.bincount(bins, each)[views > 0] / views[views > 0] for each in (age, outcome))
    design, family = np.column_stack([np.ones(len(mean)), mean_age]), Gaussian() if thesis else Poisson()
    fit = GLM(mean, design, family, var_weights=views[views > 0]).fit(scale=1.0)

    # A lead's views all count the same later views, so errors are clustered on leads.
    residuals = outcome - family.link.inverse(fit.params[0] + fit.params[1] * age)
    scores = np.column_stack([np.bincount(lead, residuals), np.bincount(lead, residuals * age)])
    influence = scores @ fit.normalized_cov_params
    # Omitted buyers compete too, so their views are added in proportion to their purchases.
    n0 = np.exp(fit.params[0]) * (1 if thesis else 1 + unseen_share(market))
    return Beliefs(purchase_rates(market), float(n0), float(np.exp(fit.params[1])), influence.T @ influence)
