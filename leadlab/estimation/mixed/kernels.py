"""The likelihood of each person and its exact derivatives, WIDTH nodes at a time."""

import numpy as np

from leadlab.arrays import Floats, Ints
from leadlab.compiled import kernel
from leadlab.estimation.lanes import (
    WIDTH,
    exp,
    fill,
    largest,
    load,
    log,
    maximum,
    scratch,
    store,
    total,
)
from leadlab.estimation.mixed.tastes import LARGEST_LOG

_SAFE = 1e150  # the product of two such numbers is finite
_LOG_SAFE = 300.0
unsigned = np.uint64  # an index that numba need not test for being negative


@kernel
def integrate(
    z: Floats,
    base: Floats,
    rival_starts: Ints,
    set_weights: Floats,
    set_starts: Ints,
    weights: Floats,
    random: Ints,
    roles: Ints,
    location: Floats,
    factor: Floats,
    signs: Floats,
    t: Floats,
    mass: Floats,
    u: Floats,
    loglik: Floats,
    scores: Floats,
    hessian: Floats,
    moments: Floats,
) -> None:
    """Integrate over t (persons by dimensions by nodes) for the persons of `set_starts`. See `Persons`.

    With g and h the derivatives in theta at one node, and expectations over the posterior:
    `mass` comes in as the nodes' log weights and leaves as their posterior weights. `scores` gets E[g].
    `hessian`, unless empty, gets the lower triangle of the weighted sum over persons of E[h + g g'].
    `moments`, unless empty, gets the covariance of g with u and with u's squared deviation, and in its last
    column the mean and variance of u.
    """
    people, dim, tiles = t.shape[0], t.shape[1], t.shape[2] // WIDTH
    columns, parameters = z.shape[1], len(roles)
    pairs = columns * (columns + 1) // 2 if len(hessian) else 0
    most = 0
    for s in range(set_starts[0], set_starts[people]):
        most = max(most, rival_starts[s + 1] - rival_starts[s])
    p, mean_z = scratch(most), scratch(columns)
    b, g, h = scratch(tiles * dim), scratch(tiles * columns), scratch(tiles * pairs)
    chain, g_theta, sums = scratch(parameters), scratch(tiles * parameters), scratch(hessian.size)

    for n in range(people):
        best = fill(-np.inf)
        for tile in range(tiles):
            for d in range(dim):
                index = fill(location[d])
                for e in range(d + 1):
                    if factor[d, e]:
                        index += factor[d, e] * load(t, (n * dim + e) * tiles + tile)
                if signs[d]:
                    index = signs[d] * exp(0.0 - maximum(0.0 - index, -LARGEST_LOG))
                store(b, tile * dim + d, index)
            for k in range(columns):
                store(g, tile * columns + k, 0.0)
            for k in range(pairs):
                store(h, tile * pairs + k, 0.0)

            value, product = load(mass, n * tiles + tile), fill(1.0)
            for s in range(set_starts[n], set_starts[n + 1]):
                first, rivals, repeats = (
                    rival_starts[s],
                    rival_starts[s + 1] - rival_starts[s],
                    set_weights[s],
                )
                top = fill(0.0)
                for j in range(rivals):
                    v = fill(base[unsigned(first + j)])
                    for d in range(dim):
                        v += z[unsigned(first + j), unsigned(random[d])] * load(b, tile * dim + d)
                    store(p, j, v)
                    top = maximum(v, top)
                denominator = fill(1.0)
                if largest(top) > _LOG_SAFE:
                    denominator = exp(0.0 - top)
                    value -= repeats * top
                    for j in range(rivals):
                        store(p, j, load(p, j) - top)
                for j in range(rivals):
                    odds = exp(load(p, j))
                    store(p, j, odds)
                    denominator += odds
                if repeats == 1 and largest(product) < _SAFE:
                    product *= denominator  # one logarithm serves many sets
                else:
                    value -= repeats * log(denominator)

                share = 1.0 / denominator
                for j in range(rivals):
                    store(p, j, load(p, j) * share)
                slot = tile * pairs
                for k in range(columns):
                    m = fill(0.0)
                    for j in range(rivals):
                        m += z[unsigned(first + j), k] * load(p, j)
                    store(mean_z, k, m)
                    store(g, tile * columns + k, load(g, tile * columns + k) - repeats * m)
                    for other in range(k + 1 if pairs else 0):
                        spread = m * load(mean_z, other)
                        for j in range(rivals):
                            spread -= z[unsigned(first + j), k] * z[unsigned(first + j), other] * load(p, j)
                        store(h, slot, load(h, slot) + repeats * spread)
                        slot += 1
            value -= log(product)
            store(mass, n * tiles + tile, value)
            best = maximum(value, best)

        peak, likelihood = largest(best), fill(0.0)
        for slot in range(n * tiles, (n + 1) * tiles):
            height = exp(load(mass, slot) - peak)
            store(mass, slot, height)
            likelihood += height
        area = total(likelihood)
        loglik[n] = peak + np.log(area)

        for tile in range(tiles):
            posterior = load(mass, n * tiles + tile) * (1 / area)
            store(mass, n * tiles + tile, posterior)
            for a in range(parameters):
                k, d, e = roles[a, 0], roles[a, 1], roles[a, 2]
                curved = d >= 0 and signs[d] != 0
                slope = load(t, (n * dim + e) * tiles + tile) if e >= 0 else fill(1.0)
                if curved:
                    slope *= load(b, tile * dim + d)
                own = slope * load(g, tile * columns + k)
                store(chain, a, slope)
                store(g_theta, tile * parameters + a, own)
                for c in range(a + 1 if pairs else 0):
                    high, low = max(k, roles[c, 0]), min(k, roles[c, 0])
                    term = slope * load(chain, c) * load(h, tile * pairs + high * (high + 1) // 2 + low)
                    term += own * load(g_theta, tile * parameters + c)
                    if curved and roles[c, 1] == d:
                        term += (
                            own * load(t, (n * dim + roles[c, 2]) * tiles + tile) if roles[c, 2] >= 0 else own
                        )
                    slot = a * parameters + c
                    store(sums, slot, load(sums, slot) + weights[n] * posterior * term)
        for a in range(parameters):
            score = fill(0.0)
            for tile in range(tiles):
                score += load(mass, n * tiles + tile) * load(g_theta, tile * parameters + a)
            scores[n, a] = total(score)

        for d in range(dim if len(moments) else 0):
            centre = 0.0
            for a in range(parameters, -1, -1):
                linear, square = fill(0.0), fill(0.0)
                for tile in range(tiles):
                    deviation = load(u, (n * dim + d) * tiles + tile) - centre
                    term = load(mass, n * tiles + tile) * deviation
                    if a < parameters:
                        term *= load(g_theta, tile * parameters + a) - scores[n, a]
                    linear += term
                    square += term * deviation
                moments[n, d, 0, a], moments[n, d, 1, a] = total(linear), total(square)
                centre = moments[n, d, 0, parameters]
            moments[n, d, 1, parameters] -= centre * centre

    for a in range(len(hessian)):
        for c in range(a + 1):
            hessian[a, c] = total(load(sums, a * parameters + c))


@kernel
def at_one_point(
    z: Floats,
    base: Floats,
    rival_starts: Ints,
    set_weights: Floats,
    set_starts: Ints,
    random: Ints,
    who: Ints,
    b: Floats,
) -> tuple[Floats, Floats, Floats]:
    """The log-likelihood of persons `who` at their own coefficients b, with its gradient and Hessian in b."""
    people, dim = b.shape
    loglik, gradient, hessian = np.zeros(people), np.zeros((people, dim)), np.zeros((people, dim, dim))
    first, second, row = np.zeros(dim), np.zeros((dim, dim)), np.zeros(dim)
    for n in range(people):
        for s in range(set_starts[who[n]], set_starts[who[n] + 1]):
            top, denominator = 0.0, 1.0
            first[:] = 0.0
            second[:] = 0.0
            for j in range(rival_starts[s], rival_starts[s + 1]):
                v = base[j]
                for d in range(dim):
                    row[d] = z[j, random[d]]
                    v += row[d] * b[n, d]
                odds = np.exp(-abs(v - top))
                keep, odds = (odds, 1.0) if v > top else (1.0, odds)
                top, denominator = max(top, v), keep * denominator + odds
                for d in range(dim):
                    first[d] = keep * first[d] + odds * row[d]
                    for e in range(d + 1):
                        second[d, e] = keep * second[d, e] + odds * row[d] * row[e]
            loglik[n] -= set_weights[s] * (top + np.log(denominator))
            share = set_weights[s] / denominator
            for d in range(dim):
                gradient[n, d] -= share * first[d]
                for e in range(d + 1):
                    hessian[n, d, e] += share * (first[d] * first[e] / denominator - second[d, e])
                    hessian[n, e, d] = hessian[n, d, e]
    return loglik, gradient, hessian
