"""The conditional logit by Newton's method, with any fixed effects profiled out."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import NoReturn

import numpy as np
from scipy import linalg

from leadlab.arrays import Bools, Floats, Ints
from leadlab.compiled import kernel
from leadlab.data_schemas.gathering import taken
from leadlab.errors import ConvergenceError, IdentificationError
from leadlab.estimation.cells import Cells
from leadlab.estimation.curvature import Curvature
from leadlab.estimation.design.terms import INTERCEPT
from leadlab.estimation.problem import Factor, GroupValues, Problem, RandomBlock, Solution
from leadlab.estimation.spectrum import Spectrum
from leadlab.threads import serial_blas, spread

_MOST_STEPS = 200
_TOLERANCE = 1e-6  # the Newton step's length, in standard errors
_CERTAIN = 25.0  # stands in for the infinite effect of a level that is always chosen


@kernel
def _normalise(values: Floats, starts: Ints, choice: Ints, weights: Floats, outside: bool) -> float:
    loglik = 0.0
    for s in range(len(choice)):
        first, last = np.uint64(starts[s]), np.uint64(starts[s + 1])
        top, chosen = 0.0 if outside else -np.inf, values[choice[s]] if choice[s] >= 0 else 0.0
        for row in range(first, last):
            top = max(top, values[row])
        total = np.exp(-top) if outside else 0.0
        for row in range(first, last):
            values[row] = np.exp(values[row] - top)
            total += values[row]
        for row in range(first, last):
            values[row] /= total
        loglik += weights[s] * (chosen - top - np.log(total))
    return loglik


def normalise(problem: Problem, values: Floats) -> float:
    """Turn each row's utility into its probability, in place. Returns the log-likelihood."""
    return _normalise(values, problem.starts, problem.choice, problem.weights, problem.outside)


@dataclass(frozen=True, eq=False)
class Point:
    theta: Floats
    effects: Floats  # one per cell
    p: Floats
    loglik: float
    score: Floats  # of theta, at fixed effects
    cell_score: Floats


class Ascent:
    """Newton's method on the rows that can be chosen. A subclass may add parameters after the columns."""

    def __init__(self, whole: Problem) -> None:
        self.whole = whole
        inside = whole.choice >= 0
        self.sold = [
            np.bincount(factor.codes[whole.choice[inside]], whole.weights[inside], factor.size).astype(float)
            for factor in whole.absorbed
        ]
        self.kept = np.ones(len(whole.x), bool)
        for factor, sold in zip(whole.absorbed, self.sold, strict=True):
            self.kept &= sold.all() or taken(sold > 0, factor.codes)
        self.problem = whole if self.kept.all() else _keep_rows(whole, self.kept)
        self.cells = Cells.of(self.problem, [RandomBlock(factor) for factor in self.problem.absorbed])
        self.columns = len(whole.names)
        self.free: Ints = np.arange(self.columns - whole.held)
        self.moves = np.zeros((self.cells.size, self.columns))
        self.always: list[Bools] = []
        self.steps = 0
        self.distance = np.inf

    def at(self, theta: Floats, effects: Floats) -> Point:
        return self.evaluate(theta, effects, lambda rows, piece, values: normalise(piece, values))

    def evaluate(
        self, theta: Floats, effects: Floats, fill: Callable[[slice, Problem, Floats], float]
    ) -> Point:
        """`fill` turns a piece's utilities into probabilities, and returns its log-likelihood."""
        p = np.empty(len(self.problem.x))

        def sums(rows: slice, piece: Problem) -> tuple[float, Floats, Floats]:
            self.cells.to_rows(effects, piece.index(theta[: self.columns], p[rows]), rows.start)
            loglik, residuals = fill(rows, piece, p[rows]), piece.residuals(p[rows])
            return loglik, piece.column_totals(residuals), self.cells.totals(residuals, rows.start)

        loglik, score, cell_score = zip(*spread(lambda each: sums(*each), self.problem.pieces), strict=True)
        return Point(theta, effects, p, sum(loglik), reduce(np.add, score), reduce(np.add, cell_score))

    def start(self) -> Point:
        """Effects, or else an intercept, that give about the right number of choices."""
        problem = self.problem
        theta, effects = np.zeros(self.columns), np.zeros(self.cells.size)
        chosen = problem.weights[problem.choice >= 0].sum()
        offered = problem.weights @ np.diff(problem.starts)
        level = np.log(max(chosen, 0.5) / offered) if problem.outside else 0.0
        if INTERCEPT in problem.names and not problem.absorbed:
            theta[problem.names.index(INTERCEPT)] = level
        self.always = spread(lambda b: _always_chosen(problem, b, self.sold[b]), range(len(self.sold)))
        if self.sold:
            expected = self.cells.totals(problem.weights[problem.set_of_row]) * chosen / offered
            effects = np.log((np.concatenate(self.sold) + 1) / (expected + 1))
            effects[self.cells.part(0)] += level
            effects[np.concatenate(self.always)] = _CERTAIN
        return self.at(theta, effects)

    def pull(self, point: Point, curvature: Curvature) -> Floats:
        """How far the effects' first-order conditions fall as theta moves, with the effects on `moves`."""
        return curvature.cross(self.moves, self.columns)

    def information(self, point: Point, curvature: Curvature) -> Floats:
        return curvature.gram(self.moves, self.columns)

    def newton_step(self, point: Point, tolerance: float) -> tuple[Floats, Floats, Floats]:
        """The steps of theta and of the effects, and the information with the effects profiled out."""
        curvature, cell_score = Curvature(self.problem, self.cells, point.p), point.cell_score
        cell_step = self._profile(point, curvature, cell_score, tolerance) if self.cells.size else cell_score
        information = self.information(point, curvature)
        if self.steps == 0:
            self._require_rank(curvature, information)
        score = point.score + cell_score @ self.moves
        step = np.zeros(len(score))
        step[self.free] = Spectrum.of(information[np.ix_(self.free, self.free)]).uphill(score[self.free])
        # Effects that run off to infinity converge slowly, and their last digits do not matter to theta.
        squared = (step @ score + 1e-3 * cell_step @ cell_score) / self.problem.weights.mean()
        self.distance = float(np.sqrt(abs(squared)))
        return step, np.clip(cell_step, -4.0, 4.0) + self.moves @ step, information

    def _profile(self, point: Point, curvature: Curvature, cell_score: Floats, tolerance: float) -> Floats:
        """Bring `moves` up to date, and return the effects' own Newton step."""
        ridge = 1e-9 * self.problem.weights.mean()  # levels with no curvature stay where they are
        right = np.column_stack([-self.pull(point, curvature), cell_score])
        # The next Newton step mends what this one leaves of the effects' own.
        tolerances = np.append(np.full(self.moves.shape[1], tolerance), max(tolerance, 0.02))
        solved, met = curvature.solve_intercepts(
            ridge, right, tolerances, np.pad(self.moves, ((0, 0), (0, 1)))
        )
        if not met:
            names = ", ".join(factor.name for factor in self.problem.absorbed)
            raise ConvergenceError(f"The effects of {names} are too weakly connected to solve. Absorb fewer.")
        self.moves = self.moves + solved[:, :-1]
        return solved[:, -1]

    def _require_rank(self, curvature: Curvature, information: Floats) -> None:
        free = np.ix_(self.free, self.free)
        self.first_information = information[free]
        raw = curvature.gram(0 * self.moves, self.columns) if self.cells.size else information
        size = np.sqrt(np.maximum(np.diag(raw)[self.free], 1e-300))
        spectrum = Spectrum.of(self.first_information, size)
        if (flat := spectrum.values < 1e-10).any():
            effects = " or absorbed by the fixed effects" if self.cells.size else ""
            self._refuse(spectrum.vectors[:, flat], f"constant within sets, collinear{effects}")

    def require_finite(self, information: Floats) -> None:
        """Along a separating direction the information dies away as the coefficients grow."""
        columns = self.free[self.free < self.columns]
        size = np.sqrt(np.diag(self.first_information))
        scale = np.outer(size, size)
        last = information[np.ix_(columns, columns)]
        values, vectors = linalg.eigh(last / scale, self.first_information / scale)
        if (gone := values < np.clip(10 * self.distance**2, 1e-9, 1e-5)).any():
            self._refuse(vectors[:, gone], "separating chosen rows from the others perfectly")

    def _refuse(self, directions: Floats, cause: str) -> NoReturn:
        involved = (np.abs(directions) > 0.05 * np.abs(directions).max(axis=0)).any(axis=1)
        names = ", ".join(repr(self.problem.names[j]) for j in np.flatnonzero(involved))
        raise IdentificationError(
            f"No finite estimate exists for {names}: {cause}. Drop a term, or merge rare levels."
        )

    def climb(self, point: Point, tolerance: float = _TOLERANCE) -> tuple[Point, Floats]:
        """The maximum, and the information there."""
        self.distance = np.inf
        for _ in range(_MOST_STEPS):
            # Convergence is quadratic, so the last step is foreseen and made with full accuracy.
            final = self.distance**2 < 10 * tolerance
            accuracy = 1e-6 if self.steps == 0 else min(1e2 * tolerance, 2e-2) if final else 2e-2
            step, cell_step, information = self.newton_step(point, accuracy)
            self.steps += 1
            if final and self.distance < tolerance:
                return point, information
            point = self.search(point, step, cell_step)
        self.require_finite(information)
        raise ConvergenceError(
            f"After {self.steps} Newton steps the logit is {self.distance:.2g} standard errors from its "
            "maximum. Look for covariates or fixed effects that nearly predict the choices."
        )

    def search(self, point: Point, step: Floats, cell_step: Floats) -> Point:
        length = 1.0
        for _ in range(50):
            trial = self.at(point.theta + length * step, point.effects + length * cell_step)
            if trial.loglik >= point.loglik - 1e-13 * abs(point.loglik):
                return trial
            length /= 2
        return point

    def row_scores(self, point: Point, residuals: Floats, j: int) -> Floats:
        """Each row's part of parameter j's score, with the effects profiled out."""
        return np.asarray(residuals * (self.problem.x[:, j] + self.cells.to_rows(self.moves[:, j])))

    def solution(self, point: Point, information: Floats, method: str) -> Solution:
        self.require_finite(information)

        def fitted() -> Floats:
            p = np.zeros(len(self.kept))
            p[self.kept] = point.p
            return p

        def scores(factor: Factor | None) -> Floats:
            codes = self.whole.set_of_row if factor is None else factor.codes
            size = self.whole.n_sets if factor is None else factor.size
            codes, residuals = codes[self.kept], self.problem.residuals(point.p)
            return np.column_stack(
                spread(
                    lambda j: np.bincount(codes, self.row_scores(point, residuals, j), size),
                    range(len(point.theta)),
                )
            )

        absorbed, notes = [], []
        for b, (factor, sold) in enumerate(zip(self.whole.absorbed, self.sold, strict=True)):
            mean = np.where(sold > 0, point.effects[self.cells.part(b)], -np.inf)[:, None]
            response = self.moves[self.cells.part(b), None]
            absorbed.append(GroupValues(mean, mean[None], response, np.zeros_like(response)))
            for levels, fate, effect in ((sold == 0, "never", "minus"), (self.always[b], "always", "plus")):
                if levels.any():
                    notes.append(
                        f"Separation: {levels.sum():,} of {factor.size:,} levels of {factor.name} are {fate} "
                        f"chosen (first: {factor.levels[int(np.argmax(levels))]}). Their effect is {effect} "
                        f"infinity, which settles {levels[factor.codes].sum():,} rows."
                    )
        diagnostics = {"iterations": float(self.steps), "last_step": self.distance}
        return Solution(
            point.theta,
            information,
            lambda: point.loglik,
            scores,
            fitted,
            method,
            diagnostics,
            absorbed=tuple(absorbed),
            notes=tuple(notes),
        )


def solve_logit(problem: Problem, tolerance: float = _TOLERANCE) -> Solution:
    """Maximum likelihood. Random blocks are ignored, so this is also the other solvers' warm start."""
    with serial_blas():
        ascent = Ascent(problem)
        return ascent.solution(*ascent.climb(ascent.start(), tolerance), "maximum likelihood")


def _keep_rows(problem: Problem, kept: Bools) -> Problem:
    rows = np.flatnonzero(kept)
    starts = np.searchsorted(rows, problem.starts)
    left = np.diff(starts) > 0
    choice = np.where(problem.choice >= 0, np.searchsorted(rows, problem.choice), -1)
    return replace(
        problem,
        x=taken(problem.x, rows),
        starts=np.append(starts[:-1][left], starts[-1]),
        choice=choice[left],
        weights=problem.weights[left],
        absorbed=tuple(replace(factor, codes=taken(factor.codes, rows)) for factor in problem.absorbed),
        offset=None if problem.offset is None else problem.offset[kept],
        blocks=(),
    )


def _always_chosen(problem: Problem, absorbed: int, sold: Floats) -> Bools:
    """Levels that win every set in which they appear, against some rival."""
    factor = problem.absorbed[absorbed]
    winner = np.where(problem.choice >= 0, factor.codes[problem.choice], -1)
    lost = factor.codes != winner[problem.set_of_row]
    contested = problem.outside | (np.bincount(problem.set_of_row, lost, problem.n_sets) > 0)
    beat_a_rival = np.bincount(winner[contested & (winner >= 0)], minlength=factor.size) > 0
    return np.asarray((sold > 0) & beat_a_rival & (np.bincount(factor.codes, lost, factor.size) == 0))
