"""Each problem goes to the cheapest solver that is exact for it."""

from leadlab.errors import ConvergenceError, IdentificationError
from leadlab.estimation.covariance import Errors
from leadlab.estimation.design_columns import nested, set_factor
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
    lone = not problem.absorbed and problem.offset is None
    return not (lone and nested(set_factor(problem), problem.blocks[0].groups))


def solve(problem: Problem, options: MixedOptions) -> Solution:
    try:
        if not problem.blocks:
            return solve_logit(problem)
        if not needs_sampler(problem):
            from leadlab.estimation.mixed.solver import solve_mixed

            return solve_mixed(problem, options)
        from leadlab.estimation.integrated import solve_integrated

        return solve_integrated(problem, seed=options.seed)
    except (IdentificationError, ConvergenceError):
        explain_failure(problem)
        raise
