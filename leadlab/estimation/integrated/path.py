"""Control variates: a path along which the latent values follow theta.

For any fixed path u(theta), differentiating along it leaves Fisher's and Louis's identities exact:

    score = E[S],    information = E[-S'] - Var[S],    S = d/dtheta log(p(choices, u(theta)) |du(theta)/du|).

On a path that carries the posterior along with theta, S hardly varies between draws. So the approximations
that choose the path cost precision when they are poor, and never cause bias.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from leadlab.arrays import Floats
from leadlab.estimation.curvature import Curvature
from leadlab.estimation.integrated.flows import Flow, add_third_cumulants, gaussian_flow, skewed_flow, times
from leadlab.estimation.integrated.model import Block, Model
from leadlab.threads import spread


@dataclass(frozen=True, eq=False)
class Averages:
    """Means over draws."""

    latent: Floats
    totals: Floats  # the log-likelihood's gradient in each cell's coefficient
    gradient: Floats  # the log posterior's gradient in each cell's latent value
    p: Floats


@dataclass(frozen=True, eq=False)
class Path:
    model: Model
    mean: Floats  # cells
    response: Floats  # cells by theta
    effects_step: Floats  # the absorbed effects' Newton step at fixed theta
    flows: tuple[Flow, ...]

    @cached_property
    def drift(self) -> Floats:
        """Cells by theta: how the means move."""
        drift = self.response.copy()
        for flow in self.flows:
            flow.block.rows_of(drift)[:] = flow.drift(flow.block.rows_of(self.response))
        return drift

    def advanced(self, step: Floats) -> "Path":
        return replace(self, mean=self.mean + self.drift @ step)

    def carry(self, latent: Floats, step: Floats) -> Floats:
        """Where draws go when theta takes a step."""
        growth = np.ones(len(self.mean))
        for flow in self.flows:
            stretch = flow.stretch(flow.block.rows_of(self.response)) @ step
            growth[flow.block.part] = np.exp(np.clip(stretch, -1.0, 1.0)).ravel()
        return np.asarray(self.mean + self.drift @ step + (latent - self.mean) * growth)

    def scores(self, theta: Floats, latent: Floats, totals: Floats, direct: Floats) -> "Scores":
        """For draws in rows."""
        scores = np.zeros((len(latent), len(theta)))
        scores[:, : self.model.columns] = direct * self.model.fixed(np.ones(len(theta)))
        gradient, controls, own_terms = totals.sum(axis=0), totals.copy(), []
        for flow in self.flows:
            block, tastes, u = flow.block, flow.block.tastes, flow.block.of(latent)
            by_index, by_u = gradients(block, theta, u, block.of(totals))
            shared, own = flow.controls(u - block.of(self.mean), by_u)
            gradient[block.part], controls[:, block.part] = (
                by_u.sum(axis=0).ravel(),
                shared.reshape(len(u), -1),
            )
            t = tastes.shape(u)
            terms = [by_index[..., d] for d in range(len(tastes.block.columns))]
            terms += [
                by_index[..., i] * t[..., j] + each for (_, i, j), each in zip(flow.entries, own, strict=True)
            ]
            scores[:, tastes.positions] += np.column_stack([term.sum(axis=1) for term in terms])
            own_terms.append(np.column_stack([term.sum(axis=0) for term in terms]))
        return Scores(scores + controls @ self.response, gradient, controls.sum(axis=0), own_terms)

    def curvature(self, theta: Floats, latent: Floats, totals: Floats, p: Floats) -> Floats:
        """-S' at one draw."""
        model, moves = self.model, self.response.astype(np.float64)
        curvature = np.zeros((len(theta), len(theta)))
        for flow in self.flows:
            block = flow.block
            u, mean, response = block.of(latent), block.of(self.mean), block.rows_of(self.response)
            velocity = flow.velocity(u - mean, response)
            moves[block.part] = _coefficient_moves(block, theta, u, velocity)
            curvature += _sum_of_products(velocity, velocity) + flow.shear(u - mean, response)
            curvature -= _bend(block, theta, u, velocity, gradients(block, theta, u, block.of(totals))[0])
        return curvature + Curvature(model.problem, model.cells, p).gram(moves, model.columns)

    def control(self, theta: Floats, latent: Floats, totals: Floats) -> Floats:
        """A term with mean zero that cancels the curvature's noise in groups with much data."""
        control = np.zeros((len(theta), len(theta)))
        for flow in self.flows:
            block = flow.block
            noise = np.einsum(
                "ga,gai->gi", gradients(block, theta, block.of(latent), block.of(totals))[1], flow.give
            )
            control += _bend(block, theta, block.of(self.mean), block.rows_of(self.drift), noise)
        return control


@dataclass(frozen=True, eq=False)
class Scores:
    by_draw: Floats  # S
    gradient: Floats  # this and the rest are sums over the draws
    controls: Floats  # by cell: what multiplies its response in S
    own_terms: list[Floats]  # by block: each group's other terms of S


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
    moves = times(tastes.factor(theta) * tastes.shape_derivatives(u)[0][:, None, :], velocity)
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


def _diagonal(blocks: list[Floats]) -> sparse.csr_array:
    parts = [
        sparse.bsr_array((each, np.arange(len(each)), np.arange(len(each) + 1))).tocoo() for each in blocks
    ]
    return sparse.csr_array(sparse.block_diag(parts, format="csr"))


def build_path(model: Model, theta: Floats, averages: Averages, start: Floats, tolerance: float) -> Path:
    """The path from earlier draws' averages. `start` is a guess at the response."""
    curvature = Curvature(model.problem, model.cells, averages.p)
    mean, moves, right = averages.latent.copy(), start.copy(), np.zeros_like(start)
    prior = np.ones(model.cells.size)

    def prepare(b: int) -> tuple[Flow, Floats]:
        block = model.blocks[b]
        own, by_u, u = np.ascontiguousarray(curvature.own(b)), block.of(averages.gradient), block.of(mean)
        flow, loading = gaussian_flow(block, theta, u, own)
        # The mean gradient should be zero, so it measures the other averages' noise.
        total = gradients(block, theta, u, block.of(averages.totals))[0] - np.einsum(
            "ga,gai->gi", by_u, flow.give
        )
        u += np.clip(flow.newton_step(by_u), -1.5, 1.5)
        if block.cell_of_row is not None:
            first = block.sold - block.of(averages.totals)
            third = np.zeros(first.size + 1)
            add_third_cumulants(
                model.problem.starts, model.problem.weights, averages.p, block.cell_of_row, third
            )
            cumulants = np.array([first, np.diagonal(own, axis1=1, axis2=2), third[:-1].reshape(first.shape)])
            flow, like = skewed_flow(flow, theta[block.tastes.spreads], u, total, cumulants)
            prior[block.part], u, total = like.prior, like.centre, like.total
        moves[block.part] = _coefficient_moves(block, theta, u, block.rows_of(start))
        for position, i, j in flow.entries:
            block.rows_of(right)[:, j, position] = total[:, i] * flow.slope[:, j]
        return flow, loading

    flows, loadings = map(list, zip(*spread(prepare, range(len(model.blocks))), strict=True))
    roots = [flow.root for flow in flows]
    prior[model.absorbed] = 1e-6
    for b in range(len(model.blocks), len(model.cells.edges) - 1):
        roots.append((np.maximum(curvature.own(b), 0.0) + 1e-6) ** -0.5)
        loadings.append(np.ones_like(roots[-1]))
    root, loading = _diagonal(roots), _diagonal(loadings)
    right -= loading.T @ curvature.cross(moves, model.columns) + prior[:, None] * start
    moves = start  # frees the copy
    right = (root.T @ np.column_stack([right, averages.gradient])).astype(start.dtype)
    scale = np.linalg.norm(right, axis=0)
    scale[:-1] = np.maximum(scale[:-1], np.linalg.norm(start / root.diagonal()[:, None], axis=0))
    ridge = (root.T @ sparse.diags_array(prior) @ root).tocsr()
    solved = root @ curvature.solve(loading @ root, ridge, right, tolerance, scale)[0]
    return Path(
        model,
        mean,
        np.add(start, solved[:, :-1], dtype=start.dtype),
        solved[model.absorbed, -1],
        tuple(flows),
    )
