"""Newton's method on Monte Carlo scores, stopped by its own Monte Carlo error."""

import numpy as np

from leadlab import progress
from leadlab.arrays import Floats
from leadlab.errors import ConvergenceError
from leadlab.estimation.design.terms import INTERCEPT
from leadlab.estimation.integrated.merging import solve_merged
from leadlab.estimation.integrated.model import Model, latent_of
from leadlab.estimation.integrated.newton import Newton, newton_step
from leadlab.estimation.integrated.sampler import Sampler
from leadlab.estimation.integrated.solution import solution_of
from leadlab.estimation.logit import solve_logit
from leadlab.estimation.mixed.tastes import starting_values
from leadlab.estimation.problem import GroupValues, Problem, Solution
from leadlab.estimation.results.spreads import theta_names
from leadlab.estimation.spectrum import Spectrum
from leadlab.threads import serial_blas

TOLERANCE = 0.05  # Monte Carlo error of every estimate, in standard errors
_WORST_TOLERANCE = 0.25  # accepted, with a note, once the sweeps run out
_LEAST_SWEEPS = 128
_LEAST_CURVATURES, _MOST_CURVATURES = 6, 400
_MOST_SWEEPS = 20_000
_MOST_MOVES = 80


def solve_integrated(problem: Problem, seed: int = 0, tolerance: float = TOLERANCE) -> Solution:
    """Maximum likelihood with every random block integrated out. A seed fixes the result."""
    with serial_blas():
        return solve_merged(problem, lambda merged: _solve(merged, seed, tolerance))


def _solve(problem: Problem, seed: int, tolerance: float) -> Solution:
    model, (coefficients, effects, notes) = Model(problem), _warm_start(problem)
    theta = starting_values(problem, coefficients)
    for block in model.blocks:
        if block.exact:
            theta[block.tastes.spreads] = 1.0
            if problem.outside and INTERCEPT in problem.names:  # so that the mean odds stay the plain logit's
                theta[problem.names.index(INTERCEPT)] -= 0.5
    latent = np.concatenate([np.zeros(model.absorbed.start), latent_of(effects)])
    sampler = Sampler(model, theta, latent, seed)
    newton = _climb(sampler, tolerance)
    noise = float(newton.noise.max())
    if noise > tolerance:
        name = _name(problem, int(np.argmax(newton.noise)))
        notes += (
            f"These data say little about {name}: its Monte Carlo error is {noise:.2f} standard errors.",
        )
    diagnostics = {
        "iterations": float(sampler.moves),
        "sweeps": float(sampler.all_sweeps),
        "last_step": float(newton.distance.max()),
        "monte_carlo_error": noise,
    }
    return solution_of(sampler, newton, effects, seed, diagnostics, notes)


def _warm_start(problem: Problem) -> tuple[Floats, tuple[GroupValues, ...], tuple[str, ...]]:
    """The plain logit, solved in full so that it shows separation, less its values for every row."""
    plain = solve_logit(problem)
    return plain.theta, plain.absorbed, plain.notes


def _climb(sampler: Sampler, tolerance: float) -> Newton:
    """Move theta until the next step is short, then draw there until that step is precise."""
    problem, patience, reach = sampler.model.problem, sampler.patience, _reach(sampler.model, sampler.theta)
    # Past this many sweeps the tolerance widens, so that one weak parameter cannot hold up the rest for long.
    ample = max(1_500, 1e8 / len(problem.x)) * (TOLERANCE / tolerance) ** 2
    sweeps, curvatures, near_moves = 8 * patience, 2, 0

    def enough(newton: Newton, error: float) -> int:
        """The curvatures that give each variance this relative error."""
        return int(min(np.ceil((newton.roughness / error) ** 2), _MOST_CURVATURES))

    with progress.step("Integrating out the effects") as advance:
        while True:
            sampler.run(sweeps, curvatures)
            advance()
            newton = newton_step(sampler.tallies, sampler.path)
            noise, drawn = newton.noise.max(), sampler.sweeps
            allowed = min(tolerance * max(1.0, drawn / ample), _WORST_TOLERANCE)
            lacking = max(_LEAST_CURVATURES, enough(newton, 1.4 * allowed)) - newton.curvatures
            settled = sampler.path_sweeps >= 32 * patience and sampler.effects_distance < 0.3
            # A step that is mostly noise calls for more draws instead.
            clear = (newton.distance > np.maximum(_near(newton, sampler), 2.5 * newton.noise)).any()
            if clear or not settled:
                if sampler.moves == _MOST_MOVES:
                    raise _failure(problem, newton, sampler)
                far = newton.distance.max() > 4
                sampler.move(_limited(newton, sampler, reach), far)
                near_moves += not far
                sweeps = (8 if far else 32 * min(near_moves, 12)) * patience
                curvatures = 2 if far else int(np.clip(enough(newton, 0.1), 4, sweeps // 6))
            elif newton.trusted and drawn >= _LEAST_SWEEPS and noise <= allowed and lacking <= 0:
                return newton
            elif drawn < max(_MOST_SWEEPS, 5 * ample):
                wanted = max(drawn * ((noise / allowed) ** 2 - 1), 2 * lacking)
                sweeps = int(max(24, _LEAST_SWEEPS - drawn, min(wanted, drawn)))
                curvatures = min(max(lacking, 0), sweeps // 2)
            else:
                raise _failure(problem, newton, sampler)


def _near(newton: Newton, sampler: Sampler) -> Floats:
    """The last steps that need no new draws, in standard errors.

    Errors grow with a spread, so it must hardly change.
    """
    problem = sampler.model.problem
    changes = (problem.free >= len(problem.names)) & (np.abs(newton.step) > 0.03 * np.abs(sampler.theta))[
        problem.free
    ]
    return np.where(changes, 0.25, 0.5)


def _reach(model: Model, start: Floats) -> Floats:
    """The least that one step may move each parameter. The likelihood is far from quadratic in these."""
    reach = np.full(len(start), np.inf)
    for block in model.blocks:
        tastes = block.tastes
        reach[tastes.spreads] = (
            0.5 * np.linalg.norm(tastes.factor(start), axis=1)[[i for i, _ in tastes.block.entries]]
        )
        reach[tastes.positions[np.flatnonzero(tastes.signs)]] = 0.5
    return reach


def _limited(newton: Newton, sampler: Sampler, reach: Floats) -> Floats:
    problem, step = sampler.model.problem, newton.step
    if not sampler.moves:
        # The plain logit's coefficients are so far off that they would send the spreads the wrong way.
        own, step = problem.free[problem.free < len(problem.names)], np.zeros(len(step))
        step[own] = Spectrum.of(newton.information[np.ix_(own, own)]).uphill(
            newton.information[own] @ newton.step
        )
    growing = np.where(np.arange(len(step)) >= len(problem.names), 0.5 * np.abs(sampler.theta), 0.0)
    utility_change = np.sqrt(
        abs(step @ newton.information @ step) / problem.weights[problem.choice >= 0].sum()
    )
    return np.asarray(step / max(1.0, np.max(np.abs(step) / np.maximum(reach, growing)), utility_change))


def _name(problem: Problem, free: int) -> str:
    return theta_names(problem.names, problem.blocks)[int(problem.free[free])]


def _failure(problem: Problem, newton: Newton, sampler: Sampler) -> ConvergenceError:
    worst = int(np.argmax(newton.distance + newton.noise))
    return ConvergenceError(
        f"The integrated likelihood did not settle in {sampler.all_sweeps:,} sweeps: {_name(problem, worst)} "
        f"is {newton.distance[worst]:.2g} standard errors from the maximum, with Monte Carlo error "
        f"{newton.noise[worst]:.2g}. These data say too little about it. Simplify the model, or add data."
    )
