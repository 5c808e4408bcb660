"""Learning from actions: inverse optimization, statistical inverse problems and strategy-aware bandits."""

from importlib import import_module
from typing import Any

_NAMES = {
    "costs.forward": ["Menu", "LinearProgram", "Knapsack"],
    "costs.geometry": ["CostCone", "Circumcenter"],
    "costs.offline": ["fit_costs", "CostFit"],
    "costs.tables": ["ChoiceTable"],
    "costs.robust": ["RobustLearner"],
    "costs.cones": ["EllipsoidalCones", "ProjectedCones"],
    "costs.online": [
        "OnlineLearner",
        "GradientDescent",
        "ExponentialWeights",
        "CoRectron",
        "OnlineIncenter",
        "GreedyCircumcenter",
    ],
    "costs.knapsack": ["knapsack_expert"],
    "costs.counterexample": ["GreedyTrap"],
    "costs.simulated": ["dispatch_choices"],
    "curves.estimators": ["SGDSIP", "MLSGD", "PenalizedSpline"],
    "curves.grid": ["Convolution", "GaussianBlur", "step_response"],
    "curves.simulated": ["brownian_curves", "running_totals", "activity_curves"],
    "bandits.explore_first": ["ExploreFirst", "corollary_exploration"],
    "bandits.policies": ["Rewards", "StrategyAware", "ShiftedBoundaries"],
    "bandits.separation": ["check_separation", "play", "inseparable_population"],
    "bandits.trial": ["fit_trial", "assign_table"],
    "bandits.simulated": ["strategic_regret", "discount_trial"],
}
# Loaded on first use, so that one learner does not import the libraries of all the others.
_HOMES = {name: home for home, names in _NAMES.items() for name in names}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'leadlab.learning' has no attribute {name!r}")
    return getattr(import_module(f"leadlab.learning.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
