"""Simulated choices, and the mixed logit written plainly."""

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from leadlab.estimation.mixed.tastes import fixed_part, tastes_of
from leadlab.estimation.problem import Factor, Problem, RandomBlock


def choices(tastes, sets=8, size=3, outside=False, seed=0):
    """A frame from `tastes`, which maps each column to every person's coefficient. "one" is an intercept."""
    rng = np.random.default_rng(seed)
    tastes = pd.DataFrame(tastes)
    visit = np.repeat(np.arange(len(tastes) * sets), size)
    frame = pd.DataFrame(rng.normal(size=(len(visit), tastes.shape[1])), columns=tastes.columns).assign(
        one=1.0
    )
    utility = (
        (frame[tastes.columns].to_numpy() * tastes.to_numpy()[visit // sets]).sum(axis=1).reshape(-1, size)
    )
    utility = np.column_stack([utility, np.full(len(utility), 0.0 if outside else -np.inf)])
    best = (utility + rng.gumbel(size=utility.shape)).argmax(axis=1)
    option = np.arange(len(visit)) % size
    return frame.assign(
        visit=visit, person=visit // sets, option=option, chosen=(option == best[visit]).astype(int)
    )


def ragged_problem(seed, distributions, correlated=False, outside=False, weights="none", scale=1.0):
    """Arbitrary choices on sets of 1 to 5 rows, with persons' sets interleaved."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 6, 40)
    starts, person = np.r_[0, np.cumsum(sizes)], rng.permutation(np.arange(40) % 7)
    choice = np.where(outside & (rng.random(40) < 0.4), -1, starts[:-1] + rng.integers(sizes))
    repeats = {"none": np.ones(40), "set": rng.uniform(0.5, 3, 40), "person": rng.uniform(0.5, 3, 7)[person]}
    groups = Factor("person", np.repeat(person, sizes).astype(np.int32), pd.RangeIndex(7))
    block = RandomBlock(groups, (3, 0, 2, 4)[: len(distributions)], distributions, correlated)
    x, offset = scale * rng.normal(size=(starts[-1], 5)), rng.normal(size=starts[-1])
    return Problem(x, tuple("abcde"), starts, choice, repeats[weights], outside, (block,), offset=offset)


def plain_loglik(problem, theta, u, log_weights, whole_persons=False):
    """Each person's log-likelihood, from u as persons by nodes by dimensions."""
    (tastes,) = tastes_of(problem.blocks, len(problem.names))
    person = tastes.block.groups.codes
    v = np.einsum("jd,jrd->jr", tastes.covariates(problem.x), tastes.coefficients(theta, u)[person])
    v += (problem.x @ fixed_part([tastes], theta, len(problem.names)) + problem.offset)[:, None]
    v = np.vstack([v, np.zeros(v.shape[1])])
    total, repeats = log_weights.copy(), np.ones(len(u))
    for s, weight in enumerate(problem.weights):
        rows = [*range(problem.starts[s], problem.starts[s + 1]), *[-1] * problem.outside]
        total[person[rows[0]]] += (1 if whole_persons else weight) * (
            v[problem.choice[s]] - logsumexp(v[rows], axis=0)
        )
        repeats[person[rows[0]]] = weight if whole_persons else 1
    return repeats * logsumexp(total, axis=1)


def slopes(function, at, step=1e-6):
    """Central differences, with the argument on the last axis."""
    return np.stack(
        [(function(at + h) - function(at - h)) / (2 * step) for h in step * np.eye(at.shape[-1])], -1
    )
