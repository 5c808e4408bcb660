"""The exact likelihood with crossed random effects, maximised by Markov chain Monte Carlo."""

from leadlab.estimation.integrated.solver import require_nested, solve_integrated

__all__ = ["require_nested", "solve_integrated"]
