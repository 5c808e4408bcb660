"""The quadratic flow that leaves the least variance in the score, for each group with one normal effect."""

from dataclasses import dataclass

import numpy as np

from leadlab.arrays import Floats, Ints
from leadlab.compiled import inlined, kernel
from leadlab.estimation.cells import Cells
from leadlab.estimation.integrated.flows import Flow
from leadlab.estimation.integrated.skewed import SkewedFlow
from leadlab.threads import by_rows

_NODES = 23
_PIECE = 1_000  # groups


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
    gain, spread, levels = np.empty((3, 3, len(mean)))
    given = (mean[:, 0].copy(), total, curvature, skew)
    by_rows(lambda part: _fit(part.start, part.stop, sd, *given, gain, spread, levels), len(mean), _PIECE)
    gain_level, spread_level, lean = levels
    prior = own * np.maximum(1 / gain_level - sd**2, 1e-3 / curvature)
    centre, shares = mean.copy(), variances * ratios / own[:, None]
    centre[:, 0] += lean
    extra = spread_level * (prior + sd**2 * own) + sd * own * centre[:, 0] - total
    skewed = SkewedFlow(**vars(flow), gain=gain, own=spread, shares=shares)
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
def _fit(
    top: int,
    bottom: int,
    sd: float,
    mean: Floats,
    total: Floats,
    curvature: Floats,
    skew: Floats,
    gain: Floats,
    own: Floats,
    levels: Floats,
) -> None:
    """Fill these groups' `gain`, whose level is one, and `own`, whose level is zero.

    A level is a mean that is weighted by the curvature. `levels` get the two that were taken out, and that of
    the distance. Each posterior is taken to have curvature height * exp(skew * sd * z) at distance z, with
    the height matched to its mean.
    """
    z, growth, weight = np.empty(_NODES), np.empty(_NODES), np.empty(_NODES)
    for g in range(top, bottom):
        h, k = curvature[g], skew[g]
        width = 1.0 / np.sqrt(1.0 + sd * sd * h)
        for n in range(_NODES):
            z[n] = width * (10.0 * n / (_NODES - 1) - 5.0)
            growth[n] = np.exp(min(k * sd * z[n], 50.0))
        height = h * np.exp(-((k * sd * width) ** 2) / 2)
        for turn in range(3):
            peak, mass, first, cross, grown = -np.inf, 0.0, 0.0, 0.0, 0.0
            for n in range(_NODES):
                weight[n] = sd * h * z[n] / k - height * (growth[n] - 1.0) / (k * k) - z[n] * z[n] / 2
                peak = max(peak, weight[n])
            for n in range(_NODES):
                weight[n] = np.exp(weight[n] - peak) + 1e-9
                mass += weight[n]
                first += weight[n] * z[n]
                grown += weight[n] * growth[n]
                cross += weight[n] * z[n] * growth[n]
            if turn == 2 or abs(first / mass) < 0.03 * width:
                break
            change = first * k * k / (height * (cross - first * grown / mass))
            height *= np.exp(min(1.5, max(-1.5, change)))
        # The normal equations in the basis 1, z, z^2.
        tilted = pushed = top_row = corner = (0.0, 0.0, 0.0)
        for n in range(_NODES):
            at, share, mu = z[n], weight[n] / mass, height * growth[n]
            push = total[g] - (mu - height * grown / mass) / k - sd * mu * (mean[g] + at)
            stiffness, basis = share * (1.0 + sd * sd * mu), (1.0, at, at * at)
            tilted, pushed = _plus(tilted, share * mu, basis), _plus(pushed, share * push, basis)
            top_row = _plus(top_row, stiffness, basis)
            corner = _plus(_plus(corner, stiffness * at * at, basis), share, (1.0, 2 * at, 4 * at * at))
        gains, owns = _solved(top_row, corner, tilted), _solved(top_row, corner, pushed)
        levels[0, g], levels[1, g] = _level(gains, tilted), _level(owns, tilted)
        levels[2, g] = tilted[1] / tilted[0]
        for i in range(3):
            gain[i, g] = gains[i] / levels[0, g]
            own[i, g] = owns[i] - levels[1, g] * gain[i, g]


Triple = tuple[float, float, float]


@inlined
def _plus(sums: Triple, weight: float, values: Triple) -> Triple:
    return sums[0] + weight * values[0], sums[1] + weight * values[1], sums[2] + weight * values[2]


@inlined
def _level(powers: Triple, tilted: Triple) -> float:
    return powers[0] + (powers[1] * tilted[1] + powers[2] * tilted[2]) / tilted[0]


@inlined
def _solved(top_row: Triple, corner: Triple, right: Triple) -> Triple:
    """For a positive definite matrix, given its top row and the upper triangle below it."""
    one, two = top_row[1] / top_row[0], top_row[2] / top_row[0]
    a, b, c = corner[0] - one * top_row[1], corner[1] - one * top_row[2], corner[2] - two * top_row[2]
    second, third = right[1] - one * right[0], right[2] - two * right[0]
    last = (third - b / a * second) / (c - b / a * b)
    middle = (second - b * last) / a
    return right[0] / top_row[0] - one * middle - two * last, middle, last
