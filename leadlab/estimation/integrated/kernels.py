"""One sweep of the sampler.

1 / (1 + S) is the integral of exp(-w (1 + S)) over w > 0, so each set gets a latent w, and given w the
choices are Poisson. The state is each row's `rate`, w * exp(utility), and each set's `outside` rate, w (zero
with no outside option).
"""

from typing import NamedTuple

import numpy as np

from leadlab.arrays import Bools, Floats, Ints
from leadlab.compiled import kernel
from leadlab.estimation.cells import Cells, add_totals
from leadlab.estimation.problem import ABSENT


class Sets(NamedTuple):
    starts: Ints
    choice: Ints
    weights: Floats


class Orders(NamedTuple):
    """`Problem.unordered`, with each run's current order."""

    sizes: Ints
    rows: Ints
    sets: Ints  # of those rows
    order: Ints
    absent: Bools


class Effects(NamedTuple):
    """The blocks that are drawn exactly."""

    blocks: Ints
    loadings: Floats  # by slot
    sold: Floats  # by cell
    exposure: Floats  # by cell: scratch


class State(NamedTuple):
    latent: Floats
    rate: Floats
    outside: Floats
    p_sum: Floats


@kernel
def sweep(
    sets: Sets,
    cells: Cells,
    orders: Orders,
    effects: Effects,
    state: State,
    residuals: Floats,
    latent: Floats,
    totals: Floats,
    rng: np.random.Generator,
) -> None:
    """One sweep, less any Metropolis steps, for each row of `residuals`.

    Each fills its row of `residuals`, and of `latent` and their cell `totals` unless these are empty.
    """
    for s in range(len(residuals)):
        redraw_orders(orders, sets.starts, state.rate, state.outside, rng)
        redraw_sets(sets, state.rate, state.outside, residuals[s], state.p_sum, rng)
        if len(latent):
            for cell in range(len(state.latent)):
                latent[s, cell], totals[s, cell] = state.latent[cell], 0.0
            add_totals(cells, 0, len(cells.source), 0, residuals[s], totals[s])
        for b in effects.blocks:
            first, last, own = cells.slots[b], cells.slots[b + 1], slice(cells.edges[b], cells.edges[b + 1])
            effects.exposure[own] = 0.0
            add_totals(cells, first, last, 0, state.rate, effects.exposure)
            loadings = effects.loadings[first:last]
            redraw_effects(effects.sold[own], loadings, state.latent[own], effects.exposure[own], rng)
            _grow(cells, first, last, effects.exposure, state.rate)


@kernel
def _grow(cells: Cells, first_slot: int, last_slot: int, growth: Floats, rate: Floats) -> None:
    for slot in range(first_slot, last_slot):
        at, source = cells.at[slot], cells.source[slot]
        if source < 0:
            for row in range(len(rate)):
                rate[row] *= growth[at[row]]
        else:
            marks = cells.loads[source]
            for row in range(len(rate)):
                rate[row] *= growth[at[row]] if marks[row] else 1.0


@kernel
def redraw_sets(
    sets: Sets, rate: Floats, outside: Floats, residuals: Floats, p_sum: Floats, rng: np.random.Generator
) -> None:
    """Record each row's residual and probability, then draw w afresh."""
    starts, choice, weights = sets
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
def thin(sets: Sets, values: Floats, least: float, rng: np.random.Generator) -> None:
    """Turn residuals into probabilities, with rows that expect under `least` sales at that or at zero.

    Their mean is kept. Most rows are that unlikely, and the curvature skips those at zero.
    """
    starts, choice, weights = sets
    for s in range(len(weights)):
        floor, scale = least / max(weights[s], 1.0), -1.0 / weights[s]
        if choice[s] >= 0:
            values[choice[s]] -= weights[s]
        for row in range(np.uint64(starts[s]), np.uint64(starts[s + 1])):
            share = values[row] * scale
            values[row] = max(share, floor) * (share > rng.random() * floor)


@kernel
def redraw_effects(
    sold: Floats, loadings: Floats, u: Floats, exposure: Floats, rng: np.random.Generator
) -> None:
    """Exact draws from exp(sum_k(sold_k * s_k * u - E_k * exp(s_k * u)) - u^2 / 2), with s the loadings.

    A group's cells are adjacent, one for each kind of row k, and the first holds u. `exposure` comes in as
    each cell's total rate and leaves as its growth. Draws are by rejection under a tangent at the mode.
    """
    kinds = len(loadings)
    growth, further = np.empty(kinds), np.empty(kinds)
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


@kernel
def redraw_orders(
    orders: Orders, starts: Ints, rate: Floats, outside: Floats, rng: np.random.Generator
) -> None:
    """Offer each neighbouring pair of a run's choices a swap, which changes one set's denominator alone."""
    sizes, rows, sets, order, absent = orders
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
def utility_changes(codes: Ints, source: Ints, loads: Floats, changes: Floats, out: Floats) -> None:
    for row in range(len(out)):
        change = 0.0
        for d in range(len(source)):
            change += loads[source[d], row] * changes[codes[row], d]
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
