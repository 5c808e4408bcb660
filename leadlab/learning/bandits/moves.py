"""The shortest move into a polyhedron, measured in budgets."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import nnls

from leadlab.arrays import Floats
from leadlab.errors import InputError
from leadlab.learning.checks import finite

# Agents step this share of their budget past a boundary, since one of its sides is open.
OVERSTEP = 1e-9


def checked_budget(budget: ArrayLike, dim: int) -> Floats:
    """How far an agent can move each feature alone. Together, |move / budget| is at most 1."""
    reach = finite("budget", budget, dim) if np.iterable(budget) else np.full(dim, finite("budget", budget))
    if (reach < 0).any():
        raise InputError(f"budget is {reach.min():g}. Give distances of zero or more.")
    return reach


def shortest_moves(normals: Floats, needs: Floats) -> tuple[Floats, Floats]:
    """For each row of `needs`, the shortest z with normals @ z >= needs, and its length.

    Where no z of length at most 1 will do, the length is infinite and z is zero.
    """
    count, dim = len(needs), normals.shape[1]
    if not len(normals):
        return np.zeros((count, dim)), np.zeros(count)
    sizes = np.linalg.norm(normals, axis=1)
    fixed = sizes == 0
    sizes[fixed] = 1.0
    normals, needs = normals / sizes[:, None], np.where(fixed, np.where(needs > 0, 2.0, -2.0), needs / sizes)
    lengths = np.maximum(needs.max(axis=1), 0.0)
    moves = lengths[:, None] * normals[needs.argmax(axis=1)]
    # Crossing the farthest face is enough for most. The rest head for a corner: a least-distance program.
    target = np.append(np.zeros(dim), 1.0)
    for at in np.flatnonzero((lengths <= 1) & (moves @ normals.T < needs - 1e-12).any(axis=1)):
        system = np.vstack([normals.T, np.maximum(needs[at], -2.0)])
        residual = system @ nnls(system, target)[0] - target
        moves[at] = residual[:-1] / max(-residual[-1], 0.1)
        lengths[at] = np.linalg.norm(moves[at]) if -residual[-1] > 0.1 else np.inf
    moves[lengths > 1], lengths[lengths > 1] = 0.0, np.inf
    return moves, lengths
