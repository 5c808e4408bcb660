"""The order of a day's purchases, which a log cannot tell.

An agent who bought two leads more likely chose the better one first, so taking them in the order of their
views would understate how much leads differ. The sampler draws the order with the effects.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from leadlab.arrays import Ints
from leadlab.data_schemas.gathering import positions
from leadlab.estimation.marketplace.frame import REPEAT, Choices
from leadlab.estimation.problem import ABSENT, Problem, Solution, Unordered


def solve_unordered(
    problem: Problem, choices: Choices, days: int, solver: Callable[[Problem], Solution]
) -> Solution:
    """Run `solver` with every purchase of an agent-day in each of its middle rounds, present or absent."""
    if REPEAT not in problem.names:
        return solver(problem)
    rounds = choices.sets[problem.starts[:-1]].astype(
        np.int64
    )  # the agent-day, plus `days` for each round before
    bought = problem.choice[problem.choice >= 0]
    bought = bought[np.argsort(choices.sets[bought] % days, kind="stable")]
    day, first, sizes = np.unique(choices.sets[bought] % days, return_index=True, return_counts=True)
    day, first, sizes = day[sizes > 1], first[sizes > 1], sizes[sizes > 1]
    group = np.repeat(np.arange(len(sizes)), sizes * (sizes - 1))
    turn, rank = np.divmod(np.arange(len(group)) - np.searchsorted(group, group), sizes[group])
    sets, purchase = np.searchsorted(rounds, day[group] + (turn + 1) * days), bought[first[group] + rank]

    span = int(choices.source.max()) + 1
    keys, wanted = (
        problem.set_of_row.astype(np.int64) * span + choices.source,
        sets * span + choices.source[purchase],
    )
    found = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    new, rows = keys[found] != wanted, len(keys)
    order = np.argsort(np.r_[keys, wanted[new]], kind="stable")
    place, taken = positions(order), np.r_[np.arange(rows), purchase[new]][order]
    table: Ints = place[np.where(new, rows + np.cumsum(new) - 1, found)].astype(np.int64)

    x, offset = problem.x[taken], np.zeros(len(taken))
    x[table, problem.names.index(REPEAT)], offset[table[rank <= turn]] = 1, np.log(ABSENT)
    solution = solver(
        replace(
            problem,
            x=x,
            starts=problem.starts + np.searchsorted(np.sort(sets[new]), np.arange(problem.n_sets + 1)),
            choice=np.where(problem.choice >= 0, place[problem.choice], -1).astype(np.int64),
            blocks=tuple(
                replace(block, groups=replace(block.groups, codes=block.groups.codes[taken]))
                for block in problem.blocks
            ),
            offset=offset,
            unordered=Unordered(sizes, table, rank <= turn),
        )
    )
    return replace(solution, fitted=lambda: solution.fitted()[place[:rows]])
