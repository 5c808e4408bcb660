"""The optional sections of a study, checked and with their defaults filled in."""

from inspect import signature
from typing import Any

from leadlab.counterfactuals.comparison import read_runs
from leadlab.counterfactuals.search import DEFAULT_FAMILY, read_family, read_goal
from leadlab.errors import InputError
from leadlab.plain_settings import table
from leadlab.simulation.recovery import read_estimators, read_replicates
from leadlab.simulation.validation import validate

GOAL = ("maximize", "minimize", "at_least", "at_most")


def read_search(section: object, runs: int, lifetime: float) -> dict[str, Any]:
    """The keywords of `optimize`."""
    given = table("[optimize]", section, (*GOAL, "family", "runs"))
    goal = read_goal(*map(given.get, GOAL))
    family = given.get("family", DEFAULT_FAMILY)
    if not isinstance(family, dict | list):
        raise InputError(f"family is {family!r}. Give levers and their values, such as {{ cap = [2, 3] }}.")
    scenarios = read_family(family, None, lifetime)
    return {
        "maximize" if goal.maximize else "minimize": goal.metric,
        "at_least": dict(goal.at_least),
        "at_most": dict(goal.at_most),
        "runs": read_runs(given.get("runs", runs), 0)[0],
        "family": {lever: _written(values) for lever, values in family.items()}
        if isinstance(family, dict)
        else [scenario.to_dict() for scenario in scenarios],
    }


def _written(values: Any) -> Any:
    """TOML has no null."""
    return (
        ["none" if each is None else each for each in values] if isinstance(values, list | tuple) else values
    )


def read_validation(section: object) -> dict[str, Any]:
    """The keywords of `validate`, and the size of the bootstrap."""
    given = table("[validate]", section, ("replicates", "estimators", "bootstrap"))
    usual = signature(validate).parameters["replicates"].default
    bootstrap = given.get("bootstrap", 0)
    return {
        "replicates": read_replicates("replicates", given.get("replicates", usual)),
        "bootstrap": 0 if bootstrap == 0 else read_replicates("bootstrap", bootstrap),
        "estimators": list(read_estimators(given.get("estimators"))),
    }
