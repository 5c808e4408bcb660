"""Nodes moved to each person's posterior, which a long panel leaves far narrower than the population."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leadlab.arrays import Floats, Ints
from leadlab.compiled import kernel
from leadlab.estimation.lanes import WIDTH, fill, load, log, scratch, store
from leadlab.estimation.mixed.kernels import at_one_point
from leadlab.estimation.mixed.persons import Persons
from leadlab.threads import spread

_TAILS = 0.04  # z becomes z + _TAILS z^3, because a posterior can fall much more slowly on one side
_CLOSE = 1e-3  # squared distance to the mode, in posterior standard deviations
_LEAST_SPREAD = 0.05  # a few heavy nodes can hide a posterior's width
_MOST_STEPS = 60
_PIECE = 2**15  # rivals


@dataclass(frozen=True, eq=False)
class Centres:
    """The normal at each posterior's mode, and a correction for skew that stays valid as the mode moves."""

    modes: Floats  # persons by dimensions
    roots: Floats  # lower Cholesky factors of the curvature there
    # Where y = root'(u - mode) is not standard normal: its mean, and the Cholesky factor of its precision.
    skew: tuple[Floats, Floats] | None = None

    @cached_property
    def _normals(self) -> tuple[Floats, Floats]:
        if self.skew is None:
            return self.modes, self.roots
        lean = np.linalg.solve(self.roots.swapaxes(1, 2), self.skew[0][..., None])[..., 0]
        return self.modes + lean, self.roots @ self.skew[1]

    def place(self, first: int, u: Floats, log_weights: Floats) -> None:
        """Move standard normal nodes in place, and weight them so that they give the same integral."""
        means, roots = self._normals
        _place(means[first:], roots[first:], u, log_weights)

    def matching(self, means: Floats, covariances: Floats) -> "Centres":
        """Corrected to these posterior moments of u."""
        lean = np.einsum("nd,nde->ne", means - self.modes, self.roots)
        spreads = self.roots.swapaxes(1, 2) @ covariances @ self.roots + _LEAST_SPREAD * np.eye(
            means.shape[1]
        )
        return replace(self, skew=(lean, np.linalg.cholesky(np.linalg.inv(spreads))))

    def mirrored(self, flips: Floats) -> "Centres":
        """For u times `flips`."""
        both = np.outer(flips, flips)
        skew = self.skew and (self.skew[0] * flips, self.skew[1] * both)
        return Centres(self.modes * flips, self.roots * both, skew)


def find_centres(persons: Persons, theta: Floats, previous: Centres | None) -> Centres:
    dim = len(persons.random)
    modes = np.zeros((persons.size, dim)) if previous is None else previous.modes.copy()
    roots = np.tile(np.eye(dim), (persons.size, 1, 1))
    if persons.informative:
        base = persons.base(theta)
        cuts = np.flatnonzero(np.diff(np.cumsum(persons.rivals) // _PIECE)) + 1
        spread(
            lambda who: _climb(persons, theta, base, who, modes, roots),
            np.split(np.arange(persons.size), cuts),
        )
    return Centres(modes, roots, previous.skew if previous else None)


def _climb(persons: Persons, theta: Floats, base: Floats, who: Ints, modes: Floats, roots: Floats) -> None:
    """Newton's method for each of these persons, halving the steps that go downhill."""
    tastes, identity = persons.tastes, np.eye(modes.shape[1])
    arrays = persons.z, base, persons.rival_starts, persons.set_weights, persons.set_starts, persons.random
    height, step = np.full(len(who), -np.inf), np.zeros((len(who), len(identity)))
    for _ in range(_MOST_STEPS):
        u = modes[who] + step
        loglik, gradient, hessian = at_one_point(
            *arrays, who, np.ascontiguousarray(tastes.coefficients(theta, u))
        )
        trial = loglik - (u * u).sum(axis=1) / 2
        better = trial >= height
        u = u[better]
        gradient, hessian = tastes.by_u(theta, u, gradient[better], hessian[better], concave=True)
        gradient, curvature = gradient - u, identity - hessian
        # Rounding must not leave the curvature indefinite where coefficients are enormous.
        curvature += 1e-10 * np.abs(curvature).max(axis=(1, 2), keepdims=True) * identity
        modes[who[better]], roots[who[better]] = u, np.linalg.cholesky(curvature)
        height[better] = trial[better]
        step /= 2
        newton = np.linalg.solve(curvature, gradient[..., None])[..., 0]
        step[better] = newton / np.maximum(np.abs(newton).max(axis=1, keepdims=True) / 2, 1)
        moving = (np.einsum("nd,nde->ne", step, roots[who]) ** 2).sum(axis=1) > _CLOSE
        who, height, step = who[moving], height[moving], step[moving]
        if not len(who):
            return


@kernel
def _place(modes: Floats, roots: Floats, u: Floats, log_weights: Floats) -> None:
    people, dim, tiles = u.shape[0], u.shape[1], u.shape[2] // WIDTH
    away = scratch(dim)
    for n in range(people):
        for tile in range(tiles):
            squares, volume = fill(0.0), fill(1.0)
            for d in range(dim - 1, -1, -1):
                z = load(u, (n * dim + d) * tiles + tile)
                distance = z + _TAILS * z * z * z
                for e in range(d + 1, dim):
                    distance -= roots[n, e, d] * load(away, e)
                distance *= 1 / roots[n, d, d]
                store(away, d, distance)
                node = modes[n, d] + distance
                store(u, (n * dim + d) * tiles + tile, node)
                squares += z * z - node * node
                volume *= (1.0 + 3 * _TAILS * z * z) * (1 / roots[n, d, d])
            store(
                log_weights,
                n * tiles + tile,
                load(log_weights, n * tiles + tile) + 0.5 * squares + log(volume),
            )
