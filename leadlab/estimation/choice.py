"""`fit_choice`: specification, design, checks, solver, covariance. Each step can be called alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from leadlab.arrays import Floats, Ints
from leadlab.data_schemas.ordering import order_by
from leadlab.estimation.control_function.adding import add_controls, endogenous_terms
from leadlab.estimation.control_function.controls import Controls
from leadlab.estimation.control_function.results import residual_name
from leadlab.estimation.covariance import Errors, Step, covariance, inverse_information
from leadlab.estimation.design.building import Design, Specification, build_design
from leadlab.estimation.design.columns import as_frame
from leadlab.estimation.design.formula import Encoder, fit_instruments
from leadlab.estimation.design.specification import CovarianceKind, Names, as_names
from leadlab.estimation.design.terms import parse_formula
from leadlab.estimation.identification import check_identified, explain_failure
from leadlab.estimation.mixed.options import Integration, MixedOptions
from leadlab.estimation.problem import Distribution, GroupValues, Problem, Solution
from leadlab.estimation.results.choice import ChoiceFit, SampleSize
from leadlab.estimation.results.estimates import labelled
from leadlab.estimation.results.spreads import AT_ZERO, boundaries, natural_terms
from leadlab.estimation.solve import check_errors_available, solve
from leadlab.threads import serial_blas


def fit_choice(
    data: Any,
    formula: str,
    *,
    situation: Names = None,
    outside: bool = False,
    random: Mapping[str, Distribution] | None = None,
    correlated: bool = False,
    panel: str | None = None,
    draws: int | None = None,
    integration: Integration = "auto",
    starts: int = 1,
    effects: Names = None,
    absorb: Names = None,
    endogenous: Names = None,
    instruments: Names = None,
    first_stage_cluster: Names = None,
    cluster: Names = None,
    covariance: CovarianceKind | None = None,
    weights: str | None = None,
    seed: int = 0,
) -> ChoiceFit:
    """Fit a logit to long-format data: one row for each alternative of each choice set.

    Args:
        data: A frame, or the path of a table.
        formula: Such as "chosen ~ price + C(brand) + log(size)". The outcome is 1 on the chosen row.
        situation: The column, or columns, that identify a choice set. Without it each row is its own set.
        outside: A set may have no chosen row, and there is an `Intercept`.
        random: Random coefficients by term: "normal", "lognormal", "-lognormal", "triangular" or "uniform".
        correlated: Estimate the correlations of the random coefficients.
        panel: The decision maker, whose coefficients stay the same across sets.
        draws, integration, starts: Draws per person, how they are made, and the number of starting points.
        effects: Columns with random intercepts, which are integrated out.
        absorb: Columns with fixed effects.
        endogenous, instruments: Columns that get a control function, and what shifts them.
        first_stage_cluster: Columns within whose levels first-stage errors are correlated.
        cluster: One or two columns to cluster the errors on.
        covariance: "robust" for sandwich errors. Without it or `cluster` they come from the Hessian.
        weights: How many times each set counts.
        seed: Fixes every random draw.
    """
    spec = Specification(
        formula,
        situation=as_names("situation", situation),
        outside=outside,
        random=random or {},
        correlated=correlated,
        panel=panel,
        effects=as_names("effects", effects),
        absorb=as_names("absorb", absorb),
        endogenous=as_names("endogenous", endogenous),
        instruments=as_names("instruments", instruments),
        cluster=as_names("cluster", cluster),
        first_stage_cluster=as_names("first_stage_cluster", first_stage_cluster),
        weights=weights,
        covariance=covariance,
    )
    options = MixedOptions(draws=draws, integration=integration, starts=starts, seed=seed)
    return fit_specification(as_frame(data), spec, options)


def fit_specification(frame: pd.DataFrame, spec: Specification, options: MixedOptions) -> ChoiceFit:
    with serial_blas():
        design = build_design(frame, spec)
        errors = choose_errors(frame, spec, design)
        check_errors_available(design.problem, errors)
        design = replace(design, notes=(*design.notes, *check_identified(design.problem, errors)))
        controls = instruments = None
        if spec.endogenous:
            controls, instruments = first_stage(frame, spec, design, errors)
            design = replace(design, problem=controls.problem)
        solution = solve(design.problem, options)
        fit = collect_fit(design, solution, spec, options, errors, (), controls, instruments)
        return FittedRows.of(design, controls).attach(fit, frame)


def choose_errors(frame: pd.DataFrame, spec: Specification, design: Design) -> Errors:
    """In a panel the independent units are persons, even where no coefficient is random."""
    names = spec.cluster
    if spec.covariance == "robust" and spec.panel is not None and not spec.random:
        names = (spec.panel,)
    if names:
        return Errors("cluster", tuple(design.factor(frame, name) for name in names))
    return Errors(spec.covariance or "hessian")


def first_stage(
    frame: pd.DataFrame,
    spec: Specification,
    design: Design,
    errors: Errors,
    absorb: bool = True,
    find_offers: bool = True,
) -> tuple[Controls, Encoder]:
    """The control function of `spec`, and the encoder of its instruments. See `add_controls`."""
    terms, dependent = endogenous_terms(design.encoder, spec.endogenous)
    instruments = fit_instruments(spec.instruments, frame.iloc[design.order])
    explain_failure(design.problem)  # before the first stage can blame the instruments for it
    controls = add_controls(
        design.problem,
        terms,
        instruments.transform(frame, design.order),
        instruments.names,
        dependent=dependent,
        clusters=(*errors.clusters, *(design.factor(frame, name) for name in spec.first_stage_cluster)),
        absorb=absorb,
        find_offers=find_offers and not spec.first_stage_cluster,
    )
    return controls, instruments


def collect_fit(
    design: Design,
    solution: Solution,
    spec: Specification,
    options: MixedOptions,
    errors: Errors,
    steps: Sequence[Step],
    controls: Controls | None,
    instruments: Encoder | None,
) -> ChoiceFit:
    """Label a solution of `design.problem`. `steps` are the earlier steps other than the first stage."""
    problem, free = design.problem, design.problem.free
    columns = problem.names[: len(problem.names) - problem.held]
    own = [controls.step(problem, solution)] if controls else []
    theta, variance = solution.theta[free], covariance(problem, solution, errors, [*steps, *own])
    flagged, cautions = _flag_boundaries(problem, solution, variance)
    params, spread = labelled(*natural_terms(theta, variance, columns, problem.blocks))

    def estimated(values: GroupValues) -> GroupValues:
        if not problem.held:
            return values
        return replace(values, response=values.response[..., free], stretch=values.stretch[..., free])

    return ChoiceFit(
        params=params,
        covariance=spread,
        notes=(*(controls.notes if controls else ()), *solution.notes, *cautions, *design.notes),
        boundary=tuple(flagged),
        degrees_of_freedom=errors.degrees_of_freedom,
        specification=spec,
        encoder=design.encoder,
        options=options,
        method=solution.method,
        errors=f"{errors}, counting the first stage" if controls else str(errors),
        diagnostics=solution.diagnostics,
        size=SampleSize(len(problem.x), problem.n_sets, float(problem.weights.sum()), _null_loglik(problem)),
        exact_loglik=None if "monte_carlo_error" in solution.diagnostics else float(solution.loglik()),
        columns=columns,
        theta=theta,
        theta_covariance=variance,
        blocks=problem.blocks,
        random=tuple(map(estimated, solution.random)),
        absorbed_factors=problem.absorbed,
        absorbed=tuple(map(estimated, solution.absorbed)),
        data=None,
        control=controls.report(problem, solution, errors, steps, instruments) if controls else None,
    )


def _flag_boundaries(problem: Problem, solution: Solution, variance: Floats) -> tuple[list[str], list[str]]:
    """Scores vanish with a spread, and a sandwich with them. There `variance` is raised to the Hessian's."""
    if not problem.blocks:
        return [], []
    columns = problem.names[: len(problem.names) - problem.held]
    theta = solution.theta[problem.free]
    errors = np.sqrt(np.diag(inverse_information(problem, solution, problem.free)))
    entries = [entry for block in problem.blocks for entry in block.entries]
    diagonal = [len(columns) + k for k, (i, j) in enumerate(entries) if i == j]
    at_zero = [k for k in diagonal if theta[k] <= AT_ZERO * errors[k] or errors[k] == 0]
    variance[at_zero, at_zero] = np.maximum(variance[at_zero, at_zero], errors[at_zero] ** 2)
    return boundaries(at_zero, theta, errors, columns, problem.blocks)


@dataclass(frozen=True, eq=False)
class FittedRows:
    """What a fit's `data` need of its design."""

    order: Ints
    residuals: dict[str, Floats]  # in that order

    @classmethod
    def of(cls, design: Design, controls: Controls | None) -> "FittedRows":
        problem, names = design.problem, map(residual_name, controls.endogenous if controls else ())
        return cls(design.order, {name: problem.x[:, problem.names.index(name)] for name in names})

    def attach(self, fit: ChoiceFit, frame: pd.DataFrame) -> ChoiceFit:
        """The fit, holding the rows and columns of the frame that it used."""
        spec, instruments = fit.specification, fit.control and fit.control.instruments
        names = [
            parse_formula(spec.formula).outcome,
            *spec.situation,
            spec.panel,
            spec.weights,
            *spec.effects,
        ]
        names += [*spec.absorb, *fit.encoder.columns, *(instruments.columns if instruments else ())]
        data = frame[[name for name in dict.fromkeys(names) if name is not None]]
        data = data if len(self.order) == len(frame) else data.iloc[np.sort(self.order)]
        back = order_by(self.order) if self.residuals else slice(None)
        return replace(fit, data=data.assign(**{name: each[back] for name, each in self.residuals.items()}))


def _null_loglik(problem: Problem) -> float:
    weights = np.bincount(np.diff(problem.starts), problem.weights)
    sizes = np.flatnonzero(weights)
    weights = weights[sizes]
    if not problem.outside:
        return float(-weights @ np.log(sizes))
    chosen = problem.weights[problem.choice >= 0].sum()
    level = np.log(chosen / (weights @ sizes))
    for _ in range(60):
        inside = 1 / (1 + np.exp(-level) / sizes)
        step = (chosen - weights @ inside) / (weights @ (inside * (1 - inside)))
        level += np.clip(step, -1, 1)
        if abs(step) < 1e-10:
            break
    return float(chosen * level - weights @ np.log1p(sizes * np.exp(level)))
