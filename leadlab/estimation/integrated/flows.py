"""How one group's latent values follow theta, given how far its neighbours push them (the `response`)."""

from dataclasses import dataclass

import numpy as np

from leadlab.arrays import Floats
from leadlab.estimation.integrated.model import Block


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

    def moves(self, response: Floats, steps: Floats) -> tuple[Floats, Floats]:
        """For steps of theta in columns, and the response to them: how the means move, and distances grow."""
        stretch = np.zeros(response.shape)
        for position, i, j in self.entries:
            stretch[:, j] -= np.outer(self.give[:, j, i] * self.slope[:, j], steps[position])
        return response, stretch

    def newton_step(self, gradient: Floats) -> Floats:
        return times(self.root, times(self.root.mT, gradient[..., None]))[..., 0]

    def scores(
        self, theta: Floats, mean: Floats, latent: Floats, totals: Floats, gradient: Floats, terms: Floats
    ) -> Floats:
        """This block's own terms of S, draws by its positions in theta. The arguments span all cells.

        Its `totals` become what multiplies each cell's response. The draws are added to `gradient`, the log
        posterior's, and by group to `terms`.
        """
        block, tastes, u = self.block, self.block.tastes, self.block.of(latent)
        by_index, by_u = gradients(block, theta, u, block.of(totals))
        pulled, distance, t = np.einsum("sga,gai->sgi", by_u, self.give), u - block.of(mean), tastes.shape(u)
        own = [by_index[..., d] for d in range(len(tastes.block.columns))]
        own += [
            by_index[..., i] * t[..., j]
            - (pulled[..., i] * distance[..., j] + self.give[:, j, i]) * self.slope[:, j]
            for _, i, j in self.entries
        ]
        totals[:, block.part] = by_u.reshape(len(u), -1)
        gradient[block.part] += by_u.sum(axis=0).ravel()
        terms += np.column_stack([term.sum(axis=0) for term in own])
        return np.column_stack([term.sum(axis=1) for term in own])

    def curvature(
        self, theta: Floats, mean: Floats, response: Floats, latent: Floats, totals: Floats, moves: Floats
    ) -> tuple[Floats, Floats]:
        """This block's own part of -S' at one draw, and its control. Fills its coefficients' `moves`."""
        block = self.block
        u, mean, response = block.of(latent), block.of(mean), block.rows_of(response)
        velocity, (by_index, by_u) = (
            self.velocity(u - mean, response),
            gradients(block, theta, u, block.of(totals)),
        )
        moves[block.part] = coefficient_moves(block, theta, u, velocity)
        curvature = _sum_of_products(velocity, velocity) - _bend(block, theta, u, velocity, by_index)
        positions, i, j = np.transpose(self.entries)
        each = self.give[:, j[:, None], i] * self.slope[:, j, None]
        curvature[np.ix_(positions, positions)] += np.einsum("gpq,gqp->pq", each, each)  # of the log Jacobian
        return curvature, _bend(block, theta, mean, response, np.einsum("ga,gai->gi", by_u, self.give))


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


def gradients(block: Block, theta: Floats, u: Floats, totals: Floats) -> tuple[Floats, Floats]:
    """The log-likelihood's gradient in the index, and the log posterior's in u."""
    tastes = block.tastes
    by_index = totals * tastes.link(tastes.index(theta, u))[1]
    return by_index, by_index @ tastes.factor(theta) * tastes.shape_derivatives(u)[0] - u


def _sum_of_products(left: Floats, right: Floats) -> Floats:
    return np.asarray(left.reshape(-1, left.shape[-1]).T @ right.reshape(-1, right.shape[-1]))


def _index_moves(block: Block, theta: Floats, u: Floats, velocity: Floats) -> Floats:
    tastes = block.tastes
    moves = times(tastes.factor(theta) * tastes.shape_derivatives(u)[0][:, None, :], velocity)
    moves[..., tastes.positions] += tastes.index_by_theta(u)
    return moves


def coefficient_moves(block: Block, theta: Floats, u: Floats, velocity: Floats) -> Floats:
    """Cells by theta, less the unit move that `Curvature` gives each column of x."""
    tastes = block.tastes
    moves = _index_moves(block, theta, u, velocity) * tastes.link(tastes.index(theta, u))[1][..., None]
    moves[:, range(len(tastes.block.columns)), list(tastes.block.columns)] -= 1
    return moves.reshape(-1, len(theta))


def _bend(block: Block, theta: Floats, u: Floats, velocity: Floats, by_index: Floats) -> Floats:
    """The coefficients' second derivatives along the path, weighted by the log-likelihood's gradient."""
    tastes = block.tastes
    first, second = tastes.shape_derivatives(u)
    half = np.zeros((len(theta), len(theta)))
    for position, (i, j) in zip(tastes.spreads, tastes.block.entries, strict=True):
        half[position] = (by_index[:, i] * first[:, j]) @ velocity[:, j]
    bend = half + half.T
    if second.any():
        bend += _sum_of_products((by_index @ tastes.factor(theta) * second)[..., None] * velocity, velocity)
    if tastes.signs.any():
        moves = _index_moves(block, theta, u, velocity)
        bend += _sum_of_products((by_index * np.abs(tastes.signs))[..., None] * moves, moves)
    return bend
