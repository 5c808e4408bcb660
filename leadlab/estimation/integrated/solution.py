"""A finished sampler as a `Solution`: the effects carried to the estimate, and scores by cluster."""

import numpy as np

from leadlab.arrays import Floats, Ints
from leadlab.errors import InputError
from leadlab.estimation.design.columns import homes
from leadlab.estimation.integrated.chain import averages_of
from leadlab.estimation.integrated.evidence import log_likelihood
from leadlab.estimation.integrated.model import Block
from leadlab.estimation.integrated.newton import Newton
from leadlab.estimation.integrated.sampler import Sampler
from leadlab.estimation.problem import Factor, GroupValues, Problem, Solution
from leadlab.threads import spread


def _cluster_of_groups(groups: Factor, clusters: Factor) -> Ints:
    cluster_of, astray = homes(groups, clusters)
    if astray.any():
        raise InputError(
            f"Errors cannot be clustered by {clusters.name or 'situation'!r}: the random effects of "
            f"{groups.name!r} cut across its groups, so the likelihood does not split along them. The "
            "effects already model dependence within their groups. Leave out `cluster`, or cluster by a "
            "column that nests every effect."
        )
    return cluster_of


def require_nested(problem: Problem, clusters: Factor | None) -> Factor:
    """Refuse clusters that a random block cuts across. With None, the coarsest block's groups."""
    clusters = clusters or min((block.groups for block in problem.blocks), key=lambda groups: groups.size)
    for block in problem.blocks:
        _cluster_of_groups(block.groups, clusters)
    return clusters


def solution_of(
    sampler: Sampler,
    newton: Newton,
    start: tuple[GroupValues, ...],
    seed: int,
    diagnostics: dict[str, float],
    notes: tuple[str, ...],
) -> Solution:
    model, problem, path, step = sampler.model, sampler.model.problem, sampler.path, newton.step
    tallies, sweeps, theta = sampler.tallies, sampler.sweeps, sampler.theta + step
    sampler.release()
    averages = averages_of(tallies)
    own_terms = [sum(each) / sweeps for each in zip(*(t.parts.terms for t in tallies), strict=True)]
    controls = np.sum([tally.parts.controls for tally in tallies], axis=0) / sweeps
    draws = [draw for tally in tallies for draw in tally.draws]
    del tallies
    signs = np.prod([block.tastes.theta_flips(theta) for block in model.blocks], axis=0)
    mean, (shift, growth), (drift, stretch) = (
        averages.latent.copy(),
        path.carrier(step),
        path.moves(np.diag(signs)),
    )
    for flow in path.flows:  # the mean gradient should be zero, so it measures the mean's noise
        flow.block.of(mean)[:] += flow.newton_step(flow.block.of(averages.gradient))
    mean = shift + growth * mean

    def values_of(block: Block) -> GroupValues:
        flips, own = block.tastes.flips(theta), np.empty((len(draws), *block.sold.shape), np.float32)
        start, slope = (flips * block.of(each) for each in (shift, growth))
        for carried, draw in zip(own, draws, strict=True):
            carried[:] = start + slope * block.of(draw)
        block.rows_of(drift)[:] *= flips[:, None]
        return GroupValues(flips * block.of(mean), own, block.rows_of(drift), block.rows_of(stretch))

    random, absorbed = spread(values_of, model.blocks), []
    for b, values in enumerate(start, len(model.blocks)):
        part = model.cells.part(b)
        effects = np.where(np.isfinite(values.mean), mean[part, None], -np.inf)
        absorbed.append(GroupValues(effects, effects[None], drift[part, None], stretch[part, None]))

    def scores(factor: Factor | None) -> Floats:
        clusters = require_nested(problem, factor)
        residuals, fixed = problem.residuals(averages.p), model.fixed(np.ones(len(theta)))
        effects = path.response.copy()
        effects[: model.absorbed.start] = 0
        totals = np.zeros((clusters.size, len(theta)))
        for j in range(len(theta)):
            column = model.cells.to_rows(effects[:, j]) + (
                problem.x[:, j] * fixed[j] if j < model.columns else 0
            )
            totals[:, j] = np.bincount(clusters.codes, residuals * column, clusters.size)
        for block, terms in zip(model.blocks, own_terms, strict=True):
            by_group = np.einsum("gd,gdp->gp", block.of(controls), block.rows_of(path.response))
            by_group[:, block.tastes.positions] += terms
            np.add.at(totals, _cluster_of_groups(block.tastes.block.groups, clusters), by_group)
        return np.asarray(totals * signs)

    def loglik() -> float:
        return log_likelihood(problem, theta * signs, [*random, *absorbed], seed)[0]

    information = newton.information * np.outer(signs, signs)
    method = "maximum likelihood with the effects integrated out (Markov chain Monte Carlo)"
    return Solution(
        theta * signs,
        information,
        loglik,
        scores,
        lambda: averages.p,
        method,
        diagnostics,
        tuple(random),
        tuple(absorbed),
        notes,
        newton.score * signs,
    )
