"""A group's random intercept joins its random tastes, because drawn in turn they would mix slowly."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from leadlab.estimation.design.terms import INTERCEPT
from leadlab.estimation.mixed.tastes import tastes_of
from leadlab.estimation.problem import GroupValues, Problem, RandomBlock, Solution


@dataclass(frozen=True, eq=False)
class _WithIntercept(RandomBlock):
    """The last column is the intercept, which stays independent of the tastes."""

    @property
    def entries(self) -> list[tuple[int, int]]:
        return [(i, j) for i, j in super().entries if i == j or i < self.dim - 1]


def solve_merged(problem: Problem, solver: Callable[[Problem], Solution]) -> Solution:
    """Run `solver` with the first block and any intercept of the same groups as one, and split its answer."""
    first, blocks = problem.blocks[0], problem.blocks
    twins = [
        b
        for b, block in enumerate(blocks)
        if first.columns and not block.columns and np.array_equal(block.groups.codes, first.groups.codes)
    ]
    if not twins or INTERCEPT not in problem.names or problem.names.index(INTERCEPT) in first.columns:
        return solver(problem)
    twin, columns = twins[0], len(problem.names)
    others = [b for b in range(1, len(blocks)) if b != twin]
    joined = _WithIntercept(
        first.groups,
        (*first.columns, problem.names.index(INTERCEPT)),
        (*first.distributions, "normal"),
        first.correlated,
    )
    solution = solver(replace(problem, blocks=(joined, *(blocks[b] for b in others))))
    spreads = [tastes.spreads for tastes in tastes_of(blocks, columns)]
    order = np.argsort(np.concatenate([np.arange(columns), *(spreads[b] for b in (0, twin, *others))]))

    def part(values: GroupValues, dims: slice) -> GroupValues:
        moves = (values.response[:, dims][..., order], values.stretch[:, dims][..., order])
        return GroupValues(values.mean[:, dims], values.draws[..., dims], *moves)

    random = {0: part(solution.random[0], slice(-1)), twin: part(solution.random[0], slice(-1, None))}
    random |= {b: part(values, slice(None)) for b, values in zip(others, solution.random[1:], strict=True)}
    return replace(
        solution,
        theta=solution.theta[order],
        information=solution.information[np.ix_(order, order)],
        score=None if solution.score is None else solution.score[order],
        scores=lambda factor: solution.scores(factor)[:, order],
        random=tuple(random[b] for b in range(len(blocks))),
        absorbed=tuple(part(values, slice(None)) for values in solution.absorbed),
    )
