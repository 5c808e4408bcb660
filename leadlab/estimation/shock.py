"""The logit with fixed effects and a normal shock on every row, by simulated maximum likelihood (Eq. 1.5)."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from leadlab.arrays import Floats, Ints
from leadlab.compiled import summing_kernel
from leadlab.estimation.curvature import Curvature
from leadlab.estimation.logit import Ascent, Point
from leadlab.estimation.problem import Problem, Solution
from leadlab.threads import serial_blas, spread

_DRAWS, _MORE_DRAWS = 32, 256
_SMALL_SD = 0.75  # past this, the fewer draws miss too much of the tail
_PATTERNS = 1_024
_LARGEST_SD = 3.0  # past this, even the larger number of draws does not describe a normal shock
_NUDGE = 1e-6


def shock_patterns(rng: np.random.Generator, draws: int) -> Floats:
    """Antithetic Latin hypercube draws. Rows share these patterns, so memory is not rows times draws."""
    nodes = ndtri(0.5 + (np.arange(draws // 2) + 0.5) / draws)
    half = rng.permuted(np.tile(nodes / np.sqrt(np.mean(nodes**2)), (_PATTERNS, 1)), axis=1)
    half *= rng.choice([-1.0, 1.0], half.shape)
    return np.hstack([half, -half])


@summing_kernel
def _simulate(
    starts: Ints,
    choice: Ints,
    weights: Floats,
    odds: Floats,
    pattern: Ints,
    factors: Floats,
    slopes: Floats,
    sd_scores: Floats,
) -> float:
    """Turn each row's odds into its probability given the choice made, and fill its score in the sd."""
    loglik, draws = 0.0, factors.shape[1]
    total, posterior = np.empty(draws), np.empty(draws)
    for s in range(len(choice)):
        total[:] = 1.0
        for row in range(starts[s], starts[s + 1]):
            own, value = pattern[row], odds[row]
            for r in range(draws):
                total[r] += value * factors[own, r]
        chosen, likelihood = choice[s], 0.0
        for r in range(draws):
            total[r] = posterior[r] = 1.0 / total[r]
        if chosen >= 0:
            own, value = pattern[chosen], odds[chosen]
            for r in range(draws):
                posterior[r] *= value * factors[own, r]
        for r in range(draws):
            likelihood += posterior[r]
        loglik += weights[s] * np.log(likelihood / draws)
        for r in range(draws):
            total[r] *= posterior[r]
        for row in range(starts[s], starts[s + 1]):
            own, share, moved, gained = pattern[row], 0.0, 0.0, 0.0
            for r in range(draws):
                share += total[r] * factors[own, r]
                moved += total[r] * factors[own, r] * slopes[own, r]
            if row == chosen:
                for r in range(draws):
                    gained += posterior[r] * slopes[own, r]
            sd_scores[row] = weights[s] * (gained - odds[row] * moved) / likelihood
            odds[row] *= share / likelihood
    return loglik


@dataclass(frozen=True, eq=False)
class _ShockPoint(Point):
    sd_scores: Floats


class ShockAscent(Ascent):
    """theta ends with the shock's sd.

    The shock is scaled to leave mean odds alone, which unties it from the effects.
    """

    def __init__(self, whole: Problem, seed: int) -> None:
        super().__init__(whole)
        self.rng = np.random.default_rng(seed)
        self.pattern = self.rng.integers(_PATTERNS, size=len(self.problem.x), dtype=np.uint16)
        self.moves = np.zeros((self.cells.size, self.columns + 1))
        self.use_draws(_DRAWS)

    def use_draws(self, draws: int) -> None:
        self.shocks = shock_patterns(self.rng, draws)
        self.trail: list[tuple[Floats, Floats]] = []
        self.tables: tuple[float, Floats, Floats] = (np.nan, self.shocks, self.shocks)

    def at(self, theta: Floats, effects: Floats) -> _ShockPoint:
        theta = np.append(theta, 0.5) if len(theta) == self.columns else theta
        tables, sd_scores = self.tables, np.empty(len(self.problem.x))
        if tables[0] != theta[-1]:
            factors = np.exp(theta[-1] * self.shocks)
            factors /= factors[0].mean()
            tables = self.tables = (theta[-1], factors, self.shocks - np.mean(factors[0] * self.shocks[0]))

        def simulate(rows: slice, piece: Problem, values: Floats) -> float:
            np.exp(np.minimum(values, 300.0, out=values), out=values)
            sets = piece.starts, piece.choice, piece.weights
            return _simulate(*sets, values, self.pattern[rows], *tables[1:], sd_scores[rows])

        point = self.evaluate(theta, effects, simulate)
        score = np.append(point.score, sd_scores.sum())
        return _ShockPoint(theta, effects, point.p, point.loglik, score, point.cell_score, sd_scores)

    def row_scores(self, point: Point, residuals: Floats, j: int) -> Floats:
        assert isinstance(point, _ShockPoint)
        if j < self.columns:
            return super().row_scores(point, residuals, j)
        return np.asarray(point.sd_scores + residuals * self.cells.to_rows(self.moves[:, j]))

    def falls(self, point: Point, j: int, nudge: float = _NUDGE) -> tuple[Floats, Floats]:
        """How the scores of theta (profiled) and of the effects fall as parameter j rises."""
        theta = point.theta.copy()
        theta[j] += nudge
        moved = self.at(theta, point.effects + nudge * self.moves[:, j])
        cells = point.cell_score - moved.cell_score
        return (point.score - moved.score + cells @ self.moves) / nudge, cells / nudge

    # The plain logit's curvature is near enough to steer the coefficients, but not the weakly identified sd.
    def pull(self, point: Point, curvature: Curvature) -> Floats:
        pull = super().pull(point, curvature)
        pull[:, -1] = self.falls(point, self.columns)[1] if self.columns in self.free else 0.0
        return pull

    def information(self, point: Point, curvature: Curvature) -> Floats:
        information = super().information(point, curvature)
        if self.columns in self.free:
            information[-1] = information[:, -1] = self.falls(point, self.columns)[0]
        return information

    def search(self, point: Point, step: Floats, cell_step: Floats) -> Point:
        length = min(1.0, 0.5 / max(abs(step[-1]), 1e-300))
        plain = super().search(point, length * step, length * cell_step)
        if abs(plain.theta[-1]) > _LARGEST_SD:
            self.free = self.free[self.free < self.columns]
        elif len(self.trail) and plain.theta[-1] > 0.2:
            return self._accelerated(point, step, cell_step, plain)
        self.trail = [(np.r_[point.theta, point.effects], np.r_[step, cell_step])]
        return (
            plain
            if plain.theta[-1] >= 0
            else self.at(np.r_[plain.theta[:-1], -plain.theta[-1]], plain.effects)
        )

    def _accelerated(self, point: Point, step: Floats, cell_step: Floats, plain: Point) -> Point:
        """Anderson's mixing of the last steps, which steer poorly once the shock is large."""
        self.trail = [*self.trail[-6:], (np.r_[point.theta, point.effects], np.r_[step, cell_step])]
        places, steps = map(np.array, zip(*self.trail, strict=True))
        mix = np.linalg.lstsq(np.diff(steps, axis=0).T, steps[-1], rcond=1e-8)[0]
        theta, effects = np.split(places[-1] + steps[-1] - mix @ np.diff(places + steps, axis=0), [len(step)])
        if not 0 < theta[-1] < min(point.theta[-1] + 0.5, _LARGEST_SD + 0.5):
            return plain
        mixed = self.at(theta, effects)
        return mixed if mixed.loglik > plain.loglik else plain


def solve_with_shock(problem: Problem, seed: int = 0) -> Solution:
    """`problem` has an outside option, absorbed effects, and one block whose groups are its rows."""
    with serial_blas():
        ascent = ShockAscent(problem, seed)
        point, _ = ascent.climb(ascent.start(), tolerance=3.0)
        ascent.free = problem.free
        point, rough = ascent.climb(point, tolerance=0.02)
        if point.theta[-1] <= _SMALL_SD and ascent.distance > 1e-3:
            point, rough = ascent.climb(point, tolerance=1e-3)
        if point.theta[-1] > _SMALL_SD:
            ascent.use_draws(_MORE_DRAWS)
            ascent.free = problem.free
            point = ascent.at(np.r_[point.theta[:-1], min(point.theta[-1], 2.5)], point.effects)
            point, rough = ascent.climb(point, tolerance=0.02)  # simulation error is larger than that
        sales = problem.weights[problem.choice >= 0].sum()
        nudges = _NUDGE / np.sqrt(np.maximum(np.abs(np.diag(rough)) / sales, 1e-12))
        falls = spread(lambda j: ascent.falls(point, j, nudges[j])[0], range(ascent.columns))
        exact = np.array([*falls, rough[-1]])
        solution = ascent.solution(
            point, (exact + exact.T) / 2, f"simulated maximum likelihood, {ascent.shocks.shape[1]} draws"
        )

    # Back to a shock with mean zero.
    sd, first = point.theta[-1], solution.absorbed[0]
    first.response[..., -1] -= sd
    first = replace(first, mean=first.mean - sd**2 / 2, draws=first.draws - sd**2 / 2)
    capped = (f"The shock's sd passed {_LARGEST_SD:g} and was held there: these data do not bound it.",)
    notes = solution.notes + (capped if sd > _LARGEST_SD else ())
    return replace(solution, absorbed=(first, *solution.absorbed[1:]), notes=notes)
