"""Demand from totals: the IV logit and the random-coefficients logit on market shares, solved by pyblp."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd

from leadlab.arrays import Floats
from leadlab.errors import IdentificationError, InputError, unknown
from leadlab.estimation.control_function.adding import endogenous_terms
from leadlab.estimation.control_function.stage import WEAK_F, FirstStage, Sample
from leadlab.estimation.design.columns import as_frame, crossed, first_few, id_factor, numbers, rows_at_fault
from leadlab.estimation.design.formula import fit_encoder, fit_instruments
from leadlab.estimation.design.specification import Names, as_names
from leadlab.estimation.design.terms import INTERCEPT, parse_formula
from leadlab.estimation.identification import check_clusters
from leadlab.estimation.problem import Factor
from leadlab.estimation.results.estimates import (
    Estimates,
    HypothesisTest,
    labelled,
    tail_probability,
    unavailable,
)
from leadlab.estimation.results.spreads import AT_ZERO
from leadlab.estimation.shares.aggregate import aggregate_log
from leadlab.estimation.shares.gmm import ShareProblem, solve_shares
from leadlab.limits import require
from leadlab.threads import serial_blas

__all__ = ["SharesFit", "aggregate_log", "fit_shares"]

ZeroShares = Literal["refuse", "smooth", "drop"]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SharesFit(Estimates):
    formula: str
    n_markets: int
    errors: str
    objective: float  # of GMM, scaled by the number of rows
    overidentification: HypothesisTest
    strength: pd.DataFrame | None  # of the linear first stage, by endogenous column
    xi: pd.Series  # each row's unobserved quality, net of fixed effects
    elasticities: pd.DataFrame  # of each row's share in its own value of each non-constant design column

    def title(self) -> str:
        kind = "Random-coefficients logit" if self._named("sd(").any() else "Logit"
        return f"{kind} on shares, two-step GMM: {self.formula}"

    def facts(self) -> dict[str, str]:
        return {
            "Data": f"{self.xi.count():,} products in {self.n_markets:,} markets",
            "Standard errors": self.errors,
            "GMM objective": f"{self.objective:.6g}",
        }

    def details(self) -> dict[str, pd.DataFrame | str]:
        stage = {} if self.strength is None else {"First stage": self.strength.rename_axis(None)}
        return {**stage, "Over-identification test": str(self.overidentification)}


def fit_shares(
    data: Any,
    formula: str,
    *,
    market: Names,
    endogenous: Names = None,
    instruments: Names = None,
    absorb: Names = None,
    random: Mapping[str, str] | Names = None,
    cluster: str | None = None,
    market_size: str | None = None,
    availability: str | None = None,
    zeros: ZeroShares = "refuse",
    seed: int = 0,
) -> SharesFit:
    """Fit "share ~ price + ..." to one row per product and market. The rest of each market buys nothing.

    Args:
        market: The column, or columns, that identify a market.
        endogenous, instruments: Terms that respond to unobserved quality, and what shifts them.
        absorb: Columns with fixed effects.
        random: Terms with independent normal coefficients. Each needs one more instrument.
        cluster: A column to cluster the errors on. They are otherwise robust.
        market_size: The number of buyers, which `zeros="smooth"` needs.
        availability: How often a buyer is offered the product. By default a column of that name, if any.
        zeros: "refuse" a zero share, "smooth" every count by half a purchase, or "drop" those rows.
    """
    whole = as_frame(data)
    outcome = parse_formula(formula).outcome
    markets = as_names("market", market)
    if outcome is None or not markets or not len(whole):
        raise InputError("fit_shares needs rows, a formula such as 'share ~ price', and market=.")
    groups = crossed([id_factor(whole, name) for name in markets])
    shares, notes = _shares(whole, outcome, groups, zeros, market_size)
    kept = np.flatnonzero(shares)
    frame = whole.iloc[kept]
    absorbed = tuple(id_factor(frame, name) for name in as_names("absorb", absorb))
    clusters = tuple(id_factor(frame, name) for name in as_names("cluster", cluster))
    if len(clusters) > 1:
        raise InputError("On shares, cluster= takes one column.")
    sample = Sample(np.ones(len(frame)), absorbed, clusters or (_each_row(len(frame)),))
    notes += check_clusters(clusters, sample.weights)
    encoder = fit_encoder(formula, frame, intercept=False if absorbed else None)
    x = dict(zip(encoder.names, encoder.transform(frame).T, strict=True))
    terms, dependent = endogenous_terms(encoder, as_names("endogenous", endogenous))
    tastes = _tastes(random, {INTERCEPT: np.ones(len(frame)), **x})
    excluded = fit_instruments(as_names("instruments", instruments), frame)
    z = dict(zip(excluded.names, excluded.transform(frame).T, strict=True))
    offered = _availability(frame, availability)
    if offered is not None:
        notes.append("Shares allow for availability: a product counts as often as buyers are offered it.")
    if not terms:
        notes.append("Every term is treated as exogenous. If price responds to demand, pass endogenous=.")

    with serial_blas():
        problem, strength = _identify(sample, x, [*terms, *dependent], z, len(tastes))
        if clusters and clusters[0].size <= problem[1].shape[1]:
            raise IdentificationError(
                f"GMM weights for {problem[1].shape[1]} moments need more clusters than the "
                f"{clusters[0].size} of {cluster!r}. Cluster at a finer level, or use fewer instruments."
            )
        result = solve_shares(
            ShareProblem(
                shares[kept],
                groups.codes[kept],
                *problem,
                tastes,
                offered,
                absorbed,
                clusters[0] if clusters else None,
            ),
            seed,
        )
    names = [*x, *(f"sd({name})" for name in tastes)]
    params, covariance = labelled(names, result.theta, result.covariance)
    errors = np.sqrt(np.diag(result.covariance))
    at_zero = [names[k] for k in range(len(x), len(names)) if not result.theta[k] > AT_ZERO * errors[k]]
    notes += [f"{name} is at the boundary of zero: these data show no such variation." for name in at_zero]
    if strength is not None:
        notes += [
            f"Weak instruments for {name}: its effective or conditional F is below {WEAK_F:g}, so its "
            "estimate and standard error are unreliable."
            for name in strength.index[strength["weak"]]
        ]
    spare, null = problem[1].shape[1] - len(names), "the instruments are unrelated to unobserved quality"
    test = unavailable(null, "it needs more instruments than endogenous terms and spreads")
    if spare:
        test = HypothesisTest(null, result.objective, spare, float(tail_probability(result.objective, spare)))
    by_row = np.full((len(whole), 1 + len(x)), np.nan)
    by_row[kept] = np.column_stack([result.xi, result.elasticities(x)])
    return SharesFit(
        params=params,
        covariance=covariance,
        notes=tuple(notes),
        boundary=tuple(at_zero),
        degrees_of_freedom=clusters[0].size - 1.0 if clusters else np.inf,
        formula=formula,
        n_markets=len(np.unique(groups.codes[kept])),
        errors=f"clustered by {cluster} ({clusters[0].size:,})" if clusters else "robust",
        objective=result.objective,
        overidentification=test,
        strength=strength,
        xi=pd.Series(by_row[:, 0], whole.index, name="xi"),
        elasticities=pd.DataFrame(by_row[:, 1:], whole.index, list(x)).drop(
            columns=INTERCEPT, errors="ignore"
        ),
    )


def _each_row(count: int) -> Factor:
    return Factor("", np.arange(count, dtype=np.int32), pd.RangeIndex(count))


def _shares(
    frame: pd.DataFrame, name: str, markets: Factor, zeros: ZeroShares, market_size: str | None
) -> tuple[Floats, list[str]]:
    if zeros not in get_args(ZeroShares):
        raise unknown("treatment of zeros", zeros, get_args(ZeroShares))
    shares = numbers(frame, name)
    if (bad := (shares < 0) | (shares > 1)).any():
        raise InputError(
            f"Column {name!r} is outside [0, 1] in {rows_at_fault(frame, bad)}. Divide purchases by the "
            "market's size."
        )
    if (full := np.bincount(markets.codes, shares) >= 1 - 1e-12).any():
        raise InputError(
            f"Shares add up to 1 or more in {full.sum():,} of {markets.size:,} markets (first: "
            f"{first_few(markets.levels[full])}), which leaves no outside option. Divide by every potential "
            "buyer, not only those who bought."
        )
    empty = shares == 0
    if empty.all():
        raise InputError(f"Column {name!r} is zero in every row, so there is nothing to fit.")
    if not empty.any():
        return shares, []
    where = f"Column {name!r} is zero in {rows_at_fault(frame, empty)}"
    if zeros == "refuse":
        raise InputError(
            f"{where}, and a logit cannot produce a zero share. Aggregate over longer periods or broader "
            "products, or use fit_choice on the log. zeros='smooth' adds half a purchase to every count, and "
            "zeros='drop' leaves these rows out; both bias the coefficients towards zero if zeros are common."
        )
    if zeros == "drop":
        return shares, [f"{where}. Those rows were dropped, which biases the coefficients towards zero."]
    if market_size is None and "market_size" not in frame:
        raise InputError(
            "zeros='smooth' needs the number of buyers in each market. Name it with market_size=."
        )
    size = numbers(frame, market_size or "market_size")
    if (size < 1).any():
        raise InputError(
            f"The market size is below 1 in {rows_at_fault(frame, size < 1)}. Give a count of buyers."
        )
    options = np.bincount(markets.codes)[markets.codes] + 1
    note = f"{where}. Every count was raised by a half, which biases the fit if zeros are common."
    return (shares * size + 0.5) / (size + 0.5 * options), [note]


def _availability(frame: pd.DataFrame, name: str | None) -> Floats | None:
    if name is None and not {"availability", "market_size"} <= set(frame.columns):
        return None
    offered = numbers(frame, name or "availability")
    if (offered <= 0).any():
        raise InputError(
            f"Availability is not positive in {rows_at_fault(frame, offered <= 0)}. Remove these rows."
        )
    return offered


def _tastes(random: Mapping[str, str] | Names, columns: dict[str, Floats]) -> dict[str, Floats]:
    kinds = random if isinstance(random, Mapping) else dict.fromkeys(as_names("random", random), "normal")
    require("random coefficients", len(kinds))
    for name, kind in kinds.items():
        if name not in columns:
            raise unknown("term in random=:", name, columns)
        if kind != "normal":
            raise InputError(
                f"On shares, random coefficients are normal, and {name!r} is {kind!r}. Change it."
            )
    return {name: columns[name] for name in kinds}


def _identify(
    sample: Sample, x: dict[str, Floats], endogenous: list[str], z: dict[str, Floats], spreads: int
) -> tuple[tuple[Floats, Floats], pd.DataFrame | None]:
    """The regressors and all instruments, and the first stage's strength. Rank failures are named."""
    if not x:
        raise InputError("The formula leaves no coefficient to estimate. Add a covariate.")
    exogenous = [(name, column) for name, column in x.items() if name not in endogenous]
    if len(z) < len(endogenous) + spreads:
        raise IdentificationError(
            f"{len(endogenous)} endogenous terms and {spreads} random coefficients need as many instruments, "
            f"and there are {len(z)}. Add cost shifters, or sums of rival products' characteristics."
        )
    matrices = []
    for columns, role in ((list(x.items()), "terms"), ([*exogenous, *z.items()], "instruments")):
        matrices.append(np.column_stack([column for _, column in columns]))
        net, kept = sample.independent(matrices[-1])
        if lost := [name for j, (name, _) in enumerate(columns) if j not in kept]:
            raise IdentificationError(
                f"The {role} {lost} are collinear with earlier columns, or absorbed by the fixed effects. "
                "Drop them."
            )
    strength = None
    if endogenous:
        targets = sample.within(np.column_stack([x[name] for name in endogenous]))
        strength = FirstStage.fit(sample, targets, net, len(z)).strength(endogenous)
    return (matrices[0], matrices[1]), strength
