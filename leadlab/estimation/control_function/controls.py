"""Control functions for any solver: `add_controls` before solving, then `Controls.step` and `.report`.

The residual of each endogenous column joins the utility. The instruments join it as held columns, so that the
solver's information carries the first stage's error, and one Newton step gives the model that frees them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from leadlab.arrays import Bools, Floats, Ints
from leadlab.errors import IdentificationError, InputError, unknown
from leadlab.estimation.control_function.results import ControlFunction, residual_name
from leadlab.estimation.control_function.sets import ReducedForm
from leadlab.estimation.control_function.stage import (
    WEAK_F,
    FirstStage,
    Sample,
    dependence,
    linear_probability,
    shared_offers,
)
from leadlab.estimation.covariance import Errors, Step, covariance, inverse_information
from leadlab.estimation.design.columns import nested, set_factor
from leadlab.estimation.design.formula import INTERCEPT, Encoder
from leadlab.estimation.identification import FEW_CLUSTERS, constant_within_sets, redundant_columns
from leadlab.estimation.problem import Factor, Problem, Solution
from leadlab.estimation.results.estimates import Estimates, HypothesisTest, labelled, unavailable, wald_test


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


def _held_name(column: str) -> str:
    return f"first_stage({column})"


def _lognormal(problem: Problem) -> set[str]:
    pairs = (
        pair for block in problem.blocks for pair in zip(block.columns, block.distributions, strict=True)
    )
    return {problem.names[column] for column, distribution in pairs if distribution.endswith("lognormal")}


@dataclass(frozen=True, eq=False)
class Controls:
    problem: Problem  # with the residuals after the free columns, and held columns at the end
    endogenous: tuple[str, ...]
    regressors: tuple[str, ...]  # of the first stage, instruments last
    held: tuple[str, ...]  # the regressors that have a held column
    stage: FirstStage
    rows: Ints
    linear: Estimates | None
    effects: dict[str, pd.DataFrame]
    notes: tuple[str, ...]

    @property
    def instruments(self) -> tuple[str, ...]:
        return self.regressors[-self.stage.n_instruments :]

    def step(self, problem: Problem, solution: Solution) -> Step:
        """The first stage as an earlier step. `problem` is the one solved, which may extend ours."""
        loads = solution.theta[_positions(problem, [residual_name(name) for name in self.endogenous])]
        shifts = {
            _held_name(name) if name in self.held else name: -np.kron(loads, unit)
            for name, unit in zip(self.regressors, np.eye(len(self.regressors)), strict=True)
        }
        influence = np.zeros((len(problem.x), len(self.stage.covariance)))
        influence[self.rows] = self.stage.influence
        # A constant that is not a column cancels within sets or falls into the fixed effects.
        shifts = {name: shift for name, shift in shifts.items() if name in problem.names}
        return Step(self.stage.covariance, shifts, influence=influence)

    def report(
        self,
        problem: Problem,
        solution: Solution,
        errors: Errors,
        earlier: Sequence[Step] = (),
        instruments: Encoder | None = None,
    ) -> ControlFunction:
        """Tests and diagnostics. `earlier` are the steps before the first stage."""
        steps = [*earlier, self.step(problem, solution)]
        residuals = _positions(problem, [residual_name(name) for name in self.endogenous])
        # Under exogeneity the first stage's error does not reach the utility.
        plain = covariance(problem, solution, errors, earlier)[np.ix_(residuals, residuals)]
        null = f"{', '.join(self.endogenous)} exogenous"
        size = len(self.regressors)
        stages = {}
        for k, name in enumerate(self.endogenous):
            part = slice(k * size, (k + 1) * size)
            params, variance = labelled(
                self.regressors, self.stage.coefficients[k], self.stage.covariance[part, part]
            )
            stages[name] = Estimates(params=params, covariance=variance)
        linear_in_beta = not _lognormal(problem) & set(self.endogenous)
        return ControlFunction(
            first_stage=stages,
            strength=self.stage.strength(self.endogenous),
            exogeneity=wald_test(null, solution.theta[residuals], plain, errors.degrees_of_freedom),
            overidentification=self._overidentification(problem, solution, errors, steps),
            reduced_form=self._reduced_form(problem, solution, errors, steps) if linear_in_beta else None,
            linear=self.linear,
            instruments=instruments,
            effects=self.effects,
        )

    def _overidentification(
        self, problem: Problem, solution: Solution, errors: Errors, steps: Sequence[Step]
    ) -> HypothesisTest:
        """The score test that the spare instruments do not enter the utility."""
        null, count = "the instruments are excluded from the utility", len(self.endogenous)
        if len(self.instruments) == count:
            return unavailable(null, "it needs more instruments than endogenous columns")
        pivots = linalg.qr(self.stage.slopes * np.sqrt(np.diag(self.stage.metric)), pivoting=True)[2]
        spare = _positions(problem, [_held_name(self.instruments[j]) for j in pivots[count:]])
        free, last = np.r_[problem.free, spare], slice(len(problem.free), None)
        try:
            variance = covariance(problem, solution, errors, steps, free)[last, last]
        except IdentificationError:
            return unavailable(null, "the instruments are collinear within choice sets")
        return wald_test(
            null, _newton_step(problem, solution, free)[last], variance, errors.degrees_of_freedom
        )

    def _reduced_form(
        self, problem: Problem, solution: Solution, errors: Errors, steps: Sequence[Step]
    ) -> ReducedForm:
        """Covariates, instruments and residuals span the endogenous columns, so they can take their place."""
        endogenous = _positions(problem, self.endogenous)
        residuals = _positions(problem, [residual_name(name) for name in self.endogenous])
        held = _positions(problem, [_held_name(name) for name in self.held])
        free = np.r_[np.setdiff1d(problem.free, endogenous), held]
        last = slice(-len(self.instruments), None)
        moved = np.zeros(problem.n_theta)
        moved[free] = _newton_step(problem, solution, free)
        beta = solution.theta[endogenous]
        return ReducedForm(
            names=self.endogenous,
            on_instruments=beta @ self.stage.slopes + moved[free[last]],
            covariance=covariance(problem, solution, errors, steps[:-1], free)[last, last],
            on_residuals=beta + (solution.theta + moved)[residuals],
            slopes=self.stage.slopes,
            slope_covariance=self.stage.slope_covariance,
            centre=beta,
            scale=np.sqrt(np.diag(covariance(problem, solution, errors, steps))[endogenous]),
            degrees_of_freedom=errors.degrees_of_freedom,
        )


def _positions(problem: Problem, names: Sequence[str]) -> Ints:
    return np.array([problem.names.index(name) for name in names], dtype=int)


def _newton_step(problem: Problem, solution: Solution, free: Ints) -> Floats:
    """Towards the maximum over `free`. The fitted values give any linear column's score (Fisher)."""
    if (score := solution.score) is None:
        score = np.zeros(problem.n_theta)
        score[: len(problem.names)] = problem.column_totals(problem.residuals(solution.fitted()))
    return np.asarray(inverse_information(problem, solution, free) @ score[free])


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
    exogenous = problem.x[np.ix_(used, _positions(problem, covariates))]
    if INTERCEPT not in covariates:
        covariates, exogenous = [*covariates, INTERCEPT], np.column_stack([exogenous, np.ones(len(used))])
    targets = problem.x[np.ix_(used, _positions(problem, endogenous))]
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
    spanned = set(problem.names) - _lognormal(problem) | {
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
            *(_held_name(labels[j]) for j in held),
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
