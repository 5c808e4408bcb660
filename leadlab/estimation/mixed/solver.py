"""Maximum likelihood with one block of tastes that each person keeps for all of their sets."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from leadlab.arrays import Floats
from leadlab.errors import ConvergenceError, IdentificationError, InputError
from leadlab.estimation.covariance import group_sums
from leadlab.estimation.design.columns import homes
from leadlab.estimation.logit import solve_logit
from leadlab.estimation.mixed.ascent import Ascent, Summit
from leadlab.estimation.mixed.likelihood import Likelihood, Point
from leadlab.estimation.mixed.options import MixedOptions
from leadlab.estimation.mixed.persons import Persons, arrange
from leadlab.estimation.mixed.plan import Plan
from leadlab.estimation.mixed.predictive import Predictive
from leadlab.estimation.mixed.tastes import starting_values, variation
from leadlab.estimation.problem import Factor, GroupValues, Problem, Solution
from leadlab.estimation.results.spreads import theta_names
from leadlab.progress import step
from leadlab.threads import serial_blas

_TOLERANCE = 1e-3  # in standard errors. The step that is left is then taken, which squares it.
_ROUGH = 0.5  # the same, on the few draws that find the neighbourhood
_WORTH_A_NOTE = 0.25  # standard errors


@dataclass(frozen=True, eq=False)
class _Checked:
    """A maximum, and what the finer rule finds there."""

    point: Point
    values: GroupValues
    shifts: Floats  # of the free parameters, in standard errors
    change: float  # of the log-likelihood
    nodes: int  # of the finer rule


def solve_mixed(problem: Problem, options: MixedOptions | None = None) -> Solution:
    options = options or MixedOptions()
    with serial_blas(), step("Fitting the mixed logit") as advance:
        # Only a logit that is solved in full shows separation.
        start = starting_values(problem, solve_logit(replace(problem, blocks=())).theta)
        persons = arrange(problem)
        plan, block = Plan.of(persons, options), persons.tastes.block
        names = list(theta_names(problem.names, problem.blocks))
        ascent = Ascent(names, problem.free, _units(problem, persons), float(problem.weights.mean()), advance)
        summits = _from_every_start(ascent, plan, start, options)
        best = max(summits, key=lambda each: round(each.point.loglik / ascent.weight, 3))
        reached = sum(best.point.loglik - each.point.loglik < 0.01 * ascent.weight for each in summits)
        plan, best, checked = _refine(problem, ascent, plan, best)
    point = checked.point

    def fitted() -> Floats:
        # Sets count as persons here even without a panel, because their own choices are given.
        named = replace(problem, blocks=(replace(block, groups=replace(block.groups, name="person")),))
        return Predictive(named, point.theta, (checked.values,)).probabilities()

    notes = [*_accuracy_note(ascent, plan, checked), *_weights_note(problem, persons)]
    if reached < options.starts:
        notes.append(f"{reached} of {options.starts} starts reached the best maximum, the one reported.")
    diagnostics = {
        "iterations": float(best.steps),
        "last_step": best.distance,
        "nodes": float(plan.size),
        "more_draws_shift": float(checked.shifts.max()),
        "more_draws_loglik": checked.change,
        "starts_at_best": float(reached),
    }
    return Solution(
        point.theta,
        point.information,
        lambda: point.loglik,
        lambda factor: _scores(block.groups, point.scores, factor),
        fitted,
        plan.label,
        diagnostics,
        random=(checked.values,),
        notes=tuple(notes),
        score=point.score,
    )


def _refine(problem: Problem, ascent: Ascent, plan: Plan, summit: Summit) -> tuple[Plan, Summit, _Checked]:
    """Check the maximum on a finer rule, and where the plan allows, double the nodes until the two agree."""
    while True:
        point, finer = _positive(plan.persons, summit), plan.finer()
        _require_signs(problem, plan.persons, point.theta)
        check, values = finer.posterior(point.theta, point.centres, plan.seed)
        shifts, change = _shifts(ascent, point, check), check.loglik - point.loglik
        if not plan.doublings or plan.settled(shifts.max(), change / ascent.weight):
            return plan, summit, _Checked(point, values, shifts, change, finer.rule.size)
        plan = replace(plan, size=2 * plan.size, doublings=plan.doublings - 1)
        refined = plan.likelihood(plan.size)
        better = ascent.climb(refined, refined.at(point.theta, check.centres, recentre=False), _TOLERANCE)
        summit = replace(better, steps=summit.steps + better.steps)


def _accuracy_note(ascent: Ascent, plan: Plan, checked: _Checked) -> Iterator[str]:
    if checked.shifts.max() > _WORTH_A_NOTE:
        remedy = "Raise `draws`." if plan.centred else "Leave `draws` unset for an accurate fit."
        yield (
            f"More accurate integration ({checked.nodes:,} nodes centred on each person) moves "
            f"{ascent.names[ascent.free[checked.shifts.argmax()]]} by about {checked.shifts.max():.2f} "
            f"standard errors and the log-likelihood by {checked.change:+.1f}. {remedy}"
        )


def _weights_note(problem: Problem, persons: Persons) -> Iterator[str]:
    block = persons.tastes.block
    if block.columns and block.groups.name and (problem.weights != 1).any():
        if (persons.set_weights == 1).all():
            yield "Weights are the same for all of a person's sets, so each repeats the whole person."
        else:
            yield "Weights differ among a person's sets, so each repeats its set within that person."


def _units(problem: Problem, persons: Persons) -> Floats:
    columns = np.array([*(variation(problem, k) for k in range(len(problem.names))), 1.0])
    column, dimension, _ = persons.roles[problem.free].T
    return np.where((dimension >= 0) & (persons.tastes.signs[dimension] != 0), 1.0, columns[column])


def _from_every_start(ascent: Ascent, plan: Plan, start: Floats, options: MixedOptions) -> list[Summit]:
    """The first start is the plain logit's. A logit shrinks tastes, so the others mostly enlarge them."""
    tastes, rng = plan.persons.tastes, np.random.default_rng(options.seed)
    likelihood = plan.likelihood(plan.size)
    rough = (
        plan.likelihood(max(64, plan.size // 8)) if plan.size >= 256 and plan.kind != "quadrature" else None
    )
    summits, failures = [], []
    for number in range(options.starts):
        theta = start.copy()
        if number:
            theta[tastes.spreads] *= np.exp(rng.uniform(-1.0, 2.0, len(tastes.spreads)))
            theta[list(tastes.block.columns)] *= rng.uniform(0.5, 3.0, len(tastes.block.columns))
        elif rough is not None:
            # Too few draws can mislead, and then the full rule starts afresh.
            with suppress(ConvergenceError, IdentificationError):
                theta = ascent.climb(rough, rough.at(theta), _ROUGH).point.theta
        try:
            summits.append(_climb_upright(ascent, likelihood, theta))
        except (ConvergenceError, IdentificationError) as failure:
            failures.append(failure)
    if not summits:
        raise failures[0]
    return summits


def _climb_upright(ascent: Ascent, likelihood: Likelihood, theta: Floats) -> Summit:
    """Draws are not symmetric, so each sign of each spread has its own maximum. Look for the positive one."""
    flips = likelihood.persons.tastes.theta_flips
    summit = ascent.climb(likelihood, likelihood.at(theta * flips(theta)), _TOLERANCE)
    theta = summit.point.theta
    if likelihood.centred or (flips(theta) > 0).all():
        return summit
    return ascent.climb(likelihood, likelihood.at(theta * flips(theta)), _TOLERANCE)


def _positive(persons: Persons, summit: Summit) -> Point:
    """A spread that stays negative is the positive one of the mirrored draws, which are just as good."""
    point, theta = summit.point, summit.point.theta + summit.step
    signs = persons.tastes.theta_flips(theta)
    centres = point.centres and point.centres.mirrored(persons.tastes.flips(theta))
    return Point(
        theta * signs, point.loglik, point.scores * signs, point.information * np.outer(signs, signs), centres
    )


def _shifts(ascent: Ascent, point: Point, check: Point) -> Floats:
    """One Newton step on the finer rule, in each parameter's standard errors."""
    values, vectors = ascent.curvature(point)
    inverse = (vectors / np.maximum(values, 1e-3)) @ vectors.T
    score = check.score[ascent.free] / ascent.units / ascent.weight
    return np.asarray(np.abs(inverse @ score) / np.sqrt(np.diag(inverse)))


def _require_signs(problem: Problem, persons: Persons, theta: Floats) -> None:
    """A lognormal of the wrong sign slides towards zero, and its log towards minus infinity."""
    tastes = persons.tastes
    upper = tastes.location(theta) + 3 * np.linalg.norm(tastes.factor(theta), axis=1)
    for d in np.flatnonzero(tastes.signs):
        column = tastes.block.columns[d]
        if upper[d] + np.log(variation(problem, column)) < np.log(1e-3):
            given, other = ("lognormal", "-lognormal")[:: int(tastes.signs[d])]
            raise IdentificationError(
                f"The coefficient of {problem.names[column]!r} is {given!r}, but the data push it to zero "
                f"or to the other sign. Use {other!r} or 'normal'."
            )


def _scores(groups: Factor, scores: Floats, factor: Factor | None) -> Floats:
    if factor is None:
        return scores
    level, astray = homes(groups, factor)
    if len(split := np.unique(groups.codes[astray])):
        units = f"levels of {groups.name}" if groups.name else "choice sets"
        raise InputError(
            f"{len(split):,} of {groups.size:,} {units} (first: {groups.levels[split[0]]}) fall in several "
            f"clusters of {factor.name!r}, but their rows share tastes. Cluster on something coarser."
        )
    return group_sums(scores, replace(factor, codes=level))
