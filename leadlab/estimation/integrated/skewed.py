"""The flow of a single normal effect. With few sales its posterior is very skewed, so the flow is quadratic.

The velocity is gain(distance) * response, plus own(distance) times each loading's share of the curvature.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from leadlab.arrays import Floats, Ints
from leadlab.compiled import inlined, kernel
from leadlab.estimation.cells import Cells
from leadlab.estimation.curvature import add_squares
from leadlab.estimation.integrated.flows import Flow

_NODES = 23
_BUFFER_GROUPS = 128


class _Shape(NamedTuple):
    first: int  # the block's first cell
    spreads: Ints
    gain: Floats
    own: Floats
    shares: Floats


@dataclass(frozen=True, eq=False)
class SkewedFlow(Flow):
    gain: Floats  # powers by groups
    own: Floats
    shares: Floats  # groups by loadings

    @cached_property
    def _shape(self) -> _Shape:
        polynomials = map(np.ascontiguousarray, (self.gain, self.own, self.shares))
        return _Shape(self.block.part.start, self.block.tastes.spreads, *polynomials)

    def velocity(self, distance: Floats, response: Floats) -> Floats:
        return self._combined(distance.T[0] ** np.arange(3)[:, None], response, np.eye(response.shape[-1]))

    def moves(self, response: Floats, steps: Floats) -> tuple[Floats, Floats]:
        variance, (zero, one) = self.root[:, 0, 0] ** 2, np.outer([0, 1], np.ones(len(self.shares)))
        means, slopes = np.array([one, zero, variance]), np.array([zero, one, zero])
        return self._combined(means, response, steps), self._combined(slopes, response, steps)

    def _combined(self, powers: Floats, response: Floats, steps: Floats) -> Floats:
        """The velocity with these in place of the powers of the distance."""
        combined = np.sum(self.gain * powers, axis=0)[:, None, None] * response
        own = np.sum(self.own * powers, axis=0)[:, None] * self.shares
        for column in np.flatnonzero((loadings := steps[self.block.tastes.spreads]).any(axis=0)):
            combined[:, 0, column] += own @ loadings[:, column]
        return np.asarray(combined)

    def scores(
        self, theta: Floats, mean: Floats, latent: Floats, totals: Floats, gradient: Floats, terms: Floats
    ) -> Floats:
        return _scores(self._shape, theta, mean, latent, totals, gradient, terms)

    def curvature(
        self, theta: Floats, mean: Floats, response: Floats, latent: Floats, totals: Floats, moves: Floats
    ) -> tuple[Floats, Floats]:
        curvature, bend, control = np.zeros((3, len(theta), len(theta)))
        posterior = (mean, np.ascontiguousarray(self.root), np.ascontiguousarray(self.give))
        _curvature(self._shape, theta, *posterior, response, latent, totals, moves, curvature, bend, control)
        return curvature - bend - bend.T, control + control.T


@inlined
def _at(powers: Floats, g: int, distance: float) -> tuple[float, float]:
    """A group's quadratic and its slope."""
    return powers[0, g] + distance * (powers[1, g] + distance * powers[2, g]), powers[
        1, g
    ] + 2 * distance * powers[2, g]


@kernel
def _scores(
    shape: _Shape,
    theta: Floats,
    mean: Floats,
    latent: Floats,
    totals: Floats,
    gradient: Floats,
    terms: Floats,
) -> Floats:
    first, spreads, gains, owns, shares = shape
    kinds, loadings, scores = len(spreads), theta[spreads], np.zeros((len(latent), terms.shape[1]))
    means = terms.shape[1] - kinds  # the kinds of a shared effect have coefficients too
    for g in range(len(shares)):
        cell = np.uint64(first + g * kinds)
        for s in range(len(latent)):
            u = latent[s, cell]
            by_u = -u
            for k in range(kinds):
                by_u += loadings[k] * totals[s, cell + np.uint64(k)]
            (gain, gain_slope), (own, own_slope) = _at(gains, g, u - mean[cell]), _at(owns, g, u - mean[cell])
            gradient[cell] += by_u
            for k in range(kinds):
                total = totals[s, cell + np.uint64(k)]
                term = total * u + (own * by_u + own_slope) * shares[g, k]
                scores[s, means + k] += term
                terms[g, means + k] += term
                if means:
                    scores[s, k] += total
                    terms[g, k] += total
                totals[s, cell + np.uint64(k)] = gain * by_u + gain_slope
    return scores


@kernel
def _curvature(
    shape: _Shape,
    theta: Floats,
    mean: Floats,
    root: Floats,
    give: Floats,
    response: Floats,
    latent: Floats,
    totals: Floats,
    moves: Floats,
    curvature: Floats,
    bend: Floats,
    control: Floats,
) -> None:
    """The prior and the Jacobian go into `curvature`. The other two get the spreads' rows alone."""
    first, spreads, gains, owns, shares = shape
    kinds, width, buffer = len(spreads), len(theta), np.empty((2 * _BUFFER_GROUPS, len(theta)))
    for g in range(len(shares)):
        cell, row = first + g * kinds, 2 * (g % _BUFFER_GROUPS)
        u, variance = latent[cell], root[g, 0, 0] ** 2
        (gain, gain_slope), (own, own_slope) = _at(gains, g, u - mean[cell]), _at(owns, g, u - mean[cell])
        for j in range(width):
            buffer[row, j], buffer[row + 1, j] = gain * response[cell, j], gain_slope * response[cell, j]
        by_u = -u
        for k in range(kinds):
            buffer[row, spreads[k]] += own * shares[g, k]
            buffer[row + 1, spreads[k]] += own_slope * shares[g, k]
            by_u += theta[spreads[k]] * totals[cell + k]
        for k in range(kinds):
            spread, total, noise = spreads[k], totals[cell + k], by_u * give[g, 0, k]
            loading, drift = theta[spread], noise * (gains[0, g] + variance * gains[2, g])
            for j in range(width):
                moves[cell + k, j] = loading * buffer[row, j]
                bend[spread, j] += total * buffer[row, j]
                control[spread, j] += drift * response[cell, j]
            moves[cell + k, spread] += u
            for other in range(kinds):
                control[spread, spreads[other]] += (
                    noise * (owns[0, g] + variance * owns[2, g]) * shares[g, other]
                )
        if row + 2 == len(buffer) or g + 1 == len(shares):
            add_squares(buffer[: row + 2], curvature)


@dataclass(frozen=True, eq=False)
class Equivalent:
    """The Gaussian group that pushes its neighbours as a skewed one does."""

    prior: Floats  # its prior precision
    centre: Floats  # where its curvature sits
    total: Floats  # its log-likelihood's mean gradient


def skewed_flow(
    flow: Flow, loadings: Floats, mean: Floats, totals: Floats, cumulants: Floats
) -> tuple[SkewedFlow, Equivalent]:
    """`cumulants` are the first three of each cell's sales, and `totals` its sales less the first."""
    # A group's kinds of row are pooled into one, with the largest loading.
    sd = loadings[np.argmax(np.abs(loadings))] or 1e-12
    ratios = loadings / sd if len(loadings) > 1 else np.ones(1)
    expected, variances = np.maximum(cumulants[:2], 1e-12)
    own, third, total = variances @ ratios**2, cumulants[2] @ ratios**3, totals @ ratios
    skew = np.copysign(np.clip(np.abs(third / own), 0.05, 1.0), third)
    correction = np.clip((flow.block.sold - totals) / expected, 0.25, 4.0)  # `totals` are the less noisy
    curvature = (variances * correction) @ ratios**2
    system, tilted, pushed = np.zeros((len(mean), 3, 3)), np.zeros((len(mean), 3)), np.zeros((len(mean), 3))
    _moments(sd, mean[:, 0].copy(), total, curvature, skew, system, tilted, pushed)
    gain, spread = np.linalg.solve(system, np.stack([tilted, pushed], axis=-1)).transpose(2, 1, 0)
    weights = tilted.T / tilted[:, 0]
    gain_level, spread_level = np.sum(gain * weights, axis=0), np.sum(spread * weights, axis=0)
    gain = np.ascontiguousarray(gain / gain_level)
    prior = own * np.maximum(1 / gain_level - sd**2, 1e-3 / curvature)
    centre, shares = mean.copy(), variances * ratios / own[:, None]
    centre[:, 0] += weights[1]
    extra = spread_level * (prior + sd**2 * own) + sd * own * centre[:, 0] - total
    skewed = SkewedFlow(**vars(flow), gain=gain, own=spread - spread_level * gain, shares=shares)
    return skewed, Equivalent(np.repeat(prior, len(loadings)), centre, totals + shares * extra[:, None])


@kernel
def add_third_cumulants(
    starts: Ints, weights: Floats, p: Floats, cells: Cells, slot: int, totals: Floats
) -> None:
    at, source, loads = cells.at[slot], cells.source[slot], cells.loads
    for s in range(len(weights)):
        share = 0.0
        for row in range(starts[s], starts[s + 1]):
            share += p[row] if source < 0 else p[row] * loads[source, row]
            if row + 1 == starts[s + 1] or at[row + 1] != at[row]:
                totals[at[row]] += weights[s] * share * (1.0 - share) * (1.0 - 2.0 * share)
                share = 0.0


@kernel
def _moments(
    sd: float,
    mean: Floats,
    total: Floats,
    curvature: Floats,
    skew: Floats,
    system: Floats,
    tilted: Floats,
    pushed: Floats,
) -> None:
    """The normal equations for the quadratic flow that leaves the least variance in the score.

    Each posterior is taken to have curvature level * exp(skew * sd * z) at distance z, with the level matched
    to its mean.
    """
    z, growth, weight = np.empty(_NODES), np.empty(_NODES), np.empty(_NODES)
    for g in range(len(mean)):
        h, k = curvature[g], skew[g]
        width = 1.0 / np.sqrt(1.0 + sd * sd * h)
        for n in range(_NODES):
            z[n] = width * (10.0 * n / (_NODES - 1) - 5.0)
            growth[n] = np.exp(min(k * sd * z[n], 50.0))
        level = h * np.exp(-((k * sd * width) ** 2) / 2)
        for turn in range(3):
            top, mass, first, cross, grown = -np.inf, 0.0, 0.0, 0.0, 0.0
            for n in range(_NODES):
                weight[n] = sd * h * z[n] / k - level * (growth[n] - 1.0) / (k * k) - z[n] * z[n] / 2
                top = max(top, weight[n])
            for n in range(_NODES):
                weight[n] = np.exp(weight[n] - top) + 1e-9
                mass += weight[n]
                first += weight[n] * z[n]
                grown += weight[n] * growth[n]
                cross += weight[n] * z[n] * growth[n]
            if turn == 2 or abs(first / mass) < 0.03 * width:
                break
            change = first * k * k / (level * (cross - first * grown / mass))
            level *= np.exp(min(1.5, max(-1.5, change)))
        for n in range(_NODES):
            share, mu = weight[n] / mass, level * growth[n]
            push = total[g] - (mu - level * grown / mass) / k - sd * mu * (mean[g] + z[n])
            basis, slopes = (1.0, z[n], z[n] * z[n]), (0.0, 1.0, 2 * z[n])
            for i in range(3):
                tilted[g, i] += share * mu * basis[i]
                pushed[g, i] += share * push * basis[i]
                for j in range(3):
                    system[g, i, j] += share * (
                        (1.0 + sd * sd * mu) * basis[i] * basis[j] + slopes[i] * slopes[j]
                    )
