"""The log's columns, declared once. `LOG_SCHEMA.validate(log.frame)` holds for every log that was read."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd
from pandera.pandas import Check, Column, DataFrameSchema

from leadlab.data_schemas.defects import Defect, in_rows


@dataclass(frozen=True)
class _Rule:
    holds: Callable[[Any], Any]
    error: str
    remedy: str


def _column(kind: str, description: str, *rules: _Rule, required: bool = True, blank: bool = False) -> Column:
    return Column(
        checks=[Check(rule.holds, error=rule.error, description=rule.remedy) for rule in rules],
        required=required,
        nullable=blank,
        description=description,
        metadata={"kind": kind, "rules": rules},
    )


_FINITE = _Rule(np.isfinite, error="an infinite value", remedy="Correct these rows.")
_NOT_NEGATIVE = _Rule(
    lambda values: values >= 0,
    error="a negative value",
    remedy="Correct these rows, and leave out refunds.",
)
_COUNT = _Rule(
    lambda values: ((values == np.floor(values)) & (values < 1e9)) | np.isinf(values),
    error="a value that is not a count",
    remedy="Give whole numbers, or leave the column out to have it rebuilt.",
)
_YES_OR_NO = _Rule(
    lambda values: (values == 0) | (values == 1),
    error="neither yes nor no",
    remedy="Use 1 and 0, true and false, or yes and no.",
)
_PLAUSIBLE = _Rule(
    lambda times: times.dt.tz_localize(None).between(
        datetime(1971, 1, 1), datetime(2200, 1, 1), inclusive="left"
    ),
    error="a placeholder date",
    remedy="Give the true time.",
)

LOG_SCHEMA = DataFrameSchema(
    {
        "agent_id": _column("id", "who viewed the lead"),
        "lead_id": _column("id", "the lead that was viewed"),
        "viewed_at": _column("time", "when it was viewed", _PLAUSIBLE),
        "posted_at": _column("time", "when the customer posted it", _PLAUSIBLE),
        "price": _column("number", "the price shown", _FINITE, _NOT_NEGATIVE),
        "purchased": _column("answer", "whether this view ended in a purchase", _YES_OR_NO),
        "observed_competition": _column(
            "number", "purchases of the lead so far, as shown", _FINITE, _NOT_NEGATIVE, _COUNT, required=False
        ),
        "market": _column("label", "the market; each is fitted apart", required=False),
        "hired": _column("answer", "whether the buyer got the job", _YES_OR_NO, required=False, blank=True),
        "budget": _column("number", "the most that the agent could pay", required=False),
        "purchased_at": _column("time", "when the purchase was made", _PLAUSIBLE, required=False, blank=True),
    },
    name="log",
    description="One row per view. Any other column is a covariate.",
)

KINDS: dict[str, str] = {name: column.metadata["kind"] for name, column in LOG_SCHEMA.columns.items()}
REQUIRED: tuple[str, ...] = tuple(name for name, column in LOG_SCHEMA.columns.items() if column.required)

FILL_IN = "Fill them in. No row is dropped for you, because that would change its choice set."


def schema_defects(name: str, values: pd.Series, blank: pd.Series) -> list[Defect]:
    """Each rule is applied directly, because an environment variable can switch `validate` off."""
    column = LOG_SCHEMA.columns[name]
    defects = [] if column.nullable else in_rows(blank, values, "a missing value", FILL_IN)
    for rule in column.metadata["rules"]:
        if not (holds := rule.holds(values)).all():
            defects += in_rows(~holds & values.notna(), values, rule.error, rule.remedy)
    return defects
