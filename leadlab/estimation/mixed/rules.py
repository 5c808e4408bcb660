"""Nodes and weights for the integral over a person's standard normals, made when needed and not stored."""

import itertools
import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import ndtr, ndtri, roots_hermitenorm

from leadlab.arrays import Floats, Ints
from leadlab.compiled import inlined, kernel
from leadlab.estimation.lanes import padded

_DISCARDED = 100  # leading Halton points, as in mlogit and xlogit
_OCTAVES, _CELL_BITS = 40, 10
_SMALLEST = 2.0**-_OCTAVES
_FRACTION_BITS = 52 - _CELL_BITS
_FIRST_CELL = (1023 - _OCTAVES) << _CELL_BITS
_HIGHEST_LEVEL = 2000  # above it the inner nodes are an even grid

QUADRATURE_NODES = {1: 32, 2: 256, 3: 2048}  # the coarsest rule in each dimension


@dataclass(frozen=True, eq=False)
class Quadrature:
    """The nodes nearest the origin of a Gauss-Hermite product rule. Everyone has the same."""

    points: Floats  # dimensions by padded size
    log_weights: Floats
    size: int

    def nodes(self, first: int, last: int) -> tuple[Floats, Floats]:
        return np.tile(self.points, (last - first, 1, 1)), np.tile(self.log_weights, (last - first, 1))


@dataclass(frozen=True, eq=False)
class Draws:
    """Person n takes block n of the Halton sequence, or else one point set rotated by their own shift."""

    points: Floats  # dimensions by points, uniform
    primes: Ints  # zero unless Halton
    periods: Ints  # how many of `points` each dimension has
    shifts: Floats  # persons by dimensions; empty if Halton
    size: int
    skipped: int = 0  # blocks of the Halton sequence

    def nodes(self, first: int, last: int) -> tuple[Floats, Floats]:
        """Standard normals (persons by dimensions by padded size) and their log weights."""
        u = np.empty((last - first, len(self.points), padded(self.size)))
        _normals(
            self.points,
            self.primes,
            self.periods,
            self.shifts,
            _quantiles(),
            first + self.skipped,
            self.size,
            u,
        )
        log_weights = np.full((last - first, u.shape[2]), -math.log(self.size))
        log_weights[:, self.size :] = -np.inf
        return u, log_weights


Rule = Quadrature | Draws


def quadrature(dim: int, size: int) -> Quadrature:
    # Outer nodes of a high level carry no weight, so the level is the one that puts `size` nodes in a ball.
    radius = min(4.5 * max(size / QUADRATURE_NODES[dim], 1) ** (0.15 / dim), 9.0)
    spacing = radius * (math.pi ** (dim / 2) / math.gamma(dim / 2 + 1) / size) ** (1 / dim)
    reach = math.ceil(size ** (1 / dim))
    level = max(math.ceil((math.pi / spacing) ** 2), reach)
    level += (level - size) % 2  # so that the nodes kept are symmetric
    if level <= _HIGHEST_LEVEL:
        inner = slice(max(level // 2 - reach, 0), (level + 1) // 2 + reach)
        line, weights = (each[inner] for each in roots_hermitenorm(level))
    else:
        line = spacing * (np.arange(-reach, reach) + 0.5)
        weights = spacing * np.exp(-line * line / 2)
    weights = weights / math.sqrt(2 * math.pi)
    grid = np.indices((len(line),) * dim).reshape(dim, -1)
    grid = grid[:, np.sort(np.argsort((line[grid] ** 2).sum(axis=0), kind="stable")[:size])]
    points, log_weights = np.zeros((dim, padded(size))), np.full(padded(size), -np.inf)
    points[:, :size], log_weights[:size] = line[grid], np.log(weights[grid]).sum(axis=0)
    return Quadrature(points, log_weights, size)


def halton(dim: int, size: int, skipped: int = 0) -> Draws:
    return Draws(*_halton_tables(dim), np.empty((0, dim)), size, skipped)


def rotated(kind: str, dim: int, size: int, persons: int, seed: int) -> Draws:
    """pyblp's modified Latin hypercube or scipy's scrambled Sobol points."""
    rng = np.random.default_rng(seed)
    if kind == "mlhs":
        import pyblp

        rule = pyblp.Integration("mlhs", size, {"seed": int(rng.integers(2**32))})
        points = ndtr(pyblp.build_integration(rule, dim).nodes)
    else:
        from scipy.stats import qmc

        points = qmc.Sobol(dim, rng=rng).random_base2(math.ceil(math.log2(size)))[:size]
    points = np.ascontiguousarray(points.T, dtype=float)
    return Draws(points, np.zeros(dim, np.int64), np.full(dim, size), rng.random((persons, dim)), size)


@cache
def _halton_tables(dim: int) -> tuple[Floats, Ints, Ints]:
    """The sequence repeats its first prime^k points, each time raised by the radical inverse of the lap."""
    every_prime = (n for n in itertools.count(2) if all(n % k for k in range(2, n)))
    primes = np.array(list(itertools.islice(every_prime, dim)))
    periods = primes ** np.maximum(np.log(4096) // np.log(primes), 1).astype(np.int64)
    points = np.zeros((dim, periods.max()))
    for d, prime in enumerate(primes):
        lap = np.zeros(1)
        while len(lap) < periods[d]:
            lap = (np.arange(prime)[:, None] / (prime * len(lap)) + lap).ravel()
        points[d, : len(lap)] = lap
    return points, primes, periods


@cache
def _quantiles() -> Floats:
    """Normal quantiles to one half, indexed by a probability's leading bits. Interpolation errs by 1e-7."""
    cells = _FIRST_CELL + np.arange(((_OCTAVES - 1) << _CELL_BITS) + 2, dtype=np.int64)
    return np.asarray(ndtri((cells << _FRACTION_BITS).view(np.float64)))


@inlined
def _normal(p: float, quantiles: Floats) -> float:
    bits = np.float64(max(min(p, 1 - p), _SMALLEST)).view(np.int64)
    cell = np.uint64((bits >> _FRACTION_BITS) - _FIRST_CELL)
    fraction = (bits & ((1 << _FRACTION_BITS) - 1)) * 2.0**-_FRACTION_BITS
    low = quantiles[cell]
    return math.copysign(low + fraction * (quantiles[cell + np.uint64(1)] - low), p - 0.5)


@kernel
def _normals(
    points: Floats,
    primes: Ints,
    periods: Ints,
    shifts: Floats,
    quantiles: Floats,
    first: int,
    size: int,
    u: Floats,
) -> None:
    for n in range(len(u)):
        for d in range(len(primes)):
            u[n, d, size:] = 0.0
            done = 0
            while done < size:
                lap, place = (
                    divmod(_DISCARDED + (first + n) * size + done, periods[d]) if primes[d] else (0, 0)
                )
                shift, digit = 0.0 if primes[d] else shifts[first + n, d], 1 / periods[d]
                while lap:
                    digit /= primes[d]
                    shift += digit * (lap % primes[d])
                    lap //= primes[d]
                count = min(size - done, periods[d] - place)
                source, target = points[d, place : place + count], u[n, d, done : done + count]
                for r in range(count):
                    p = source[r] + shift
                    target[r] = _normal(p - np.floor(p), quantiles)
                done += count
