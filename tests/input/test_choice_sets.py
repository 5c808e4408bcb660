import numpy as np
import pandas as pd
import pytest

import leadlab as ll
from leadlab.data_schemas.choice_sets import build_market
from leadlab.data_schemas.ordering import order_by
from tests.input.exports import assert_same_market, small_log


def views(*rows, **columns):
    frame = pd.DataFrame(rows, columns=["agent_id", "lead_id", "viewed_at", "purchased"])
    frame["viewed_at"] = pd.to_datetime("2022-03-" + frame["viewed_at"])
    return frame.assign(**{"posted_at": pd.Timestamp("2022-03-01"), "price": 10.0, **columns})


def plain_rows(log):
    """The rules, one view at a time."""
    kept, bought = {}, {}
    for view in log.sort_values("viewed_at").itertuples():
        key = (view.agent_id, view.lead_id, view.viewed_at.date())
        if key not in kept or not kept[key].purchased:
            kept[key] = view
    for view in kept.values():
        if view.purchased:
            bought[view.agent_id, view.lead_id] = view.viewed_at
    return {
        (view.agent_id, view.lead_id, view.viewed_at): (
            bought.get((view.agent_id, view.lead_id), view.viewed_at) >= view.viewed_at,
            sum(
                lead == view.lead_id and agent != view.agent_id and when < view.viewed_at
                for (agent, lead), when in bought.items()
            ),
        )
        for view in kept.values()
    }


@pytest.mark.parametrize("seed", range(3))
def test_rows_match_the_rules_applied_one_view_at_a_time(seed):
    log = small_log(seed, agents=6).drop(columns="observed_competition")
    market = build_market(log)
    keys = list(market.rows[["agent_id", "lead_id", "viewed_at"]].itertuples(index=False, name=None))
    assert dict(zip(keys, zip(market.available, market.count, strict=True), strict=True)) == plain_rows(log)
    assert market.notes[0].startswith(f"{len(log) - market.n_rows} of {len(log)} views repeat")

    sets = pd.DataFrame({"agent": market.agent, "day": market.day, "time": market.time}).groupby(
        market.set_of_row
    )
    assert (sets[["agent", "day"]].nunique() == 1).all().all()
    assert market.n_sets == len(set(zip(market.agent, market.day, strict=True)))
    assert sets["time"].last().is_monotonic_increasing and sets["time"].is_monotonic_increasing.all()
    earlier = pd.Series(np.arange(market.n_rows)).groupby([market.agent, market.lead]).shift(fill_value=-1)
    np.testing.assert_array_equal(market.earlier_row, earlier)


@pytest.mark.parametrize("spell", [int, str, "{:05d}".format, "A{}".format, lambda n: 10**17 + 7 * n])
def test_neither_row_order_nor_the_spelling_of_ids_matters(spell):
    log = small_log()
    log["viewed_at"] = log["viewed_at"].dt.ceil("6h")  # many ties, some between one agent's views of a lead
    other = log.sample(frac=1, random_state=1)
    other = other.assign(
        agent_id=other["agent_id"].map(spell), lead_id=other["lead_id"].map(spell).astype("category")
    )
    assert_same_market(build_market(other), build_market(log))


def test_budgets_close_rows_but_never_a_purchase():
    rows = ("a", 1, "01 09:00", 0), ("a", 2, "01 09:05", 0), ("a", 3, "01 09:10", 1)
    market = build_market(views(*rows, price=[10, 11, 12], budget=10))
    assert market.available.tolist() == [True, False, True]
    assert "1 of 3 views" in market.notes[0] and "budget" in market.notes[0]


def test_unseen_purchases_are_the_running_excess_of_the_count():
    rows = [(agent, 1, f"01 0{agent}:00", agent in (1, 3)) for agent in range(1, 6)]
    market = build_market(views(*rows, observed_competition=[2, 3, 4, 4, 7]))
    assert market.unseen.tolist() == [2, 2, 3, 3, 5]


def test_a_rebuilt_count_waits_for_the_purchase_time():
    rows = ("a", 1, "01 09:00", 1), ("b", 1, "01 09:30", 0), ("c", 1, "01 10:30", 0)
    market = build_market(views(*rows, purchased_at=pd.to_datetime(["2022-03-01 10:00", None, None])))
    assert market.count.tolist() == [0, 0, 1]


@pytest.mark.parametrize("stored", ["local", "utc", "offsets", "naive utc"])
def test_days_are_local_and_ages_are_elapsed_across_a_clock_change(stored):
    zone = "America/New_York"
    log = views(("a", 1, "12 23:30", 0), ("a", 2, "13 00:30", 0), ("a", 3, "13 12:00", 1), price=[1, 2, 3])
    log["posted_at"] = pd.Timestamp("2022-03-12 12:00")
    for name in ("viewed_at", "posted_at"):
        local = log[name].dt.tz_localize(zone)
        utc = local.dt.tz_convert("UTC")
        forms = {"utc": utc, "offsets": local.astype(str), "naive utc": utc.dt.tz_localize(None)}
        log[name] = forms.get(stored, log[name])
    read = ll.read_log(log, timezone=zone, stored_timezone="UTC" if stored == "naive utc" else None)
    market = read.market(intervention="2022-03-13")
    assert market.age.tolist() == [11.5, 12.5, 23.0]
    assert market.starts.tolist() == [0, 1, 3] and market.regime.tolist() == [0, 1, 1]


def test_keys_too_wide_to_pack_still_sort():
    keys = np.random.default_rng(0).integers(2**31, size=(4, 500))
    keys[:2] = keys[:2] % 3 * 2**29
    np.testing.assert_array_equal(order_by(*keys), np.lexsort(keys[::-1]))


def test_an_intervention_outside_one_market_is_left_out_there_with_a_note():
    log = pd.concat([small_log().assign(market="old"), small_log(start="2022-03-15").assign(market="new")])
    read = ll.read_log(log)
    dates = ["2022-03-18", "2022-03-10"]
    assert read.markets == ("new", "old") and read.market("old", dates).n_regimes == 3
    new = read.market("new", dates)
    assert new.interventions == (pd.Timestamp("2022-03-18"),) and set(new.regime) == {0, 1}
    assert any("2022-03-10" in note for note in new.notes)
