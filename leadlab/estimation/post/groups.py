"""Each person's coefficients and each group's effect."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from leadlab.arrays import Floats
from leadlab.errors import InputError, unknown
from leadlab.estimation.mixed.predictive import moved
from leadlab.estimation.mixed.tastes import tastes_of
from leadlab.estimation.post.intervals import NUDGE, Uncertainty, std_errors
from leadlab.estimation.problem import GroupValues

if TYPE_CHECKING:
    from leadlab.estimation.results.choice import ChoiceFit

_GROUPS_AT_ONCE = 1024


def person_coefficients(fit: "ChoiceFit", level: float | None) -> pd.DataFrame:
    if not fit.blocks or not fit.blocks[0].columns:
        raise InputError("This fit has no random coefficients. Refit with random=, or see group_effects().")
    block = fit.blocks[0]
    people = block.groups.levels.rename(block.groups.name)
    if not block.groups.name:
        people = people.rename("set") if fit.data is None else fit.design().sets
    terms = np.tile([fit.columns[column] for column in block.columns], len(people))
    index = pd.MultiIndex.from_frame(people.repeat(block.dim).to_frame(index=False).assign(term=terms))
    return _posterior(fit, 0, index, level)


def group_effects(fit: "ChoiceFit", name: str | None, level: float | None) -> pd.DataFrame:
    random = {
        block.groups.name: b for b, block in enumerate(fit.blocks[: len(fit.random)]) if not block.columns
    }
    fixed = [factor.name for factor in fit.absorbed_factors]
    names = [*random, *fixed]
    if not names:
        raise InputError("This fit has no group effects. Refit with effects= or absorb=.")
    if name is None and len(names) > 1:
        raise InputError(f"This fit has effects for {names}. Name one.")
    name = name or names[0]
    if name in random:
        return _posterior(fit, random[name], fit.blocks[random[name]].groups.levels.rename(name), level)
    if name not in fixed:
        raise unknown("effect", name, names)
    return _fixed(fit, fixed.index(name), level)


def _posterior(fit: "ChoiceFit", b: int, index: pd.Index, level: float | None) -> pd.DataFrame:
    """Errors add the estimates' to the posterior's. Intervals are normal before the link, to keep signs."""
    tastes, values = tastes_of(fit.blocks, len(fit.columns))[b], fit.random[b]
    errors = Uncertainty.of(fit, level, fixed_effects=False)
    parts = []
    for first in range(0, len(values.mean), _GROUPS_AT_ONCE):
        own = slice(first, first + _GROUPS_AT_ONCE)
        away = values.draws[:, own] - values.draws[:, own].mean(axis=0, dtype=float)
        some = GroupValues(
            values.mean[own], values.mean[own] + away, values.response[own], values.stretch[own]
        )
        means: list[Floats] = []
        for step in (0 * fit.theta, *(NUDGE * errors.steps)):
            before = tastes.index(fit.theta + step, moved(some, slice(None), step))
            both = np.array([tastes.link(before)[0], before])
            if not means:
                variance = both.var(axis=1)
            means.append(both.mean(axis=1))
        parts.append([*means[0], *np.sqrt(std_errors(np.array(means)) ** 2 + variance)])
    estimate, centre, error, width = np.concatenate(parts, axis=1)
    table = errors.frame(estimate.ravel(), error.ravel(), index)
    if level is not None:
        for column, side in (("ci_low", np.minimum), ("ci_high", np.maximum)):
            ends = [tastes.link(centre + sign * errors.reach * width)[0] for sign in (-1, 1)]
            table[column] = side(*ends).ravel()
    return table


def _fixed(fit: "ChoiceFit", b: int, level: float | None) -> pd.DataFrame:
    """Only sums are identified. Each factor averages zero, but the first holds the level if there is one."""
    errors = Uncertainty.of(fit, level)
    stacks: list[Floats] = []
    for k, values in enumerate(fit.absorbed):
        stack = np.vstack([values.mean.T, errors.steps @ values.response[:, 0].T, *errors.shifts[k : k + 1]])
        centre = stack[:, np.isfinite(stack[0])].mean(axis=1, keepdims=True)
        stacks.append(stack - centre)
        if fit.specification.outside:
            stacks[0] += centre
    estimate, factor = stacks[b][0], fit.absorbed_factors[b]
    error = np.where(np.isfinite(estimate), np.linalg.norm(stacks[b][1:], axis=0), np.nan)
    return errors.frame(estimate, error, factor.levels.rename(factor.name))
