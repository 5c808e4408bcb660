"""A fit set on some rows, ready to be evaluated at its estimates and near them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from leadlab.arrays import Floats
from leadlab.errors import InputError, unknown
from leadlab.estimation.design.building import Design
from leadlab.estimation.design.columns import as_frame, as_text, first_few, numbers
from leadlab.estimation.design.expressions import Expression
from leadlab.estimation.mixed.predictive import Piece, Predictive
from leadlab.estimation.problem import Factor

if TYPE_CHECKING:
    from leadlab.estimation.results.choice import ChoiceFit

_NUDGE = 1e-6  # relative


@dataclass(frozen=True, eq=False)
class Scene:
    fit: "ChoiceFit"
    frame: pd.DataFrame
    design: Design
    population: bool
    given: bool  # the caller passed the frame

    @classmethod
    def of(cls, fit: "ChoiceFit", data: Any = None, population: bool = False) -> "Scene":
        frame = fit.with_residuals(None if data is None else as_frame(data))
        design = fit.design(frame)
        design = design if fit.specification.situation else _in_frame_order(design)
        return cls(fit, frame, design, population, data is not None)

    @cached_property
    def predictive(self) -> Predictive:
        """The design, with its groups numbered as the fit numbered them."""
        fit, problem = self.fit, self.design.problem
        # A block that the specification does not name is a shock to each row.
        rows = Factor("", np.arange(len(problem.x), dtype=np.int32), pd.RangeIndex(len(problem.x)))
        groups = [block.groups for block in problem.blocks] + [rows] * (len(fit.blocks) - len(problem.blocks))
        blocks = tuple(
            replace(fitted, groups=_renumbered(here, fitted.groups) if here.name else here)
            for here, fitted in zip(groups, fit.blocks, strict=True)
        )
        absorbed = tuple(map(_renumbered, problem.absorbed, fit.absorbed_factors))
        for factor, fitted in zip(absorbed, fit.absorbed_factors, strict=True):
            if factor.size > fitted.size:
                raise InputError(
                    f"{factor.name!r} has {factor.size - fitted.size:,} levels that the fit never saw "
                    f"(first: {first_few(factor.levels[fitted.size :])}), so their fixed effects are "
                    "unknown. Remove those choice sets, or refit with the column under `effects`."
                )
        if absorbed and not problem.outside:
            levels = sum(values.mean[f.codes, 0] for f, values in zip(absorbed, fit.absorbed, strict=True))
            if (empty := np.isneginf(np.maximum.reduceat(levels, problem.starts[:-1]))).any():
                raise InputError(
                    f"{empty.sum():,} choice sets (first: {first_few(self.design.sets[empty])}) hold only "
                    "levels never chosen in the fit, so nothing ranks their rows. Remove those sets."
                )
        random = [*(() if self.population else fit.random), *[None] * len(blocks)][: len(blocks)]
        return Predictive(replace(problem, blocks=blocks, absorbed=absorbed), fit.theta, random, fit.absorbed)

    @cached_property
    def row_weights(self) -> Floats:
        return self.design.problem.weights[self.design.problem.set_of_row]

    def weights(self, piece: Piece) -> Floats:
        return self.row_weights[piece.rows]

    def x_with(self, column: str, values: Any) -> Floats:
        """The design with one data column replaced. Control residuals stay as they are."""
        x = self.design.problem.x.copy()
        x[:, : len(self.fit.encoder.names)] = self.fit.encoder.transform(
            self.frame.assign(**{column: values}), self.design.order
        )
        return x

    def is_category(self, column: str) -> bool:
        """Whether the formula takes the column's own values as levels."""
        if column not in self.fit.encoder.columns:
            raise unknown("covariate", column, self.fit.encoder.columns)
        return any(
            f.levels is not None and Expression(f.text).column == column for f in self.fit.encoder.features
        )

    def derivative(self, column: str) -> Floats:
        """Of the design in one data column, through every transform and interaction, ignoring steps."""
        if self.is_category(column):
            raise InputError(
                f"{column!r} is a category, so it has no small changes. Compare predictions instead."
            )
        values = numbers(self.frame, column)
        nudge = _NUDGE * np.where(values != 0, np.abs(values), np.abs(values).mean() or 1.0)
        # Each value moves towards the middle of the data, because a transform may end where they do.
        nudge *= np.where(values > values.mean(), -1, 1)
        near, middle, far = (self.x_with(column, values + k * nudge) for k in (1, 2, 3))
        # Extrapolating back from three points beside the value steps over a jump that sits exactly on it.
        slopes = (2.5 * (middle - near) - 1.5 * (far - middle)) / nudge[self.design.order, None]
        if not slopes.any():
            raise InputError(f"Utility moves with {column!r} only in steps. Compare predictions instead.")
        return np.asarray(slopes)


def _in_frame_order(design: Design) -> Design:
    """Sets of one row are sorted by their content, which would pair a changed frame's rows wrongly."""
    back, problem = np.argsort(design.order), design.problem

    def restored(factor: Factor) -> Factor:
        return replace(factor, codes=factor.codes[back])

    problem = replace(
        problem,
        x=problem.x[back],
        choice=np.where(problem.choice[back] < 0, -1, problem.starts[:-1]),
        weights=problem.weights[back],
        blocks=tuple(replace(block, groups=restored(block.groups)) for block in problem.blocks),
        absorbed=tuple(map(restored, problem.absorbed)),
    )
    return replace(design, problem=problem, order=design.order[back], sets=design.sets[back])


def _renumbered(here: Factor, fitted: Factor) -> Factor:
    """Levels that the fit never saw follow its own."""
    position = as_text(fitted.levels).get_indexer(as_text(here.levels))
    new = position < 0
    position[new] = fitted.size + np.arange(new.sum())
    levels = as_text(fitted.levels).append(as_text(here.levels[new])) if new.any() else fitted.levels
    return Factor(fitted.name, position[here.codes].astype(np.int32), levels)
