"""Maximum likelihood with one block of tastes that each person keeps for all of their sets."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from leadlab.arrays import Floats
from leadlab.errors import ConvergenceError, IdentificationError, InputError
from leadlab.estimation.covariance import group_sums
from leadlab.estimation.logit import solve_logit
from leadlab.estimation.mixed import rules
from leadlab.estimation.mixed.ascent import Ascent, Summit
from leadlab.estimation.mixed.likelihood import Likelihood, Point
from leadlab.estimation.mixed.options import MixedOptions
from leadlab.estimation.mixed.persons import Persons, arrange
from leadlab.estimation.mixed.predictive import Predictive
from leadlab.estimation.mixed.tastes import starting_values, variation
from leadlab.estimation.problem import Factor, Problem, Solution
from leadlab.estimation.results_spreads import theta_names
from leadlab.progress import step
from leadlab.threads import serial_blas

_TOLERANCE = 1e-3  # in standard errors. The step that is left is then taken, which squares it.
_ROUGH = 0.5  # the same, on the few draws that find the neighbourhood
_CLASSICAL_DRAWS, _ADAPTIVE_DRAWS = 1000, 512
_MOST_DOUBLINGS = {"quadrature": 5, "adaptive": 3}
_WORTH_A_NOTE = 0.25  # standard errors
_LABELS = {
    "halton": "simulated maximum likelihood, {:,} Halton draws",
    "mlhs": "simulated maximum likelihood, {:,} MLHS draws",
    "sobol": "simulated maximum likelihood, {:,} Sobol draws",
    "adaptive": "simulated maximum likelihood, {:,} adaptive Halton draws",
    "quadrature": "maximum likelihood, adaptive quadrature on {:,} nodes",
}


@dataclass(frozen=True, eq=False)
class _Plan:
    """Which rules the fit uses, and which finer one checks it."""

    persons: Persons
    kind: str
    size: int
    doublings: int  # how often the rule may be refined
    seed: int

    @classmethod
    def of(cls, persons: Persons, options: MixedOptions) -> "_Plan":
        kind, dim = options.integration, len(persons.random)
        if kind == "auto":
            kind = (
                "halton"
                if options.draws and persons.tastes.block.columns
                else "quadrature"
                if dim <= 2
                else "adaptive"
            )
            if kind == "quadrature":  # a lone intercept is integrated exactly, whatever `draws` says
                options = replace(options, draws=None)
        if kind == "quadrature" and dim not in rules.QUADRATURE_NODES:
            raise InputError(
                f"Quadrature serves at most {max(rules.QUADRATURE_NODES)} random coefficients, and there are {dim}. "
                "Use integration='adaptive'."
            )
        usual = {"quadrature": rules.QUADRATURE_NODES.get(dim, 0), "adaptive": _ADAPTIVE_DRAWS}
        doublings = 0 if options.draws else _MOST_DOUBLINGS.get(kind, 0)
        return cls(persons, kind, options.draws or usual.get(kind, _CLASSICAL_DRAWS), doublings, options.seed)

    @property
    def centred(self) -> bool:
        return self.kind in _MOST_DOUBLINGS

    def likelihood(self, size: int) -> Likelihood:
        dim = len(self.persons.random)
        rule: rules.Rule
        if self.kind == "quadrature":
            rule = rules.quadrature(dim, size)
        elif self.kind in ("halton", "adaptive"):
            rule = rules.halton(dim, size)
        else:
            rule = rules.rotated(self.kind, dim, size, self.persons.size, self.seed)
        return Likelihood(self.persons, rule, self.centred)

    def finer(self) -> Likelihood:
        """Twice the nodes, centred. Classical draws in one or two dimensions are checked by quadrature."""
        dim = len(self.persons.random)
        if self.centred:
            return self.likelihood(2 * self.size)
        if dim <= 2:
            return replace(self, kind="quadrature").likelihood(128 if dim == 1 else max(512, self.size))
        return replace(self, kind="adaptive").likelihood(2 * self.size)

    def settled(self, shift: float, change: float) -> bool:
        if self.kind == "adaptive":
            return shift < 0.1
        return max(shift, abs(change) / 2) < (1e-3 if len(self.persons.random) == 1 else 0.02)


def solve_mixed(problem: Problem, options: MixedOptions | None = None) -> Solution:
    options = options or MixedOptions()
    with serial_blas(), step("Fitting the mixed logit") as advance:
        persons = arrange(problem)
        plan, tastes = _Plan.of(persons, options), persons.tastes
        names = list(theta_names(problem.names, problem.blocks))
        ascent = Ascent(names, problem.free, _units(problem, persons), float(problem.weights.mean()), advance)
        start = starting_values(problem, solve_logit(replace(problem, blocks=()), 0.1).theta)
        summits = _from_every_start(ascent, plan, start, options)
        summit = max(summits, key=lambda each: round(each.point.loglik / ascent.weight, 3))
        reached = sum(summit.point.loglik - each.point.loglik < 0.01 * ascent.weight for each in summits)

        while True:
            point = _positive(persons, summit)
            _require_signs(problem, persons, point.theta)
            finer = plan.finer()
            check, values = finer.posterior(point.theta, point.centres, options.seed)
            shifts = _shifts(ascent, point, check)
            change = check.loglik - point.loglik
            if not plan.doublings or plan.settled(shifts.max(), change / ascent.weight):
                break
            plan = replace(plan, size=2 * plan.size, doublings=plan.doublings - 1)
            better = ascent.climb(finer, finer.at(point.theta, check.centres, recentre=False), _TOLERANCE)
            summit = replace(better, steps=summit.steps + better.steps)
        named = replace(
            tastes.block, groups=replace(tastes.block.groups, name="person")
        )  # even without a panel
        fitted = Predictive(replace(problem, blocks=(named,)), point.theta, (values,)).probabilities()

    notes = []
    if shifts.max() > _WORTH_A_NOTE:
        remedy = (
            "Raise `draws`."
            if plan.centred
            else "Leave `draws` unset to have them placed and counted for you."
        )
        notes.append(
            f"More accurate integration ({finer.rule.size:,} nodes centred on each person) moves "
            f"{names[problem.free[shifts.argmax()]]} by about {shifts.max():.2f} standard errors and the "
            f"log-likelihood by {change:+.1f}. {remedy}"
        )
    if reached < options.starts:
        notes.append(
            f"{reached} of {options.starts} starts reached the best maximum, which is the one reported."
        )
    if tastes.block.columns and tastes.block.groups.name and (problem.weights != 1).any():
        notes.append(
            "Weights are the same for all of a person's sets, so each repeats the whole person."
            if (persons.set_weights == 1).all()
            else "Weights differ among a person's sets, so each repeats its set within that person."
        )
    diagnostics = {
        "iterations": float(summit.steps),
        "last_step": summit.distance,
        "nodes": float(plan.size),
        "more_draws_shift": float(shifts.max()),
        "more_draws_loglik": change,
        "starts_at_best": float(reached),
    }
    return Solution(
        point.theta,
        point.information,
        lambda: point.loglik,
        lambda factor: _scores(tastes.block.groups, point.scores, factor),
        fitted,
        _LABELS[plan.kind].format(plan.size),
        diagnostics,
        random=(values,),
        notes=tuple(notes),
    )


def _units(problem: Problem, persons: Persons) -> Floats:
    columns = np.array([*(variation(problem, k) for k in range(len(problem.names))), 1.0])
    column, dimension, _ = persons.roles[problem.free].T
    return np.where((dimension >= 0) & (persons.tastes.signs[dimension] != 0), 1.0, columns[column])


def _from_every_start(ascent: Ascent, plan: _Plan, start: Floats, options: MixedOptions) -> list[Summit]:
    """The first start is the plain logit's. The others rescale its tastes at random, mostly upwards: a logit shrinks them."""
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
    centres = point.centres and replace(
        point.centres, modes=point.centres.modes * persons.tastes.flips(theta)
    )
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
                f"The coefficient of {problem.names[column]!r} is {given!r}, but the data push it to zero or to "
                f"the other sign. Use {other!r} or 'normal'."
            )


def _scores(groups: Factor, scores: Floats, factor: Factor | None) -> Floats:
    if factor is None:
        return scores
    level = np.zeros(groups.size, np.int32)
    level[groups.codes] = factor.codes
    if len(split := np.unique(groups.codes[level[groups.codes] != factor.codes])):
        raise InputError(
            f"{len(split):,} of {groups.size:,} {f'levels of {groups.name}' if groups.name else 'choice sets'} "
            f"(first: {groups.levels[split[0]]}) fall in several clusters of {factor.name!r}, but their rows share "
            "their tastes. Cluster on them, or on something coarser."
        )
    return group_sums(scores, replace(factor, codes=level))
