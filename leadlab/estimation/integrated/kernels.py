"""One sweep of the sampler.

1 / (1 + S) is the integral of exp(-w (1 + S)) over w > 0, so each set gets a latent w, and given w the
choices are Poisson. The state is each row's `rate`, w * exp(utility), and each set's `outside` rate, w (zero
with no outside option).
"""

import numpy as np

from leadlab.arrays import Bools, Floats, Ints
from leadlab.compiled import kernel
from leadlab.estimation.problem import ABSENT


@kernel
def redraw_sets(
    starts: Ints,
    choice: Ints,
    weights: Floats,
    rate: Floats,
    outside: Floats,
    residuals: Floats,
    p_sum: Floats,
    rng: np.random.Generator,
) -> None:
    """Record each row's residual and probability, then draw w afresh."""
    for s in range(len(choice)):
        first, last, weight = np.uint64(starts[s]), np.uint64(starts[s + 1]), weights[s]
        total = outside[s]
        for row in range(first, last):
            total += rate[row]
        draw = rng.standard_exponential() if weight == 1.0 else max(rng.standard_gamma(weight), 1e-30)
        scale = 1.0 / total
        outside[s] *= scale * draw
        for row in range(first, last):
            p = rate[row] * scale
            rate[row] = p * draw
            residuals[row] = -weight * p
            p_sum[row] += p
        if choice[s] >= 0:
            residuals[choice[s]] += weight


@kernel
def thinned(
    starts: Ints, weights: Floats, rate: Floats, outside: Floats, least: float, rng: np.random.Generator
) -> Floats:
    """Probabilities, with rows that expect under `least` sales set to that or to zero, keeping their mean.

    Most rows are that unlikely, and the curvature skips those at zero.
    """
    p = np.empty(len(rate))
    for s in range(len(weights)):
        total, floor = outside[s], least / max(weights[s], 1.0)
        for row in range(starts[s], starts[s + 1]):
            total += rate[row]
        for row in range(starts[s], starts[s + 1]):
            share, rounded = rate[row] / total, rng.random() * floor
            p[row] = max(share, floor) * (share > rounded)
    return p


@kernel
def redraw_intercepts(
    cells: Ints, sold: Floats, loadings: tuple[float, ...], u: Floats, rate: Floats, rng: np.random.Generator
) -> None:
    """Exact draws from exp(sum_k(sold_k * s_k * u - E_k * exp(s_k * u)) - u^2 / 2), with s the loadings.

    A group's cells are adjacent, one for each kind of row k, and the first holds u. Rows of no kind point one
    past the last cell. Draws are by rejection under a tangent at the mode.
    """
    kinds = len(loadings)
    exposure, growth, further = np.zeros(len(u) + 1), np.empty(kinds), np.empty(kinds)
    for row in range(len(rate)):
        exposure[cells[row]] += rate[row]
    for g in range(0, len(u), kinds):
        mode, close = u[g], False
        for turn in range(1_000):
            slope, curvature, steepest = -mode, 1.0, 0.0
            for k in range(kinds):
                growth[k] = np.exp(loadings[k] * (mode - u[g])) if turn else 1.0
                slope += loadings[k] * (sold[g + k] - exposure[g + k] * growth[k])
                curvature += loadings[k] ** 2 * exposure[g + k] * growth[k]
            # One step past "close enough" makes the draw forget the old value, so rounding errors die out.
            if close:
                break
            close = not abs(slope) > 0.3
            for k in range(kinds):
                steepest = max(steepest, loadings[k] * slope)
            mode += slope / max(curvature, steepest)
        while True:
            shift, cost = slope + rng.standard_normal(), 0.0
            for k in range(kinds):
                further[k] = np.exp(loadings[k] * shift)
                cost += exposure[g + k] * growth[k] * (further[k] - 1.0 - loadings[k] * shift)
            if not cost > rng.standard_exponential():  # NaN ends the loop too, and surfaces in the scores
                break
        u[g] = mode + shift
        for k in range(kinds):
            exposure[g + k] = growth[k] * further[k]
    exposure[-1] = 1.0
    for row in range(len(rate)):
        rate[row] *= exposure[cells[row]]


@kernel
def redraw_orders(
    sizes: Ints,
    rows: Ints,
    sets: Ints,
    starts: Ints,
    order: Ints,
    absent: Bools,
    rate: Floats,
    outside: Floats,
    rng: np.random.Generator,
) -> None:
    """Offer each neighbouring pair of a run's choices a swap, which changes one set's denominator alone."""
    run = entry = 0
    for size in sizes:
        for turn in range(run, run + size - 1):
            gone, present, s = entry + order[turn], entry + order[turn + 1], sets[entry]
            rest = outside[s]
            for row in range(starts[s], starts[s + 1]):
                rest += 0.0 if row == rows[present] else rate[row]
            now, swapped = rest + rate[rows[present]], rest + rate[rows[gone]] / ABSENT
            if rng.random() * (now + swapped) < now:
                rate[rows[gone]] /= ABSENT
                rate[rows[present]] *= ABSENT
                absent[gone], absent[present] = False, True
                order[turn], order[turn + 1] = order[turn + 1], order[turn]
            entry += size
        run += size


@kernel
def utility_changes(codes: Ints, columns: Ints, x: Floats, changes: Floats, out: Floats) -> None:
    for row in range(len(out)):
        change = 0.0
        for d in range(len(columns)):
            change += x[row, columns[d]] * changes[codes[row], d]
        out[row] = change if abs(change) < 40.0 else np.nan  # refuses the trial, and its reverse alike


@kernel
def trial_costs(
    starts: Ints,
    weights: Floats,
    codes: Ints,
    rate: Floats,
    outside: Floats,
    growth: Floats,
    nested: bool,
    costs: Floats,
) -> None:
    """What each group's trial adds to the denominators. w is integrated out where a set has one group."""
    for s in range(len(weights)):
        old = new = outside[s]
        for row in range(starts[s], starts[s + 1]):
            old += rate[row]
            new += rate[row] * growth[row]
            if not nested:
                costs[codes[row]] += rate[row] * (growth[row] - 1.0)
        if nested:
            costs[codes[starts[s]]] += weights[s] * np.log(new / old)


@kernel
def accept_trials(codes: Ints, accepted: Bools, growth: Floats, rate: Floats) -> None:
    for row in range(len(rate)):
        rate[row] *= growth[row] if accepted[codes[row]] else 1.0
