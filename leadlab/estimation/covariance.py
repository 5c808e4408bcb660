"""Hessian, robust and clustered covariances, with the error of earlier steps carried through.

With H the information, M the variance of the score S (H itself, or a sum over clusters), and J the response
of the score to an earlier estimate g, the covariance is inv(H) (M + J var(g) J' - C J' - J C') inv(H),
where C = cov(S, g).
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np
from scipy import sparse

from leadlab.arrays import Floats, Ints
from leadlab.errors import IdentificationError
from leadlab.estimation.design.columns import crossed, set_factor
from leadlab.estimation.design.specification import CovarianceKind
from leadlab.estimation.problem import Factor, Problem, Solution
from leadlab.estimation.results.spreads import theta_names
from leadlab.estimation.spectrum import Spectrum


@dataclass(frozen=True, eq=False)
class Errors:
    """Which covariance is wanted. "robust" takes the solver's independent units: sets, or persons."""

    kind: CovarianceKind = "hessian"
    clusters: tuple[Factor, ...] = ()

    @property
    def degrees_of_freedom(self) -> float:
        return min((factor.size - 1.0 for factor in self.clusters), default=math.inf)

    def __str__(self) -> str:
        if self.kind != "cluster":
            return "from the Hessian" if self.kind == "hessian" else "robust (sandwich)"
        return "clustered by " + " and ".join(f"{f.name} ({f.size:,})" for f in self.clusters)


@dataclass(frozen=True, eq=False)
class Step:
    """An earlier estimate g, of length m, on which the utility depends. Keys name columns, held or not."""

    covariance: Floats  # m by m
    shifts: Mapping[str, Floats]  # d utility / d g = the sum of column * shifts[column]
    # Where g is computed from the choices themselves, its error is the sum over rows and these columns of
    # (chosen - probability) * column * outcomes[column]. That gives C from the information alone.
    outcomes: Mapping[str, Floats] = field(default_factory=dict)
    # Rows by m: each row's weighted part of the error of g. Robust and clustered errors take C from it.
    influence: Floats | None = None

    def loading(self, problem: Problem, values: Mapping[str, Floats]) -> Floats:
        matrix = np.zeros((problem.n_theta, len(self.covariance)))
        for name, value in values.items():
            matrix[problem.names.index(name)] = value
        return matrix


def group_sums(values: Floats, factor: Factor) -> Floats:
    rows = len(values)
    members = sparse.csc_array((np.ones(rows), factor.codes, np.arange(rows + 1)), (factor.size, rows))
    return np.asarray(members @ values)


def clustered_square(
    totals: Callable[[Factor], Floats], factors: Sequence[Factor], repeats: Floats
) -> Floats:
    """The variance of a sum whose terms are independent unless they share a level of some factor.

    `totals` sums the weighted terms within levels. `repeats` is each row's weight. Repeats of a set share
    every cluster, except that of `set_factor`, where they count as independent.
    """
    parts = []
    for count in range(1, len(factors) + 1):
        for subset in combinations(factors, count):
            cells = crossed(subset)
            sums = totals(cells)
            if all(factor.name for factor in subset):
                square = sums.T @ sums * cells.size / max(cells.size - 1, 1)
            else:
                weights = np.ones(cells.size)
                weights[cells.codes] = repeats
                square = (sums.T / weights) @ sums
            parts.append(square if count % 2 else -square)
    return np.asarray(sum(parts))


def semidefinite(matrix: Floats, scale: Floats) -> Floats:
    """Multiway sums can have negative directions. They are set to zero, in units of `scale`."""
    symmetric = (matrix + matrix.T) / 2
    spectrum = Spectrum.of(symmetric, scale)
    root = spectrum.root(spectrum.values.clip(0))
    return symmetric if spectrum.values[0] >= 0 else root @ root.T


def inverse_information(problem: Problem, solution: Solution, free: Ints) -> Floats:
    """A spread in which the likelihood is flat is treated as known, and gets a row of zeros."""
    active = np.arange(len(free))
    while True:
        spectrum = Spectrum.of(solution.information[np.ix_(free[active], free[active])])
        if spectrum.values[0] > 1e-13:
            inverse = np.zeros((len(free), len(free)))
            inverse[np.ix_(active, active)] = spectrum.inverse()
            return inverse
        part = np.abs(spectrum.vectors[:, 0])
        spreads = part * (free[active] >= len(problem.names))
        if spreads.max() < 0.3 * part.max():
            labels = theta_names(problem.names, problem.blocks)
            names = ", ".join(repr(labels[k]) for k in free[active][part > 0.2 * part.max()])
            raise IdentificationError(f"The likelihood is flat in {names}. Drop one of these terms.")
        active = np.delete(active, np.argmax(spreads))


def _independent_units(problem: Problem) -> tuple[Factor, Floats]:
    """The units of `Solution.scores(None)`, and by row how many independent copies each stands for."""
    repeats = problem.weights[problem.set_of_row]
    if not problem.blocks:
        return set_factor(problem), repeats
    block = min(problem.blocks, key=lambda each: each.groups.size)
    by_person = np.zeros(block.groups.size)
    by_person[block.groups.codes] = repeats
    mixed_logit = len(problem.blocks) == 1 and block.columns and not problem.absorbed
    whole_persons = mixed_logit and (by_person[block.groups.codes] == repeats).all()
    return replace(block.groups, name=""), repeats if whole_persons else np.ones(len(repeats))


def _score_square(problem: Problem, solution: Solution, errors: Errors, influences: list[Floats]) -> Floats:
    """The joint variance of the score and the earlier steps' errors."""
    units, repeats = _independent_units(problem)

    def totals(factor: Factor) -> Floats:
        scores = solution.scores(factor if errors.clusters else None)
        return np.hstack([scores, *(group_sums(each, factor) for each in influences)])

    return clustered_square(totals, errors.clusters or [units], repeats)


def covariance(
    problem: Problem,
    solution: Solution,
    errors: Errors,
    steps: Sequence[Step] = (),
    free: Ints | None = None,
) -> Floats:
    """The covariance of theta[free], by default `problem.free`. Steps are independent of each other."""
    free = problem.free if free is None else free
    inverse = inverse_information(problem, solution, free)
    if errors.kind == "hessian" and not steps:
        return inverse
    information = solution.information[free]
    square = solution.information
    if errors.kind != "hessian":
        influences = [step.influence for step in steps if step.influence is not None]
        square = _score_square(problem, solution, errors, influences)
    middle = square[np.ix_(free, free)]
    position = problem.n_theta
    for step in steps:
        response = information @ step.loading(problem, step.shifts)
        if errors.kind != "hessian" and step.influence is not None:
            cross = square[free, position : position + len(step.covariance)]
            position += len(step.covariance)
        else:
            cross = information @ step.loading(problem, step.outcomes)
        middle = middle + response @ step.covariance @ response.T - cross @ response.T - response @ cross.T
    scale = np.sqrt(np.diag(inverse))
    return semidefinite(inverse @ middle @ inverse, np.where(scale > 0, scale, 1.0))
