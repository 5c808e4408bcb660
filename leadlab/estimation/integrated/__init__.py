"""The exact likelihood with crossed random effects, maximised by Markov chain Monte Carlo."""

from leadlab.estimation.integrated.evidence import log_likelihood
from leadlab.estimation.integrated.model import SharedEffect
from leadlab.estimation.integrated.solution import require_nested
from leadlab.estimation.integrated.solver import solve_integrated

__all__ = ["SharedEffect", "log_likelihood", "require_nested", "solve_integrated"]
