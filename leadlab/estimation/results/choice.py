"""The result of `fit_choice`."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from leadlab.arrays import Floats
from leadlab.errors import InputError
from leadlab.estimation.control_function.results import ControlFunction
from leadlab.estimation.design.building import Design, Specification, build_design
from leadlab.estimation.design.columns import known_codes, numbers, set_factor
from leadlab.estimation.design.formula import Encoder
from leadlab.estimation.mixed.options import MixedOptions
from leadlab.estimation.post.methods import AfterFit
from leadlab.estimation.problem import Factor, GroupValues, RandomBlock
from leadlab.estimation.results.estimates import Estimates, HypothesisTest, labelled, tail_probability
from leadlab.estimation.results.spreads import theta_names


@dataclass(frozen=True)
class SampleSize:
    rows: int
    sets: int
    weight: float  # of all sets
    null_loglik: float  # equal shares, with one constant against the outside option if there is one


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ChoiceFit(Estimates, AfterFit):
    """`params` are in natural units: a random coefficient's mean, `sd(...)` and `corr(...)`."""

    specification: Specification
    encoder: Encoder
    options: MixedOptions
    method: str
    errors: str  # how the covariance was computed
    diagnostics: dict[str, float]
    size: SampleSize
    exact_loglik: float | None  # None where it is an integral of its own, which `loglik` computes
    columns: tuple[str, ...]  # theta's coefficients: the encoder's columns, then any control residuals
    theta: Floats  # as the solvers hold it, without held columns
    theta_covariance: Floats
    blocks: tuple[RandomBlock, ...]
    random: tuple[GroupValues, ...]
    absorbed_factors: tuple[Factor, ...]
    absorbed: tuple[GroupValues, ...]
    data: pd.DataFrame | None  # the columns that the model used, and the control residuals
    control: ControlFunction | None = None

    @cached_property
    def fitted(self) -> pd.Series:
        """Each row's probability, given its person's and groups' own data."""
        return self.predict().rename("fitted")

    @property
    def loglik(self) -> float:
        """With crossed effects it is integrated on first use, which takes seconds."""
        return self._integral[0] if self.exact_loglik is None else self.exact_loglik

    @property
    def loglik_error(self) -> float:
        """The Monte Carlo error of `loglik`."""
        return self._integral[1] if self.exact_loglik is None else 0.0

    @cached_property
    def _integral(self) -> tuple[float, float]:
        from leadlab.estimation.integrated import log_likelihood

        if self.data is None:
            raise InputError(
                "This fit holds no data to integrate its log-likelihood on. Use the original fit."
            )
        design, data = self.design(), self.data

        def regrouped(factor: Factor) -> Factor:
            if not factor.name:
                return set_factor(design.problem)
            return replace(factor, codes=known_codes(data, factor.name, factor.levels)[design.order])

        problem = replace(
            design.problem,
            blocks=tuple(replace(block, groups=regrouped(block.groups)) for block in self.blocks),
            absorbed=tuple(map(regrouped, self.absorbed_factors)),
        )
        return log_likelihood(problem, self.theta, [*self.random, *self.absorbed], self.options.seed)

    @property
    def raw(self) -> Estimates:
        """Theta itself: the log scale of lognormal tastes, half-widths, and Cholesky entries."""
        params, covariance = labelled(
            theta_names(self.columns, self.blocks), self.theta, self.theta_covariance
        )
        return Estimates(params=params, covariance=covariance, degrees_of_freedom=self.degrees_of_freedom)

    @property
    def n_parameters(self) -> int:
        """Fixed effects count, less one for each constant that they repeat."""
        levels = sum(factor.size - 1 for factor in self.absorbed_factors)
        return len(self.theta) + levels + (self.specification.outside and bool(self.absorbed_factors))

    @property
    def pseudo_r2(self) -> float:
        """McFadden's."""
        return 1 - self.loglik / self.size.null_loglik

    @property
    def aic(self) -> float:
        return 2 * self.n_parameters - 2 * self.loglik

    @property
    def bic(self) -> float:
        return self.n_parameters * math.log(self.size.weight) - 2 * self.loglik

    def lr_test(self, other: "ChoiceFit") -> HypothesisTest:
        """The likelihood-ratio test between this fit and a nested one, in either order."""
        small, large = sorted((self, other), key=lambda fit: fit.n_parameters)
        df = large.n_parameters - small.n_parameters
        if any(fit.specification.covariance != "hessian" or fit.control for fit in (self, other)):
            raise InputError(
                "A likelihood ratio is not chi-squared under robust or clustered errors, or after a first "
                "stage. Use wald() on the larger fit."
            )
        same_null = math.isclose(self.size.null_loglik, other.size.null_loglik, rel_tol=1e-9)
        if (self.size.rows, self.size.sets) != (other.size.rows, other.size.sets) or not same_null:
            raise InputError(
                f"The fits use different data ({self.size.sets:,} and {other.size.sets:,} choice sets, or "
                "other choices or weights). Fit both to the same rows."
            )
        statistic = 2 * (large.loglik - small.loglik)
        noise = 2 * math.hypot(large.loglik_error, small.loglik_error)
        if df == 0 or statistic < -1 - 4 * noise:
            raise InputError(
                f"The fits are not nested: they have {small.n_parameters} and {large.n_parameters} "
                f"parameters, and log-likelihoods of {small.loglik:.2f} and {large.loglik:.2f}. Compare "
                "their aic or bic."
            )
        statistic = max(statistic, 0.0)
        dropped = [term for term in large.params.index if term not in small.params.index]
        p_value, note = float(tail_probability(statistic, df)), ""
        if spreads := sum(term.startswith("sd(") for term in dropped):
            p_value = (p_value + (float(tail_probability(statistic, df - 1)) if df > 1 else 0.0)) / 2
            note = "Zero is the edge of a spread's range, so p averages chi2 on df and df - 1"
            note += "." if spreads == 1 else ", which is conservative for several spreads."
        if noise:
            note = f"{note} The statistic has a Monte Carlo error of {noise:.2g}.".strip()
        null = f"{', '.join(dropped)} = 0" if dropped else "the smaller model holds"
        return HypothesisTest(null, statistic, df, p_value, note)

    def without_data(self) -> "ChoiceFit":
        """A copy to share: it predicts on other frames, but holds none of the rows that were fitted."""

        def emptied(factor: Factor) -> Factor:
            return replace(factor, codes=factor.codes[:0])

        return replace(
            self,
            data=None,
            blocks=tuple(replace(block, groups=emptied(block.groups)) for block in self.blocks),
            absorbed_factors=tuple(map(emptied, self.absorbed_factors)),
        )

    def with_residuals(self, frame: pd.DataFrame | None = None) -> pd.DataFrame:
        """`frame`, by default the fitted rows, with a `residual(...)` column for each endogenous one.

        A residual is unobserved quality, which a change of price must leave alone. So columns already there
        are kept, and a frame of fitted rows gets their residuals. Any other goes through the first stage.
        """
        if frame is None:
            if self.data is None:
                raise InputError("This fit holds no data. Pass the frame to use.")
            return self.data.copy()
        if self.control is None or all(name in frame for name in self.control.residual_names):
            return frame
        residuals = self._fitted_residuals(frame, self.control)
        if residuals is None:
            residuals = self.control.residuals(frame, self.encoder)
        return frame.assign(
            **{str(n): column.to_numpy() for n, column in residuals.items() if n not in frame}
        )

    def _fitted_residuals(self, frame: pd.DataFrame, control: ControlFunction) -> pd.DataFrame | None:
        """Rows are recognised by their set and instruments, and if need be other columns or the index."""
        if self.data is None or control.instruments is None:
            return None
        keys = list(dict.fromkeys([*self.specification.situation, *control.instruments.columns]))
        moved = {column for name in control.first_stage for column in self.encoder.uses[name]}
        others = [name for name in self.encoder.columns if name not in moved and name not in keys]
        for columns, index in ((keys + others, False), (keys, False), (keys, True)):
            if all(name in frame for name in columns):
                seen, asked = (
                    pd.util.hash_pandas_object(each[columns], index=index) for each in (self.data, frame)
                )
                distinct = self.data[control.residual_names].assign(key=seen.to_numpy()).round(10)
                first = np.flatnonzero(~distinct.duplicated())
                known = pd.Index(seen.iloc[first])
                if known.is_unique and ((position := known.get_indexer(pd.Index(asked))) >= 0).all():
                    return self.data[control.residual_names].iloc[first[position]]
        return None

    def design(self, frame: pd.DataFrame | None = None) -> Design:
        """Any frame as a problem whose columns are `self.columns`. The outcome may be absent."""
        frame = self.with_residuals(frame)
        design = build_design(frame, self.specification, self.encoder)
        if self.control is None:
            return design
        residuals = [numbers(frame, name)[design.order] for name in self.control.residual_names]
        x = np.column_stack([design.problem.x, *residuals])
        return replace(design, problem=replace(design.problem, x=x, names=self.columns))

    def title(self) -> str:
        kind = "Mixed logit" if self.specification.random else "Logit"
        return f"{kind}, {self.method}: {self.specification.formula}"

    def facts(self) -> dict[str, str]:
        size = self.size
        weighted = "" if size.weight == size.sets else f", total weight {size.weight:,.6g}"
        outside = ", with an outside option" if self.specification.outside else ""
        facts = {"Data": f"{size.sets:,} choice sets, {size.rows:,} rows{weighted}{outside}"}
        for label, factors in (
            ("Random groups", [block.groups for block in self.blocks]),
            ("Fixed effects", self.absorbed_factors),
        ):
            if factors:
                facts[label] = ", ".join(f"{f.name or 'choice sets'} ({f.size:,})" for f in factors)
        if tastes := self.specification.random:
            kinds = ", ".join(f"{term} {distribution}" for term, distribution in tastes.items())
            facts["Random coefficients"] = f"{kinds}; shown as the coefficient's own mean and sd"
        facts["Standard errors"] = self.errors
        if self.exact_loglik is not None or "_integral" in vars(self):
            facts["Log-likelihood"] = (
                f"{self.loglik:,.3f} (pseudo R2 {self.pseudo_r2:.4f}, AIC {self.aic:,.1f}, BIC "
                f"{self.bic:,.1f})"
            )
        return facts

    def details(self) -> dict[str, pd.DataFrame | str]:
        return {} if self.control is None else self.control.details()
