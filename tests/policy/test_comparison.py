from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import tomlkit

import leadlab as ll
from leadlab.counterfactuals.comparison import compare
from leadlab.counterfactuals.intervals import OverRuns
from leadlab.counterfactuals.scenarios import NAMED, Scenario, as_scenario
from leadlab.errors import InputError
from leadlab.estimation.marketplace import MarketSettings, fit_arrays
from leadlab.estimation.saving import save
from leadlab.simulation.simulator import simulate_market


@cache
def truth(**switches):
    return simulate_market("plumbing", 0.2, **switches)


def values(model, scenarios, runs=4):
    table = compare(model, scenarios, runs=runs).table
    return table.pivot(index="scenario", columns="metric", values="value").loc[table["scenario"].unique()]


def test_the_table_holds_what_was_asked_for():
    result = compare(truth(), ["hide"], runs=5)
    assert list(result.table) == ["market", "scenario", "metric", "value", "ci_low", "ci_high"]
    assert set(result.table["scenario"]) == {"hide"}
    assert set(result.levels["scenario"]) == {"display", "hide"}
    assert (result.table["ci_low"] < result.table["value"]).all()
    better = result.differences.set_index("metric")["probability_better"]
    assert better["congestion"] < 0.01 < 0.99 < better["purchases"]
    assert set(result.empty_signal["scenario"]) == {"no-signal"}
    assert "hide" in repr(result)


@pytest.mark.parametrize(
    "same",
    [
        {"signal": list(range(1, 60))},
        {"delay": 1e-9},
        {"show_after": 1e-9},
        {"cap": 1000},
        {"lifetime": 48},
        {"show_where": {"total_reviews": {"min": 0}}},
    ],
)
def test_limiting_policies_equal_display(same):
    found = values(truth(spread_visits=True), ["display", same])
    np.testing.assert_allclose(found.iloc[1], found.iloc[0], rtol=1e-12)


def test_showing_nobody_and_an_endless_delay_equal_the_empty_signal():
    found = values(truth(), ["no-signal", {"show_after": 100}, {"delay": 100}])
    np.testing.assert_allclose(found.iloc[1:], [found.iloc[0]] * 2, rtol=1e-12)


@pytest.mark.parametrize(
    "switches", [{}, {"unseen_buyers": True, "spread_visits": True, "several_purchases": True}]
)
def test_a_cap_of_one_gives_no_congestion(switches):
    found = values(truth(**switches), ["display, cap=1", "hide, cap=1, agents=2"])
    assert not found["congestion"].any()
    assert (found["purchases"] <= truth(**switches).market.n_leads).all()


def test_disclosure_changes_nothing_when_agents_ignore_competition_and_prices_are_flat():
    found = values(truth(ignore_competition=True, count_prices=False, last_hours_discount=False), list(NAMED))
    np.testing.assert_allclose(found, [found.iloc[0]] * len(found), rtol=1e-12)


def test_levers_move_outcomes_the_expected_way():
    found = values(
        truth(), ["display", {"price_change": 0.3}, {"lifetime": 12}, {"agents": 0.5}, {"agents": 2}]
    )
    assert (found["purchases"].iloc[1:4] < found["purchases"].iloc[0]).all()
    assert found["wasted_leads"].iloc[4] < found["wasted_leads"].iloc[0] < found["wasted_leads"].iloc[2]
    ignoring = values(
        truth(ignore_competition=True, count_prices=False, last_hours_discount=False),
        ["display", {"agents": 1.5}],
        20,
    )
    assert ignoring["purchases"].iloc[1] / ignoring["purchases"].iloc[0] == pytest.approx(1.5, abs=0.04)


def test_segments_flows_and_sales_add_up():
    result = compare(
        truth(several_purchases=True), ["hide"], runs=3, by=["service_type", "total_reviews", "regime"]
    )
    levels = result.levels.set_index(["scenario", "metric"])["value"]
    totals = result.segments.query("metric in ['purchases', 'revenue', 'closed_deals']")
    for (scenario, metric, _), total in (
        totals.groupby(["scenario", "metric", "column"])["value"].sum().items()
    ):
        assert total == pytest.approx(levels[scenario, metric])
    assert "congestion" not in set(result.segments.query("column == 'total_reviews'")["metric"])
    kept, redirected, lost, gained = result.demand["purchases"]
    assert min(kept, redirected, lost, gained) > 0
    assert kept + redirected + lost == pytest.approx(levels["display", "purchases"])
    assert kept + redirected + gained == pytest.approx(levels["hide", "purchases"])
    shares = result.sales.query("scenario == 'hide'")["share"]
    assert (shares.sum(), shares.iloc[0]) == pytest.approx((1, levels["hide", "wasted_leads"]))


def test_leads_cut_off_by_the_log_and_unseen_sales_do_not_bias_the_shares():
    whole = simulate_market("plumbing", 0.5)
    days = whole.views["viewed_at"].dt.day_of_year
    window = replace(whole, views=whole.views[days.between(65, 72) & (whole.views["agent_id"] % 3 > 0)])
    lived = window.market.ends_in_log & (window.market.posted >= 0)
    ids = window.market.rows["lead_id"].to_numpy()[window.market.first_row[lived]]
    sold = whole.log.groupby("lead_id")["purchased"].sum()[ids]
    check = compare(window, ["display"], runs=2).check.set_index("level")["observed"]
    assert check["wasted_leads"] == pytest.approx((sold == 0).mean(), abs=0.015)
    assert check["purchases"] == window.log["purchased"].sum()


def test_omitted_buyers_react_to_the_policy_as_in_the_whole_market():
    whole, part = (simulate_market("plumbing", unseen_buyers=share) for share in (0.0, 0.5))
    true, found = (each.outcomes(["hide"], runs=10) for each in (whole, part))
    np.testing.assert_allclose(
        found.differences["difference"][:2], true.differences["difference"][:2], atol=0.03
    )
    totals = found.check.query("check == 'totals'")
    np.testing.assert_allclose(totals["replayed"], totals["observed"], rtol=0.12)


def test_the_status_quo_check_passes_on_the_truth_and_warns_on_a_wrong_model():
    model = truth(several_purchases=True, budgets=True)
    result = compare(model, ["display"], runs=20)
    check = result.check
    assert check["observed"].between(check["low"], check["high"]).mean() > 0.8
    assert not any("misses something" in note for note in result.notes)
    wrong = replace(model, views=model.views.assign(_base=model.views["_base"] + 2))
    assert any("misses something" in note for note in compare(wrong, ["display"], runs=20).notes)


def test_results_depend_on_neither_threads_nor_the_other_scenarios(monkeypatch):
    monkeypatch.setenv("LEADLAB_THREADS", "1")
    alone = compare(truth(), ["coarse"], runs=6).table
    monkeypatch.setenv("LEADLAB_THREADS", "3")
    together = compare(truth(), ["coarse", "hide, agents=1.5"], runs=6).table
    pd.testing.assert_frame_equal(together.head(len(alone)), alone, check_exact=True)
    assert not compare(truth(), ["coarse"], runs=6, seed=1).table.equals(alone)


def test_a_cluster_gives_the_same_tables():
    from distributed import Client

    with Client(
        processes=False,
        n_workers=1,
        threads_per_worker=1,
        dashboard_address=None,
        host="127.0.0.1",
        protocol="tcp://",
    ) as client:
        there = compare(truth(), ["hide"], runs=27, client=client)
    here = compare(truth(), ["hide"], runs=27)
    for frame in ("levels", "check", "empty_signal"):
        pd.testing.assert_frame_equal(getattr(there, frame), getattr(here, frame), check_exact=True)


def test_several_markets_are_stacked():
    fits = SimpleNamespace(fits={"a": truth(), "b": simulate_market("babysitting", 0.3)})
    result = compare(fits, ["display", {"show_where": {"service_type": "leak"}}], runs=2)
    assert list(result.table["market"].unique()) == ["plumbing", "babysitting"]
    assert any(
        note.startswith("babysitting") and "none of this market's views" in note for note in result.notes
    )


@pytest.mark.parametrize("estimator", ["integrated", "thesis"])
def test_a_fit_replays_its_log_and_the_default_finds_the_true_differences(estimator, tmp_path):
    # The thesis's model has no second purchase of the day.
    model = simulate_market("plumbing", 0.5, several_purchases=estimator == "integrated")
    result = compare(fit_arrays(model.market, MarketSettings(model.covariates, estimator)), ["hide"], runs=20)
    purchases = result.check.set_index("level").loc["purchases"]
    assert purchases["replayed"] == pytest.approx(purchases["observed"], rel=0.05)
    if estimator == "integrated":
        found, true = result.differences, model.outcomes(["hide"], runs=20).differences
        true = true.set_index("metric").loc[found["metric"], "difference"].to_numpy()
        assert (np.abs(found["difference"] - true) < 1.5 * (found["ci_high"] - found["difference"])).all()
    save(result, tmp_path / "comparison.leadlab")
    pd.testing.assert_frame_equal(ll.load(tmp_path / "comparison.leadlab").table, result.table)


def test_intervals_hold_their_level_with_few_runs():
    rng = np.random.default_rng(0)
    low, high = OverRuns.of(rng.standard_normal((5, 20_000))).interval()
    fresh = rng.standard_normal(20_000)
    assert np.mean((low < fresh) & (fresh < high)) == pytest.approx(0.95, abs=0.006)


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ("hied", "Did you mean 'hide'"),
        ({"cap": -1}, "cap .* at least 1"),
        ({"cap": 1.5}, "whole number"),
        ({"capp": 2}, "Did you mean 'cap'"),
        ({"show_where": {"service": ["leak"]}}, "Did you mean 'service_type'"),
        ({"show_where": {"service_type": ["leek"]}}, "Did you mean 'leak'"),
        ({"show_where": {"price": {"min": 3}}}, "a replay changes"),
        ({"show_where": {"agent_behavior": [1]}}, "a replay changes"),
        ({"show_where": {"origin": {"min": 3}}}, "List values"),
        ({"lifetime": 72}, "shorter lifetime"),
        ({"signal": [2, 1]}, "increasing"),
        ({"weight": 0.5}, "only with"),
        ({"agents": float("nan")}, "agents"),
        ({"price_per_day": -0.9}, "below zero"),
        ({"name": "hide", "cap": 2}, "built-in"),
        ("hide, delay=3", "also shapes a signal"),
        ("coarse, signal=[3]", "already sets"),
        ("hide, cap", "Cannot read"),
    ],
)
def test_impossible_scenarios_are_refused_before_any_work(scenario, message):
    parts = {name: getattr(truth(), name) for name in ("market", "price_rule", "history")}
    with pytest.raises(InputError, match=message):
        compare(SimpleNamespace(**parts), ["display", scenario])


def test_scenarios_survive_toml_and_their_own_names():
    for scenario in [
        *map(as_scenario, NAMED),
        Scenario(
            disclosure="coarse", cap=3, price_per_sale=0, show_where={"origin": "direct", "x": {"max": 2}}
        ),
    ]:
        assert as_scenario(tomlkit.loads(tomlkit.dumps(scenario.to_dict())).unwrap()) == scenario
        assert as_scenario(scenario.name) == scenario
