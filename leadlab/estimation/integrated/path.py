"""Control variates: a path along which the latent values follow theta.

For any fixed path u(theta), differentiating along it leaves Fisher's and Louis's identities exact:

    score = E[S],    information = E[-S'] - Var[S],    S = d/dtheta log(p(choices, u(theta)) |du(theta)/du|).

On the path that would keep a Gaussian posterior in place, S hardly varies between draws. So the Gaussian
approximations in this file cost precision when they are poor, and never cause bias.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from leadlab.arrays import Floats
from leadlab.estimation.curvature import Curvature
from leadlab.estimation.integrated.model import Block, Model


@dataclass(frozen=True, eq=False)
class Averages:
    """Means over draws."""

    latent: Floats
    totals: Floats  # the log-likelihood's gradient in each cell's coefficient
    gradient: Floats  # the log posterior's gradient in each cell's latent value
    p: Floats


@dataclass(frozen=True, eq=False)
class Local:
    """Each group's Gaussian approximation, given the other groups."""

    root: Floats  # groups by dim by dim: a square root of the covariance of u
    whitening: Floats  # its inverse
    give: Floats  # groups by dim by dim: how far u falls when the index rises
    slope: Floats  # groups by dim: of shape(u), at the mean
    precision: Floats  # groups by dim: the information about each index, discounted by its prior variance


@dataclass(frozen=True, eq=False)
class Path:
    model: Model
    mean: Floats  # cells
    response: Floats  # cells by theta
    shift: Floats  # cells: the Newton step that would zero the mean gradient at fixed theta
    locals: tuple[Local, ...]

    def advanced(self, step: Floats) -> "Path":
        return replace(self, mean=self.mean + self.response @ step)

    def stretch(self, b: int) -> Floats:
        """Groups by dim by theta: the relative growth of each u's distance from its mean."""
        tastes, local = self.model.blocks[b].tastes, self.locals[b]
        stretch = np.zeros((*local.slope.shape, self.response.shape[1]))
        for position, (i, j) in zip(tastes.spreads, tastes.block.entries, strict=True):
            stretch[:, j, position] = -local.give[:, j, i] * local.slope[:, j]
        return stretch

    def velocity(self, b: int, u: Floats) -> Floats:
        """Groups by dim by theta: how this draw of a block moves."""
        block, local = self.model.blocks[b], self.locals[b]
        velocity = block.rows_of(self.response).copy()
        distance = local.slope * (u - block.of(self.mean))
        for position, (i, j) in zip(block.tastes.spreads, block.tastes.block.entries, strict=True):
            velocity[:, :, position] -= local.give[:, :, i] * distance[:, j, None]
        return velocity

    def carry(self, latent: Floats, step: Floats) -> Floats:
        """Where a draw goes when theta takes a step."""
        carried = latent + self.response @ step
        for b, block in enumerate(self.model.blocks):
            carried[block.part] = (block.of(latent) + self.velocity(b, block.of(latent)) @ step).ravel()
        return carried

    def scores(
        self, theta: Floats, latent: Floats, totals: Floats, direct: Floats
    ) -> tuple[Floats, Floats, list[Floats]]:
        """For draws in rows: S, the gradient in the latent values, and each group's own terms summed over draws."""
        scores = np.zeros((len(latent), len(theta)))
        scores[:, : self.model.columns] = direct * self.model.fixed(np.ones(len(theta)))
        gradient, own_terms = totals.copy(), []
        for block, local in zip(self.model.blocks, self.locals, strict=True):
            tastes, u = block.tastes, block.of(latent)
            by_index, by_u = gradients(block, theta, u, block.of(totals))
            gradient[:, block.part] = by_u.reshape(len(u), -1)
            t, distance = tastes.shape(u), local.slope * (u - block.of(self.mean))
            pulled = np.einsum("sga,gai->sgi", by_u, local.give)
            terms = [by_index[..., d] for d in range(len(tastes.block.columns))] + [
                by_index[..., i] * t[..., j]
                - pulled[..., i] * distance[..., j]
                - local.give[:, j, i] * local.slope[:, j]
                for i, j in tastes.block.entries
            ]
            scores[:, tastes.positions] += np.column_stack([term.sum(axis=1) for term in terms])
            own_terms.append(np.column_stack([term.sum(axis=0) for term in terms]))
        return scores + gradient @ self.response, gradient, own_terms

    def curvature(self, theta: Floats, latent: Floats, totals: Floats, p: Floats) -> Floats:
        """-S' at one draw."""
        model, moves = self.model, self.response.copy()
        curvature = np.zeros((len(theta), len(theta)))
        for b, (block, local) in enumerate(zip(model.blocks, self.locals, strict=True)):
            tastes, u = block.tastes, block.of(latent)
            velocity = self.velocity(b, u)
            moves[block.part] = _coefficient_moves(block, theta, u, velocity)
            by_index, by_u = gradients(block, theta, u, block.of(totals))
            curvature += _sum_of_products(velocity, velocity) - _bend(block, theta, u, velocity, by_index)
            # This has mean zero, and cancels the noise of the last term in groups with much data.
            noise = np.einsum("ga,gai->gi", by_u, local.give)
            curvature += _bend(block, theta, block.of(self.mean), block.rows_of(self.response), noise)
            i, j = np.transpose(tastes.block.entries)
            shear = local.give[:, j[:, None], i] * local.slope[:, j, None]
            curvature[np.ix_(tastes.spreads, tastes.spreads)] += np.einsum("gpq,gqp->pq", shear, shear)
        return curvature + Curvature(model.problem, model.cells, p).gram(moves, model.columns)


def gradients(block: Block, theta: Floats, u: Floats, totals: Floats) -> tuple[Floats, Floats]:
    """The log-likelihood's gradient in the index, and the log posterior's in u."""
    tastes = block.tastes
    if block.is_intercept:
        return totals, theta[tastes.first] * totals - u
    by_index = totals * tastes.link(tastes.index(theta, u))[1]
    return by_index, by_index @ tastes.factor(theta) * tastes.shape_derivatives(u)[0] - u


def _sum_of_products(left: Floats, right: Floats) -> Floats:
    return np.asarray(left.reshape(-1, left.shape[-1]).T @ right.reshape(-1, right.shape[-1]))


def _index_moves(block: Block, theta: Floats, u: Floats, velocity: Floats) -> Floats:
    tastes = block.tastes
    moves = _times(tastes.factor(theta) * tastes.shape_derivatives(u)[0][:, None, :], velocity)
    moves[..., tastes.positions] += tastes.index_by_theta(u)
    return moves


def _coefficient_moves(block: Block, theta: Floats, u: Floats, velocity: Floats) -> Floats:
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


def _times(matrices: Floats, others: Floats) -> Floats:
    """Batched products. NumPy's own is slow on one-by-one matrices."""
    return np.asarray(matrices * others if matrices.shape[-1] == 1 else matrices @ others)


def _local(block: Block, theta: Floats, mean: Floats, own: Floats) -> tuple[Local, Floats]:
    """A block's approximation, and the derivative of its coefficients in u."""
    tastes = block.tastes
    link, slope = tastes.link(tastes.index(theta, mean))[1], tastes.shape_derivatives(mean)[0]
    own = link[:, :, None] * own * link[:, None, :]
    loading = tastes.factor(theta) * slope[:, None, :]
    pull = _times(loading.mT, own)
    precision = np.eye(mean.shape[1]) + _times(pull, loading)
    whitening = np.sqrt(precision) if mean.shape[1] == 1 else np.linalg.cholesky(precision).mT
    root = 1 / whitening if mean.shape[1] == 1 else np.linalg.inv(whitening)
    give = _times(root, _times(root.mT, pull))
    discounted = np.diagonal(own - _times(pull.mT, give), axis1=1, axis2=2)
    return Local(root, whitening, give, slope, discounted), link[:, :, None] * loading


def _diagonal(blocks: list[Floats]) -> sparse.csr_array:
    parts = [
        sparse.bsr_array((each, np.arange(len(each)), np.arange(len(each) + 1))).tocoo() for each in blocks
    ]
    return sparse.csr_array(sparse.block_diag(parts, format="csr"))


def build_path(model: Model, theta: Floats, averages: Averages, start: Floats, tolerance: float) -> Path:
    """The path from earlier draws' averages. `start` is a guess at the response."""
    curvature = Curvature(model.problem, model.cells, averages.p)
    mean, moves, right = averages.latent.copy(), start.copy(), -start
    right[model.absorbed] = 0
    locals_, roots, loadings = [], [], []
    for b, block in enumerate(model.blocks):
        tastes, own, by_u = block.tastes, np.ascontiguousarray(curvature.own(b)), block.of(averages.gradient)
        local, loading = _local(block, theta, block.of(mean), own)
        by_index = gradients(block, theta, block.of(mean), block.of(averages.totals))[0]
        # The mean gradient should be zero, so it measures the other averages' noise.
        by_index = by_index - np.einsum("ga,gai->gi", by_u, local.give)
        correction = _times(local.root, _times(local.root.mT, by_u[..., None]))
        mean[block.part] += np.clip(correction, -1.5, 1.5).ravel()
        u = block.of(mean)
        if block.is_intercept:  # curvature is greater in a group's high draws, so they weigh more
            u = u + theta[tastes.first] * local.root[:, 0] ** 4 * _skew(model, block, averages.p, own)
        moves[block.part] = _coefficient_moves(block, theta, u, block.rows_of(start))
        for position, (i, j) in zip(tastes.spreads, tastes.block.entries, strict=True):
            block.rows_of(right)[:, j, position] += by_index[:, i] * local.slope[:, j]
        locals_.append(local)
        roots.append(local.root)
        loadings.append(loading)
    prior = np.ones(model.cells.size)
    prior[model.absorbed] = 1e-6
    for b in range(len(model.blocks), len(model.cells.edges) - 1):
        roots.append((np.maximum(curvature.own(b), 0.0) + 1e-6) ** -0.5)
        loadings.append(np.ones_like(roots[-1]))
    root, loading = _diagonal(roots), _diagonal(loadings)
    right -= loading.T @ curvature.cross(moves, model.columns)
    right = root.T @ np.column_stack([right, averages.gradient])
    scale = np.linalg.norm(right, axis=0)
    scale[:-1] = np.maximum(scale[:-1], np.linalg.norm(start / root.diagonal()[:, None], axis=0))
    ridge = (root.T @ sparse.diags_array(prior) @ root).tocsr()
    solved = root @ curvature.solve(loading @ root, ridge, right, tolerance, scale)[0]
    return Path(model, mean, start + solved[:, :-1], solved[:, -1], tuple(locals_))


def _skew(model: Model, block: Block, p: Floats, own: Floats) -> Floats:
    """About 1 - 2p in each group: the curvature's relative slope in the effect."""
    expected = np.bincount(block.codes, model.problem.weights[model.problem.set_of_row] * p, len(own))
    return np.asarray(2 * own[:, 0] / (expected[:, None] + 1e-300) - 1)
