"""The replayed status quo against the log."""

import numpy as np
import pandas as pd

from leadlab.arrays import Bools, Floats, Ints
from leadlab.counterfactuals.intervals import OverRuns, ratio
from leadlab.counterfactuals.outcomes import METRICS, SALES_PER_LEAD, Meter
from leadlab.counterfactuals.replay import Sales
from leadlab.data_schemas.market import Market

_COUNTS = ("0", "1", "2", "3", "4+")
_AGES = 8
_TOTALS = METRICS[:4]


def purchase_profile(market: Market, count: Floats | Ints, available: Floats | Bools, bought: Ints) -> Floats:
    """Purchases per available view at each count, and then in each eighth of a lead's life."""
    by_count = np.minimum(count, len(_COUNTS) - 1).astype(np.intp)
    by_age = np.minimum(market.age * (_AGES / market.lifetime), _AGES - 1).astype(np.intp)
    cell = by_count * _AGES + by_age
    views = np.bincount(cell, available, len(_COUNTS) * _AGES).reshape(-1, _AGES)
    sales = np.bincount(cell[bought], minlength=views.size).reshape(views.shape)
    return np.concatenate([ratio(sales.sum(axis=axis), views.sum(axis=axis)) for axis in (1, 0)])


def check_frame(
    market: Market, meter: Meter, metrics: Floats, distributions: Floats, profiles: Floats
) -> pd.DataFrame:
    """`market` is as logged, and the arrays hold the status quo's runs."""
    row, sold = np.flatnonzero(market.purchased), np.zeros(market.n_leads, market.unseen.dtype)
    np.maximum.at(sold, market.lead, market.unseen)
    sold += np.bincount(market.lead[row], minlength=market.n_leads)
    unused = np.zeros_like(row)
    logged = Sales(
        row, unused, unused == 0, unused, unused, market.price[row], 0.0 * row, unused, np.empty(0)
    )
    edges = np.linspace(0, market.lifetime, _AGES + 1)
    levels = {
        "totals": _TOTALS,
        "sales per lead": SALES_PER_LEAD,
        "rate by count": _COUNTS,
        "rate by age": tuple(f"{edges[k]:.3g}-{edges[k + 1]:.3g} h" for k in range(_AGES)),
    }
    observed = np.r_[
        meter.metrics(logged, sold, 0.0, None)[0, : len(_TOTALS)],
        meter.distribution(sold),
        purchase_profile(market, market.count, market.available, row),
    ]
    summaries = [OverRuns.of(each) for each in (metrics[:, : len(_TOTALS)], distributions, profiles)]
    low, high = np.concatenate([each.interval(least=0) for each in summaries], axis=1)
    frame = pd.DataFrame(
        [(check, level) for check in levels for level in levels[check]], columns=["check", "level"]
    )
    frame = frame.assign(
        observed=observed, replayed=np.concatenate([s.mean for s in summaries]), low=low, high=high
    )
    return frame.dropna(subset=["observed", "replayed"], how="all")


def misfit_notes(check: pd.DataFrame) -> tuple[str, ...]:
    """Totals that lie so far outside the replay's interval that chance is no explanation."""
    totals = check[check["check"] == "totals"]
    far = totals[
        (totals["observed"] - totals["replayed"]).abs() > 1.5 * (totals["high"] - totals["replayed"])
    ]
    return tuple(
        f"The replayed status quo gives {level} of {replayed:,.6g} against {observed:,.6g} in the log, so "
        "the model misses something. Treat the comparison with caution."
        for level, observed, replayed in far[["level", "observed", "replayed"]].round(3).to_numpy()
    )
