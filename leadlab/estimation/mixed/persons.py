"""A problem rearranged for the kernels: by person, with each rival measured against the chosen option."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leadlab.arrays import Floats, Ints
from leadlab.estimation.mixed.tastes import Tastes, fixed_part, tastes_of
from leadlab.estimation.problem import Problem


@dataclass(frozen=True, eq=False)
class Persons:
    """Set s is chosen as it was with probability 1 / (1 + sum over its rivals of exp(z b + offset))."""

    tastes: Tastes
    z: Floats  # rivals by columns, with one more column for a random intercept
    offset: Floats
    rival_starts: Ints  # by set
    set_starts: Ints  # by person
    set_weights: Floats  # repeats of a set within its person
    weights: Floats  # repeats of a whole person
    random: Ints  # the column of z for each dimension

    @property
    def size(self) -> int:
        return len(self.weights)

    @cached_property
    def rivals(self) -> Ints:
        """How many each person has."""
        return np.diff(self.rival_starts[self.set_starts])

    @cached_property
    def informative(self) -> bool:
        """Whether anyone makes more than one choice, without which their data say little of their tastes."""
        return bool(np.diff(self.set_starts).max() > 1 or self.set_weights.max() > 1)

    @cached_property
    def roles(self) -> Ints:
        """By entry of theta: its column of z, its dimension, and the t that it multiplies (-1 if none)."""
        block = self.tastes.block
        dimension = {column: d for d, column in enumerate(block.columns)}
        own = [(column, dimension.get(column, -1), -1) for column in range(self.tastes.first)]
        return np.array([*own, *((self.random[i], i, j) for i, j in block.entries)], dtype=np.int64)

    def base(self, theta: Floats) -> Floats:
        """Each rival's advantage from all but the random coefficients."""
        columns = self.tastes.first
        return self.z[:, :columns] @ fixed_part([self.tastes], theta, columns) + self.offset


def arrange(problem: Problem) -> Persons:
    (tastes,) = tastes_of(problem.blocks, len(problem.names))
    groups = tastes.block.groups
    person = groups.codes[problem.starts[:-1]]
    sets = np.argsort(person, kind="stable")

    # One more row, of zeros, stands for the outside option. Index -1 finds it.
    rows = len(problem.x)
    x = np.zeros((rows + 1, tastes.first + (not tastes.block.columns)))
    x[:rows, : tastes.first], x[:rows, tastes.first :] = problem.x, 1.0
    offset = np.zeros(rows + 1) if problem.offset is None else np.append(problem.offset, 0.0)

    counts = (np.diff(problem.starts) - (not problem.outside))[sets]
    rival_starts = np.concatenate([[0], np.cumsum(counts)])
    rival = np.arange(rival_starts[-1]) + np.repeat(problem.starts[sets] - rival_starts[:-1], counts)
    chosen = np.repeat(problem.choice[sets], counts)
    if problem.outside:
        rival[rival == chosen] = -1
    else:
        rival += rival >= chosen

    set_starts = np.concatenate([[0], np.cumsum(np.bincount(person, minlength=groups.size))])
    set_weights, weights = problem.weights[sets].astype(float), np.ones(groups.size)
    weights[person] = problem.weights
    if tastes.block.columns and np.array_equal(weights[person], problem.weights):
        set_weights[:] = 1
    else:
        weights[:] = 1
    return Persons(
        tastes,
        x.take(rival, axis=0) - x.take(chosen, axis=0),
        offset[rival] - offset[chosen],
        rival_starts,
        set_starts,
        set_weights,
        weights,
        np.array(tastes.block.columns or (tastes.first,), dtype=np.int64),
    )
