"""Control variates: a path along which the latent values follow theta.

For any fixed path u(theta), differentiating along it leaves Fisher's and Louis's identities exact:

    score = E[S],    information = E[-S'] - Var[S],    S = d/dtheta log(p(choices, u(theta)) |du(theta)/du|).

On a path that carries the posterior along with theta, S hardly varies between draws. So the approximations
that choose the path cost precision when they are poor, and never cause bias.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from leadlab.arrays import Floats
from leadlab.estimation.curvature import Curvature
from leadlab.estimation.integrated.flows import Flow, coefficient_moves, gaussian_flow, gradients
from leadlab.estimation.integrated.model import Model
from leadlab.estimation.integrated.skewed_fit import add_third_cumulants, skewed_flow
from leadlab.estimation.products import column_totals
from leadlab.threads import spread


@dataclass(frozen=True, eq=False)
class ScoreSums:
    """Sums over draws."""

    gradient: Floats  # the log posterior's, by cell
    controls: Floats  # by cell: what multiplies its response in S
    terms: Sequence[Floats]  # by block: each group's other terms of S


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

    def moves(self, steps: Floats) -> tuple[Floats, Floats]:
        """Cells by steps of theta, which are columns: how means move, and distances from them grow."""
        drift = (self.response @ steps.astype(self.response.dtype)).astype(np.float64)
        stretch = np.zeros(drift.shape)

        def fill(flow: Flow) -> None:
            own = flow.block.rows_of(drift)
            own[:], flow.block.rows_of(stretch)[:] = flow.moves(own, steps)

        spread(fill, self.flows)
        return drift, stretch

    def carrier(self, step: Floats) -> tuple[Floats, Floats]:
        """When theta takes a step, a draw becomes shift + growth * draw. Returns the shift and the growth."""
        drift, stretch = self.moves(step[:, None])
        growth = np.exp(np.clip(stretch[:, 0], -1.0, 1.0))
        return drift[:, 0] + self.mean * (1 - growth), growth

    def no_sums(self) -> ScoreSums:
        terms = [np.zeros((len(block.sold), len(block.tastes.positions))) for block in self.model.blocks]
        return ScoreSums(np.zeros(len(self.mean)), np.zeros(len(self.mean)), terms)

    def scores(
        self, theta: Floats, latent: Floats, totals: Floats, direct: Floats, sums: ScoreSums
    ) -> Floats:
        """S for draws in rows, which are added to `sums`. `totals` are overwritten."""
        model, scores = self.model, np.zeros((len(latent), len(theta)))
        scores[:, : model.columns] = direct * model.fixed(np.ones(len(theta)))
        sums.gradient[model.absorbed] += totals[:, model.absorbed].sum(axis=0)
        for flow, terms in zip(self.flows, sums.terms, strict=True):
            own = flow.scores(theta, self.mean, latent, totals, sums.gradient, terms)
            scores[:, flow.block.tastes.positions] += own
        sums.controls[:] += totals.sum(axis=0)
        return scores + column_totals(totals, self.response)

    def curvature(self, theta: Floats, latent: Floats, totals: Floats, p: Floats) -> tuple[Floats, Floats]:
        """-S' at one draw, and a term with mean zero that cancels its noise in groups with much data."""
        model, moves = self.model, np.empty_like(self.response)
        moves[model.absorbed] = self.response[model.absorbed]
        own = [flow.curvature(theta, self.mean, self.response, latent, totals, moves) for flow in self.flows]
        curvature, control = np.sum(own, axis=0)
        return curvature + Curvature(model.problem, model.cells, p).gram(moves, model.columns), control


def _diagonal(blocks: list[Floats]) -> sparse.csr_array:
    """From batches of square matrices."""
    sizes = np.repeat([each.shape[1] for each in blocks], [len(each) * each.shape[1] for each in blocks])
    firsts = np.cumsum([0, *(len(each) * each.shape[1] for each in blocks)])
    columns = [
        np.arange(first, last).reshape(-1, 1, each.shape[1]).repeat(each.shape[1], axis=1).ravel()
        for each, first, last in zip(blocks, firsts, firsts[1:], strict=False)
    ]
    values = np.concatenate([each.ravel() for each in blocks])
    return sparse.csr_array((values, np.concatenate(columns), np.r_[0, np.cumsum(sizes)]), (len(sizes),) * 2)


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
        if block.exact:
            third, sets = np.zeros(model.cells.size), (model.problem.starts, model.problem.weights)
            for slot in range(block.slots.start, block.slots.stop):
                add_third_cumulants(*sets, averages.p, model.cells, slot, third)
            first = block.sold - block.of(averages.totals)
            cumulants = np.array([first, np.diagonal(own, axis1=1, axis2=2), block.of(third)])
            flow, like = skewed_flow(flow, theta[block.tastes.spreads], u, total, cumulants)
            prior[block.part], u, total = like.prior, like.centre, like.total
        moves[block.part] = coefficient_moves(block, theta, u, block.rows_of(start))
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
    solved = root @ curvature.solve(loading @ root, ridge, right, tolerance * scale)[0]
    return Path(
        model,
        mean,
        np.add(start, solved[:, :-1], dtype=start.dtype),
        solved[model.absorbed, -1],
        tuple(flows),
    )
