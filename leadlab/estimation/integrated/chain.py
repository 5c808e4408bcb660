"""A Markov chain over the latent values at fixed theta, and the sums that its draws leave."""

from dataclasses import dataclass, field

import numpy as np

from leadlab.arrays import Bools, Floats
from leadlab.estimation.integrated import kernels
from leadlab.estimation.integrated.flows import gradients
from leadlab.estimation.integrated.model import Block, Model
from leadlab.estimation.integrated.path import Averages, Path, ScoreSums
from leadlab.estimation.problem import ABSENT, Problem
from leadlab.estimation.products import column_totals

KEPT_DRAWS = 32  # at least, for each chain
_BATCH_VALUES = 2_000_000
_TAILS = 6.0  # degrees of freedom of Metropolis proposals


@dataclass(eq=False)
class Tally:
    """One chain's sums since theta last moved."""

    latent: Floats
    totals: Floats
    p: Floats
    parts: ScoreSums
    scores: list[Floats] = field(default_factory=list)
    curvatures: list[Floats] = field(default_factory=list)
    draws: list[Floats] = field(default_factory=list)
    sweeps: int = 0


def averages_of(tallies: list[Tally]) -> Averages:
    def mean(first: Floats, *others: Floats) -> Floats:
        total = first.copy()
        for each in others:
            total += each
        total /= sum(tally.sweeps for tally in tallies)
        return total

    sums = [(tally.latent, tally.totals, tally.parts.gradient, tally.p) for tally in tallies]
    return Averages(*map(mean, *sums))


def averages_at(model: Model, theta: Floats, latent: Floats) -> Averages:
    """What a single draw says, to start from."""
    p = model.probabilities(theta, latent)[0]
    totals = model.cells.totals(model.problem.residuals(p))
    gradient = totals.copy()
    for block in model.blocks:
        gradient[block.part] = gradients(block, theta, block.of(latent), block.of(totals))[1].ravel()
    return Averages(latent, totals, gradient, p.astype(model.problem.x.dtype, copy=False))


def _orders(problem: Problem) -> kernels.Orders:
    """In the listed order."""
    none, runs = np.empty(0, np.int64), problem.unordered
    if runs is None:
        return kernels.Orders(none, none, none, none, np.empty(0, bool))
    ranks = np.arange(runs.sizes.sum()) - np.repeat(np.cumsum(runs.sizes) - runs.sizes, runs.sizes)
    sets = np.searchsorted(problem.starts, runs.rows, side="right") - 1
    return kernels.Orders(runs.sizes, runs.rows, sets, ranks, runs.absent.copy())


class Chain:
    def __init__(self, model: Model, latent: Floats, rng: np.random.Generator) -> None:
        problem = model.problem
        self.model, self.latent, self.rng = model, latent.copy(), rng
        self.sets, self.orders = (
            kernels.Sets(problem.starts, problem.choice, problem.weights),
            _orders(problem),
        )
        bought = problem.weights[problem.choice >= 0].sum()
        self.least = problem.outside * min(0.01, 0.5 * bought / len(problem.x))  # see `kernels.thin`
        # w is stale after a step that integrates it out, so those steps come last.
        stepped = [b for b, block in enumerate(model.blocks) if not block.exact]
        self.strides = {
            b: np.full((len(model.blocks[b].sold), 1), 0.8)
            for b in sorted(stepped, key=lambda b: model.blocks[b].nested)
        }

    def restart(self, theta: Floats, path: Path, burn: int) -> None:
        model, problem, size = self.model, self.model.problem, self.model.cells.size
        self.theta, self.path, self.keep_every = theta, path, 2
        rate = model.probabilities(theta, self.latent)[0]
        rate += 1e-200
        outside = np.maximum(1 - np.add.reduceat(rate, problem.starts[:-1]), 1e-15) * problem.outside
        if (runs := problem.unordered) is not None:
            rate[runs.rows] *= ABSENT ** (1.0 * self.orders.absent - runs.absent)
        self.tally = Tally(
            np.zeros(size), np.zeros(size), np.zeros(len(rate), problem.x.dtype), path.no_sums()
        )
        self.state = kernels.State(self.latent, rate, outside, self.tally.p)
        exact = np.flatnonzero([block.exact for block in model.blocks])
        self.effects = kernels.Effects(exact, np.zeros(len(model.cells.source)), model.sold, np.empty(size))
        for block in (model.blocks[b] for b in exact):
            self.effects.loadings[block.slots] = theta[block.tastes.spreads]
        # Several sweeps' residuals meet x in one product, which saves reading it each time.
        batch = int(np.clip(_BATCH_VALUES // len(rate), 4, 32))
        self.residuals, self.drawn = np.empty((batch, len(rate)), problem.x.dtype), np.empty((2, batch, size))
        for first in range(0, burn + 1, batch):
            self._sweep(min(batch, burn + 1 - first), burning=True)
        self.tally.p[:] = 0

    def release(self) -> None:
        """Free the largest arrays until the next `restart`."""
        del self.state, self.effects, self.residuals, self.drawn, self.tally, self.path

    def run(self, sweeps: int, curvatures: int) -> None:
        """Add this many sweeps to the tally, and the curvature at some of them, evenly spaced."""
        due = np.zeros(sweeps, bool)
        due[sweeps - 1 - np.arange(curvatures) * sweeps // max(curvatures, 1)] = True
        for first in range(0, sweeps, len(self.residuals)):
            self._round(due[first : first + len(self.residuals)])

    def _round(self, due: Bools) -> None:
        tally, residuals, (latent, totals) = self.tally, self.residuals[: len(due)], self.drawn[:, : len(due)]
        self._sweep(len(due))
        direct = column_totals(residuals, self.model.problem.x)
        for s in np.flatnonzero(due):
            kernels.thin(self.sets, residuals[s], self.least, self.rng)
            tally.curvatures.append(
                np.add(*self.path.curvature(self.theta, latent[s], totals[s], residuals[s]))
            )
        tally.draws.extend(
            each.astype(np.float32) for each in latent[-tally.sweeps % self.keep_every :: self.keep_every]
        )
        if len(tally.draws) >= 2 * KEPT_DRAWS:
            tally.draws, self.keep_every = tally.draws[::2], 2 * self.keep_every
        tally.sweeps += len(due)
        tally.latent += latent.sum(axis=0)
        tally.totals += totals.sum(axis=0)
        tally.scores.append(self.path.scores(self.theta, latent, totals, direct, tally.parts))

    def _sweep(self, count: int, burning: bool = False) -> None:
        """Fill the first rows of `residuals`, and of `drawn` unless burning in."""
        given = (self.sets, self.model.cells, self.orders, self.effects, self.state)
        for rows in [slice(s, s + 1) for s in range(count)] if self.strides else [slice(count)]:
            latent, totals = self.drawn[:, slice(0) if burning else rows]
            kernels.sweep(*given, self.residuals[rows], latent, totals, self.rng)
            for b, stride in self.strides.items():
                accepted = self._metropolis(b, self.model.blocks[b])
                if burning:
                    np.clip(stride * np.exp(0.25 * (accepted - 0.35)), 0.05, 1.0, out=stride)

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
        cells, growth = self.model.cells, np.empty(len(problem.x))
        kernels.utility_changes(block.codes, cells.source[block.slots], cells.loads, changes, growth)
        np.exp(growth, out=growth)
        costs = np.sum((trial**2 - u**2) / 2 - block.sold * changes, axis=1)
        costs -= degrees / 2 * np.log(spread(trial) / before)
        rates = (self.state.rate, self.state.outside, growth)
        kernels.trial_costs(problem.starts, problem.weights, block.codes, *rates, block.nested, costs)
        accepted = (costs < rng.standard_exponential(len(u))) & np.isfinite(costs)
        kernels.accept_trials(block.codes, accepted, growth, self.state.rate)
        u[accepted] = trial[accepted]
        return np.asarray(accepted[:, None], np.float64)
