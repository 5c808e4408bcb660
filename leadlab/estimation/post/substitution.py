"""Elasticities and diversion. At one draw, dP_j = P_j (dv_j - sum over the set of P_k dv_k)."""

import numpy as np
import pandas as pd

from leadlab.arrays import Floats, Ints
from leadlab.compiled import summing_kernel
from leadlab.errors import InputError
from leadlab.estimation.design.columns import numbers
from leadlab.estimation.mixed.predictive import Piece
from leadlab.estimation.post.intervals import Uncertainty
from leadlab.estimation.post.prediction import OUTSIDE, Labels
from leadlab.estimation.post.scene import Scene
from leadlab.limits import require


def elasticities(scene: Scene, column: str, by: str | None, errors: Uncertainty) -> pd.DataFrame:
    change = scene.derivative(column) * numbers(scene.frame, column)[scene.design.order, None]
    if by is None:
        own, to_rivals, to_outside, demand, rivals_demand = _row_responses(scene, change, errors).T
        results = {"own": own / demand, "cross": _ratio(to_rivals, rivals_demand)}
        if scene.design.problem.outside:
            results["total"] = -to_outside / demand
        return errors.table(
            np.column_stack(list(results.values())), pd.Index(list(results), name="elasticity")
        )
    labels = Labels.of(scene, by)
    responses, demand = _label_responses(scene, change, labels, errors)
    index = pd.MultiIndex.from_product(
        [labels.index[: labels.size], labels.index], names=["change_in", "demand_for"]
    )
    return errors.table(_ratio(responses, demand[:, None, :]).reshape(len(demand), -1), index)


def diversion(scene: Scene, column: str | None, by: str | None, errors: Uncertainty) -> pd.DataFrame:
    change = None if column is None else scene.derivative(column)
    if by is None:
        stack = _row_responses(scene, change, errors)
        index = pd.Index(["rivals", OUTSIDE][: 1 + scene.design.problem.outside], name="to")
        return errors.table(_ratio(-stack[:, 1 : 1 + len(index)], stack[:, :1]), index)
    labels = Labels.of(scene, by)
    responses, _ = _label_responses(scene, change, labels, errors)
    ratios = _ratio(-responses, np.diagonal(responses, axis1=1, axis2=2)[:, :, None])
    index = pd.MultiIndex.from_product([labels.index[: labels.size], labels.index], names=["from", "to"])
    others = np.eye(labels.size, len(labels.index)) == 0
    return errors.table(ratios[:, others], index[others.ravel()])


def _ratio(top: Floats, bottom: Floats) -> Floats:
    """NaN where there is no demand to respond."""
    return np.asarray(np.divide(top, bottom, out=np.full(top.shape, np.nan), where=bottom != 0))


def _pushes(piece: Piece, change: Floats | None) -> Floats:
    """P_k dv_k. Without a `change` of the design, utility itself moves by one."""
    return piece.probabilities * (1.0 if change is None else piece.slopes(change))


def _row_responses(scene: Scene, change: Floats | None, errors: Uncertainty) -> Floats:
    """Rows move one at a time. Sums of the own, rival and outside responses, then own and rival demand."""

    def work(piece: Piece) -> Floats:
        p, pushes = piece.probabilities, _pushes(piece, change)
        inside, pushed, own = map(piece.set_totals, (p, pushes, pushes * p))
        rivals = np.diff(piece.starts)[:, None] - 1
        terms = pushed - own, own - pushed * inside, pushed * (inside - 1), inside, rivals * inside
        return np.array([piece.weights @ term.mean(axis=1) for term in terms])

    return errors.totals(scene, work)


def _label_responses(
    scene: Scene, change: Floats | None, labels: Labels, errors: Uncertainty
) -> tuple[Floats, Floats]:
    """How each label's demand (last axis) responds when every row of one label moves, and that demand."""
    require("alternatives", labels.size, repr(labels.index.name))
    if len(labels.index) < 2:
        raise InputError(
            f"{labels.index.name!r} has one level, so nothing can replace it. Group by another column."
        )

    def work(piece: Piece) -> Floats:
        p, result = np.ascontiguousarray(piece.probabilities), np.zeros((labels.size + 1, labels.size))
        _respond(p, _pushes(piece, change), piece.starts, piece.weights, labels.codes[piece.rows], result)
        return result

    stack = errors.totals(scene, work)
    if scene.design.problem.outside:
        stack = np.concatenate([stack, -stack.sum(axis=2, keepdims=True)], axis=2)
        stack[:, -1, -1] += scene.design.problem.weights.sum()
    return stack[:, :-1], stack[:, -1]


@summing_kernel
def _respond(p: Floats, pushes: Floats, starts: Ints, weights: Floats, labels: Ints, result: Floats) -> None:
    """Add the responses to `result` (moved label by responding label), and the demand to its last row."""
    size, draws = result.shape[1], p.shape[1]
    share, push = np.zeros((size, draws)), np.zeros((size, draws))
    present, last_seen = np.zeros(size, np.int64), np.full(size, -1)
    for s in range(len(weights)):
        count = 0
        for row in range(starts[s], starts[s + 1]):
            label = labels[row]
            if last_seen[label] != s:
                last_seen[label], present[count] = s, label
                count += 1
                share[label, :], push[label, :] = 0.0, 0.0
            for r in range(draws):
                share[label, r] += p[row, r]
                push[label, r] += pushes[row, r]
        for moved in present[:count]:
            result[size, moved] += weights[s] * share[moved].sum() / draws
            for other in present[:count]:
                response = 0.0
                for r in range(draws):
                    response += push[moved, r] * ((moved == other) - share[other, r])
                result[moved, other] += weights[s] * response / draws
