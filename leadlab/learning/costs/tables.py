"""Menus from a long table of options, or from the choice sets of a lead log."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from leadlab.arrays import Bools, Floats, Ints
from leadlab.data_schemas.defects import in_rows, refuse
from leadlab.data_schemas.log import LeadLog
from leadlab.data_schemas.sources import Source
from leadlab.errors import InputError, unknown
from leadlab.estimation.design.formula import fit_encoder
from leadlab.estimation.design.terms import parse_formula
from leadlab.learning.checks import dimension, finite
from leadlab.learning.columns import numeric, read_complete
from leadlab.learning.costs.comparisons import Comparisons, compare_rows
from leadlab.learning.costs.offline import CostFit, fit_comparisons
from leadlab.learning.costs.online import OnlineLearner


@dataclass(frozen=True)
class ChoiceTable:
    """One row an option. A chosen row is taken to cost no more than any unchosen row of its menu.

    Menus in which nothing or everything was chosen compare nothing, and are left out.
    """

    options: Floats
    menu: Ints
    chosen: Bools
    features: pd.Index
    labels: pd.Index  # one for each chosen row
    notes: tuple[str, ...]

    @classmethod
    def from_table(
        cls, source: Source, features: str, *, situation: str, chosen: str = "chosen", **reading: Any
    ) -> Self:
        """`features` is a formula such as "price + distance + service". `reading` goes to `read_table`."""
        table = read_complete(source, [*parse_formula(features).columns, chosen], [situation], **reading)
        marks = numeric(table, [chosen])[:, 0]
        refuse(in_rows(~np.isin(marks, (0, 1)), table[chosen], "neither 0 nor 1", "Mark chosen rows with 1."))
        labels = situation + " " + table[situation][marks == 1].astype(str)
        return cls._of(table, features, table[situation].factorize()[0], marks == 1, labels, ())

    @classmethod
    def from_log(cls, log: LeadLog, features: str, *, market: str | None = None) -> Self:
        """Each purchase against the leads that the agent could have bought that day and did not."""
        sets = log.require(parse_formula(features).columns).market(market)
        rows, bought = sets.rows[sets.available], sets.purchased[sets.available]
        labels = (
            "agent " + rows["agent_id"][bought].astype(str) + ", lead " + rows["lead_id"][bought].astype(str)
        )
        return cls._of(rows, features, sets.set_of_row[sets.available], bought, labels, sets.notes)

    @classmethod
    def _of(
        cls,
        rows: pd.DataFrame,
        features: str,
        menu: Ints,
        chosen: Bools,
        labels: pd.Series,
        notes: Sequence[str],
    ) -> Self:
        taken, sizes = np.bincount(menu, chosen), np.bincount(menu)
        useful = (taken > 0) & (taken < sizes)
        if not useful.any():
            raise InputError(
                f"None of the {len(sizes):,} menus has both a chosen and an unchosen option. "
                "Check the column that identifies a menu, and include the options that were passed over."
            )
        if idle := int((~useful & (sizes > 0)).sum()):
            notes = [*notes, f"Menus left out because nothing or everything in them was chosen: {idle:,}."]
        kept = useful[menu]
        encoder = fit_encoder(features, rows[kept], intercept=False)
        options = finite("features", encoder.transform(rows[kept]), None, dimension(len(encoder.names)))
        names = pd.Index(labels[kept[chosen]], name="choice")
        return cls(options, menu[kept], chosen[kept], pd.Index(encoder.names), names, tuple(notes))

    @cached_property
    def _comparisons(self) -> Comparisons:
        return compare_rows(self.options, self.menu, self.chosen)

    def signs(self, dislikes: Sequence[str] = (), likes: Sequence[str] = ()) -> Floats:
        """The prior that `dislikes` cannot lower the cost and `likes` cannot raise it."""
        for name in (*dislikes, *likes):
            if name not in self.features:
                raise unknown("feature", name, self.features)
        if both := set(dislikes) & set(likes):
            raise InputError(f"{min(both)!r} is both liked and disliked. Keep one.")
        signs = self.features.isin(dislikes).astype(float) - self.features.isin(likes)
        return np.asarray(np.diag(signs)[signs != 0])

    def fit(self, *, dislikes: Sequence[str] = (), likes: Sequence[str] = ()) -> CostFit:
        prior = self.signs(dislikes, likes)
        fit = fit_comparisons(self._comparisons, prior, self.features, self.labels, standardise=True)
        return replace(fit, notes=(*fit.notes, *self.notes))

    def replay(self, learner: OnlineLearner) -> Bools:
        """Teach `learner` the menus in order, on scaled features. Returns where it matched the expert."""
        order = np.argsort(self.menu, kind="stable")
        cuts = np.flatnonzero(np.diff(self.menu[order])) + 1
        if learner.dim != len(self.features):
            raise InputError(
                f"The learner has dim {learner.dim}. Give it {len(self.features)}, one a feature."
            )
        scaled = self.options[order] / self._comparisons.scale()
        agreed, cost = [], learner.cost
        for options, chosen in zip(np.split(scaled, cuts), np.split(self.chosen[order], cuts), strict=True):
            costs = options @ cost
            played, expert = costs.argmin(), np.where(chosen, costs, np.inf).argmin()
            agreed.append(np.array_equal(options[played], options[expert]))
            if not agreed[-1]:
                learner.update(options[played], options[expert])
                cost = learner.cost
        return np.array(agreed)

    @property
    def chance(self) -> float:
        """How often a random pick would be a chosen option."""
        sizes = np.bincount(self.menu)
        return float((np.bincount(self.menu, self.chosen)[sizes > 0] / sizes[sizes > 0]).mean())
