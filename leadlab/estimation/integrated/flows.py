"""How one group's latent values follow theta, given how far its neighbours push them (the `response`)."""

from dataclasses import dataclass

import numpy as np

from leadlab.arrays import Floats, Ints
from leadlab.compiled import kernel
from leadlab.estimation.integrated.model import Block

_NODES = 23


@dataclass(frozen=True, eq=False)
class Flow:
    """The affine flow that keeps a Gaussian posterior in place. `distance` is a draw less its mean."""

    block: Block
    root: Floats  # groups by dim by dim: a square root of the covariance of u
    whitening: Floats  # its inverse
    give: Floats  # groups by dim by dim: how far u falls when the index rises
    slope: Floats  # groups by dim: of shape(u), at the mean
    precision: Floats  # groups by dim: the information about each index, discounted by its prior variance

    @property
    def entries(self) -> list[tuple[int, int, int]]:
        """Each spread's position in theta, and its row and column in L."""
        tastes = self.block.tastes
        return [
            (position, i, j) for position, (i, j) in zip(tastes.spreads, tastes.block.entries, strict=True)
        ]

    def velocity(self, distance: Floats, response: Floats) -> Floats:
        """Groups by dim by theta."""
        velocity = response.astype(np.float64)
        for position, i, j in self.entries:
            velocity[:, :, position] -= self.give[:, :, i] * (self.slope * distance)[:, j, None]
        return velocity

    def stretch(self, response: Floats) -> Floats:
        """Groups by dim by theta: the relative growth of each distance."""
        stretch = np.zeros_like(response)
        for position, i, j in self.entries:
            stretch[:, j, position] = -self.give[:, j, i] * self.slope[:, j]
        return stretch

    def controls(self, distance: Floats, gradient: Floats) -> tuple[Floats, list[Floats]]:
        """velocity * gradient + divergence, for many draws.

        The part that multiplies the response, and each spread's.
        """
        pulled = np.einsum("sga,gai->sgi", gradient, self.give)
        own = [
            -(pulled[..., i] * distance[..., j] + self.give[:, j, i]) * self.slope[:, j]
            for _, i, j in self.entries
        ]
        return gradient, own

    def shear(self, distance: Floats, response: Floats) -> Floats:
        """Minus the Hessian of the log Jacobian, theta by theta."""
        positions, i, j = np.transpose(self.entries)
        each = self.give[:, j[:, None], i] * self.slope[:, j, None]
        shear = np.zeros((response.shape[-1],) * 2)
        shear[np.ix_(positions, positions)] = np.einsum("gpq,gqp->pq", each, each)
        return shear

    def newton_step(self, gradient: Floats) -> Floats:
        return times(self.root, times(self.root.mT, gradient[..., None]))[..., 0]

    def drift(self, response: Floats) -> Floats:
        """The mean velocity."""
        return response


@dataclass(frozen=True, eq=False)
class SkewedFlow(Flow):
    """An intercept with few sales has a very skewed posterior, which takes a quadratic flow.

    The velocity is gain(distance) * response, plus own(distance) times each loading's share of the curvature.
    """

    gain: Floats  # powers by groups
    own: Floats
    shares: Floats  # groups by loadings

    def velocity(self, distance: Floats, response: Floats) -> Floats:
        return self._combined(_value(self.gain, distance[:, 0]), _value(self.own, distance[:, 0]), response)

    def stretch(self, response: Floats) -> Floats:
        return self._combined(self.gain[1], self.own[1], response)

    def controls(self, distance: Floats, gradient: Floats) -> tuple[Floats, list[Floats]]:
        at = distance[..., 0]
        gain, own = (_value(each, at) * gradient[..., 0] + _slope(each, at) for each in (self.gain, self.own))
        return np.broadcast_to(gain[..., None], gradient.shape), [own * share for share in self.shares.T]

    def shear(self, distance: Floats, response: Floats) -> Floats:
        slopes = self._combined(
            _slope(self.gain, distance[:, 0]), _slope(self.own, distance[:, 0]), response
        )[:, 0]
        return np.asarray(slopes.T @ slopes)

    def drift(self, response: Floats) -> Floats:
        variance = self.root[:, 0, 0] ** 2
        return self._combined(
            self.gain[0] + variance * self.gain[2], self.own[0] + variance * self.own[2], response
        )

    def _combined(self, gain: Floats, own: Floats, response: Floats) -> Floats:
        combined = gain[:, None, None] * response
        combined[:, 0, self.block.tastes.spreads] += own[:, None] * self.shares
        return np.asarray(combined)


def _value(powers: Floats, at: Floats) -> Floats:
    return np.asarray(powers[0] + at * (powers[1] + at * powers[2]))


def _slope(powers: Floats, at: Floats) -> Floats:
    return np.asarray(powers[1] + at * (2 * powers[2]))


def times(matrices: Floats, others: Floats) -> Floats:
    """Batched products. NumPy's own is slow on one-by-one matrices."""
    return np.asarray(matrices * others if matrices.shape[-1] == 1 else matrices @ others)


def gaussian_flow(block: Block, theta: Floats, mean: Floats, own: Floats) -> tuple[Flow, Floats]:
    """From each group's curvature in its coefficients. Also returns their derivative in u."""
    tastes, scalar = block.tastes, mean.shape[1] == 1
    link, slope = tastes.link(tastes.index(theta, mean))[1], tastes.shape_derivatives(mean)[0]
    own = link[:, :, None] * own * link[:, None, :]
    loading = tastes.factor(theta) * slope[:, None, :]
    pull = times(loading.mT, own)
    precision = np.eye(mean.shape[1]) + times(pull, loading)
    whitening = np.sqrt(precision) if scalar else np.linalg.cholesky(precision).mT
    root = 1 / whitening if scalar else np.linalg.inv(whitening)
    give = times(root, times(root.mT, pull))
    discounted = np.diagonal(own - times(pull.mT, give), axis1=1, axis2=2)
    return Flow(block, root, whitening, give, slope, discounted), link[:, :, None] * loading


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
def add_third_cumulants(starts: Ints, weights: Floats, p: Floats, cells: Ints, totals: Floats) -> None:
    for s in range(len(weights)):
        share = 0.0
        for row in range(starts[s], starts[s + 1]):
            share += p[row]
            if row + 1 == starts[s + 1] or cells[row + 1] != cells[row]:
                totals[cells[row]] += weights[s] * share * (1.0 - share) * (1.0 - 2.0 * share)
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
