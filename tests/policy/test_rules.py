"""Price rules and purchase histories, recognised from logs whose rules are known."""

from functools import cache

import numpy as np
import pytest

from leadlab.errors import InputError
from leadlab.estimation.history import Credits, RecentPurchase, UnsoldFlag, find_history, recomputed
from leadlab.estimation.pricing import fit_price_rule
from leadlab.simulation.simulator import simulate_market
from tests.policy.markets import with_columns


@cache
def flat_market():
    return simulate_market("plumbing", 0.5, count_prices=False, last_hours_discount=False).market


def noise(market, sd):
    return np.exp(np.random.default_rng(0).normal(0, sd, market.n_rows))


@pytest.mark.parametrize(
    "factor",
    [
        lambda m: 1,
        lambda m: noise(m, 0.1),
        lambda m: 1 + 0.1 * (m.agent % 3),
        lambda m: 1 - 0.01 * m.age,
        lambda m: np.where(m.age >= 40, 0.7, 1),
        lambda m: np.where(m.purchased, 0.8, 1) * noise(m, 0.05),
    ],
    ids=["constant", "noisy", "by agent", "by age", "late for all", "cheap views sell"],
)
def test_prices_that_ignore_the_count_give_an_exactly_flat_rule(factor):
    market = with_columns(flat_market(), price=flat_market().price * factor(flat_market()))
    rule = fit_price_rule(market)
    assert rule.flat
    np.testing.assert_array_equal(rule.list_prices(market), market.price)


@pytest.mark.parametrize(
    "price_of",
    [
        lambda listed, count: listed * (1 + 0.15 * count),
        lambda listed, count: listed * 0.9**count,
        lambda listed, count: listed + 7 * count,
        lambda listed, count: listed * np.where(count > 0, 0.8, 1),
        lambda listed, count: listed + 5 * np.maximum(count - 1, 0),
    ],
    ids=["linear", "geometric", "additive", "one step", "from the second sale"],
)
def test_count_rules_are_recovered_in_their_own_regime_with_an_unflagged_discount(price_of):
    flat = flat_market()
    price = np.where(flat.regime == 1, price_of(flat.price, flat.count), flat.price)
    market = with_columns(
        flat, price=(price * np.where((flat.count == 0) & (flat.age >= 44), 0.75, 1)).round(2)
    )
    rule = fit_price_rule(market)
    assert (rule.last_hours, *rule.discount) == (4, 0.25, 0.25)
    assert (rule.factor[0] == 1).all() and not rule.premium[0].any()
    np.testing.assert_allclose(
        (100 * rule.factor[1] + rule.premium[1])[:4], price_of(100, np.arange(4)), rtol=2e-3
    )
    listed = rule.list_prices(market)
    np.testing.assert_allclose(rule.prices(listed, market.regime, market.count, market.age, 48), market.price)
    assert rule.explained > 0.999


def test_a_large_market_gives_the_same_rule_from_a_share_of_its_leads(monkeypatch):
    market = simulate_market("plumbing", 0.5).market
    whole = fit_price_rule(market)
    monkeypatch.setattr("leadlab.estimation.pricing._AMPLE_VIEWS", market.n_rows // 5)
    rule = fit_price_rule(market)
    assert not rule.flat and rule.last_hours == pytest.approx(whole.last_hours, abs=0.1)
    np.testing.assert_allclose(rule.list_prices(market), whole.list_prices(market), rtol=1e-3)


def test_a_count_rule_is_found_under_noise_and_a_discount_in_one_regime():
    flat = flat_market()
    discount = np.where((flat.count == 0) & (flat.age >= 42) & (flat.regime == 0), 0.7, 1)
    rule = fit_price_rule(
        with_columns(flat, price=flat.price * (1 + 0.1 * flat.count) * discount * noise(flat, 0.03))
    )
    np.testing.assert_allclose(rule.factor[:, :3], [[1, 1.1, 1.2]] * 2, atol=0.02)
    np.testing.assert_allclose(rule.discount, [0.3, 0], atol=0.02)


def test_a_declared_rule_is_used_and_its_fit_is_shown():
    market = simulate_market("babysitting").market
    right = fit_price_rule(market, declared={"per_sale": [0, 0.1], "discount": 0.3, "last_hours": 6})
    assert right.explained == pytest.approx(1)
    assert fit_price_rule(market, declared={"per_sale": [0, 0.1]}).explained < 0.5
    for wrong, message in [
        ({"per_sale": [0.1] * 3}, "3 values"),
        ({"discont": 1}, "discount"),
        ({"discount": 0.2}, "last_hours"),
    ]:
        with pytest.raises(InputError, match=message):
            fit_price_rule(market, declared=wrong)


@pytest.mark.parametrize(
    "switches", [{}, {"live_at_start": True, "spread_visits": True, "several_purchases": True}]
)
def test_histories_are_recognised_and_reproduce_the_log(switches):
    truth = simulate_market("babysitting", budgets=True, **switches)
    history = find_history(truth.market, [*truth.covariates.split(" + ")])
    assert set(history) == set(truth.history)
    for column, values in recomputed(history, truth.market, truth.market).items():
        np.testing.assert_allclose(values, truth.market.rows[column], atol=1e-5)


def test_histories_of_a_log_that_charges_at_each_view():
    market = simulate_market("babysitting", spread_visits=True, several_purchases=True).market
    rows = market.rows.assign(time=market.time, paid=market.price * market.purchased)
    by_agent = rows.assign(at=rows["time"].where(rows["purchased"])).groupby("agent_id")
    last = by_agent["at"].ffill().groupby(rows["agent_id"]).shift()
    market = with_columns(
        market, left=5000 - by_agent["paid"].cumsum() + rows["paid"], recent=rows["time"] - last <= 72
    )
    assert find_history(market, ["left", "recent"]) == (
        Credits("left"),
        RecentPurchase("recent", 3, calendar=False),
    )
    np.testing.assert_allclose(Credits("left").funds(market), 5000)


def test_columns_that_only_resemble_histories_stay_fixed():
    market = flat_market()
    buyer = np.bincount(market.agent, market.purchased)[market.agent] > 0
    columns = {
        "late": market.age >= 42,
        "buyer": buyer,
        "after": market.regime,
        "coin": noise(market, 1) > 1,
        "budget": 100.0 + market.agent,
        "wallet": 100 * noise(market, 1),
    }
    assert find_history(with_columns(market, **columns), [*columns, "total_reviews", "origin"]) == ()


def test_declared_histories_override_the_log():
    market = simulate_market("babysitting", 0.3).market
    declared = {"agent_behavior": "fixed", "final_discount": {"rule": "unsold", "hours": 3}}
    assert find_history(market, declared, declared) == (UnsoldFlag("final_discount", 3),)
    for wrong, message in [
        ({"x": "credits"}, "Unknown column"),
        ({"origin": "credits"}, "numbers"),
        ({"x": "recnt"}, "recent"),
    ]:
        with pytest.raises(InputError, match=message):
            find_history(market, [], wrong)
