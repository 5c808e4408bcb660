"""A Markov chain over the latent values at fixed theta, and the sums that its draws leave."""

from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from leadlab.arrays import Bools, Floats
from leadlab.estimation.integrated import kernels
from leadlab.estimation.integrated.model import Block, Model
from leadlab.estimation.integrated.path import Averages, Path, gradients
from leadlab.estimation.logit import probabilities
from leadlab.estimation.problem import ABSENT

KEPT_DRAWS = 32  # at least, for each chain
_BATCH_VALUES = 16_000_000
_TAILS = 6.0  # degrees of freedom of Metropolis proposals


@dataclass(eq=False)
class Tally:
    """One chain's sums since theta last moved."""

    latent: Floats
    totals: Floats
    gradient: Floats
    controls: Floats
    p: Floats
    own_terms: list[Floats]
    scores: list[Floats] = field(default_factory=list)
    curvatures: list[Floats] = field(default_factory=list)
    draws: list[Floats] = field(default_factory=list)
    sweeps: int = 0


def averages_of(tallies: list[Tally]) -> Averages:
    sweeps = sum(tally.sweeps for tally in tallies)
    names = ("latent", "totals", "gradient", "p")
    return Averages(
        *(reduce(np.add, [getattr(tally, name) for tally in tallies]) / np.float64(sweeps) for name in names)
    )


def averages_at(model: Model, theta: Floats, latent: Floats) -> Averages:
    """What a single draw says, to start from."""
    p = probabilities(model.problem, model.utility(theta, latent))[0]
    totals = model.cells.totals(model.problem.residuals(p))
    gradient = totals.copy()
    for block in model.blocks:
        gradient[block.part] = gradients(block, theta, block.of(latent), block.of(totals))[1].ravel()
    return Averages(latent, totals, gradient, p)


class Chain:
    def __init__(self, model: Model, latent: Floats, rng: np.random.Generator) -> None:
        self.model, self.latent, self.rng = model, latent.copy(), rng
        # Several sweeps' residuals meet x in one product, which saves reading it each time.
        rows = len(model.problem.x)
        self.batch = np.empty((int(np.clip(_BATCH_VALUES // rows, 1, 12)), rows), model.problem.x.dtype)
        self.residuals = self.batch[0]
        bought = model.problem.weights[model.problem.choice >= 0].sum()
        self.least = model.problem.outside * min(0.01, 0.5 * bought / rows)  # see `kernels.thinned`
        self.strides = [np.full((len(block.sold), 1), 0.8) for block in model.blocks]
        if (runs := model.problem.unordered) is not None:
            self.absent = runs.absent.copy()
            self.ranks = np.arange(runs.sizes.sum()) - np.repeat(
                np.cumsum(runs.sizes) - runs.sizes, runs.sizes
            )
        # w is stale after a step that integrates it out, so those steps come last.
        self.order = sorted(
            range(len(model.blocks)),
            key=lambda b: model.blocks[b].nested and model.blocks[b].cell_of_row is None,
        )

    def restart(self, theta: Floats, path: Path, burn: int) -> None:
        model, problem = self.model, self.model.problem
        self.theta, self.path, self.keep_every = theta, path, 2
        self.rate = probabilities(problem, model.utility(theta, self.latent))[0]
        self.rate += 1e-200
        inside = np.add.reduceat(self.rate, problem.starts[:-1])
        self.outside = np.maximum(1 - inside, 1e-15) * problem.outside
        if (runs := problem.unordered) is not None:
            self.rate[runs.rows] *= ABSENT ** (1.0 * self.absent - runs.absent)
        sums = [np.zeros(model.cells.size) for _ in range(4)]
        own_terms: list[Floats] = [
            np.zeros((len(block.sold), len(block.tastes.positions))) for block in model.blocks
        ]
        self.tally = Tally(
            sums[0], sums[1], sums[2], sums[3], np.zeros(len(self.rate), np.float32), own_terms
        )
        self._redraw_sets()
        for _ in range(burn):
            self._sweep(adapt=True)
        self.tally.p[:] = 0

    def release(self) -> None:
        """Free the largest arrays until the next `restart`."""
        del self.rate, self.tally

    def run(self, sweeps: int, curvatures: int) -> None:
        """Add this many sweeps to the tally, and the curvature at some of them, evenly spaced."""
        due = np.zeros(sweeps, bool)
        due[sweeps - 1 - np.arange(curvatures) * sweeps // max(curvatures, 1)] = True
        for first in range(0, sweeps, len(self.batch)):
            self._round(due[first : first + len(self.batch)])

    def _round(self, due: Bools) -> None:
        model, problem, tally = self.model, self.model.problem, self.tally
        latent, totals = np.empty((2, len(due), model.cells.size))
        for s in range(len(due)):
            self.residuals = self.batch[s]
            self._sweep()
            latent[s], totals[s] = self.latent, model.cells.totals(self.residuals)
            if due[s]:
                p = kernels.thinned(
                    problem.starts, problem.weights, self.rate, self.outside, self.least, self.rng
                )
                draw = (self.theta, self.latent, totals[s])
                tally.curvatures.append(self.path.curvature(*draw, p) + self.path.control(*draw))
            if (tally.sweeps + s) % self.keep_every == 0:
                tally.draws.append(self.latent.astype(np.float32))
        if len(tally.draws) >= 2 * KEPT_DRAWS:
            tally.draws, self.keep_every = tally.draws[::2], 2 * self.keep_every
        scores = self.path.scores(self.theta, latent, totals, problem.column_totals(self.batch[: len(due)]))
        tally.scores.append(scores.by_draw)
        tally.sweeps += len(due)
        tally.latent += latent.sum(axis=0)
        tally.totals += totals.sum(axis=0)
        tally.gradient += scores.gradient
        tally.controls += scores.controls
        for total, terms in zip(tally.own_terms, scores.own_terms, strict=True):
            total += terms

    def _sweep(self, adapt: bool = False) -> None:
        for b in self.order:
            block = self.model.blocks[b]
            if block.cell_of_row is not None:
                loadings, u = tuple(self.theta[block.tastes.spreads]), self.latent[block.part]
                kernels.redraw_intercepts(
                    block.cell_of_row, block.sold.ravel(), loadings, u, self.rate, self.rng
                )
            else:
                accepted = self._metropolis(b, block)
                if adapt:
                    self.strides[b] = np.clip(self.strides[b] * np.exp(0.25 * (accepted - 0.35)), 0.05, 1.0)
        problem = self.model.problem
        if (runs := problem.unordered) is not None:
            layout = (runs.sizes, runs.rows, problem.set_of_row[runs.rows], problem.starts)
            kernels.redraw_orders(*layout, self.ranks, self.absent, self.rate, self.outside, self.rng)
        self._redraw_sets()

    def _redraw_sets(self) -> None:
        problem = self.model.problem
        state = (self.rate, self.outside, self.residuals, self.tally.p)
        kernels.redraw_sets(problem.starts, problem.choice, problem.weights, *state, self.rng)

    def _metropolis(self, b: int, block: Block) -> Floats:
        """A Crank-Nicolson step that is reversible for a t distribution around each group's approximation."""
        problem, rng, tastes = self.model.problem, self.rng, block.tastes
        u, mean = block.of(self.latent), block.of(self.path.mean)
        flow, stride = self.path.flows[b], self.strides[b]
        degrees = _TAILS + u.shape[1]

        def spread(values: Floats) -> Floats:
            return np.asarray(
                _TAILS + np.sum(np.einsum("gij,gj->gi", flow.whitening, values - mean) ** 2, axis=1)
            )

        before = spread(u)
        noise = rng.standard_normal(u.shape) * np.sqrt(before / rng.chisquare(degrees, len(u)))[:, None]
        trial = (
            mean + np.sqrt(1 - stride**2) * (u - mean) + stride * np.einsum("gij,gj->gi", flow.root, noise)
        )
        changes = tastes.coefficients(self.theta, trial) - tastes.coefficients(self.theta, u)
        growth = np.empty(len(self.rate))
        kernels.utility_changes(block.codes, np.array(tastes.block.columns), problem.x, changes, growth)
        np.exp(growth, out=growth)
        costs = np.sum((trial**2 - u**2) / 2 - block.sold * changes, axis=1)
        costs -= degrees / 2 * np.log(spread(trial) / before)
        rates = (self.rate, self.outside, growth)
        kernels.trial_costs(problem.starts, problem.weights, block.codes, *rates, block.nested, costs)
        accepted = (costs < rng.standard_exponential(len(u))) & np.isfinite(costs)
        kernels.accept_trials(block.codes, accepted, growth, self.rate)
        u[accepted] = trial[accepted]
        return np.asarray(accepted[:, None], np.float64)
