"""The log-likelihood, by integrating its slope as the spreads shrink from their estimates to zero."""

from collections.abc import Sequence

import numpy as np

from leadlab.arrays import Floats
from leadlab.estimation.integrated.model import Model, latent_of
from leadlab.estimation.integrated.newton import error_of_mean
from leadlab.estimation.integrated.sampler import Sampler
from leadlab.estimation.problem import GroupValues, Problem
from leadlab.progress import step
from leadlab.threads import serial_blas

_NODES = 12
_TARGET_ERROR = 0.1
_MOST_SWEEPS = 1_200  # at each node


def log_likelihood(
    problem: Problem, theta: Floats, groups: Sequence[GroupValues], seed: int = 0
) -> tuple[float, float]:
    """The value and its Monte Carlo error.

    `groups` are those of the random blocks, then the absorbed ones.
    """
    model, latent = Model(problem), latent_of(groups)
    spreads = np.where(np.arange(len(theta)) >= model.columns, theta, 0.0)
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    # Squaring crowds the nodes near zero, where groups with much data make the slope peak.
    roots = (nodes[::-1] + 1) / 2
    shares, weights = roots**2, weights[::-1] * roots
    with serial_blas(), step("Integrating the likelihood", _NODES) as advance:
        total = model.probabilities(theta - spreads, latent)[1]
        variance = 0.0
        sampler = Sampler(model, theta, latent, seed)
        for share, weight in zip(shares, weights, strict=True):
            move = theta - (1 - share) * spreads - sampler.theta
            for sweeps, part, far in ((8, 0.5, True), (8, 0.5, True), (16, 0.0, True), (48, 0.0, False)):
                sampler.run(sweeps * sampler.patience)
                sampler.move(part * move, far, hold_effects=True)
            error = np.inf
            while (
                error > _TARGET_ERROR / np.sqrt(_NODES) and sampler.sweeps < _MOST_SWEEPS * sampler.patience
            ):
                sampler.run(96)
                slopes = weight * np.array(
                    [np.concatenate(tally.scores) @ spreads for tally in sampler.tallies]
                )
                error = error_of_mean(slopes[..., None])[0]
            total, variance = total + slopes.mean(), variance + error**2
            advance()
    return float(total), float(np.sqrt(variance))
