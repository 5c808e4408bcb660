"""Choice probabilities, by row and summed into shares."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from leadlab.arrays import Floats, Ints
from leadlab.errors import InputError
from leadlab.estimation.mixed.predictive import Piece
from leadlab.estimation.post.intervals import Uncertainty, std_errors
from leadlab.estimation.post.scene import Scene

OUTSIDE = "outside"


@dataclass(frozen=True, eq=False)
class Labels:
    """The alternatives that results are grouped by."""

    codes: Ints  # by row of the design
    size: int
    index: pd.Index  # the levels, then the outside option if there is one

    @classmethod
    def of(cls, scene: Scene, by: str) -> "Labels":
        if by not in scene.frame and not scene.given:
            raise InputError(
                f"The fit keeps only the columns that it used, and {by!r} is not one. Pass data=."
            )
        factor = scene.design.factor(scene.frame, by)
        index = factor.levels
        if scene.design.problem.outside:
            if OUTSIDE in index:
                raise InputError(
                    f"{by!r} has a level {OUTSIDE!r}, which names the outside option. Rename it."
                )
            index = index.astype(object).append(pd.Index([OUTSIDE], dtype=object))
        return cls(factor.codes, factor.size, index.rename(by))


def probabilities(scene: Scene) -> pd.Series:
    p = scene.predictive.probabilities()
    return scene.design.by_row(p, scene.frame, "probability")


def probability_intervals(scene: Scene, errors: Uncertainty) -> pd.DataFrame:
    """Intervals are symmetric in the log odds, which keeps them between zero and one."""

    def work(piece: Piece) -> Floats:
        stack = np.array([each.probabilities.mean(axis=1) for each in errors.around(piece)])
        return np.array([stack[0], std_errors(stack)])

    p, error = np.hstack(scene.predictive.map(work))
    p = p.clip(0, 1)
    table = errors.frame(p, error, pd.Index(scene.design.order))
    if "ci_low" in table:
        reach = np.divide(errors.reach * error, p * (1 - p), out=np.zeros(len(p)), where=(p > 0) & (p < 1))
        table["ci_low"], table["ci_high"] = expit(logit(p) - reach), expit(logit(p) + reach)
    return table.sort_index().set_axis(scene.frame.index)


def shares(scene: Scene, by: str, errors: Uncertainty) -> pd.DataFrame:
    labels = Labels.of(scene, by)

    def work(piece: Piece) -> Floats:
        expected = scene.weights(piece) * piece.probabilities.mean(axis=1)
        return np.bincount(labels.codes[piece.rows], expected, labels.size).astype(float)

    stack = errors.totals(scene, work) / scene.design.problem.weights.sum()
    if scene.design.problem.outside:
        stack = np.column_stack([stack, 1 - stack.sum(axis=1)])
    return errors.table(stack, labels.index, (0, 1))
