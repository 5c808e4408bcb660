"""From a record of choices to the costs that explain them."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from leadlab.arrays import Floats
from leadlab.errors import ConvergenceError, IdentificationError, InputError
from leadlab.learning.checks import unit
from leadlab.learning.costs.comparisons import Comparisons, Observations
from leadlab.learning.costs.forward import Forward
from leadlab.learning.costs.geometry import EXACT_DIMENSIONS, Circumcenter, CostCone, Prior, prior_rows
from leadlab.learning.costs.slack import least_slack
from leadlab.threads import serial_blas

_MOST_SWEEPS = 200
_MOST_SOLVES_FOR_EDGES = 5_000


@dataclass(frozen=True)
class CostFit:
    """What an expert's choices say about their cost. Lower cost is better.

    If the choices are `consistent`, `cost` is the incenter of `cone`, and `circumcenter` carries the regret
    certificate. Otherwise `cost` is the slack fit, and there is neither cone nor certificate.
    `conflict` names a few choices that cannot all be strict preferences.
    """

    cost: pd.Series
    slack: pd.Series
    conflict: tuple[Hashable, ...]
    cone: CostCone | None
    circumcenter: Circumcenter | None
    notes: tuple[str, ...]

    @property
    def consistent(self) -> bool:
        return self.cone is not None

    @property
    def explained(self) -> float:
        """The share of choices that are cheapest under `cost`."""
        return float((self.slack == 0).mean())

    def verdict(self) -> str:
        if self.circumcenter is None:
            return (
                f"No single cost explains all {len(self.slack):,} choices. "
                f"The one with the least slack explains {int((self.slack == 0).sum()):,} of them."
            )
        centre = self.circumcenter
        return (
            f"One cost explains all {len(self.slack):,} choices. The uncertainty angle is "
            f"{'' if centre.exact else 'at most '}{np.degrees(centre.angle):.3g} degrees, so acting on the "
            f"{'circumcenter' if centre.exact else 'axis of that bound'} has a regret of at most "
            f"{centre.regret_bound:.3g} for each unit of distance between two options."
        )

    def summary(self) -> str:
        return "\n".join([self.verdict(), self.cost.to_string(), *self.notes])


def fit_costs(
    problems: Sequence[Forward], chosen: ArrayLike, *, prior: Prior = None, names: Sequence[str] | None = None
) -> CostFit:
    """Learn from `problems` and the features of the action that the expert chose in each."""
    seen = Observations(list(problems), chosen)
    comparisons = seen.comparisons()
    dim = comparisons.differences.shape[1]
    if names is not None and len(names) != dim:
        raise InputError(f"There are {len(names)} names for {dim} features. Give one name a feature.")
    features = pd.RangeIndex(dim) if names is None else pd.Index(names)

    def grow(costs: Floats) -> Comparisons | None:
        return seen.comparisons() if sum(seen.probe(cost) for cost in costs) else None

    with serial_blas():
        known = prior_rows(prior, dim)
        budget = _MOST_SOLVES_FOR_EDGES // max(len(seen.solvers), 1)
        return fit_comparisons(
            comparisons, known, features, pd.RangeIndex(len(problems)), grow if seen.solvers else None, budget
        )


def fit_comparisons(
    comparisons: Comparisons,
    prior: Floats,
    features: pd.Index,
    labels: pd.Index,
    grow: Callable[[Floats], Comparisons | None] | None = None,
    edge_probes: int = 0,
) -> CostFit:
    """`grow(costs)` returns more comparisons if an unlisted action beats a chosen one under any of them."""
    if not len(comparisons.choice):
        raise IdentificationError(
            "No choice was made over an option with different features, so there is nothing to learn. "
            "Include the options that were passed over."
        )
    advantage = comparisons.average()
    complete = grow is None
    for _ in range(_MOST_SWEEPS):
        cone = CostCone(np.vstack([comparisons.differences, prior]))
        tied = cone.tied[cone.tied < len(comparisons.choice)]
        # A cost that is indifferent in most comparisons agrees with the data but explains nothing.
        consistent = not cone.empty and 2 * len(tied) < len(comparisons.choice)
        cost = cone.incenter if consistent else least_slack(comparisons, advantage, prior)
        if grow is None or not cost.any():
            break
        more = grow(cost[None])
        if more is None and consistent and len(features) <= EXACT_DIMENSIONS:
            # The listed comparisons give the whole cone once no edge of it is beaten.
            edges = cone.edges()
            if edges is not None and (edge_probes := edge_probes - len(edges)) >= 0:
                more = grow(edges)
                complete = more is None
        if more is None:
            break
        comparisons = more
    else:
        raise ConvergenceError(
            f"The solvers still returned new actions after {_MOST_SWEEPS} sweeps. Check that they are exact."
        )

    centre = cone.circumcenter() if consistent else None
    if centre is not None and not complete:
        centre = replace(centre, least_angle=0.0, exact=False)
    slack = comparisons.slack(cost)
    slack[slack < 1e-9 * np.abs(comparisons.differences * cost).max()] = 0.0
    in_data = cone.conflict[cone.conflict < len(comparisons.choice)]
    conflict = tuple(labels[np.unique(comparisons.choice[in_data])].tolist())
    notes = _identification_notes(comparisons.differences, features)
    if conflict:
        notes.append(
            f"These choices {'can only be ties' if consistent else 'conflict'}"
            f"{', given the prior' if len(in_data) < len(cone.conflict) else ''}: "
            f"{'; '.join(map(str, conflict))}."
        )
    if not cost.any():
        notes.append("No allowed cost favours the chosen options even on average, so the cost is zero.")
    return CostFit(
        pd.Series(cost, features, name="cost"),
        pd.Series(slack, labels, name="slack"),
        conflict,
        cone if consistent else None,
        centre,
        tuple(notes),
    )


def _identification_notes(differences: Floats, features: pd.Index) -> list[str]:
    columns = unit(differences.T)
    values, vectors = np.linalg.eigh(columns @ columns.T)
    hidden = features[(np.abs(vectors[:, values < 1e-12]) > 1e-6).any(axis=1)]
    if not len(hidden):
        return []
    return [
        f"The choices cannot fix the cost of {', '.join(map(str, hidden))}: "
        "among the options compared, each is constant or moves in step with others."
    ]
