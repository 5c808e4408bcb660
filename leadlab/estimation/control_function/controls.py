"""What a solved problem's controls give: the first stage as a step in the covariance, and the tests.

The residual of each endogenous column joins the utility. The instruments join it as held columns, so that the
solver's information carries the first stage's error, and one Newton step gives the model that frees them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import linalg

from leadlab.arrays import Floats, Ints
from leadlab.errors import IdentificationError
from leadlab.estimation.control_function.results import ControlFunction, residual_name
from leadlab.estimation.control_function.sets import ReducedForm
from leadlab.estimation.control_function.stage import (
    FirstStage,
)
from leadlab.estimation.covariance import Errors, Step, covariance, inverse_information
from leadlab.estimation.design.formula import Encoder
from leadlab.estimation.problem import Problem, Solution
from leadlab.estimation.results.estimates import Estimates, HypothesisTest, labelled, unavailable, wald_test


def held_name(column: str) -> str:
    return f"first_stage({column})"


def lognormal_columns(problem: Problem) -> set[str]:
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
        loads = solution.theta[positions_of(problem, [residual_name(name) for name in self.endogenous])]
        shifts = {
            held_name(name) if name in self.held else name: -np.kron(loads, unit)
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
        residuals = positions_of(problem, [residual_name(name) for name in self.endogenous])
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
        linear_in_beta = not lognormal_columns(problem) & set(self.endogenous)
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
        spare = positions_of(problem, [held_name(self.instruments[j]) for j in pivots[count:]])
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
        endogenous = positions_of(problem, self.endogenous)
        residuals = positions_of(problem, [residual_name(name) for name in self.endogenous])
        held = positions_of(problem, [held_name(name) for name in self.held])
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


def positions_of(problem: Problem, names: Sequence[str]) -> Ints:
    return np.array([problem.names.index(name) for name in names], dtype=int)


def _newton_step(problem: Problem, solution: Solution, free: Ints) -> Floats:
    """Towards the maximum over `free`. The fitted values give any linear column's score (Fisher)."""
    if (score := solution.score) is None:
        score = np.zeros(problem.n_theta)
        score[: len(problem.names)] = problem.column_totals(problem.residuals(solution.fitted()))
    return np.asarray(inverse_information(problem, solution, free) @ score[free])
