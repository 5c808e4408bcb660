"""The cost that best explains choices which no cost explains fully."""

import numpy as np
from scipy.optimize import minimize

from leadlab.arrays import Floats
from leadlab.errors import ConvergenceError
from leadlab.learning.checks import unit
from leadlab.learning.costs.comparisons import Comparisons
from leadlab.learning.costs.geometry import nearest_in_cone


def least_slack(comparisons: Comparisons, advantage: Floats, prior: Floats) -> Floats:
    """Minimise the total slack subject to advantage @ cost = 1 and prior @ cost >= 0. Returns a unit cost.

    With `advantage` the mean difference, the answer does not depend on the features' units, and slips
    to a random option do not bias it. It is zero if no allowed cost favours the choices on average.
    """
    scale = comparisons.scale()
    differences, advantage, prior = comparisons.differences / scale, advantage / scale, unit(prior / scale)
    cost = nearest_in_cone(advantage, prior)
    if advantage @ cost < 1e-16:
        return np.zeros(len(scale))
    cost = unit(cost)
    advantage = advantage / (advantage @ cost)
    starts = comparisons.starts
    owner = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(differences)))

    def smoothed(cost: Floats, softness: float) -> tuple[float, Floats]:
        excess = differences @ (cost / -softness)
        top = np.maximum(np.maximum.reduceat(excess, starts), 0.0)
        shares = np.exp(excess - top[owner])
        totals = np.add.reduceat(shares, starts) + np.exp(-top)
        value = softness * float((top + np.log(totals)).mean())
        return value, -(shares / totals[owner]) @ differences / len(starts)

    constraints = [{"type": "eq", "fun": lambda c: advantage @ c - 1, "jac": lambda c: advantage}]
    if len(prior):
        constraints.append({"type": "ineq", "fun": lambda c: prior @ c, "jac": lambda c: prior})
    # The linear program has a variable for each choice. Smoothing its maxima leaves one for each feature.
    for softness in (1e-1, 1e-2, 1e-3, 1e-4):
        options = {"maxiter": 1000, "ftol": 1e-11}
        result = minimize(
            smoothed, cost, (softness,), "SLSQP", jac=True, constraints=constraints, options=options
        )
        cost = result.x
    if not result.success:
        raise ConvergenceError(f"The slack fit did not converge ({result.message}). Drop redundant features.")
    return unit(cost / scale)
