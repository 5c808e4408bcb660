"""One sweep of the sampler.

1 / (1 + S) is the integral of exp(-w (1 + S)) over w > 0, so each set gets a latent w, and given w the choices are
Poisson. The state is each row's `rate`, w * exp(utility), and each set's `outside` rate, w (zero with no outside option).
"""

import numpy as np

from leadlab.arrays import Bools, Floats, Ints
from leadlab.compiled import kernel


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
        total, row = outside[s], first
        while row < last:  # a `while` stays scalar, which is faster on sets this short
            total += rate[row]
            row += np.uint64(1)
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
def redraw_intercepts(
    codes: Ints, sold: Floats, sd: float, u: Floats, rate: Floats, rng: np.random.Generator
) -> None:
    """Exact draws from exp(sold * sd * u - E * exp(sd * u) - u^2 / 2), by rejection under a tangent at the mode."""
    exposure = np.zeros(len(u))
    for row in range(len(rate)):
        exposure[codes[row]] += rate[row]
    for g in range(len(u)):
        mode, growth = u[g], 1.0
        slope = sd * (sold[g] - exposure[g]) - mode
        for _ in range(1_000):
            # One step past "close enough" makes the draw forget the old value, so rounding errors die out.
            last = not abs(slope) > 0.3
            move = slope / (1.0 + sd * sd * exposure[g] * growth)
            mode += move / max(1.0, sd * move)
            growth = np.exp(sd * (mode - u[g]))
            slope = sd * (sold[g] - exposure[g] * growth) - mode
            if last:
                break
        while True:
            shift = slope + rng.standard_normal()
            further = np.exp(sd * shift)
            # Written so that NaN ends the loop and surfaces in the scores.
            if not exposure[g] * growth * (further - 1.0 - sd * shift) > rng.standard_exponential():
                break
        u[g], exposure[g] = mode + shift, growth * further
    for row in range(len(rate)):
        rate[row] *= exposure[codes[row]]


@kernel
def utility_changes(codes: Ints, columns: Ints, x: Floats, changes: Floats, out: Floats) -> None:
    for row in range(len(out)):
        change = 0.0
        for d in range(len(columns)):
            change += x[row, columns[d]] * changes[codes[row], d]
        out[row] = min(change, 300.0)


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
