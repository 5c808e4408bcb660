"""A small simulated log, and a way to tell whether two markets are the same."""

import numpy as np
import pandas as pd


def small_log(seed=0, leads=60, agents=25, days=20, start="2022-03-01"):
    """Valid views with repeats and ties. Choices are random: these tests are about reading."""
    rng = np.random.default_rng(seed)
    lead = rng.integers(leads, size=10 * leads)
    posted = pd.Timestamp(start) + pd.to_timedelta(rng.integers(days * 86_400, size=leads), unit="s")
    log = pd.DataFrame(
        {
            "agent_id": rng.integers(agents, size=len(lead)),
            "lead_id": lead,
            "viewed_at": posted[lead] + pd.to_timedelta(rng.integers(1, 90, size=len(lead)) * 1800, unit="s"),
            "posted_at": posted[lead],
            "price": rng.uniform(20, 90, leads).round(2)[lead],
            "purchased": (rng.random(len(lead)) < 0.12).astype(int),
            "service_type": rng.choice(["básico", "heavy", "commercial"], leads)[lead],
        }
    )
    log = log.drop_duplicates(["agent_id", "lead_id", "viewed_at"]).sort_values(
        "viewed_at", ignore_index=True
    )
    log["purchased"] *= log.groupby(["agent_id", "lead_id"])["purchased"].cumsum() == 1
    sales = log[log["purchased"] == 1]
    log["observed_competition"] = [
        ((sales["lead_id"] == row.lead_id) & (sales["viewed_at"] < row.viewed_at)).sum()
        for row in log.itertuples()
    ]
    return log.assign(total_reviews=rng.integers(12, size=agents)[log["agent_id"]])


ARRAYS = [
    "starts",
    "lead",
    "agent",
    "time",
    "age",
    "day",
    "regime",
    "available",
    "earlier_row",
    "unseen",
    "price",
    "count",
    "purchased",
]


def assert_same_market(found, expected, covariates=("service_type", "total_reviews")):
    for name in ARRAYS:
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name), err_msg=name)
    for name in covariates:
        assert found.rows[name].tolist() == expected.rows[name].tolist()
