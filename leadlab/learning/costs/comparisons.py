"""Observed choices as differences: the features of a rejected action less those of the chosen one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from leadlab.arrays import Bools, Floats, Ints
from leadlab.errors import InputError
from leadlab.learning.checks import dimension, finite
from leadlab.learning.costs.forward import Forward, Menu, solve
from leadlab.limits import require


@dataclass(frozen=True)
class Comparisons:
    """`choice` numbers the choice that each difference belongs to, in increasing order."""

    differences: Floats
    choice: Ints
    choices: int

    @classmethod
    def of(cls, differences: Floats, choice: Ints, choices: int) -> "Comparisons":
        order = np.argsort(choice, kind="stable")
        order = order[np.asarray(differences.any(axis=1))[order]]
        return cls(differences[order], choice[order], choices)

    @property
    def starts(self) -> Ints:
        return np.flatnonzero(np.diff(self.choice, prepend=-1))

    def slack(self, cost: Floats) -> Floats:
        """How much more each chosen action costs than the cheapest of its alternatives."""
        slack = np.zeros(self.choices)
        np.maximum.at(slack, self.choice, -(self.differences @ cost))
        return slack

    def scale(self) -> Floats:
        """Each feature's root mean square difference, or 1 where it has none."""
        scale = np.sqrt((self.differences**2).sum(axis=0) / max(len(self.choice), 1))
        return np.where(scale > 0, scale, 1.0)

    def average(self) -> Floats:
        """The mean over choices of each one's mean difference."""
        sizes = np.bincount(self.choice)
        average: Floats = (1 / sizes[self.choice]) @ self.differences / len(self.starts)
        return average


def compare_rows(options: Floats, menu: Ints, chosen: Bools) -> Comparisons:
    """Each chosen row against every unchosen row of its menu. Choices are numbered in row order."""
    rejected = np.flatnonzero(~chosen)
    rejected = rejected[np.argsort(menu[rejected], kind="stable")]
    sizes = np.bincount(menu[rejected], minlength=menu.max() + 1)
    winners = np.flatnonzero(chosen)
    counts = sizes[menu[winners]]
    require("compared values", int(counts.sum()) * dimension(options.shape[1]))
    choice = np.repeat(np.arange(len(winners)), counts)
    first = (np.cumsum(sizes) - sizes)[menu[winners]] - (np.cumsum(counts) - counts)
    rivals = rejected[first[choice] + np.arange(len(choice))]
    return Comparisons.of(options[rivals] - options[winners[choice]], choice, len(winners))


class Observations:
    """Problems with the expert's action in each. A solver's alternatives are found as costs are tried."""

    def __init__(self, problems: Sequence[Forward], chosen: ArrayLike) -> None:
        self._chosen = finite("chosen", chosen, len(problems), None)
        if not self._chosen.size:
            raise InputError("There are no choices to learn from. Give at least one problem and one feature.")
        dim = dimension(self._chosen.shape[1])
        self._found: list[Floats] = []
        self.solvers: dict[int, Forward] = {}
        for at, problem in enumerate(problems):
            if isinstance(problem, Menu):
                options = finite(f"The menu of problem {at}", problem.options, None, dim)
                self._found.append(self._differences(at, options))
            else:
                self.solvers[at] = problem
                extremes = [solve(problem, cost) for cost in np.vstack([np.eye(dim), -np.eye(dim)])]
                self._found.append(self._differences(at, np.unique(extremes, axis=0)))

    def comparisons(self) -> Comparisons:
        choice = np.repeat(np.arange(len(self._found)), [len(rows) for rows in self._found])
        return Comparisons.of(np.vstack(self._found), choice, len(self._found))

    def grow(self, costs: Floats) -> Comparisons | None:
        """Add each action that beats the expert's under one of `costs`. Returns None if none was new."""
        return self.comparisons() if sum(self._probe(cost) for cost in costs) else None

    def _probe(self, cost: Floats) -> bool:
        grew = False
        for at, problem in self.solvers.items():
            difference = self._differences(at, solve(problem, cost)[None])
            known = (self._found[at] @ cost).min(initial=0.0)
            if difference[0] @ cost < known - 1e-8 * np.abs(difference * cost).max():
                self._found[at] = np.vstack([self._found[at], difference])
                grew = True
        return grew

    def _differences(self, at: int, options: Floats) -> Floats:
        differences: Floats = options - self._chosen[at]
        # A solver returns the expert's own action only up to rounding.
        differences[
            np.abs(differences) <= 1e-10 * np.abs(self._chosen[at]) + 1e-13 * np.abs(options).max(axis=0)
        ] = 0
        return differences
