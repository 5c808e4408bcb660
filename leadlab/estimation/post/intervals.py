"""The delta method: a quantity's variance is its squared change along each independent error of the fit."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from leadlab.arrays import Floats
from leadlab.errors import ConvergenceError, InputError
from leadlab.estimation.cells import Cells
from leadlab.estimation.curvature import Curvature
from leadlab.estimation.mixed.predictive import Piece
from leadlab.estimation.post.scene import Scene
from leadlab.estimation.problem import RandomBlock
from leadlab.estimation.results.estimates import critical_value
from leadlab.estimation.spectrum import Spectrum
from leadlab.threads import spread

if TYPE_CHECKING:
    from leadlab.estimation.results.choice import ChoiceFit

NUDGE = 1e-5  # in standard errors
_PROBES = 64


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """Moves of one standard error: first of theta, then of the fixed effects at the estimate of theta."""

    steps: Floats  # moves by theta
    shifts: tuple[Floats, ...]  # by absorbed factor: moves by levels
    reach: float  # an interval's half-width in standard errors

    @classmethod
    def of(cls, fit: "ChoiceFit", level: float | None, fixed_effects: bool = True) -> "Uncertainty":
        if level is None:
            return cls(np.empty((0, len(fit.theta))), (), math.nan)
        reach = math.sqrt(critical_value(level, 1, fit.degrees_of_freedom))
        spectrum = Spectrum.of(fit.theta_covariance)
        steps = spectrum.root(spectrum.values.clip(0)).T
        return cls(steps, _fixed_effect_errors(fit) if fit.absorbed and fixed_effects else (), reach)

    def around(self, piece: Piece) -> Iterator[Piece]:
        """The piece itself, then the piece after a NUDGE of each move."""
        yield piece
        for step in self.steps:
            yield replace(piece, step=NUDGE * step)
        factors = piece.whole.problem.absorbed
        for move in zip(*self.shifts, strict=True):
            parts = [shift[factor.codes[piece.rows]] for shift, factor in zip(move, factors, strict=True)]
            yield replace(piece, shift=NUDGE * np.sum(parts, axis=0))

    def totals(self, scene: Scene, work: Callable[[Piece], Floats]) -> Floats:
        """The sum of `work` over the sets, stacked as `around` yields them."""
        return scene.predictive.total(lambda piece: np.array([work(each) for each in self.around(piece)]))

    def table(
        self, stack: Floats, index: pd.Index, limits: tuple[float, float] = (-np.inf, np.inf)
    ) -> pd.DataFrame:
        return self.frame(stack[0], std_errors(stack), index, limits)

    def frame(
        self,
        estimate: Floats,
        error: Floats,
        index: pd.Index,
        limits: tuple[float, float] = (-np.inf, np.inf),
    ) -> pd.DataFrame:
        if math.isnan(self.reach):
            return pd.DataFrame({"estimate": estimate}, index)
        low, high = ((estimate + side * self.reach * error).clip(*limits) for side in (-1, 1))
        return pd.DataFrame({"estimate": estimate, "std_error": error, "ci_low": low, "ci_high": high}, index)


def std_errors(stack: Floats) -> Floats:
    """From a value and its nudged values, stacked on the first axis."""
    return np.asarray(np.linalg.norm(stack[1:] - stack[0], axis=0) / NUDGE)


def _fixed_effect_errors(fit: "ChoiceFit") -> tuple[Floats, ...]:
    """With B'B the effects' information, solve B'B e = B'z. z is a basis if levels are few, else random."""
    if fit.data is None:
        raise InputError(
            "Intervals count the errors of the fixed effects, which need the fitted rows. Pass level=None."
        )
    problem = (scene := Scene.of(fit)).predictive.problem
    p = scene.predictive.probabilities()
    cells, sets = Cells.of(problem, [*map(RandomBlock, problem.absorbed)]), problem.set_of_row
    curvature, mass = Curvature(problem, cells, p), scene.row_weights * p
    # For levels that the data cannot tell apart.
    ridge = 1e-7 * (cells.totals(mass) + 1e3 * problem.weights.mean())
    if cells.size <= _PROBES:
        values, vectors = np.linalg.eigh(information := curvature.cross(np.eye(cells.size)))
        errors = np.linalg.solve(information + np.diag(ridge), vectors * np.sqrt(values.clip(0)))
    else:
        roots = np.sqrt(np.r_[mass, problem.weights * (1 - np.bincount(sets, p)).clip(0)])

        def probe(number: int) -> Floats:
            inside, outside = np.split(
                roots * np.random.default_rng(number).choice([-1.0, 1.0], len(roots)), [len(p)]
            )
            return cells.totals(inside - p * (np.bincount(sets, inside) + outside)[sets])

        scores = np.column_stack(spread(probe, range(_PROBES))) / math.sqrt(_PROBES)
        errors, met = curvature.solve_intercepts(ridge, scores, 1e-3)
        if not met:
            raise ConvergenceError(
                "The fixed effects are too weakly connected for intervals. Pass level=None."
            )
    return tuple(np.hsplit(errors.T, cells.edges[1:-1]))
