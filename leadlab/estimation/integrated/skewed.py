"""The flow of a single normal effect. With few sales its posterior is very skewed, so the flow is quadratic.

The velocity is gain(distance) * response, plus own(distance) times each loading's share of the curvature.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from leadlab.arrays import Floats, Ints
from leadlab.compiled import inlined, kernel
from leadlab.estimation.curvature import add_squares
from leadlab.estimation.integrated.flows import Flow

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
        first, shares = self.block.part.start, np.ascontiguousarray(self.shares)
        return _Shape(first, self.block.tastes.spreads, self.gain, self.own, shares)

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
