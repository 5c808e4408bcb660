"""Forward problems. Each is a function from a cost vector to the features of a cheapest action."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import Bounds, LinearConstraint, milp

from leadlab.arrays import Floats
from leadlab.errors import InputError
from leadlab.learning.checks import finite, unit

Forward = Callable[[Floats], ArrayLike]


def solve(problem: Forward, cost: Floats) -> Floats:
    """The features that `problem` returns, checked, since it may be a user's own solver."""
    if not callable(problem):
        raise InputError(
            f"A problem must be a Menu, LinearProgram, Knapsack or function, not a {type(problem).__name__}. "
            "Wrap a table of options in Menu(...)."
        )
    return finite("The solver's result", problem(cost.copy()), len(cost))


class Menu:
    """A finite list of actions, one row of features each."""

    def __init__(self, options: ArrayLike) -> None:
        self.options = finite("options", options, None, None)
        if not self.options.size:
            raise InputError("A menu needs at least one option and one feature.")

    def decide(self, cost: ArrayLike) -> int:
        """The position of the cheapest option."""
        return int(np.argmin(self.options @ finite("cost", cost, self.options.shape[1])))

    def __call__(self, cost: ArrayLike) -> Floats:
        features: Floats = self.options[self.decide(cost)].copy()
        return features


class LinearProgram:
    """Choose x with A_ub x <= b_ub, A_eq x = b_eq and lower <= x <= upper. Its features are x @ features.

    `integer` marks all variables, or some, as whole numbers. HiGHS solves it.
    """

    def __init__(
        self,
        features: ArrayLike,
        *,
        A_ub: ArrayLike | None = None,
        b_ub: ArrayLike | None = None,
        A_eq: ArrayLike | None = None,
        b_eq: ArrayLike | None = None,
        lower: ArrayLike = 0.0,
        upper: ArrayLike = np.inf,
        integer: ArrayLike = False,
    ) -> None:
        self.features = finite("features", features, None, None)
        size = len(self.features)
        self._constraints = []
        for kind, matrix, side in (("ub", A_ub, b_ub), ("eq", A_eq, b_eq)):
            if matrix is None and side is None:
                continue
            if matrix is None or side is None:
                raise InputError(f"Give A_{kind} and b_{kind} together.")
            rows = finite(f"A_{kind}", matrix, None, size)
            limits = finite(f"b_{kind}", side, len(rows))
            self._constraints.append(LinearConstraint(rows, limits if kind == "eq" else -np.inf, limits))
        try:
            low, high, marks = (np.full(size, each, dtype=float) for each in (lower, upper, integer))
        except (TypeError, ValueError):
            raise InputError(f"lower, upper and integer must each be one number or {size} of them.") from None
        if not (low <= high).all():
            raise InputError("Each lower bound must be a number no larger than its upper bound.")
        self._bounds, self._integer = Bounds(low, high), marks != 0

    def decide(self, cost: ArrayLike) -> Floats:
        """The cheapest x."""
        # HiGHS stops within an absolute gap of 1e-6, which must be small beside the objective.
        objective = 1e4 * unit(self.features @ finite("cost", cost, self.features.shape[1]))
        result = milp(
            objective,
            constraints=self._constraints,
            bounds=self._bounds,
            integrality=self._integer,
            options={"mip_rel_gap": 0.0},
        )
        if not result.success:
            raise InputError(
                f"The program has no cheapest action: {result.message} "
                "Check that its constraints can be met and that they bound every variable."
            )
        return np.asarray(np.where(self._integer, np.round(result.x), result.x))

    def __call__(self, cost: ArrayLike) -> Floats:
        return np.asarray(self.decide(cost) @ self.features)


class Knapsack(LinearProgram):
    """Take any set of items whose prices fit the budget. A set's features are the sum of its items'."""

    def __init__(self, features: ArrayLike, prices: ArrayLike, budget: float) -> None:
        items = finite("features", features, None, None)
        spend = finite("prices", prices, len(items))[None]
        super().__init__(items, A_ub=spend, b_ub=finite("budget", budget)[None], upper=1.0, integer=True)
