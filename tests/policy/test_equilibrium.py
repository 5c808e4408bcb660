from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leadlab.counterfactuals.comparison import compare
from leadlab.counterfactuals.equilibrium import logged_equilibrium, purchase_rates, settle, tatonnement
from leadlab.counterfactuals.replay import Arena
from leadlab.counterfactuals.scenarios import as_scenario
from leadlab.errors import ConvergenceError
from leadlab.simulation.simulator import simulate_market


@cache
def small():
    return simulate_market("babysitting", 0.2)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.floats(-8, -0.01), st.floats(-3, 1), st.floats(-4, 6))
def test_theorem_1_one_equilibrium_when_future_competition_repels(beta2, beta1, shift):
    truth, market = small(), small().market
    slopes = {"price": -0.007, "observed_competition": beta1, "future_competition": beta2}
    utility = replace(truth.utility(), base=truth.utility().base + shift, slopes=slopes)
    ends = [logged_equilibrium(truth, utility, start).rates for start in (0.0, 0.3, 1.0)]
    np.testing.assert_allclose(ends[1:], [ends[0]] * 2, atol=1e-9)

    future = truth.beliefs.views_to_come(market.age) * ends[0][market.regime]
    odds = (
        np.exp(utility.base - 0.007 * market.price + beta1 * market.count + beta2 * future) * market.available
    )
    chance = odds / (1 + np.bincount(market.set_of_row, odds)[market.set_of_row])
    realised = [chance[market.available & (market.regime == regime)].mean() for regime in (0, 1)]
    np.testing.assert_allclose(realised, ends[0], atol=1e-9)


def test_the_logged_equilibrium_is_near_the_true_belief_with_several_purchases():
    truth = simulate_market("plumbing", several_purchases=True)
    np.testing.assert_allclose(
        logged_equilibrium(truth, truth.utility()).rates, truth.beliefs.rates, rtol=0.03
    )


@pytest.mark.parametrize("text", ["display", "hide", "be-first", "display, delay=12"])
def test_a_settled_replay_confirms_its_beliefs(text):
    truth = simulate_market("plumbing", 0.5)
    arena = Arena.of(truth)
    policy = arena.policy(as_scenario(text))
    draw = arena.run(truth.utility(), seed=0).draw(policy)
    settled = settle(arena, policy, draw, np.zeros(2))
    again = arena.play(policy, draw, settled.equilibrium.rates, settled.excess)
    rates, tolerance = purchase_rates(arena, again)
    assert (np.abs(rates - settled.equilibrium.rates) <= tolerance).all()
    views, total = again.tallies[..., 0], again.tallies[..., 1]
    assert np.abs(total - views * settled.excess).sum() / again.available.sum() < 0.02
    assert settled.excess.any() == as_scenario(text).partial


def test_a_jump_over_the_fixed_point_is_located():
    found = tatonnement(lambda p: (np.where(p < 0.3, 0.32, 0.28), np.array([1e-3]), True), np.zeros(1))
    assert found.rates == pytest.approx(0.3, abs=1e-4)


def test_a_missed_tolerance_is_an_error_that_gives_the_numbers():
    with pytest.raises(ConvergenceError, match=r"regime 0 agents believed P = 0\.199.* tolerance of 1e-06"):
        tatonnement(lambda p: (p + 1e-3, np.array([1e-6]), True), np.zeros(1))


def test_several_equilibria_are_reported_when_competition_attracts():
    drawn = {"observed_competition": 0, "future_competition": 2.5}
    truth = simulate_market("babysitting", 2, several_purchases=True)
    switches = replace(truth.blueprint.switches, coefficients=drawn)
    views = truth.views.assign(_base=truth.views["_base"] - 5)
    herding = replace(truth, blueprint=replace(truth.blueprint, switches=switches), views=views)
    result = compare(herding, ["display"], runs=2)
    assert not result.equilibria["unique"].any()
    assert (result.equilibria["rate_from_above"] > 10 * result.equilibria["rate_from_below"]).all()
    assert any("several equilibria" in note for note in result.notes)
    assert compare(truth, ["display"], runs=2).equilibria["unique"].all()
