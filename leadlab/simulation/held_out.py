"""Prediction of purchases on the log's last days, by a model fitted to the earlier ones."""

import numpy as np
import pandas as pd
from scipy.special import expit, log_expit, softmax

from leadlab.arrays import Bools, Floats
from leadlab.data_schemas.ordering import opens_group
from leadlab.estimation.descriptive.effects import logged_values
from leadlab.estimation.marketplace import MarketFit, fit_arrays
from leadlab.simulation.recovery import settings_for

HELD_OUT_SHARE = 0.2  # of the days
_GRID = np.linspace(-4.5, 4.5, 31)  # a lead's effect, in standard deviations
_LEADS_AT_ONCE = 2_000


def held_out(fit: MarketFit) -> pd.DataFrame:
    """Log loss per view, and totals, for each agent-day's first purchase. Beliefs come from the whole log."""
    market = fit.market
    days = np.unique(market.day)
    training = market.day < days[int(len(days) * (1 - HELD_OUT_SHARE))]
    first = market.purchased & (market.purchases_before() == 0)
    predictions = {"constant rate": np.full(market.n_rows, first[training & market.available].mean())}
    for estimator in ("no-effects", "integrated"):
        trained = fit_arrays(market, settings_for(estimator, fit.settings), closing=False, training=training)
        predictions[estimator] = _predict(trained, training)
    tested = ~training & market.available
    rows = [
        {
            "market": market.name,
            "model": model,
            "log_loss": -np.log(np.where(first, p, 1 - p)[tested].clip(1e-12)).mean(),
            "predicted": p[tested].sum(),
            "observed": first[tested].sum(),
        }
        for model, p in predictions.items()
    ]
    return pd.DataFrame(rows)


def _predict(fit: MarketFit, training: Bools) -> Floats:
    market, index = fit.market, logged_values(fit, fit.utility())

    def total(values: Floats) -> Floats:
        return np.add.reduceat(values, market.starts[:-1])[market.set_of_row]

    if fit.estimator == "no-effects":
        return np.asarray(np.exp(index) / (1 + total(np.exp(index))))
    (sd_lead, sd_agent), (leads, agents) = fit.choice.theta[-2:], fit.choice.random[-2:]
    index -= sd_lead * leads.mean[market.lead, 0]
    index += (sd_agent**2 * agents.draws[..., 0].var(axis=0) / 2)[market.agent]
    # Rivals in a set are taken at their own predictions, so the filter runs a few times.
    rivals = np.zeros(market.n_rows)
    for _ in range(4):
        p = _filtered(fit, index - np.log1p(rivals), sd_lead, training)
        rivals = (total(p) - p) / np.maximum(1 - total(p), 0.1)
    return p


def _filtered(fit: MarketFit, index: Floats, sd: float, training: Bools) -> Floats:
    """Each row's chance, with its lead's effect integrated out given that lead's earlier views alone."""
    market = fit.market
    live = np.bincount(market.lead, ~training) > 0
    order = market.by_lead
    order = order[live[market.lead[order]] & market.available[order]]
    p = np.zeros(market.n_rows)
    for rows in np.split(order, np.flatnonzero(opens_group(market.lead[order]))[::_LEADS_AT_ONCE][1:]):
        logits = index[rows, None] + sd * _GRID
        evidence = log_expit(np.where(market.purchased[rows, None], logits, -logits))
        before = pd.DataFrame(evidence).groupby(market.lead[rows]).cumsum().to_numpy() - evidence
        p[rows] = np.sum(softmax(before - _GRID**2 / 2, axis=1) * expit(logits), axis=1)
    return p
