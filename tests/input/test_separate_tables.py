import numpy as np
import pandas as pd
import pytest

import leadlab as ll
from leadlab.errors import InputError
from tests.input.exports import assert_same_market, small_log

LOG = small_log().drop(columns="observed_competition")
SALES = LOG[LOG["purchased"] == 1]
TABLES = {
    "source": LOG[["agent_id", "lead_id", "viewed_at"]],
    "leads": LOG[["lead_id", "posted_at", "price", "service_type"]].drop_duplicates(),
    "agents": LOG[["agent_id", "total_reviews"]].drop_duplicates(),
    "purchases": SALES[["agent_id", "lead_id"]].assign(purchased_at=SALES["viewed_at"]),
}


def test_separate_files_give_the_flat_logs_market(tmp_path):
    tables = TABLES | {"leads": TABLES["leads"].rename(columns={"lead_id": "id"})}
    for name, table in tables.items():
        table.sample(frac=1, random_state=0).to_csv(tmp_path / f"{name}.csv", index=False)
    log = ll.read_log(**{name: tmp_path / f"{name}.csv" for name in tables}, columns={"leads.lead_id": "id"})
    assert_same_market(log.market(), ll.read_log(LOG).market())


def test_buyers_without_views_count_as_competition():
    first = LOG.iloc[0]
    firm = pd.DataFrame({"agent_id": ["firm"], "lead_id": [first.lead_id], "purchased_at": [first.posted_at]})
    market = ll.read_log(**TABLES | {"purchases": pd.concat([TABLES["purchases"], firm])}).market()
    extra = (market.rows["lead_id"] == first.lead_id).to_numpy()
    np.testing.assert_array_equal(market.count, ll.read_log(LOG).market().count + extra)
    np.testing.assert_array_equal(market.unseen, extra)


def test_hires_say_what_an_unlisted_lead_means():
    hires = SALES[["lead_id", "agent_id"]].drop_duplicates("lead_id")[:5]
    with pytest.raises(InputError, match="`unlisted_leads`"):
        ll.read_log(LOG, hires=hires)
    listed = SALES["lead_id"].isin(hires["lead_id"]).sum()
    for meaning, known in (("unknown", listed), ("not-hired", len(SALES))):
        hired = ll.read_log(LOG, hires=hires, unlisted_leads=meaning).frame["hired"]
        assert (hired.sum(), hired.count()) == (5, known)
    nobody = hires.assign(agent_id=[None, *hires["agent_id"][1:]])
    hired = ll.read_log(LOG, hires=nobody).frame["hired"]
    assert (hired.sum(), hired.count()) == (4, listed)


@pytest.mark.parametrize(
    ("change", "pattern"),
    [
        ({"leads": TABLES["leads"][1:]}, "an id that the leads table lacks"),
        (
            {"agents": pd.concat([TABLES["agents"], TABLES["agents"][:1].assign(total_reviews=99)])},
            "listed twice",
        ),
        (
            {"purchases": TABLES["purchases"].assign(purchased_at=pd.Timestamp("2022-01-01"))},
            "before the buyer's",
        ),
        (
            {"purchases": TABLES["purchases"].drop(columns="agent_id")},
            "purchases table has no column `agent_id`",
        ),
        (
            {"hires": pd.DataFrame({"lead_id": LOG["lead_id"][:1], "agent_id": 999})},
            "a hire without a purchase",
        ),
    ],
)
def test_tables_that_disagree_are_refused(change, pattern):
    with pytest.raises(InputError, match=pattern):
        ll.read_log(**TABLES | change)
