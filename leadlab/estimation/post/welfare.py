"""Utility in units of money: willingness to pay and consumer surplus."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from leadlab.arrays import Floats
from leadlab.errors import InputError
from leadlab.estimation.design.columns import as_text, distinct, numbers
from leadlab.estimation.mixed.predictive import Piece, population
from leadlab.estimation.mixed.tastes import fixed_part, tastes_of
from leadlab.estimation.post.intervals import Uncertainty
from leadlab.estimation.post.scene import Scene

_QUANTILES = {"p10": 0.1, "median": 0.5, "p90": 0.9}
_QUANTILE_DRAWS = 8192
_CLEAR_OF_ZERO = 0.2  # of the mean. Nearer, a normal price coefficient has no stable reciprocal.


def willingness_to_pay(scene: Scene, attributes: Sequence[str], price: str, reach: float) -> pd.DataFrame:
    fit, weights = scene.fit, scene.row_weights / scene.row_weights.sum()
    cost = -weights @ scene.derivative(price)
    uses = fit.encoder.uses.values()
    attributes = attributes or [name for name in fit.encoder.columns if name != price and (name,) in uses]
    changes = {
        label: change for name in attributes for label, change in _changes(scene, name, weights).items()
    }
    if not changes:
        raise InputError(f"The formula has no attribute to value besides {price!r}. Add one, or name it.")
    gains, columns = np.array(list(changes.values())), len(fit.columns)
    means, covariance = fit.params.to_numpy()[:columns], fit.covariance.to_numpy()[:columns, :columns]
    gain, money = gains @ means, float(cost @ means)
    _require_dislike(money, price)
    ratio = gain / money
    slopes = (gains - ratio[:, None] * cost) / money
    table = pd.DataFrame({"estimate": ratio}, pd.Index(list(changes), name="attribute"))
    if not np.isnan(reach):
        # Fieller's interval: the w at which gain - w * money is within `reach` standard errors of zero.
        variance = np.einsum("ak,kl,al->a", slopes, covariance, slopes)
        clear = 1 - reach**2 * (cost @ covariance @ cost) / money**2
        lean = -(reach**2) * (slopes @ covariance @ cost) / money
        table["std_error"], table["ci_low"], table["ci_high"] = np.sqrt(variance), -np.inf, np.inf
        if clear > 0:
            half = np.sqrt(lean**2 + clear * reach**2 * variance)
            table["ci_low"], table["ci_high"] = ratio + (lean - half) / clear, ratio + (lean + half) / clear
    if tastes := [each for each in tastes_of(fit.blocks, columns) if each.block.columns]:
        coefficients = np.tile(fixed_part(tastes, fit.theta, columns), (_QUANTILE_DRAWS, 1))
        for each in tastes:
            u = population(each.block.dim, _QUANTILE_DRAWS)
            coefficients[:, list(each.block.columns)] = each.coefficients(fit.theta, u)
        own = coefficients @ gains.T / (coefficients @ cost)[:, None]
        table[list(_QUANTILES)] = np.quantile(own, list(_QUANTILES.values()), axis=0).T
    return table


def _changes(scene: Scene, name: str, weights: Floats) -> dict[str, Floats]:
    """The average change of the design: for each level against the reference, or for one more unit."""
    if scene.is_category(name):
        levels = next(f.levels for f in scene.fit.encoder.features if f.levels and f.columns == (name,))
        # A column that is also used as a number must keep its type.
        values = distinct(scene.frame, name)[1]
        spelt = dict(zip(as_text(values), values, strict=True))
        reference, *others = (weights @ scene.x_with(name, spelt.get(level, level)) for level in levels)
        return {f"{name}[{level}]": x - reference for level, x in zip(levels[1:], others, strict=True)}
    if set(np.unique(numbers(scene.frame, name))) == {0, 1}:
        return {name: weights @ (scene.x_with(name, 1.0) - scene.x_with(name, 0.0))}
    return {name: weights @ scene.derivative(name)}


def _require_dislike(money: float, price: str) -> None:
    if not money > 0:
        raise InputError(
            f"On average utility does not fall with {price!r} (its slope is {-money:.3g}), so it cannot "
            "be put in money. Name the price column, or instrument it with `endogenous`."
        )


def consumer_surplus(scene: Scene, baseline: Scene | None, price: str, errors: Uncertainty) -> pd.DataFrame:
    scenes = [scene] if baseline is None else [scene, baseline]
    if baseline is not None and not baseline.design.sets.equals(scene.design.sets):
        raise InputError(
            f"The data and the baseline hold different choice sets ({len(scene.design.sets):,} and "
            f"{len(baseline.design.sets):,}). Keep the same sets, and change their rows."
        )
    draws = max(each.predictive.count for each in scenes)
    predictives = [replace(each.predictive, least_draws=draws) for each in scenes]
    costs = [-each.derivative(price) for each in scenes]
    normal = any(
        name == "normal" and costs[0][:, column].any()
        for block in scene.fit.blocks
        for column, name in zip(block.columns, block.distributions, strict=True)
    )

    def sums(here: Piece) -> Floats:
        pieces = [replace(here, whole=each) for each in predictives]
        money = np.mean([_marginal_utility(*pair) for pair in zip(pieces, costs, strict=True)], axis=0)
        gain = pieces[0].logsums - (pieces[1].logsums if baseline else 0.0)
        unclear = money <= (_CLEAR_OF_ZERO * money.mean(axis=1, keepdims=True).clip(0) if normal else 0.0)
        terms = gain / np.where(unclear, 1.0, money), gain, money, unclear
        return np.array([here.weights @ term.mean(axis=1) for term in terms])

    own, gain, money, unclear = errors.totals(scene, sums).T
    weight = scene.design.problem.weights.sum()
    _require_dislike(money[0] / weight, price)
    per_set = gain / money if unclear[0] else own / weight
    table = errors.table(np.outer(per_set, [1, weight]), pd.Index(["per_set", "total"], name="surplus"))
    return table.assign(price_coefficient="average" if unclear[0] else "own")


def _marginal_utility(piece: Piece, cost: Floats) -> Floats:
    """Of money, sets by draws. Where it differs among a set's rows, they count by their probabilities."""
    p = piece.probabilities + 1e-300
    return np.asarray(piece.set_totals(p * piece.slopes(cost)) / piece.set_totals(p))
