"""`add_controls`: fit the first stage and put its residuals into a problem, for any solver."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from leadlab.arrays import Bools, Floats
from leadlab.errors import IdentificationError, InputError, unknown
from leadlab.estimation.control_function.controls import (
    Controls,
    held_name,
    lognormal_columns,
    positions_of,
)
from leadlab.estimation.control_function.results import residual_name
from leadlab.estimation.control_function.stage import (
    WEAK_F,
    FirstStage,
    Sample,
    dependence,
    linear_probability,
    shared_offers,
)
from leadlab.estimation.design.columns import nested, set_factor
from leadlab.estimation.design.formula import Encoder
from leadlab.estimation.design.terms import INTERCEPT
from leadlab.estimation.identification import FEW_CLUSTERS, constant_within_sets, redundant_columns
from leadlab.estimation.problem import Factor, Problem
from leadlab.estimation.results.estimates import Estimates, labelled


def endogenous_terms(encoder: Encoder, names: Sequence[str]) -> tuple[list[str], list[str]]:
    """The design columns that `names` stand for, and the others that are computed from the same data."""
    uses, terms = encoder.uses, []
    for name in names:
        matches = [name] if name in uses else [term for term, columns in uses.items() if name in columns]
        if not matches:
            raise unknown("term in endogenous=:", name, encoder.names)
        if len(matches) > 1:
            raise InputError(
                f"{name!r} enters the formula as {matches}. Name in endogenous= those to instrument."
            )
        terms += matches
    sources = {name for name in names if name in encoder.columns}
    sources |= {uses[term][0] for term in terms if len(uses[term]) == 1}
    dependent = [term for term, columns in uses.items() if term not in terms and sources & set(columns)]
    return list(dict.fromkeys(terms)), dependent


def add_controls(
    problem: Problem,
    endogenous: Sequence[str],
    instruments: Floats,
    instrument_names: Sequence[str],
    *,
    dependent: Sequence[str] = (),
    clusters: Sequence[Factor] = (),
    absorb: bool = True,
    find_offers: bool = True,
    rows: Bools | None = None,
) -> Controls:
    """Fit the first stage on the problem's free columns and `instruments`, given in the problem's row order.

    `dependent` columns derive from endogenous ones and stay out of it. Its errors are clustered on sets,
    `clusters`, random groups and, with `find_offers`, repeated offers. It takes the problem's fixed effects
    unless `absorb` is false, and never its random groups: a group's mean of a column that depends on past
    choices would leak each row's own choice. Rows outside `rows` get a residual of zero.
    """
    used = np.arange(len(problem.x)) if rows is None else np.flatnonzero(rows)
    n_free = len(problem.names) - problem.held
    covariates = [name for name in problem.names[:n_free] if name not in (*endogenous, *dependent)]
    exogenous = problem.x[np.ix_(used, positions_of(problem, covariates))]
    if INTERCEPT not in covariates:
        covariates, exogenous = [*covariates, INTERCEPT], np.column_stack([exogenous, np.ones(len(used))])
    targets = problem.x[np.ix_(used, positions_of(problem, endogenous))]
    notes = []
    idle = (
        np.zeros(len(instrument_names), bool)
        if problem.outside
        else constant_within_sets(problem, instruments)
    )

    def on_rows(factors: Sequence[Factor]) -> tuple[Factor, ...]:
        return tuple(replace(factor, codes=factor.codes[used]) for factor in factors)

    weights, sets = problem.weights[problem.set_of_row[used]], on_rows([set_factor(problem)])
    groups = [block.groups for block in problem.blocks if block.groups.size >= FEW_CLUSTERS]
    offers = shared_offers(targets, instruments[used]) if find_offers else None
    shared = [offers] if offers and offers.size < 0.9 * weights.sum() else []
    tied = dependence([*shared, *on_rows([*groups, *clusters]), *sets], weights)
    notes += [
        f"The rows repeat {factor.size:,} distinct offers, so the first stage is clustered on them."
        for factor in shared
        if factor in tied
    ]
    sample = Sample(weights, on_rows(problem.absorbed if absorb else ()), tied)

    # An instrument that is constant within sets identifies nothing there, so it counts as a covariate.
    order = np.argsort(~idle, kind="stable")
    labels = [*covariates, *(instrument_names[j] for j in order)]
    raw = np.hstack([exogenous, instruments[used][:, order]])
    regressors, kept = sample.independent(raw)
    first_instrument = len(covariates) + idle.sum()
    n_instruments = int((kept >= first_instrument).sum())
    lost = [labels[j] for j in range(len(covariates), len(labels)) if j < first_instrument or j not in kept]
    why = f"{lost} add nothing: they are constant within sets, or repeat other columns or the effects."
    if n_instruments < len(endogenous):
        raise IdentificationError(
            f"{len(endogenous)} endogenous columns {list(endogenous)} need as many instruments, and there "
            f"are {n_instruments}. {why + ' ' if lost else ''}Add an instrument that is left out of the "
            "formula."
        )
    notes += [f"The instruments {why}"] if lost else []
    stage = FirstStage.fit(sample, sample.within(targets), regressors, n_instruments)
    notes += _judge(stage, endogenous, weights @ (targets - targets.mean(axis=0)) ** 2)

    names = [labels[j] for j in kept]
    # Regressors get a held column unless a linear coefficient of the model already moves the same way.
    spanned = set(problem.names) - lognormal_columns(problem) | {
        labels[j] for j in range(first_instrument)[len(covariates) :]
    }
    spanned |= {INTERCEPT} if problem.absorbed or not problem.outside else set()
    held = [j for j in kept if j >= first_instrument or labels[j] not in spanned]
    added = np.zeros((len(problem.x), len(endogenous) + len(held)))
    added[used] = np.hstack([stage.residuals, raw[:, held]])
    extended = replace(
        problem,
        x=np.hstack(
            [
                problem.x[:, :n_free],
                added[:, : len(endogenous)],
                problem.x[:, n_free:],
                added[:, len(endogenous) :],
            ]
        ),
        names=(
            *problem.names[:n_free],
            *map(residual_name, endogenous),
            *problem.names[n_free:],
            *(held_name(labels[j]) for j in held),
        ),
        held=problem.held + len(held),
    )
    linear = None
    if not dependent:
        # Without an outside option only differences within a set matter, in the linear model too.
        within = () if problem.outside else sets
        absorbed = (*within, *(f for f in sample.absorbed if not any(nested(s, f) for s in within)))
        chosen = (problem.purchases[used] > 0).astype(float)
        included, slopes, variance = linear_probability(
            replace(sample, absorbed=absorbed), chosen, exogenous, targets, instruments[used]
        )
        params, spread = labelled([*(covariates[j] for j in included), *endogenous], slopes, variance)
        linear = Estimates(params=params, covariance=spread)
    effects = _fixed_effects(
        sample, targets - raw[:, kept] @ stage.coefficients.T - stage.residuals, endogenous
    )
    held_names = tuple(labels[j] for j in held)
    return Controls(
        extended, tuple(endogenous), tuple(names), held_names, stage, used, linear, effects, tuple(notes)
    )


def _judge(stage: FirstStage, endogenous: Sequence[str], variation: Floats) -> list[str]:
    """Refuse a first stage that identifies nothing, and call a weak one weak."""
    for name, noise, total in zip(endogenous, stage.noise, variation, strict=True):
        if noise <= 1e-14 * total or total == 0:
            raise IdentificationError(
                f"The covariates, effects and instruments reproduce {name!r} exactly, so it has no residual. "
                "Remove the instrument that is computed from it, or treat it as exogenous."
            )
    for k, others in redundant_columns(stage.slopes @ stage.metric @ stage.slopes.T).items():
        raise IdentificationError(
            f"The instruments move {endogenous[k]!r} only as they move {[endogenous[j] for j in others]}, so "
            "these coefficients are not identified. Add an instrument that shifts one of them alone."
        )
    notes = []
    for name, row in zip(endogenous, stage.strength(endogenous).to_dict("records"), strict=True):
        if row["effective_f"] < WEAK_F:
            cause = f"the first stage's effective F is {row['effective_f']:.3g}, below {WEAK_F:g}"
        elif row["weak"]:
            others_named = ", ".join(each for each in endogenous if each != name)
            cause = (
                f"its own F is {row['effective_f']:.3g}, but the instruments move it much as they move "
                f"{others_named} (conditional F {row['conditional_f']:.3g}), so the two are not identified "
                "apart"
            )
        else:
            continue
        notes.append(
            f"Weak instruments for {name}: {cause}. Its estimate and standard error are unreliable; "
            "use the Anderson-Rubin set."
        )
    return notes


def _fixed_effects(sample: Sample, sums: Floats, endogenous: Sequence[str]) -> dict[str, pd.DataFrame]:
    """Split each row's sum of first-stage fixed effects among the factors."""
    if not sample.absorbed:
        return {}
    from scipy.sparse.linalg import lsmr

    rows = np.arange(len(sums))
    dummies = sparse.hstack(
        [
            sparse.csr_array((np.ones(len(rows)), (rows, f.codes)), (len(rows), f.size))
            for f in sample.absorbed
        ]
    )
    scale = 1 / np.sqrt(np.maximum(dummies.sum(axis=0), 1))
    scaled = (dummies @ sparse.diags_array(scale)).tocsr()
    values = np.column_stack(
        [lsmr(scaled, each, atol=1e-12, btol=1e-12, maxiter=10_000)[0] for each in sums.T]
    )
    parts = np.vsplit(values * scale[:, None], np.cumsum([factor.size for factor in sample.absorbed])[:-1])
    return {
        f.name: pd.DataFrame(part, f.levels, list(endogenous))
        for f, part in zip(sample.absorbed, parts, strict=True)
    }
