"""From a log to fitted markets: beliefs first, then the utility."""

from dataclasses import fields, replace
from functools import partial
from typing import Any

import pandas as pd

from leadlab.arrays import Bools
from leadlab.data_schemas.gathering import factorized
from leadlab.data_schemas.market import Market
from leadlab.errors import IdentificationError, LeadlabError, unknown
from leadlab.estimation.beliefs import fit_beliefs
from leadlab.estimation.closing import fit_closing
from leadlab.estimation.design.formula import fit_encoder
from leadlab.estimation.history import find_history
from leadlab.estimation.marketplace.frame import (
    DERIVED,
    DISCOUNT,
    REPEAT,
    WEEKDAY,
    choices_of,
    options_of,
    view_frame,
    with_discount_flag,
)
from leadlab.estimation.marketplace.model import MarketModel
from leadlab.estimation.marketplace.quality import lead_means
from leadlab.estimation.marketplace.result import MarketFit, MarketFits
from leadlab.estimation.marketplace.settings import MarketSettings
from leadlab.estimation.pricing import fit_price_rule
from leadlab.estimation.results.choice import ChoiceFit
from leadlab.estimation.utility import FUTURE, OBSERVED, PRICE
from leadlab.tasks import Client, map_tasks
from leadlab.threads import serial_blas, together

_LEAST_PURCHASES = 20


def fit_market(
    log: Any,
    covariates: str | None = "",
    intervention: Any = None,
    *,
    market: str | None = None,
    lifetime: float | None = None,
    client: Client | None = None,
    **settings: Any,
) -> Any:
    """Fit the marketplace model. Returns a `MarketFit`, or `MarketFits` if the log holds several markets.

    Args:
        log: The result of `read_log`, or anything that it reads.
        covariates: Terms beside price and competition, such as "service_type + total_reviews".
        intervention: The date, or dates, on which the pricing policy changed.
        market: Fit this market alone.
        lifetime: Hours that a lead lives, if not the log's own setting.
        client: A Dask client to spread markets over.
        **settings: `estimator`, `seed` and the other fields of `MarketSettings`.
    """
    from leadlab.data_schemas.log import LeadLog, read_log

    known = [each.name for each in fields(MarketSettings)]
    for name in settings.keys() - known:
        raise unknown("setting", name, [*known, "intervention", "market", "lifetime", "client"])
    chosen = MarketSettings(covariates or "", **settings)
    if not isinstance(log, LeadLog):
        log = read_log(log) if lifetime is None else read_log(log, lifetime=lifetime)
    log = log.require([name for name in chosen.columns if name in log.frame or name not in DERIVED])
    names = log.markets if market is None else (market,)
    if len(names) == 1:
        only = log.market(names[0], intervention, lifetime)
        del log  # a log that was read here is as large as the market
        return fit_arrays(only, chosen)

    markets, failures = [], {}
    for name in names:
        try:
            markets.append(log.market(name, intervention, lifetime))
        except LeadlabError as error:
            failures[name] = str(error)
    results = map_tasks(partial(_fit_or_explain, chosen), markets, client, description="Fitting markets")
    failures |= {
        each.name: result for each, result in zip(markets, results, strict=True) if isinstance(result, str)
    }
    fits = [result for result in results if isinstance(result, MarketFit)]
    if not fits:
        name, reason = next(iter(failures.items()))
        raise IdentificationError(f"None of the {len(names)} markets could be fitted. In {name!r}: {reason}")
    closing = fit_closing([fit.market for fit in fits], chosen.covariates)
    return MarketFits({fit.market.name: replace(fit, closing=closing) for fit in fits}, failures)


def _fit_or_explain(settings: MarketSettings, market: Market) -> MarketFit | str:
    try:
        return fit_arrays(market, settings, closing=False)
    except LeadlabError as error:
        return str(error)


def fit_arrays(
    market: Market, settings: MarketSettings, closing: bool = True, training: Bools | None = None
) -> MarketFit:
    """Fit one market.

    `closing=False` leaves out the closing model, and `training` limits the utility to some rows.
    """
    if (sales := int(market.purchased.sum())) < _LEAST_PURCHASES:
        raise IdentificationError(
            f"Market {market.name!r} has {sales} purchases, and a fit needs at least {_LEAST_PURCHASES}. "
            "Export a longer period, or merge small markets."
        )
    with serial_blas():
        thesis = settings.estimator == "thesis"
        history = find_history(market, settings.covariate_columns, settings.history)
        beliefs, price_rule = together(
            lambda: fit_beliefs(market, thesis), lambda: fit_price_rule(market, history, settings.price_rule)
        )
        market, history = with_discount_flag(market, price_rule, history, settings)
        options, separated = options_of(market, settings)
        views, choices = together(
            lambda: view_frame(market, beliefs, settings, history),
            lambda: choices_of(market, thesis, history, options if training is None else options & training),
        )
        terms = [OBSERVED, FUTURE, PRICE, *([f"({settings.covariates})"] if settings.covariates else [])]
        terms += [DISCOUNT] if DISCOUNT in views else []
        terms += [WEEKDAY] if settings.weekdays and len(factorized(views[WEEKDAY])[1]) > 1 else []
        means, notes = pd.DataFrame(), market.notes + separated
        if settings.estimator == "integrated" and settings.lead_means:
            encoder = fit_encoder(" + ".join(terms), views, intercept=False)
            means, added = lead_means(
                market, beliefs, price_rule, encoder, views, PRICE not in settings.endogenous
            )
            notes += added
        formula = "purchased ~ " + " + ".join([*terms, *means.columns, *[REPEAT] * choices.again])
        model = MarketModel(market, settings, beliefs, price_rule, history, views, means, choices, formula)
        choice = model.fit()
        robustness = (
            model.with_thesis_instruments().fit().without_data() if settings.control_function else None
        )
        params, covariance = model.reported(choice)
    return MarketFit(
        params=params,
        covariance=covariance,
        notes=(*notes, *choice.notes, *_robustness_notes(choice, robustness)),
        boundary=choice.boundary,
        degrees_of_freedom=choice.degrees_of_freedom,
        market=market,
        settings=settings,
        beliefs=beliefs,
        price_rule=price_rule,
        history=history,
        lead_means=means,
        choice=choice,
        robustness=robustness,
        closing=fit_closing([market], settings.covariates) if closing else None,
    )


def _robustness_notes(choice: ChoiceFit, robustness: ChoiceFit | None) -> list[str]:
    own = [note for note in robustness.notes if note not in choice.notes] if robustness else []
    return [f"Control function: {note}" for note in own]
