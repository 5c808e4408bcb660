from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

from leadlab.counterfactuals.replay import Arena
from leadlab.counterfactuals.scenarios import Scenario, as_scenario
from leadlab.data_schemas.choice_sets import build_market
from leadlab.estimation.beliefs import Beliefs
from leadlab.estimation.pricing import PriceRule
from leadlab.estimation.utility import Utility
from leadlab.simulation.simulator import simulate_market
from tests.policy.reference import reference_replay

SWITCHES = {
    "plain": {},
    "busy": {"spread_visits": True, "several_purchases": True},
    "budgets": {"budgets": True, "several_purchases": True, "random_price": True},
    "unseen": {"unseen_buyers": True, "coefficients": {"observed_competition": 0.1}},
}
SCENARIOS = [
    "display",
    "hide, weight=0.4",
    "hide-pessimistic, hidden_prices='actual', lifetime=30, price_per_day=-0.3",
    "hide, cap=2, agents=1.5, hidden_prices='list'",
    "coarse, price_per_sale=0.3, price_change=-0.2",
    "display, delay=5, agents=0.7",
    "be-first, show_after=6, show_where={total_reviews={max=3}}, cap=3",
]


@cache
def simulated(name):
    return simulate_market("plumbing", 0.025, seed=3, **SWITCHES[name])


@pytest.mark.parametrize(
    ("name", "text"), [(n, t) for n in SWITCHES for t in SCENARIOS if not (n == "unseen" and "delay" in t)]
)
def test_kernel_matches_the_plain_version(name, text):
    model, scenario = simulated(name), as_scenario(text)
    arena, rates = Arena.of(model), np.array([0.02, 0.03])
    policy = arena.policy(scenario)
    draw = arena.run(model.utility(), seed=1).draw(policy)
    excess = np.random.default_rng(0).random(arena.no_excess(policy).shape)
    sales = arena.play(policy, draw, rates, excess)
    expected, available = reference_replay(model, model.utility(), scenario, draw, rates, excess)
    assert len(expected) > 25
    np.testing.assert_allclose(
        np.column_stack([sales.row, sales.copy, sales.rank, sales.price]), expected, rtol=1e-6
    )
    np.testing.assert_array_equal(sales.available, available)


@pytest.mark.parametrize("text", ["display", "hide", "hide-pessimistic, lifetime=20, price_per_sale=-0.2"])
def test_skipping_hopeless_rows_changes_nothing(text):
    model = simulate_market("plumbing", 0.4, several_purchases=True, live_at_start=True)
    arena = Arena.of(model)
    policy = arena.policy(as_scenario(text))
    draw = arena.run(model.utility(), seed=0).draw(policy)
    quick = arena.play(policy, draw, model.beliefs.rates)
    thorough = arena.play(policy, draw, model.beliefs.rates, shown=np.empty((model.market.n_rows, 3)))
    for part in ("row", "price", "surplus", "available"):
        np.testing.assert_array_equal(getattr(quick, part), getattr(thorough, part))


def tiny_market():
    """Agent 2 views lead 0 before agent 1 decides, and agent 1 returns the next day."""
    views = [(2, 0, 8), (1, 0, 9), (1, 1, 10), (2, 1, 11), (1, 0, 30)]
    frame = pd.DataFrame(views, columns=["agent_id", "lead_id", "hour"])
    start = pd.Timestamp("2022-03-01")
    times = start + pd.to_timedelta(frame["hour"], unit="h")
    return build_market(frame.assign(viewed_at=times, posted_at=start, price=10.0, purchased=False))


def test_a_tiny_market_matches_enumeration():
    market, beliefs = tiny_market(), Beliefs(np.array([0.2]), 3.0, 0.95)
    base, alpha, beta1, beta2, shift = np.array([1.5, 1.0, 0.8, 2.0, 1.2]), -0.05, -0.9, -0.6, -0.4
    decided = market.time[market.starts[1:] - 1][market.set_of_row]

    def value(r, bought):
        count = sum(market.lead[b] == market.lead[r] and decided[b] < market.time[r] for b in bought)
        return (
            base[r] + alpha * 10 * (1 + 0.5 * count) + beta1 * count + beta2 * 0.2 * 3 * 0.95 ** market.age[r]
        )

    def histories(s, bought, again):
        if s == market.n_sets:
            return {bought: 1.0}
        taken = {(market.agent[b], market.lead[b]) for b in bought}
        rows = [r for r in range(*market.starts[s : s + 2]) if (market.agent[r], market.lead[r]) not in taken]
        odds = [np.exp(value(r, bought) + shift * again) for r in rows]
        branches = [(1.0, histories(s + 1, bought, False))]
        branches += [(each, histories(s, (*bought, r), True)) for r, each in zip(rows, odds, strict=True)]
        return {path: p * each / (1 + sum(odds)) for each, paths in branches for path, p in paths.items()}

    exact, runs = histories(0, (), False), 6000
    arena = Arena(market, beliefs, PriceRule.linear(np.array([0.5])), ())
    utility = Utility(
        base, {"price": alpha, "observed_competition": beta1, "future_competition": beta2}, shift
    )
    policy = arena.policy(Scenario())
    seen = [
        tuple(arena.play(policy, arena.run(utility, 0, n).draw(policy), beliefs.rates).row)
        for n in range(runs)
    ]
    assert sum(exact.values()) == pytest.approx(1)
    assert set(seen) <= set(exact)
    chi_squared = sum((seen.count(path) - runs * p) ** 2 / (runs * p) for path, p in exact.items())
    assert chi_squared < len(exact) + 4 * np.sqrt(2 * len(exact))


def test_surplus_is_the_log_sum_on_average():
    model = simulate_market(
        "babysitting", 0.3, ignore_competition=True, count_prices=False, last_hours_discount=False
    )
    market = replace(model.market, earlier_row=np.full(model.market.n_rows, -1))
    arena, utility = Arena(market, model.beliefs, model.price_rule, ()), model.utility()
    policy = arena.policy(Scenario())
    totals = [
        arena.play(policy, arena.run(utility, 0, n).draw(policy), model.beliefs.rates).surplus.sum()
        for n in range(200)
    ]
    odds = np.exp(utility.base + utility.slopes["price"] * market.price)
    assert np.mean(totals) == pytest.approx(np.log1p(np.bincount(market.set_of_row, odds)).sum(), rel=0.01)


@pytest.mark.parametrize("text", ["hide", "no-signal"])
def test_nothing_shown_reveals_a_hidden_count(text):
    model = simulated("plain")
    arena, shown = Arena.of(model), np.empty((2, model.market.n_rows, 3))
    policy = arena.policy(as_scenario(text))
    for number in range(2):
        arena.play(
            policy,
            arena.run(model.utility(), 0, number).draw(policy),
            model.beliefs.rates,
            None,
            shown[number],
        )
    assert (shown[0, :, 0] != shown[1, :, 0]).any()
    np.testing.assert_array_equal(shown[0, :, 1], shown[1, :, 1])


def test_rows_at_minus_infinity_never_sell_and_normal_shocks_add_sales():
    model = simulated("busy")
    arena, true = Arena.of(model), model.utility()
    policy, closed = arena.policy(Scenario()), model.market.lead % 2 == 0
    utility = replace(true, base=np.where(closed, -np.inf, true.base))
    plain, shocked = (
        arena.play(policy, arena.run(replace(utility, shock_sd=sd), 0).draw(policy), model.beliefs.rates).row
        for sd in (0.0, 3.0)
    )
    assert not closed[np.r_[plain, shocked]].any()
    assert len(shocked) > 1.3 * len(plain)
