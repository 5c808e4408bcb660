"""One market's log as ragged arrays: a choice set is an agent-day, and nothing is padded."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from leadlab.arrays import Bools, Floats, Ints
from leadlab.data_schemas.gathering import taken
from leadlab.data_schemas.ordering import MICROSECONDS_PER_HOUR, earlier_in_group, opens_group, order_by
from leadlab.threads import by_rows


@dataclass(frozen=True, eq=False)
class Market:
    """One row per agent, day and lead. Sets are in the order of their last view, and rows in time order.

    Rows that were no option in the log (too dear, or already bought) stay, because a replay may open them.
    """

    name: str
    rows: pd.DataFrame  # the log's columns, with `observed_competition` always present
    starts: Ints  # set s holds rows starts[s]:starts[s + 1]
    lead: Ints  # codes by first view, so that they do not depend on how ids are spelled
    agent: Ints
    time: Floats  # hours since the first view
    age: Floats  # hours since the lead was posted
    day: Ints  # local calendar days since 1970-01-01
    regime: Ints  # how many interventions have taken effect
    available: Bools  # an option in the log: affordable, and not bought by this agent on an earlier day
    earlier_row: Ints  # this agent's previous row of this lead, or -1
    unseen: Ints  # the lead's unseen purchases so far, those before the log's start included
    lifetime: float  # hours
    interventions: tuple[pd.Timestamp, ...]
    notes: tuple[str, ...]  # every view that was merged or set aside is counted here

    @cached_property
    def price(self) -> Floats:
        return self.rows["price"].to_numpy(np.float64)

    @cached_property
    def count(self) -> Ints:
        return self.rows["observed_competition"].to_numpy(np.int32)

    @cached_property
    def purchased(self) -> Bools:
        return self.rows["purchased"].to_numpy(bool)

    @cached_property
    def budget(self) -> Floats | None:
        return self.rows["budget"].to_numpy(np.float64) if "budget" in self.rows else None

    @cached_property
    def set_of_row(self) -> Ints:
        return np.repeat(np.arange(self.n_sets, dtype=np.int32), np.diff(self.starts))

    @cached_property
    def by_time(self) -> Ints:
        """Rows in the order in which they were viewed."""
        return order_by(self._instants())

    @cached_property
    def by_lead(self) -> Ints:
        """Rows by lead, and then in the order in which they were viewed."""
        return order_by(self.lead, self._instants())

    def _instants(self) -> Ints:
        ticks = np.empty(self.n_rows, np.int64)
        by_rows(
            lambda part: ticks.__setitem__(part, np.rint(self.time[part] * MICROSECONDS_PER_HOUR)), len(ticks)
        )
        return ticks

    @cached_property
    def first_row(self) -> Ints:
        """Each lead's earliest row."""
        return np.asarray(self.by_lead[opens_group(taken(self.lead, self.by_lead))])

    def purchases_before(self) -> Ints:
        """How many of its set's purchases precede each row."""
        return earlier_in_group(self.purchased, opens_group(self.set_of_row))

    @cached_property
    def posted(self) -> Floats:
        """When each lead was posted, on the clock of `time`: negative before the log's start."""
        return np.asarray(self.time[self.first_row] - self.age[self.first_row])

    @cached_property
    def ends_in_log(self) -> Bools:
        """Leads that expired by the last view. The others look less sold and less viewed than they were."""
        return np.asarray(self.posted + self.lifetime <= self.time.max())

    @property
    def n_rows(self) -> int:
        return len(self.lead)

    @property
    def n_sets(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def n_leads(self) -> int:
        return int(self.lead.max()) + 1

    @cached_property
    def n_agents(self) -> int:
        return int(self.agent.max()) + 1

    @property
    def n_regimes(self) -> int:
        return len(self.interventions) + 1
