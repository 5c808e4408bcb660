"""A long-format frame and a specification, converted once into the arrays that solvers take."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd

from leadlab.arrays import Floats, Ints
from leadlab.data_schemas.gathering import taken
from leadlab.data_schemas.ordering import order_by
from leadlab.errors import InputError, unknown
from leadlab.estimation.design.columns import (
    column_of,
    crossed,
    first_few,
    id_factor,
    numbers,
    outcomes,
    rows_at_fault,
    set_factor,
)
from leadlab.estimation.design.formula import Encoder, fit_encoder
from leadlab.estimation.design.specification import Specification
from leadlab.estimation.design.terms import parse_formula
from leadlab.estimation.problem import Distribution, Factor, Problem, RandomBlock
from leadlab.limits import require

__all__ = ["Design", "Specification", "build_design"]


@dataclass(frozen=True, eq=False)
class Design:
    problem: Problem
    encoder: Encoder
    order: Ints  # row r of the problem is row order[r] of the frame
    sets: pd.Index  # the id of each set
    notes: tuple[str, ...] = ()

    def factor(self, frame: pd.DataFrame, name: str) -> Factor:
        """A column of ids, in the problem's row order."""
        return _taken(id_factor(frame, name), self.order)

    def by_row(self, values: Floats, frame: pd.DataFrame, name: str) -> pd.Series:
        """Values in the problem's order, back on the frame's rows. Rows of zero weight get NaN."""
        restored = np.full(len(frame), np.nan)
        restored[self.order] = values
        return pd.Series(restored, frame.index, name=name)


def _taken(factor: Factor, order: Ints) -> Factor:
    codes = taken(factor.codes, order)
    if len(order) == len(factor.codes):
        return replace(factor, codes=codes)
    present, codes = np.unique(codes, return_inverse=True)
    return Factor(factor.name, codes.astype(np.int32), factor.levels[present])


@dataclass(frozen=True, eq=False)
class _Sets:
    order: Ints
    starts: Ints
    ids: pd.Index

    def varying(self, values: Floats | Ints) -> Ints:
        """The sets in which `values`, given in the frame's order, change."""
        changes = np.diff(values[self.order]) != 0
        changes[self.starts[1:-1] - 1] = False
        return np.unique(np.searchsorted(self.starts, np.flatnonzero(changes), side="right") - 1)

    def describe(self, which: Ints) -> str:
        return f"{len(which):,} of {len(self.ids):,} choice sets (first: {first_few(self.ids[which])})"

    def shared(self, values: Floats | Ints, name: str, role: str) -> None:
        if len(which := self.varying(values)):
            raise InputError(f"Column {name!r} changes within {self.describe(which)}. A set has one {role}.")


def _find_sets(frame: pd.DataFrame, situation: tuple[str, ...]) -> _Sets:
    if not situation:
        return _Sets(np.arange(len(frame)), np.arange(len(frame) + 1), frame.index)
    factors = [id_factor(frame, name) for name in situation]
    sets = crossed(factors)
    order = order_by(sets.codes)
    starts = np.r_[0, np.cumsum(np.bincount(sets.codes))]
    if len(factors) == 1:
        return _Sets(order, starts, sets.levels.rename(situation[0]))
    first = order[starts[:-1]]
    return _Sets(
        order,
        starts,
        pd.MultiIndex.from_arrays([f.levels[f.codes[first]] for f in factors], names=situation),
    )


def _choices(frame: pd.DataFrame, outcome: str, sets: _Sets, outside: bool) -> Ints:
    chosen = outcomes(frame, outcome) > 0
    rows = np.flatnonzero(taken(chosen, sets.order))
    owners = np.searchsorted(sets.starts, rows, side="right") - 1
    counts = np.bincount(owners, minlength=len(sets.ids))
    if (counts > 1).any():
        raise InputError(
            f"{sets.describe(np.flatnonzero(counts > 1))} have several chosen rows. Give each choice its own "
            "situation; if the ids restart for each person, pass both columns: situation=['person', 'task']."
        )
    if not outside and not counts.all():
        raise InputError(
            f"{sets.describe(np.flatnonzero(counts == 0))} have no chosen row. Pass outside=True if choosing "
            "nothing is an option, or remove these sets."
        )
    choice = np.full(len(sets.ids), -1, dtype=np.int64)
    choice[owners] = rows
    return choice


def _weights(frame: pd.DataFrame, name: str, sets: _Sets) -> Floats:
    weights = numbers(frame, name)
    if (weights < 0).any():
        raise InputError(f"Weight {name!r} is negative in {rows_at_fault(frame, weights < 0)}. Correct them.")
    if not weights.any():
        raise InputError(f"Weight {name!r} is zero in every row. Give some sets a positive weight.")
    sets.shared(weights, name, "weight")
    return weights


def _tastes(spec: Specification, encoder: Encoder, people: Factor) -> RandomBlock:
    """A key of `random` is a design column, or a term that stands for several."""
    chosen: dict[int, Distribution] = {}
    for key, distribution in spec.random.items():
        pairs = enumerate(zip(encoder.names, encoder.terms, strict=True))
        columns = [k for k, labels in pairs if key.replace("`", "") in labels]
        if not columns:
            raise unknown("term in random=:", key, encoder.names)
        chosen |= dict.fromkeys(columns, distribution)
    require("random coefficients", len(chosen))
    return RandomBlock(people, tuple(chosen), tuple(chosen.values()), spec.correlated and len(chosen) > 1)


def _learn_encoder(frame: pd.DataFrame, spec: Specification, sets: _Sets, weights: Floats | None) -> Encoder:
    formula = parse_formula(spec.formula)
    if formula.outcome is None:
        raise InputError(
            f"The formula {spec.formula!r} names no outcome. Write it as 'chosen ~ price + ...'."
        )
    if formula.outcome in formula.columns:
        raise InputError(
            f"The outcome {formula.outcome!r} is on both sides of the formula. Remove it from the right."
        )

    @cache
    def cancels(name: str) -> bool:
        return not spec.outside and not len(sets.varying(column_of(frame, name).factorize()[0]))

    intercept = None if spec.outside and not spec.absorb else False
    encoder = fit_encoder(formula, frame, intercept=intercept, weights=weights, cancels=cancels)
    if not encoder.names:
        raise InputError(f"The formula {spec.formula!r} leaves no coefficient to estimate. Add a covariate.")
    if clash := [name for name in spec.effects if name in spec.random]:
        raise InputError(f"{clash} are in both random= and effects=. Keep each in one.")
    return encoder


def build_design(
    frame: pd.DataFrame,
    spec: Specification,
    encoder: Encoder | None = None,
    held: Sequence[str] = (),
    precision: type[np.floating] = np.float64,
) -> Design:
    """Sort and encode the rows. Given a fit's `encoder`, the outcome, weights and panel may be absent.

    Columns named by `held` are added for the caller to fill.
    """
    if not len(frame):
        raise InputError("The data have no rows. Pass one row for each alternative of each choice set.")
    require("rows", len(frame))
    fitting = encoder is None
    sets = _find_sets(frame, spec.situation)
    require("set size", np.diff(sets.starts).max(), "the largest choice set")
    notes = []
    weights = None
    if spec.weights is not None and (fitting or spec.weights in frame):
        weights = _weights(frame, spec.weights, sets)
        if fitting and not weights.all():
            kept = np.flatnonzero(weights)
            design = build_design(frame.iloc[kept], spec, None, held, precision)
            note = (
                f"{len(sets.ids) - len(design.sets):,} choice sets have a weight of zero and were left out."
            )
            return replace(design, order=kept[design.order], notes=(*design.notes, note))
    if encoder is None:
        encoder = _learn_encoder(frame, spec, sets, weights)
        single = [f.label for f in encoder.features if f.levels is not None and len(f.levels) == 1]
        notes += [f"{label} has a single level in these data, so it has no contrast." for label in single]
    outcome = parse_formula(spec.formula).outcome
    observed = outcome if outcome is not None and (fitting or outcome in frame) else None

    panel = spec.panel if spec.panel is not None and (fitting or spec.panel in frame) else None
    groups = {name: id_factor(frame, name) for name in (*spec.effects, *spec.absorb, *filter(None, [panel]))}
    for name, factor in groups.items():
        require("effect levels", factor.size, repr(name))
    if panel is not None:
        sets.shared(groups[panel].codes, panel, "decision maker")
    if not spec.situation and (spec.random or spec.effects):
        # Rows have no ids here, so their content fixes which draws they get.
        keys = [*encoder.transform(frame).T, *(factor.codes for factor in groups.values())]
        keys += [outcomes(frame, observed)] if observed else []
        order = np.lexsort(keys if weights is None else [weights, *keys])
        sets = _Sets(order, sets.starts, sets.ids[order])
    groups = {name: _taken(factor, sets.order) for name, factor in groups.items()}

    unobserved = np.full(len(sets.ids), -1, dtype=np.int64)
    problem = Problem(
        x=encoder.transform(
            frame, sets.order, np.empty((len(frame), len(encoder.names) + len(held)), precision)
        ),
        names=(*encoder.names, *held),
        held=len(held),
        starts=sets.starts,
        choice=_choices(frame, observed, sets, spec.outside or not fitting) if observed else unobserved,
        weights=np.ones(len(sets.ids)) if weights is None else weights[sets.order[sets.starts[:-1]]],
        outside=spec.outside,
        absorbed=tuple(groups[name] for name in spec.absorb),
    )
    blocks = [RandomBlock(groups[name]) for name in spec.effects]
    if spec.random:
        people = groups[panel] if panel is not None else set_factor(problem)
        blocks.insert(0, _tastes(spec, encoder, people))
    return Design(replace(problem, blocks=tuple(blocks)), encoder, sets.order, sets.ids, tuple(notes))
