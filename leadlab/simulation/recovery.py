"""Refit markets whose truth is known, and score each estimator's bias and coverage."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from leadlab.data_schemas.market import Market
from leadlab.errors import ConvergenceError, IdentificationError
from leadlab.estimation.design.specification import as_names
from leadlab.estimation.marketplace import ESTIMATORS, MarketFit, MarketSettings, fit_arrays
from leadlab.limits import require
from leadlab.plain_settings import whole_number
from leadlab.simulation.simulator import replay_market


def read_replicates(place: str, replicates: object) -> int:
    require("replicates", count := whole_number(place, replicates, least=2))
    return count


def read_estimators(estimators: object) -> tuple[str, ...]:
    """All of them, if none is named."""
    names = as_names("estimators", estimators) or ESTIMATORS
    return tuple(MarketSettings(estimator=name).estimator for name in names)


def settings_for(estimator: str, settings: MarketSettings) -> MarketSettings:
    """The same model under another estimator, less what that one does not have."""
    if estimator == settings.estimator:
        return replace(settings, control_function=False)
    plain = {"random": {}, "correlated": False} if estimator != "integrated" else {"cluster": ()}
    return replace(settings, estimator=estimator, control_function=False, **plain)


def refits(market: Market, settings: MarketSettings, estimators: Sequence[str]) -> pd.DataFrame:
    """By estimator and term.

    The estimate, its error and interval. A fit that fails leaves one row with the reason.
    """
    tables = {}
    for estimator in estimators:
        try:
            tables[estimator] = fit_arrays(market, settings_for(estimator, settings), closing=False).table
        except (IdentificationError, ConvergenceError) as error:
            tables[estimator] = pd.DataFrame({"failure": [str(error)]}, index=[""])
    columns = ["estimate", "std_error", "ci_low", "ci_high", "failure"]
    return pd.concat(tables, names=["estimator", "term"]).reindex(columns=columns).reset_index()


def replay_and_refit(
    fit: MarketFit, settings: MarketSettings, estimators: Sequence[str], seed: int, replicate: int
) -> pd.DataFrame:
    """New effects and choices on the fit's own arrivals, in equilibrium, and each estimator on the result."""
    own_seed = int(np.random.default_rng([seed, replicate]).integers(2**62))
    utility = fit.utility(replicate, seed=seed, uncertain=False, fresh=True)
    market = replay_market(fit, utility, own_seed, equilibrium=True)
    return refits(market, replace(settings, seed=replicate), estimators).assign(replicate=replicate)


def recovery_table(results: pd.DataFrame, truth: pd.Series) -> pd.DataFrame:
    """By estimator and term. `bias_in_errors` is the bias over the mean standard error."""
    results = results[results["term"].isin(truth.index)]
    true = results["term"].map(truth)
    results = results.assign(truth=true, covered=(results["ci_low"] <= true) & (true <= results["ci_high"]))
    table = results.groupby(["estimator", "term"], sort=False).agg(
        truth=("truth", "first"),
        mean=("estimate", "mean"),
        spread=("estimate", "std"),
        mean_error=("std_error", "mean"),
        coverage=("covered", "mean"),
        replicates=("estimate", "size"),
    )
    table.insert(2, "bias", table["mean"] - table["truth"])
    table.insert(3, "bias_in_errors", table["bias"] / table["mean_error"])
    return table.reset_index()


def failure_notes(results: pd.DataFrame) -> tuple[str, ...]:
    failed = results.dropna(subset="failure")
    return tuple(
        f"{len(rows)} of {results['replicate'].nunique()} refits by the {estimator} estimator failed and "
        f"are left out. The first: {rows['failure'].iloc[0]}"
        for estimator, rows in failed.groupby("estimator", sort=False)
    )
