"""Each problem goes to the cheapest solver that is exact for it."""

from dataclasses import replace

from leadlab.errors import ConvergenceError, IdentificationError, InputError
from leadlab.estimation.covariance import Errors
from leadlab.estimation.design.columns import nested, set_factor
from leadlab.estimation.identification import explain_failure
from leadlab.estimation.logit import solve_logit
from leadlab.estimation.mixed.options import MixedOptions
from leadlab.estimation.problem import Problem, Solution


def check_errors_available(problem: Problem, errors: Errors) -> None:
    """Sandwich errors need a likelihood that splits along the clusters. Say so before solving."""
    if problem.blocks and errors.kind != "hessian":
        from leadlab.estimation.integrated import require_nested

        for factor in errors.clusters or [None]:
            require_nested(problem, factor)


def needs_sampler(problem: Problem) -> bool:
    """Whether the likelihood is more than a product of small integrals, one for each person."""
    if len(problem.blocks) != 1:
        return bool(problem.blocks)
    return bool(problem.absorbed) or not nested(set_factor(problem), problem.blocks[0].groups)


def solve(problem: Problem, options: MixedOptions) -> Solution:
    try:
        if needs_sampler(problem):
            return _sample(problem, options)
        if not problem.blocks:
            return solve_logit(problem)
        from leadlab.estimation.mixed.solver import solve_mixed

        return solve_mixed(problem, options)
    except (IdentificationError, ConvergenceError):
        explain_failure(problem)
        raise


def _sample(problem: Problem, options: MixedOptions) -> Solution:
    from leadlab.estimation.integrated import solve_integrated

    notes = []
    if (problem.weights != 1).any():
        if not all(block.groups.name for block in problem.blocks):
            raise InputError(
                "weights= cannot be combined with random= and effects= or absorb= unless there is a panel: "
                "the repeats of a set would share their tastes. Repeat the rows under new situation ids "
                "instead."
            )
        notes.append("Each weight repeats its set within the same person and groups.")
    if options != MixedOptions(seed=options.seed):
        notes.append("draws=, integration= and starts= were not needed: the sampler sets its own accuracy.")
    solution = solve_integrated(problem, seed=options.seed)
    return replace(solution, notes=(*solution.notes, *notes))
