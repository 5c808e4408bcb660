"""What a design cannot identify, by name.

The logit solver notices a flat or unbounded likelihood at no extra cost, so the common path runs only
`check_identified`. `explain_failure` works out the cause once a solver has stopped.
"""

from collections.abc import Sequence

import numpy as np

from leadlab.arrays import Bools, Floats
from leadlab.errors import IdentificationError
from leadlab.estimation.covariance import Errors
from leadlab.estimation.design.columns import first_few, nested, set_factor
from leadlab.estimation.design.terms import INTERCEPT
from leadlab.estimation.problem import Factor, Problem

LEAST_CLUSTERS = 5
FEW_CLUSTERS = 30
_FEW_SETS_PER_EFFECT = 20


def constant_within_sets(problem: Problem, x: Floats) -> Bools:
    """Which columns of `x` never differ between the rows of a set."""
    constant = np.ones(x.shape[1], dtype=bool)
    for stop in (1000, len(x)):  # the first rows settle most columns
        same_set = np.diff(problem.set_of_row[:stop]) == 0
        for j in np.flatnonzero(constant):
            column = x[:stop, j]
            constant[j] = not (np.abs(np.diff(column)) > 1e-14 * np.abs(column[1:]))[same_set].any()
    return constant


def redundant_columns(gram: Floats, sizes: Floats | None = None) -> dict[int, list[int]]:
    """Columns that earlier ones reproduce, each with those that do. `sizes` are the raw sums of squares."""
    scale = np.sqrt(np.maximum(np.diag(gram) if sizes is None else sizes, 1e-300))
    swept = gram / np.outer(scale, scale)
    kept: list[int] = []
    redundant = {}
    for j in range(len(gram)):
        if swept[j, j] < 1e-10:
            redundant[j] = [k for k in kept if abs(swept[k, j]) > 1e-4]
            continue
        row = swept[j, j:] / swept[j, j]
        swept[:, j:] -= np.outer(swept[:, j], row)
        swept[j, j:] = row
        kept.append(j)
    return redundant


def check_identified(problem: Problem, errors: Errors) -> tuple[str, ...]:
    """Refuse what is plainly not identified, before any solver runs. Returns cautions for the fit's notes."""
    if problem.outside and len(np.unique(problem.choice >= 0)) == 1:
        what = (
            "Every choice set has a chosen row, so the outside option is never taken. Pass outside=False."
            if problem.choice[0] >= 0
            else "No row is ever chosen, so there is nothing to fit. Check the outcome column."
        )
        raise IdentificationError(what)
    if not problem.outside:
        _check_within_sets(problem)
    cautions = []
    if errors.kind != "cluster" and (problem.weights % 1).any():
        cautions.append(
            "Weights count as repeats of a set. If they are sampling weights, pass cluster= (the situation "
            "or person), whose errors do not depend on their scale."
        )
    return (
        *_check_groups(problem),
        *(check_clusters(errors.clusters, problem.weights[problem.set_of_row]) if errors.clusters else ()),
        *cautions,
    )


def _check_within_sets(problem: Problem) -> None:
    if len(problem.x) == problem.n_sets:
        raise IdentificationError(
            "Every choice set has a single row. Check the situation column, or pass outside=True for a "
            "binary logit."
        )
    constant = constant_within_sets(problem, problem.x[:, : len(problem.names) - problem.held])
    if constant.any():
        names = first_few((repr(problem.names[j]) for j in np.flatnonzero(constant)), 20)
        raise IdentificationError(
            f"Constant within every choice set: {names}. Such a column cannot affect the choice. "
            "Drop it, or interact it with a column that varies within sets."
        )
    for factor in (*problem.absorbed, *(block.groups for block in problem.blocks if not block.columns)):
        if nested(set_factor(problem), factor):
            raise IdentificationError(
                f"{factor.name!r} is constant within every choice set, so its effects cancel. Remove it from "
                "effects= and absorb=, or pass outside=True if choosing nothing is an option."
            )


def _check_groups(problem: Problem) -> list[str]:
    for block in problem.blocks:
        groups = block.groups
        if groups.size < 2:
            raise IdentificationError(
                f"{groups.name!r} has one level, which cannot show a spread. Remove it."
            )
        if block.columns:
            continue
        if groups.size == len(problem.x) == problem.n_sets and problem.weights.max() <= 1:
            raise IdentificationError(
                f"Each level of {groups.name!r} has one row, so its effects cannot be told from the logit's "
                "own noise. Remove it from effects=."
            )
        for factor in problem.absorbed:
            if nested(factor, groups):
                raise IdentificationError(
                    f"The fixed effects of {factor.name!r} absorb the random effects of {groups.name!r}. "
                    "Keep one."
                )
    notes = []
    for factor in problem.absorbed:
        sets = np.median(np.bincount(factor.codes, problem.weights[problem.set_of_row]))
        if sets < _FEW_SETS_PER_EFFECT:
            notes.append(
                f"The median level of {factor.name} has only {sets:g} rows. Fixed effects fitted on so few "
                f"bias the coefficients away from zero; effects=[{factor.name!r}] integrates them out "
                "instead."
            )
    return notes


def check_clusters(clusters: Sequence[Factor], weights: Floats) -> list[str]:
    """Refuse very few clusters, and caution about few. `weights` are by row."""
    notes = []
    for factor in clusters:
        if factor.size < LEAST_CLUSTERS:
            raise IdentificationError(
                f"{factor.name!r} has only {factor.size} clusters, too few to estimate a variance (the least "
                f"is {LEAST_CLUSTERS}). Cluster at a finer level, or leave out cluster=."
            )
        sizes = np.bincount(factor.codes, weights)
        effective = sizes.sum() ** 2 / (sizes @ sizes)
        if effective < FEW_CLUSTERS - 0.5:
            unequal = f", as unequal as {effective:.0f} equal ones" if effective < 0.8 * factor.size else ""
            notes.append(
                f"Few clusters: {factor.name} has {factor.size:,}{unequal}. Intervals use t with "
                f"{min(each.size for each in clusters) - 1} degrees of freedom and may still be too narrow."
            )
    return notes


def explain_failure(problem: Problem) -> None:
    """Raise the exact cause if columns are collinear or one separates the choices. Otherwise return."""
    names = problem.names[: len(problem.names) - problem.held]
    x = problem.x[:, : len(names)].astype(np.float64, copy=False)
    inside = problem.choice >= 0
    winners = np.where(inside[:, None], x[problem.choice], 0.0)
    margins = winners[problem.set_of_row] - x  # the chosen option's advantage over each rival
    if problem.outside:
        margins = np.vstack([margins, winners[inside]])
    for j, others in redundant_columns(margins.T @ margins).items():
        cause = (
            f"is collinear with {first_few((repr(names[k]) for k in others), 20)}"
            if others
            else "is zero in every row"
        )
        within = "" if problem.outside else " within choice sets"
        remedy = ", or center() it if it varies little" if [names[k] for k in others] == [INTERCEPT] else ""
        raise IdentificationError(f"Column {names[j]!r} {cause}{within}. Drop it{remedy}.") from None
    for name, margin in zip(names, margins.T, strict=True):
        if margin.min() >= 0 or margin.max() <= 0:
            side, sign = ("lower", "plus") if margin.min() >= 0 else ("higher", "minus")
            raise IdentificationError(
                f"Separation by {name!r}: it differs in {np.count_nonzero(margin):,} comparisons, and the "
                f"chosen option never has the {side} value, so its coefficient is {sign} infinity. Drop the "
                "term, or merge that level with another."
            ) from None
