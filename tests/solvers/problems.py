"""Small random problems, and their likelihood in plain NumPy."""

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from leadlab.estimation.problem import Factor, Problem


def factor(name, codes):
    return Factor(name, np.asarray(codes, np.int32), pd.RangeIndex(np.max(codes) + 1))


def random_problem(rng, sets=300, largest=5, outside=True, effect=lambda sets_of_rows: 0.0, weighted=False):
    """Choices from an intercept (or a third covariate), two covariates and `effect`."""
    sizes = rng.integers(1 if outside else 2, largest + 1, sets)
    starts, set_of_row = np.r_[0, np.cumsum(sizes)], np.repeat(np.arange(sets), sizes)
    x = rng.normal(size=(starts[-1], 3))
    if outside:
        x[:, 0] = 1
    utility = x @ [-1.0, 0.8, -0.5] + effect(set_of_row) + rng.gumbel(size=len(x))
    best = pd.Series(utility).groupby(set_of_row).idxmax().to_numpy()
    choice = np.where(outside & (utility[best] < rng.gumbel(size=sets)), -1, best)
    weights = rng.integers(1, 4, sets).astype(float) if weighted else np.ones(sets)
    return Problem(x, ("Intercept" if outside else "z", "a", "b"), starts, choice, weights, outside)


def set_logliks(problem, utility):
    """Sets by whatever leading axes `utility` has, with rows last."""
    logs = []
    for first, last, chosen in zip(problem.starts[:-1], problem.starts[1:], problem.choice, strict=True):
        total = logsumexp(utility[..., first:last], axis=-1)
        total = np.logaddexp(total, 0) if problem.outside else total
        logs.append((utility[..., chosen] if chosen >= 0 else 0) - total)
    return np.array(logs)


def probabilities(problem, utility):
    odds = np.exp(utility)
    return odds / (problem.outside + np.add.reduceat(odds, problem.starts[:-1]))[problem.set_of_row]


def loglik(problem, utility):
    return np.tensordot(problem.weights, set_logliks(problem, utility), 1)


def dense_curvature(problem, p):
    same_set = problem.set_of_row[:, None] == problem.set_of_row
    return problem.weights[problem.set_of_row] * (np.diag(p) - np.outer(p, p) * same_set)


def dummies(groups):
    return np.eye(groups.size)[groups.codes]
