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
# With units farther apart than this, an ordinary cone is too thin to tell from a contradiction.
_WIDEST_UNITS = 1e3


@dataclass(frozen=True)
class CostFit:
    """What an expert's choices say about their cost. Lower cost is better.

    If the choices are `consistent`, `cost` is the incenter of `cone`, and `circumcenter` carries the regret
    certificate. Otherwise `cost` is the slack fit, and there is neither cone nor certificate.
    `conflict` names a few choices that cannot all be strict preferences.
    `cost` is per unit of each feature; the cone and its angles are for features divided by `scale`.
    """

    cost: pd.Series
    scale: pd.Series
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

    @property
    def table(self) -> pd.DataFrame:
        """By feature: `cost` and any `certified_cost` per unit, and `weight` per `scale`."""
        table = pd.DataFrame({"cost": self.cost, "scale": self.scale, "weight": self.cost * self.scale})
        if self.circumcenter is not None:
            table["certified_cost"] = self.circumcenter.axis / self.scale
        return table.rename_axis("feature")

    def verdict(self) -> tuple[str, str]:
        """A headline, and the sentence after it."""
        if (centre := self.circumcenter) is None:
            return (
                f"No single cost explains all {len(self.slack):,} choices.",
                f"The one with the least slack explains {int((self.slack == 0).sum()):,} of them.",
            )
        return (
            f"One cost explains all {len(self.slack):,} choices.",
            f"The uncertainty angle is {'' if centre.exact else 'bounded by '}{np.degrees(centre.angle):.3g} "
            f"degrees, so acting on the certified cost has a regret of at most {centre.regret_bound:.3g} "
            "for each unit of distance between two options.",
        )

    def summary(self) -> str:
        return "\n".join([" ".join(self.verdict()), self.table.to_string(), *self.notes])


@dataclass(frozen=True)
class Search:
    """`grow(costs)` returns more comparisons if an unlisted action beats a chosen one under any of them."""

    grow: Callable[[Floats], Comparisons | None]
    most_edges: int


def fit_costs(
    problems: Sequence[Forward],
    chosen: ArrayLike,
    *,
    prior: Prior = None,
    names: Sequence[str] | None = None,
    standardise: bool = False,
) -> CostFit:
    """Learn from `problems` and the features of the action that the expert chose in each.

    `standardise` measures angles with each feature in units of its typical difference between options.
    """
    seen = Observations(list(problems), chosen)
    comparisons = seen.comparisons()
    dim = comparisons.differences.shape[1]
    if names is not None and len(names) != dim:
        raise InputError(f"There are {len(names)} names for {dim} features. Give one name a feature.")
    features = pd.RangeIndex(dim) if names is None else pd.Index(names)
    search = Search(seen.grow, _MOST_SOLVES_FOR_EDGES // len(seen.solvers)) if seen.solvers else None
    labels = pd.RangeIndex(comparisons.choices)
    return fit_comparisons(comparisons, prior_rows(prior, dim), features, labels, standardise, search)


def fit_comparisons(
    comparisons: Comparisons,
    prior: Floats,
    features: pd.Index,
    labels: pd.Index,
    standardise: bool,
    search: Search | None = None,
) -> CostFit:
    if not len(comparisons.choice):
        raise IdentificationError(
            "No choice was made over an option with different features, so there is nothing to learn. "
            "Include the options that were passed over."
        )
    notes = _identification_notes(comparisons.differences, features)
    scale = comparisons.scale()
    if standardise or scale.max() > _WIDEST_UNITS * scale.min():
        notes.append("Angles and distances count each feature in units of its scale.")
    else:
        scale = np.ones(len(features))
    with serial_blas():
        comparisons, cone, weights, complete = _explain(comparisons, unit(prior / scale), scale, search)
        consistent = _explains(cone, comparisons)
        centre = cone.circumcenter() if consistent else None
    if centre is not None and not complete:
        centre = replace(centre, least_angle=0.0, exact=False)

    slack = comparisons.slack(weights)
    slack[slack < 1e-9 * np.abs(comparisons.differences).max()] = 0.0
    in_data = cone.conflict[cone.conflict < len(comparisons.choice)]
    conflict = tuple(labels[np.unique(comparisons.choice[in_data])].tolist())
    if conflict:
        notes.append(
            f"These choices {'can only be ties' if consistent else 'conflict'}"
            f"{', given the prior' if len(in_data) < len(cone.conflict) else ''}: "
            f"{'; '.join(map(str, conflict))}."
        )
    if not weights.any():
        notes.append("No allowed cost favours the chosen options even on average, so the cost is zero.")
        slack[np.unique(comparisons.choice)] = np.nan
    return CostFit(
        pd.Series(weights / scale, features, name="cost"),
        pd.Series(scale, features, name="scale"),
        pd.Series(slack, labels, name="slack"),
        conflict,
        cone if consistent else None,
        centre,
        tuple(notes),
    )


def _explains(cone: CostCone, comparisons: Comparisons) -> bool:
    """A cost that must be indifferent in half the comparisons agrees with them but explains nothing."""
    count = len(comparisons.choice)
    return not cone.empty and 2 * int((cone.tied < count).sum()) < count


def _explain(
    raw: Comparisons, prior: Floats, scale: Floats, search: Search | None
) -> tuple[Comparisons, CostCone, Floats, bool]:
    """The scaled comparisons, their cone and best cost, and whether no unlisted action narrows the cone."""
    advantage = raw.average() / scale
    probed = 0
    for _ in range(_MOST_SWEEPS):
        scaled = replace(raw, differences=raw.differences / scale)
        cone = CostCone(np.vstack([scaled.differences, prior]))
        consistent = _explains(cone, scaled)
        cost = cone.incenter if consistent else least_slack(scaled, advantage, prior)
        if search is None or not cost.any():
            return scaled, cone, cost, True
        if (more := search.grow(cost[None] / scale)) is None:
            edges = cone.edges() if consistent and len(scale) <= EXACT_DIMENSIONS else None
            if edges is None or (probed := probed + len(edges)) > search.most_edges:
                return scaled, cone, cost, False
            if (more := search.grow(edges / scale)) is None:
                return scaled, cone, cost, True
        raw = more
    raise ConvergenceError(
        f"The solvers still returned new actions after {_MOST_SWEEPS} sweeps. Check that they are exact."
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
