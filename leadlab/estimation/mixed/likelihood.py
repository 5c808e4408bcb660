"""The integrated log-likelihood under one rule, and each person's posterior."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from leadlab.arrays import Floats
from leadlab.compiled import kernel
from leadlab.estimation.lanes import padded
from leadlab.estimation.mixed.centres import Centres, find_centres
from leadlab.estimation.mixed.kernels import integrate
from leadlab.estimation.mixed.persons import Persons
from leadlab.estimation.mixed.rules import Rule
from leadlab.estimation.problem import GroupValues
from leadlab.threads import spread

_PIECE = 2**20  # rivals times nodes
_MOST_KEPT, _FEWEST_KEPT, _KEPT_NUMBERS = 128, 32, 2**20  # posterior draws a person, and their budget


@dataclass(frozen=True, eq=False)
class Point:
    theta: Floats
    loglik: float
    scores: Floats  # persons by theta, weighted
    information: Floats  # empty where only the posterior was asked for
    centres: Centres | None

    @cached_property
    def score(self) -> Floats:
        return np.asarray(self.scores.sum(axis=0))


@dataclass(frozen=True, eq=False)
class Likelihood:
    persons: Persons
    rule: Rule
    centred: bool
    matched: bool = False  # `posterior` returns centres that match its moments

    @cached_property
    def _pieces(self) -> list[tuple[int, int]]:
        work = (self.persons.rivals + 4 * len(self.persons.random) + 4) * padded(self.rule.size)
        cuts = np.flatnonzero(np.diff(np.cumsum(work) // _PIECE)) + 1
        return list(pairwise([0, *cuts.tolist(), self.persons.size]))

    def at(self, theta: Floats, centres: Centres | None = None, recentre: bool = True) -> Point:
        """The value and both derivatives. The search for new centres starts from `centres`."""
        if self.centred and recentre:
            centres = find_centres(self.persons, theta, centres)
        return self._integrate(theta, centres if self.centred else None, None)

    def posterior(self, theta: Floats, centres: Centres | None, seed: int) -> tuple[Point, GroupValues]:
        """The value and the score, with each person's posterior of u."""
        people, dim = self.persons.size, len(self.persons.random)
        most = _MOST_KEPT if self.persons.informative else _FEWEST_KEPT
        kept = int(np.clip(_KEPT_NUMBERS // (people * dim), _FEWEST_KEPT, most))
        rng = np.random.default_rng(seed)
        sample = _Sample(
            np.empty((people, dim, 2, len(theta) + 1)),
            np.empty((people, kept, dim)),
            np.empty((people * self.matched, dim, dim)),
            rng.random(people),
            seed,
        )
        centres = find_centres(self.persons, theta, centres)
        point = self._integrate(theta, centres, sample)
        mean, variance = sample.moments[:, :, 0, -1].copy(), np.maximum(sample.moments[:, :, 1, -1:], 1e-300)
        response, stretch = sample.moments[:, :, 0, :-1].copy(), sample.moments[:, :, 1, :-1] / (2 * variance)
        if self.matched:
            point = replace(point, centres=centres.matching(mean, sample.covariances))
        return point, GroupValues(mean, sample.draws.swapaxes(0, 1), response, stretch)

    def _integrate(self, theta: Floats, centres: Centres | None, sample: "_Sample | None") -> Point:
        persons, tastes = self.persons, self.persons.tastes
        rivals = persons.z, persons.base(theta), persons.rival_starts, persons.set_weights
        link = persons.random, persons.roles, tastes.location(theta), tastes.factor(theta), tastes.signs
        loglik, scores = np.empty(persons.size), np.empty((persons.size, len(theta)))

        def work(piece: tuple[int, int]) -> Floats:
            first, last = piece
            own = slice(first, last)
            u, mass = self.rule.nodes(first, last)
            if centres is not None:
                centres.place(first, u, mass)
            t = np.ascontiguousarray(tastes.shape(u.swapaxes(1, 2)).swapaxes(1, 2))
            hessian = np.zeros((0, 0) if sample else (len(theta), len(theta)))
            moments = sample.moments[own] if sample else np.empty((0, 0, 0, 0))
            model = *rivals, persons.set_starts[first:], persons.weights[own], *link
            integrate(*model, t, mass, u, loglik[own], scores[own], hessian, moments)
            if sample:
                shuffles = np.random.default_rng([sample.seed, first]).random(sample.draws[own].shape[:2])
                _resample(u, mass, moments, sample.offsets[own], shuffles, sample.draws[own])
                if self.matched:
                    away = u - moments[:, :, 0, -1:]
                    sample.covariances[own] = (away * mass[:, None]) @ away.swapaxes(1, 2)
            return hessian

        lower = np.sum(spread(work, self._pieces), axis=0)
        weighted = scores * persons.weights[:, None]
        information = lower if sample else weighted.T @ scores - lower - np.tril(lower, -1).T
        return Point(theta, float(loglik @ persons.weights), weighted, information, centres)


@dataclass(frozen=True, eq=False)
class _Sample:
    moments: Floats
    draws: Floats  # persons by draws by dimensions
    covariances: Floats
    offsets: Floats
    seed: int


@kernel
def _resample(
    u: Floats, mass: Floats, moments: Floats, offsets: Floats, shuffles: Floats, draws: Floats
) -> None:
    """Evenly spaced picks among the nodes, shuffled, then given the posterior's exact mean and variance."""
    people, kept, dim = draws.shape
    picks, each = np.zeros(kept, np.uint64), 1 / kept
    for n in range(people):
        node, reached = 0, mass[n, 0]
        for k in range(kept):
            while reached * kept < k + offsets[n] and node + 1 < mass.shape[1]:
                node += 1
                reached += mass[n, node]
            other = int(shuffles[n, k] * (k + 1))
            picks[k] = picks[other]
            picks[other] = node
        for d in range(dim):
            mean, square = 0.0, 0.0
            for k in range(kept):
                mean += u[n, d, picks[k]] * each
            for k in range(kept):
                square += (u[n, d, picks[k]] - mean) ** 2 * each
            scale = np.sqrt(max(moments[n, d, 1, -1], 0.0) / square) if square > 1e-20 else 1.0
            for k in range(kept):
                draws[n, k, d] = moments[n, d, 0, -1] + scale * (u[n, d, picks[k]] - mean)
