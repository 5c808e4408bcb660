"""The design columns that a formula stands for: learnt from one frame, and computed for any other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from leadlab.arrays import Floats, Ints
from leadlab.data_schemas.gathering import taken
from leadlab.errors import InputError, unknown
from leadlab.estimation.design.columns import (
    as_text,
    column_of,
    distinct,
    first_few,
    holds_numbers,
    numbers,
    rows_at_fault,
)
from leadlab.estimation.design.expressions import Expression
from leadlab.estimation.design.terms import (
    INTERCEPT,
    Formula,
    parse_formula,
    quote,
)
from leadlab.limits import require
from leadlab.threads import by_rows, spread


@dataclass(frozen=True)
class Feature:
    """One factor of the formula, with what was learnt about it from the data."""

    text: str
    columns: tuple[str, ...]
    levels: tuple[str, ...] | None = None  # of a category, the reference first
    width: int = 1  # above one for a polynomial or spline basis
    state: dict[str, tuple[float, ...]] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return self.text.replace("`", "")

    def values(self, frame: pd.DataFrame) -> Floats | Ints:
        """Numbers, or for a category each row's position in `levels`."""
        expression = Expression(self.text)
        if self.levels is None:
            return _evaluate(expression, self.label, frame, dict(self.state))
        codes, seen = _categories(expression, self.label, frame, dict(self.state))
        text = as_text(seen)
        position = pd.Index(self.levels).get_indexer(text)
        if (position < 0).any():
            raise InputError(
                f"{self.label!r} has levels that the fit never saw ({first_few(text[position < 0])}) in "
                f"{rows_at_fault(frame, position[codes] < 0)}. Recode them to one of: "
                f"{first_few(self.levels, 20)}."
            )
        return taken(position.astype(np.int16), codes)


def _evaluate(
    expression: Expression,
    label: str,
    frame: pd.DataFrame,
    state: dict[str, tuple[float, ...]],
    weights: Floats | None = None,
) -> Floats:
    if expression.column is not None:
        return numbers(frame, expression.column)

    def equals(name: str, text: str) -> Floats:
        codes, seen = distinct(frame, name)
        return np.asarray(as_text(seen) == text, dtype=float)[codes]

    values = expression.evaluate(lambda name: numbers(frame, name), equals, state, weights)
    bad = ~np.isfinite(values)
    if bad.any():
        where = rows_at_fault(frame, np.asarray(bad.reshape(len(frame), -1).any(axis=1)))
        raise InputError(
            f"{label!r} is not a finite number in {where}. Change the transform or these values."
        )
    return values


def _categories(
    expression: Expression, label: str, frame: pd.DataFrame, state: dict[str, tuple[float, ...]]
) -> tuple[Ints, pd.Index]:
    if expression.column is not None:
        return distinct(frame, expression.column)
    codes, values = pd.Series(_evaluate(expression, label, frame, state)).factorize()
    return codes, pd.Index(values)


def _learn(text: str, frame: pd.DataFrame, weights: Floats | None) -> Feature:
    expression = Expression(text)
    feature = Feature(text, expression.columns)
    bare = None if expression.column is None else column_of(frame, expression.column)
    if not expression.category:
        if bare is None:
            values = _evaluate(expression, feature.label, frame, feature.state, weights)
            return replace(feature, width=values.shape[1] if values.ndim > 1 else 1)
        if holds_numbers(bare):
            return feature
        if bare.dtype.kind in "mM":
            raise InputError(f"Column {feature.label!r} holds times. Make it a number, or wrap it in C().")
    seen = _categories(expression, feature.label, frame, feature.state)[1]
    require("factor levels", len(seen), f"the category {feature.label!r} ({first_few(seen, 3)})")
    ordered = as_text(seen).sort_values() if seen.dtype == object else as_text(seen.sort_values())
    levels = list(ordered.unique())
    if expression.reference is not None:
        reference = as_text(pd.Index([expression.reference]))[0]
        if reference not in levels:
            raise unknown(f"reference level of {feature.label}:", reference, levels)
        levels.sort(key=lambda level: level != reference)
    return replace(feature, levels=tuple(levels))


@dataclass(frozen=True)
class Encoder:
    """Turns any frame into the design columns of a fit. Its state is plain data."""

    names: tuple[str, ...]
    terms: tuple[str, ...]  # the formula term behind each design column
    features: tuple[Feature, ...]
    products: tuple[tuple[tuple[int, int], ...], ...]  # each column's (feature, level or basis column) pairs

    @property
    def uses(self) -> dict[str, tuple[str, ...]]:
        """The data columns that each design column is computed from."""
        return {
            name: tuple(dict.fromkeys(c for feature, _ in parts for c in self.features[feature].columns))
            for name, parts in zip(self.names, self.products, strict=True)
        }

    @property
    def columns(self) -> tuple[str, ...]:
        """Every data column that `transform` reads."""
        return tuple(dict.fromkeys(name for feature in self.features for name in feature.columns))

    def transform(self, frame: pd.DataFrame, order: Ints | None = None, out: Floats | None = None) -> Floats:
        """Rows by design columns, C-contiguous, with the frame's rows taken in `order` if it is given.

        They go into the first columns of `out`, for a caller that has more to add.
        """
        values = spread(lambda feature: feature.values(frame), self.features)
        x = np.empty((len(frame) if order is None else len(order), len(self.names))) if out is None else out

        def write(block: slice) -> None:
            pieces = [each[block if order is None else order[block]] for each in values]
            columns = np.ones((len(self.names), len(x[block])))
            for column, parts in zip(columns, self.products, strict=True):
                for feature, part in parts:
                    piece = pieces[feature]
                    if self.features[feature].levels is not None:
                        column *= piece == part
                    else:
                        column *= piece if piece.ndim == 1 else piece[:, part]
            x[block, : len(columns)] = columns.T

        by_rows(write, len(x), 8192)
        return x


def fit_encoder(
    formula: str | Formula,
    frame: pd.DataFrame,
    *,
    intercept: bool | None = None,
    weights: Floats | None = None,
    cancels: Callable[[str], bool] | None = None,
) -> Encoder:
    """Learn levels and transforms from `frame`.

    `intercept=False` leaves the constant to something else, so categories still lose their reference level.
    `cancels(column)` says that a column is constant within choice sets: `income:mode` then loses a level too.
    """
    parsed = parse_formula(formula) if isinstance(formula, str) else formula
    texts = list(dict.fromkeys(text for term in parsed.terms for text in term))
    features = tuple(_learn(text, frame, weights) for text in texts)
    terms = [tuple(map(texts.index, term)) for term in parsed.terms]
    spanned: list[tuple[int, ...]] = [()] if parsed.intercept or intercept is not None else []
    for term in terms:
        if cancels and len(term) > 1 and any(features[k].levels for k in term):
            margin = tuple(k for k in term if all(map(cancels, features[k].columns)))
            if margin not in (*terms, *spanned):
                spanned.append(margin)
    columns: list[tuple[str, str, tuple[tuple[int, int], ...]]] = []
    if parsed.intercept if intercept is None else intercept:
        columns.append((INTERCEPT, INTERCEPT, ()))
    for term, pieces in zip(terms, _scopes(features, spanned, terms), strict=True):
        label = ":".join(features[k].label for k in term)
        for piece in pieces:
            choices = [_parts(features[k], k, reduced) for k, reduced in piece]
            require("coefficients", len(columns) + prod(map(len, choices)), f"the formula up to {label!r}")
            for parts in product(*choices[::-1]):
                labels, pairs = zip(*parts[::-1], strict=True)
                columns.append((":".join(labels), label, pairs))
    names = tuple(name for name, _, _ in columns)
    if repeated := [name for k, name in enumerate(names) if name in names[:k]]:
        raise InputError(f"Two terms of the formula are both called {repeated[0]!r}. Rename the column.")
    return Encoder(names, tuple(c[1] for c in columns), features, tuple(c[2] for c in columns))


def fit_instruments(names: Sequence[str], frame: pd.DataFrame) -> Encoder:
    """Each name is a column, or else a formula term such as "cost:distance"."""
    written = " + ".join(quote(name) if name in frame else name for name in names)
    return fit_encoder(written, frame, intercept=False)


def _parts(feature: Feature, index: int, reduced: bool) -> list[tuple[str, tuple[int, int]]]:
    if feature.levels is not None:
        mark = "T." if reduced else ""
        return [(f"{feature.label}[{mark}{v}]", (index, k)) for k, v in enumerate(feature.levels)][reduced:]
    if feature.width == 1:
        return [(feature.label, (index, 0))]
    return [(f"{feature.label}[{k + 1}]", (index, k)) for k in range(feature.width)]


def _scopes(
    features: Sequence[Feature], spanned: list[tuple[int, ...]], terms: list[tuple[int, ...]]
) -> list[list[list[tuple[int, bool]]]]:
    """For each term, its pieces as (feature, loses its reference level), so that the design has full rank."""
    categories = {k for k, feature in enumerate(features) if feature.levels is not None}
    if () in spanned and not any(len(term) > 1 and categories & set(term) for term in terms):
        return [[[(k, k in categories) for k in term]] for term in terms]
    import formulaic

    toy = pd.DataFrame({f"f{k}": ["a", "b"] if k in categories else [1.0, 2.0] for k in range(len(features))})
    written = [":".join(f"f{k}" for k in term) or "1" for term in (*spanned, *terms)]
    matrix: Any = formulaic.Formula(written, _ordering="none").get_model_matrix(toy, context={})
    return [
        [[(int(part.factor.expr[1:]), part.reduced) for part in piece.factors] for piece in term.scoped_terms]
        for term in matrix.model_spec.structure[len(spanned) :]
    ]
