from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import leadlab as ll
from leadlab.errors import InputError, LimitError
from leadlab.estimation.beliefs import fit_beliefs
from leadlab.estimation.history import find_history
from leadlab.simulation.presets import PRESETS
from leadlab.simulation.simulator import replay_market, simulate, simulate_market


@pytest.mark.parametrize("name", PRESETS)
def test_presets_are_calibrated_to_the_thesis(name):
    scale, published = 300_000 / PRESETS[name].views, PRESETS[name].published
    truth = simulate_market(name, scale)
    sold = truth.log.groupby("lead_id")["purchased"].sum()
    assert len(truth.log) == pytest.approx(300_000, rel=0.02)
    assert truth.beliefs.rates == pytest.approx([published["rate_before"], published["rate_after"]], rel=0.06)
    assert (sold > 1).sum() / (sold > 0).sum() == pytest.approx(published["congestion"], abs=0.025)
    assert (sold == 0).mean() == pytest.approx(published["wasted_leads"], abs=0.02)


@pytest.mark.parametrize("scale", [0.03, 0.2])
def test_a_small_market_keeps_its_character(scale):
    logs = [simulate("plumbing", scale, seed) for seed in range(5)]
    assert np.mean([len(log) / log["lead_id"].nunique() for log in logs]) == pytest.approx(34, rel=0.05)
    assert np.mean([log["purchased"].mean() for log in logs]) == pytest.approx(0.026, rel=0.25)


def test_the_log_shows_what_agents_saw_and_a_seed_fixes_it():
    log = simulate("babysitting", repeat_views=True)
    pd.testing.assert_frame_equal(log, simulate("babysitting", repeat_views=True))
    assert log.duplicated(["agent_id", "lead_id"]).mean() > 0.2
    by_lead = log.groupby("lead_id")
    np.testing.assert_array_equal(
        log["observed_competition"], by_lead["purchased"].cumsum() - log["purchased"]
    )
    late = (log["viewed_at"] - log["posted_at"] >= pd.Timedelta(hours=42)) & (
        log["observed_competition"] == 0
    )
    np.testing.assert_array_equal(log["final_discount"], late)
    after = log["viewed_at"] >= "2022-03-21"
    listed = log["price"] / (1 + 0.1 * log["observed_competition"] * after) / (1 - 0.3 * late)
    assert (listed.round(6).groupby([log["lead_id"], after]).nunique() == 1).all()
    assert log.groupby("lead_id")["hired"].sum().max() == 1
    assert not log["hired"].notna()[log["purchased"] == 0].any()


def by_lead(truth, values):
    """Each lead's mean, less that of its service type."""
    values = pd.Series(values)
    within = values - values.groupby(truth.market.rows["service_type"], observed=True).transform("mean")
    return within.groupby(truth.market.lead).mean()


def lead_correlation(truth, values):
    return by_lead(truth, truth.utility().base).corr(by_lead(truth, values))


SIGNS = {
    "live_at_start": lambda t: t.market.unseen[t.market.posted[t.market.lead] < 0].any(),
    "live_at_end": lambda t: (~t.market.ends_in_log).sum() > 15,
    "unseen_buyers": lambda t: t.market.unseen[t.market.posted[t.market.lead] > 0].any(),
    "spread_visits": lambda t: (np.diff(t.market.time) < 0).any(),
    "repeat_views": lambda t: len(t.log) > t.market.n_rows,
    "several_purchases": lambda t: np.bincount(t.market.set_of_row, t.market.purchased).max() > 1,
    "quality_price": lambda t: lead_correlation(t, t.price_rule.list_prices(t.market)) > 0.2,
    "quality_views": lambda t: lead_correlation(t, np.bincount(t.market.lead)[t.market.lead]) > 0.25,
    "budgets": lambda t: t.market.available.mean() < 0.95 and t.log["budget"].min() >= 0,
    "skewed_effects": lambda t: by_lead(t, t.utility().base).skew() > 0.7,
    "ignore_competition": lambda t: t.params["observed_competition"] == 0,
    "random_price": lambda t: np.std(t.utility().slopes["price"]) > 0.003,
    "endogenous_prices": lambda t: "cost" in t.log and t.log["cost"].corr(t.log["price"]) > 0.4,
}


@pytest.mark.parametrize("switch", SIGNS)
def test_each_switch_leaves_its_mark_on_a_valid_log(switch):
    truth = simulate_market("babysitting", **{switch: True})
    assert SIGNS[switch](truth)
    assert not SIGNS[switch](simulate_market("babysitting"))
    market = ll.read_log(truth.log).market("all", truth.interventions)
    np.testing.assert_array_equal(market.available, truth.market.available)
    beliefs = fit_beliefs(market)
    assert beliefs.n0 == pytest.approx(truth.beliefs.n0, rel=0.1 if switch == "unseen_buyers" else 0.02)
    assert beliefs.rates == pytest.approx(truth.beliefs.rates, rel=0.15)


def test_interventions_lifetime_and_time_zone():
    truth = simulate_market(
        "babysitting", interventions=["2022-03-28", "2022-03-10"], lifetime=12, timezone="America/New_York"
    )
    market = truth.market
    assert market.n_regimes == len(truth.beliefs.rates) == 3
    assert 11 < market.age.max() < 12
    assert 8 <= truth.log["viewed_at"].dt.hour.mode()[0] <= 16
    assert simulate_market("babysitting", 0.2, interventions=[]).market.n_regimes == 1


def test_a_replayed_market_has_new_purchases_and_the_same_rules():
    truth = simulate_market("babysitting", budgets=True)
    again = replay_market(truth, truth.utility(), seed=1)
    assert (again.purchased != truth.market.purchased).any()
    assert again.purchased.sum() == pytest.approx(truth.market.purchased.sum(), rel=0.12)
    assert set(find_history(again, truth.covariates.split(" + "))) == set(truth.history)
    np.testing.assert_allclose(
        truth.price_rule.list_prices(again), truth.price_rule.list_prices(truth.market)
    )
    assert (again.price <= again.budget + 1e-6)[again.available].all()
    keener = replace(truth.utility(), base=truth.utility().base + 3)
    assert (
        replay_market(truth, keener, equilibrium=True).purchased.sum()
        < replay_market(truth, keener).purchased.sum()
    )


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"preset": "cleening"}, InputError, "Did you mean 'cleaning'"),
        ({"scale": 0}, InputError, "scale is 0"),
        ({"scale": 1e6}, LimitError, "limit on rows"),
        ({"seed": -1}, InputError, "seed"),
        ({"budget": True}, InputError, "Did you mean 'budgets'"),
        ({"interventions": ["2023-01-01"]}, InputError, "up to 2022-04-10"),
        ({"timezone": "Mars"}, InputError, "timezone"),
        ({"coefficients": {"prize": 1}}, InputError, "Did you mean 'price'"),
    ],
)
def test_bad_settings_are_refused(settings, error, message):
    with pytest.raises(error, match=message):
        simulate(**settings)
