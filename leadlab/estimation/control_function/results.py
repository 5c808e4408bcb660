"""What a control function reports, and its residuals on other data."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from leadlab.errors import InputError
from leadlab.estimation.control_function.sets import Intervals, ReducedForm, describe
from leadlab.estimation.design.columns import known_codes
from leadlab.estimation.design.formula import Encoder
from leadlab.estimation.design.terms import INTERCEPT
from leadlab.estimation.results.estimates import Estimates, HypothesisTest


def residual_name(column: str) -> str:
    return f"residual({column})"


@dataclass(frozen=True, eq=False)
class ControlFunction:
    first_stage: dict[str, Estimates]  # by endogenous column
    strength: pd.DataFrame  # by endogenous column: f_statistic, effective_f, conditional_f, partial_r2, weak
    exogeneity: HypothesisTest
    overidentification: HypothesisTest
    reduced_form: ReducedForm | None  # None where a lognormal coefficient breaks the linear structure
    linear: Estimates | None  # the linear-probability 2SLS; None if other terms use an endogenous column
    instruments: Encoder | None  # None where they were passed as arrays
    effects: dict[
        str, pd.DataFrame
    ]  # the first stage's fixed effects: by factor, levels by endogenous columns

    @property
    def weak(self) -> bool:
        return bool(self.strength["weak"].any())

    @property
    def residual_names(self) -> list[str]:
        return [residual_name(name) for name in self.first_stage]

    def confidence_sets(self, level: float = 0.95) -> dict[str, Intervals]:
        """Anderson-Rubin sets for the endogenous coefficients, each as (low, high) pieces."""
        if self.reduced_form is None:
            raise InputError(
                "Weak-instrument sets need endogenous coefficients that enter linearly. Refit with a fixed "
                "or normal coefficient in place of the lognormal one."
            )
        return self.reduced_form.confidence_sets(level)

    def details(self) -> dict[str, pd.DataFrame | str]:
        """The lines that a summary shows."""
        verdict = self.strength["weak"].map({True: "WEAK", False: "strong"})
        lines: dict[str, pd.DataFrame | str] = {
            "First stage": self.strength.drop(columns="weak").assign(instruments=verdict).rename_axis(None),
            "Exogeneity test": str(self.exogeneity),
            "Over-identification test": str(self.overidentification),
        }
        if self.reduced_form is not None:
            sets = self.confidence_sets().items()
            lines |= {f"95% Anderson-Rubin set for {name}": describe(pieces) for name, pieces in sets}
        if self.linear is not None:
            lines["Linear-probability 2SLS"] = self.linear.table.loc[list(self.first_stage)].rename_axis(None)
        return lines

    def residuals(self, frame: pd.DataFrame, encoder: Encoder) -> pd.DataFrame:
        """The first stage's residuals, reading the frame's endogenous values as observed ones."""
        if self.instruments is None:
            raise InputError(
                f"This fit cannot rebuild its instruments. Add the columns {self.residual_names}."
            )
        columns = {INTERCEPT: np.ones(len(frame))}
        for each in (self.instruments, encoder):
            columns |= dict(zip(each.names, each.transform(frame).T, strict=True))
        residuals = np.column_stack(
            [
                columns[name] - sum(value * columns[str(term)] for term, value in stage.params.items())
                for name, stage in self.first_stage.items()
            ]
        )
        for name, effects in self.effects.items():
            residuals -= effects.to_numpy()[known_codes(frame, name, effects.index)]
        return pd.DataFrame(residuals, frame.index, self.residual_names)
