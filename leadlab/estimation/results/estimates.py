"""Labelled estimates with their covariance: the accessors that every fit shares."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from os import PathLike

import numpy as np
import pandas as pd
from scipy import special

from leadlab.arrays import Floats
from leadlab.errors import InputError, unknown
from leadlab.estimation.design.expressions import hide_backticks, reveal
from leadlab.estimation.spectrum import Spectrum


class Summary(str):
    """Text that a console or a notebook shows as it is, without quotes."""

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True)
class HypothesisTest:
    """A chi-squared statistic. One that cannot be computed is NaN, and `note` says why."""

    null: str
    statistic: float
    df: int
    p_value: float
    note: str = ""

    def __str__(self) -> str:
        if math.isnan(self.statistic):
            return f"not available: {self.note}"
        return f"chi2({self.df}) = {self.statistic:.4g}, p = {self.p_value:.3g}. {self.note}".removesuffix(
            ". "
        )


def unavailable(null: str, reason: str) -> HypothesisTest:
    return HypothesisTest(null, math.nan, 0, math.nan, reason)


def critical_value(level: float, df: int = 1, degrees_of_freedom: float = math.inf) -> float:
    """The quantile of a Wald statistic: chi-squared, or `df` times F where errors rest on few clusters."""
    if not 0 < level < 1:
        raise InputError(f"level is {level!r}. Give a fraction such as 0.95.")
    if math.isinf(degrees_of_freedom):
        return float(special.chdtri(df, 1 - level))
    return float(df * special.fdtri(df, degrees_of_freedom, level))


def tail_probability(statistic: Floats | float, df: int, degrees_of_freedom: float = math.inf) -> Floats:
    if math.isinf(degrees_of_freedom):
        return np.asarray(special.chdtrc(df, statistic))
    return np.asarray(special.fdtrc(df, degrees_of_freedom, statistic / df))


def wald_test(null: str, gap: Floats, covariance: Floats, degrees_of_freedom: float) -> HypothesisTest:
    """Test that `gap`, an estimate with this covariance, is zero."""
    if not (np.diag(covariance) > 0).all() or (spectrum := Spectrum.of(covariance)).values[0] < 1e-10:
        return unavailable(null, "the restrictions repeat each other or outnumber the clusters")
    statistic = float(gap @ spectrum.uphill(gap))
    p_value = float(tail_probability(statistic, len(gap), degrees_of_freedom))
    return HypothesisTest(null, statistic, len(gap), p_value)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Estimates:
    """Subclasses add to the summary through `title`, `facts` and `details`."""

    params: pd.Series
    covariance: pd.DataFrame
    notes: tuple[str, ...] = ()
    converged: bool = True
    boundary: tuple[str, ...] = ()  # spreads estimated at zero
    degrees_of_freedom: float = math.inf  # of t and F statistics; one less than the clusters

    @property
    def std_errors(self) -> pd.Series:
        return pd.Series(np.sqrt(np.diag(self.covariance)), self.params.index, name="std_error")

    @property
    def p_values(self) -> pd.Series:
        """Two-sided, against zero. Spreads have none: zero is the edge of their range, so use `lr_test`."""
        squares = (self.params / self.std_errors).to_numpy() ** 2
        values = pd.Series(tail_probability(squares, 1, self.degrees_of_freedom), self.params.index)
        return values.mask(self._named("sd(")).rename("p_value")

    def _named(self, prefix: str) -> pd.Series:
        return self.params.index.to_series().str.startswith(prefix)

    def conf_int(self, level: float = 0.95) -> pd.DataFrame:
        """Lower then upper limits by term, kept within the range of spreads and correlations."""
        reach = math.sqrt(critical_value(level, 1, self.degrees_of_freedom)) * self.std_errors
        limits = pd.DataFrame({"ci_low": self.params - reach, "ci_high": self.params + reach})
        for prefix, least, most in (("sd(", 0.0, np.inf), ("corr(", -1.0, 1.0)):
            rows = self._named(prefix)
            limits.loc[rows] = limits.loc[rows].clip(least, most)
        return limits

    @property
    def table(self) -> pd.DataFrame:
        """By term: estimate, std_error, ci_low, ci_high (95%) and p_value."""
        parts: list[pd.Series | pd.DataFrame] = [
            self.params.rename("estimate"),
            self.std_errors,
            self.conf_int(),
            self.p_values,
        ]
        return pd.concat(parts, axis=1).rename_axis("term")

    def wald(self, restrictions: str | Sequence[str] | Mapping[str, float]) -> HypothesisTest:
        """A joint test of terms (zero), of {term: value}, or of linear equations such as "a = 2 * b"."""
        if not isinstance(restrictions, Mapping):
            restrictions = dict.fromkeys(
                [restrictions] if isinstance(restrictions, str) else restrictions, 0.0
            )
        if not restrictions:
            raise InputError("A Wald test needs at least one restriction, such as 'price = 0'.")
        parsed = [self._restriction(text, value) for text, value in restrictions.items()]
        matrix, values = np.vstack([p[0] for p in parsed]), np.concatenate([p[1] for p in parsed])
        null = ", ".join(
            t if "=" in t and t not in self.params else f"{t} = {v:g}" for t, v in restrictions.items()
        )
        used = matrix.any(axis=0)
        matrix, covariance = matrix[:, used], self.covariance.to_numpy()[np.ix_(used, used)]
        gap = matrix @ self.params.to_numpy()[used] - values
        return wald_test(null, gap, matrix @ covariance @ matrix.T, self.degrees_of_freedom)

    def _restriction(self, text: str, value: float) -> tuple[Floats, Floats]:
        if text in self.params.index:
            return np.array([self.params.index == text], dtype=float), np.array([value])
        from formulaic.errors import FormulaicError
        from formulaic.utils.constraints import LinearConstraints

        left, equals, right = hide_backticks(text).partition("=")
        difference = reveal(f"({left}) - ({right})", "`") if equals else text  # formulaic misreads "= -"
        try:
            parsed = LinearConstraints.from_spec(difference, list(self.params.index))
        except KeyError as error:
            raise unknown("term", error.args[0], self.params.index) from None
        except (FormulaicError, RuntimeError, ValueError, SyntaxError, ZeroDivisionError):
            raise InputError(
                f"Cannot read the restriction {text!r}. Write a linear equation such as 'a = 2 * b', with "
                "odd names in backticks."
            ) from None
        return np.asarray(parsed.constraint_matrix), np.asarray(parsed.constraint_values) + value

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fit to a file that `leadlab.load` reads."""
        from leadlab.estimation.saving import save

        save(self, path)

    def title(self) -> str:
        return "Estimates"

    def facts(self) -> dict[str, str]:
        """Labelled lines above the table."""
        return {}

    def details(self) -> dict[str, pd.DataFrame | str]:
        """Labelled tables and lines below it."""
        return {}

    def _blocks(self) -> list[tuple[str, pd.DataFrame | str]]:
        facts = {**self.facts(), "Converged": "yes" if self.converged else "NO"}
        table = self.table.rename(index={term: f"{term} [boundary]" for term in self.boundary})
        notes = [("Note", note) for note in self.notes]
        return [*facts.items(), ("", table.rename_axis(None)), *self.details().items(), *notes]

    def summary(self) -> str:
        lines = [self.title()]
        for label, block in self._blocks():
            if isinstance(block, str):
                lines.append(f"{label}: {block}")
            else:
                lines += [f"\n{label}".rstrip(), block.to_string(float_format=_number, na_rep=""), ""]
        return Summary("\n".join(lines).replace("\n\n\n", "\n\n").rstrip())

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        parts = [f"<h4>{escape(self.title())}</h4>"]
        for label, block in self._blocks():
            if isinstance(block, str):
                parts.append(f"<div><b>{escape(label)}:</b> {escape(block)}</div>")
            else:
                table = block.to_html(float_format=_number, na_rep="", escape=True)
                parts.append(f"<div><b>{escape(label)}</b></div>{table}")
        return "\n".join(parts)


def _number(value: float) -> str:
    return f"{value:.5g}"


def labelled(names: Sequence[str], values: Floats, covariance: Floats) -> tuple[pd.Series, pd.DataFrame]:
    """The `params` and `covariance` of an `Estimates`."""
    terms = pd.Index(names, name="term")
    return pd.Series(values, terms, name="estimate"), pd.DataFrame(covariance, terms, terms)
