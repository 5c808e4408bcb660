"""A fitted utility as behaviour: partial effects (Table 1.4) and how much leads differ (Table 1.7)."""

import numpy as np
import pandas as pd

from leadlab.arrays import Floats
from leadlab.data_schemas.market import Market
from leadlab.estimation.marketplace import MarketFit
from leadlab.estimation.results.estimates import critical_value
from leadlab.estimation.spectrum import Spectrum
from leadlab.estimation.utility import FUTURE, OBSERVED, PRICE, Utility
from leadlab.plain_settings import number
from leadlab.threads import serial_blas

EFFECTS = (OBSERVED, FUTURE, PRICE, "all_prices", "price_elasticity", "all_prices_elasticity")
_CHANGES = 4  # the first four are relative changes, which cannot fall below -1
_DRAWS = 4  # of the effects; each already averages over every lead and agent
_STEP = 0.1  # of the derivatives, in standard errors


def logged_values(fit: MarketFit, utility: Utility) -> Floats:
    """Each row's utility with everything as logged. It is minus infinity where the row was no option."""
    return utility.as_logged(fit.market, fit.beliefs.future_competition(fit.market.age, fit.market.regime))


def _effects(market: Market, utility: Utility, value: Floats, price_change: float) -> Floats:
    rows = np.flatnonzero(value > -np.inf)
    sets, odds = market.set_of_row[rows], np.exp(np.minimum(value[rows], 600))
    observed, future, alpha = (
        slope[rows] if isinstance(slope := utility.slopes[name], np.ndarray) else slope
        for name in (OBSERVED, FUTURE, PRICE)
    )
    inside = np.bincount(sets, odds)
    outside = 1 / (1 + inside[sets])
    chance, by_log_price = odds * outside, alpha * market.price[rows]
    dearer = np.exp(price_change * by_log_price)
    # One row's odds grow by `factor`, and its set is renormalised.
    alone = [np.mean(f / (1 + chance * (f - 1))) - 1 for f in (np.exp(observed), np.exp(future), dearer)]
    inside_if_dearer = np.bincount(sets, odds * dearer)
    together = np.sum(inside_if_dearer / (1 + inside_if_dearer)) / chance.sum() - 1
    elasticities = np.mean(by_log_price * (1 - chance)), by_log_price @ (chance * outside) / chance.sum()
    return np.array([*alone, together, *elasticities])


def _directions(fit: MarketFit) -> Floats:
    """Independent one-standard-error moves of theta that span the slopes and spreads, one a row.

    Other coefficients follow by their covariance. What they do alone moves only the small chances themselves.
    """
    choice, moving = fit.choice, {OBSERVED, FUTURE, PRICE}
    uses = choice.encoder.uses
    slopes = [k for k, name in enumerate(choice.columns) if moving.intersection(uses.get(name, ()))]
    chosen = np.r_[slopes, len(choice.columns) : len(choice.theta)].astype(int)
    chosen = chosen[np.diag(choice.theta_covariance)[chosen] > 0]
    spectrum = Spectrum.of(choice.theta_covariance[np.ix_(chosen, chosen)])
    kept, rows = spectrum.values > 1e-10, choice.theta_covariance[chosen] / spectrum.size[:, None]
    return np.asarray((spectrum.vectors[:, kept] / np.sqrt(spectrum.values[kept])).T @ rows)


def partial_effects(fit: MarketFit, price_change: float = 0.2, *, seed: int = 0) -> pd.DataFrame:
    """How the chance of being an agent-day's first purchase responds, with 95% intervals by the delta method.

    `observed_competition`, `future_competition` and `price` are the mean over views of the relative change
    when that one lead gets one more competitor, or is dearer by `price_change`. `all_prices` is the relative
    change in the total when every lead is. The elasticities are the last two for a small change. Competition
    is held as logged: `compare` lets it respond.
    """
    price_change = number("price_change", price_change, least=-1, most=100)
    normals = np.random.default_rng(seed).standard_normal(fit.market.n_rows)

    def effects(draw: int, step: Floats | None = None) -> Floats:
        utility = fit.utility(draw, seed=seed, uncertain=False, step=step)
        value = logged_values(fit, utility) + utility.shock_sd * normals
        found = _effects(fit.market, utility, value, price_change)
        found[:_CHANGES] = np.log(np.maximum(1 + found[:_CHANGES], 1e-300))
        return found

    with serial_blas():
        draws = np.array([effects(draw) for draw in range(_DRAWS)])
        slopes = np.array([effects(0, _STEP * move) - draws[0] for move in _directions(fit)]) / _STEP
    variance = (slopes**2).sum(axis=0) + draws.var(axis=0, ddof=1) / _DRAWS
    reach = np.sqrt(critical_value(0.95, 1, fit.degrees_of_freedom) * variance)
    table = draws.mean(axis=0)[:, None] + np.outer(reach, [0, -1, 1])
    table[:_CHANGES] = np.expm1(table[:_CHANGES])
    return pd.DataFrame(table, pd.Index(EFFECTS, name="effect"), ["estimate", "ci_low", "ci_high"])


def utility_dispersion(fit: MarketFit, *, seed: int = 0) -> "pd.Series[float]":
    """The mean and variance of utility over views, and the variance of the leads' own means.

    Effects are drawn from their posterior, since its means would understate how much leads differ. Views
    whose utility is minus infinity, such as the `thesis` estimator's never-sold group, are left out.
    """
    moments = []
    with serial_blas():
        for draw in range(_DRAWS):
            value = logged_values(fit, fit.utility(draw, seed=seed, uncertain=False))
            finite = np.isfinite(value)
            value, lead = value[finite], fit.market.lead[finite]
            own_mean = np.bincount(lead, value)[lead] / np.bincount(lead)[lead]
            moments.append([value.mean(), value.var(), own_mean.var()])
    names = ["mean", "variance", "variance_between_leads"]
    return pd.DataFrame(moments, columns=names).mean().rename(fit.market.name)
