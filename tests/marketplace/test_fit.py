"""The marketplace model on simulated markets whose truth is known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import leadlab as ll
from leadlab.errors import IdentificationError, InputError
from leadlab.estimation.beliefs import fit_beliefs, later_views
from leadlab.estimation.marketplace import MarketSettings, fit_arrays
from leadlab.estimation.marketplace.frame import choices_of
from leadlab.estimation.marketplace.groups import thesis_groups

TERMS = ["observed_competition", "future_competition", "price", "sd(lead_id)"]
DATE = "2022-03-21"


@pytest.fixture(scope="module")
def small():
    return ll.simulate_market("babysitting", seed=11)


@pytest.fixture(scope="module")
def fit(small):
    return ll.fit_market(small.log, small.covariates, DATE)


def misses(fit, simulated, terms=TERMS):
    return ((fit.params - simulated.params) / fit.std_errors)[terms].abs()


@pytest.mark.parametrize(
    "switch",
    [
        "count_prices",
        "ignore_competition",
        "skewed_effects",
        "repeat_views",
        "live_at_start",
        "live_at_end",
        "unseen_buyers",
        "spread_visits",
        "several_purchases",
        "quality_price",
        "quality_views",
        "budgets",
    ],
)
def test_the_truth_is_recovered(switch):
    simulated = ll.simulate_market("cleaning", scale=0.25, seed=1, **{switch: True})
    fit = ll.fit_market(simulated.log, simulated.covariates, DATE)
    assert (misses(fit, simulated, TERMS[:3]) < 3).all()


def test_quality_that_follows_price_biases_the_fit_only_without_lead_means():
    simulated = ll.simulate_market("cleaning", scale=0.25, seed=2, quality_price=True)
    assert (
        misses(ll.fit_market(simulated.log, simulated.covariates, DATE, lead_means=False), simulated)["price"]
        > 5
    )
    assert (misses(ll.fit_market(simulated.log, simulated.covariates, DATE), simulated) < 3).all()


def test_agents_own_price_coefficients_are_recovered():
    simulated = ll.simulate_market("cleaning", scale=0.3, seed=3, random_price=True)
    fit = ll.fit_market(simulated.log, simulated.covariates, DATE, random={"price": "normal"})
    assert (misses(fit, simulated, [*TERMS, "sd(price)"]) < 3).all()
    assert fit.params["sd(price)"] > 4 * fit.std_errors["sd(price)"]
    assert np.std(fit.utility(0).slopes["price"]) == pytest.approx(fit.params["sd(price)"], rel=0.3)


def test_an_instrument_mends_endogenous_prices():
    simulated = ll.simulate_market("cleaning", scale=0.3, seed=4, endogenous_prices=True)
    naive = ll.fit_market(simulated.log, simulated.covariates, DATE)
    fit = ll.fit_market(simulated.log, simulated.covariates, DATE, endogenous="price", instruments="cost")
    assert misses(naive, simulated)["price"] > 5
    assert (misses(fit, simulated) < 3).all()
    assert not fit.choice.control.weak


@pytest.mark.parametrize("estimator", ["integrated", "thesis"])
def test_the_thesis_instruments_are_a_check_beside_the_fit(small, estimator):
    plain = ll.fit_market(small.log, small.covariates, DATE, estimator=estimator)
    checked = ll.fit_market(small.log, small.covariates, DATE, estimator=estimator, control_function=True)
    pd.testing.assert_series_equal(checked.params, plain.params)
    first_stage = checked.robustness.control.first_stage["observed_competition"].params
    assert {"remaining_life", "after_intervention", "after_intervention_remaining_life"} <= set(
        first_stage.index
    )
    assert set(checked.estimates["estimator"]) == {estimator, f"{estimator}+control-function"}
    assert "Robustness check" in checked.summary()


def test_a_seed_fixes_the_fit_whatever_the_rows_order_or_the_threads(small, fit, monkeypatch):
    monkeypatch.setenv("LEADLAB_THREADS", "3")
    shuffled = small.log.sample(frac=1, random_state=0)
    shuffled["lead_id"] = shuffled["lead_id"].map("{:07d}".format)
    pd.testing.assert_frame_equal(
        ll.fit_market(shuffled, small.covariates, DATE).table, fit.table, check_exact=True
    )
    other = ll.fit_market(small.log, small.covariates, DATE, seed=1)
    assert 0 < ((other.params - fit.params) / fit.std_errors).abs().max() < 0.3


def test_the_curve_of_views_is_the_poisson_regression_or_the_thesis_line(small):
    market = small.market
    order = pd.DataFrame({"lead": market.lead, "time": market.time, "open": market.available}).sort_values(
        "time"
    )
    later = (
        order.groupby("lead")["open"].transform("sum") - order.groupby("lead")["open"].cumsum()
    ).sort_index()
    np.testing.assert_array_equal(later_views(market), later)
    x, whole = sm.add_constant(market.age), market.available & market.ends_in_log[market.lead]
    poisson = sm.Poisson(later[whole], x[whole]).fit(
        disp=0, cov_type="cluster", cov_kwds={"groups": market.lead[whole]}
    )
    beliefs = fit_beliefs(market)
    np.testing.assert_allclose(np.log([beliefs.n0, beliefs.decay]), poisson.params, rtol=1e-3)
    np.testing.assert_allclose(beliefs.curve_covariance, poisson.cov_params(), rtol=0.02)
    seen = market.available & (later > 0)
    thesis = fit_beliefs(market, thesis=True)
    line = sm.OLS(np.log(later[seen]), x[seen]).fit()
    np.testing.assert_allclose(np.log([thesis.n0, thesis.decay]), line.params, rtol=1e-3)


def test_the_thesis_estimator_is_a_logit_on_its_groups(small):
    fit = ll.fit_market(small.log, small.covariates, DATE, estimator="thesis", shock=False, min_views=30)
    leads = thesis_groups(small.market, 30)[0]
    sold = np.bincount(small.market.lead, small.market.purchased)[small.market.lead] > 0
    assert set(leads.levels[leads.codes[~sold]]) == {"never sold"}
    assert any("never sold" in note and "minus infinity" in note for note in fit.notes)
    assert (fit.utility().base[~sold] == -np.inf).all()
    direct = ll.fit_choice(
        fit.choice.data, fit.choice.specification.formula, situation="choice_set", outside=True,
        absorb=["lead_group", "agent_group"],
    )  # fmt: skip
    np.testing.assert_allclose(fit.params, direct.params, atol=1e-5)
    assert (
        fit.std_errors["future_competition"] > direct.std_errors["future_competition"]
    )  # beliefs are estimated


def test_a_buyer_chooses_again_among_the_remaining_leads():
    market = ll.simulate_market("babysitting", seed=5, several_purchases=True).market
    bought = np.bincount(market.set_of_row, market.purchased)
    options = np.bincount(market.set_of_row, market.available)
    busy = int(np.argmax((bought == 2) & (options > 2)))
    for thesis, sizes, chosen in ((False, [0, -1, -2], [1, 1, 0]), (True, [0, 0], [1, 1])):
        choices = choices_of(market, thesis, (), market.available)
        own = market.set_of_row[choices.source] == busy
        rounds = pd.Series(choices.chosen[own]).groupby(choices.sets[own])
        assert list(rounds.size() - options[busy]) == sizes
        assert list(rounds.sum()) == chosen
        assert choices.chosen.sum() == market.purchased.sum()


@pytest.mark.parametrize("switch", ["several_purchases", "budgets", "live_at_start", "unseen_buyers"])
def test_the_replayed_status_quo_gives_the_logs_total(switch):
    simulated = ll.simulate_market("plumbing", scale=0.3, seed=6, **{switch: True})
    table = ll.compare(ll.fit_market(simulated.log, simulated.covariates, DATE), ["display"], runs=30).table
    replayed = table.set_index("metric").loc["purchases", "value"]
    assert replayed == pytest.approx(simulated.log["purchased"].sum(), rel=0.04)


def test_utility_carries_interactions_and_refuses_what_a_replay_cannot_follow(small):
    fit = ll.fit_market(small.log, "price:total_reviews", DATE, estimator="no-effects")
    utility, views = fit.utility(), fit.views()
    index = utility.base + sum(slope * views[name] for name, slope in utility.slopes.items())
    np.testing.assert_allclose(index, fit.choice.encoder.transform(views) @ fit.choice.theta)
    with pytest.raises(InputError, match=r"cannot recompute the term 'log\(price\)'"):
        ll.fit_market(small.log, "log(price)", DATE, estimator="no-effects").utility()


def test_draws_of_the_utility_spread_as_the_estimates_do(fit):
    slopes = [fit.utility(draw).slopes["observed_competition"] for draw in range(400)]
    assert np.mean(slopes) == pytest.approx(fit.params["observed_competition"])
    assert np.std(slopes) == pytest.approx(fit.std_errors["observed_competition"], rel=0.15)


def test_lead_means_ignore_the_leads_own_purchases(small, fit):
    from leadlab.simulation.simulator import replay_market

    again = fit_arrays(replay_market(small, small.utility(), seed=1), fit.settings, closing=False)
    np.testing.assert_allclose(again.lead_means, fit.lead_means, atol=0.02)


def test_popularity_is_left_out_where_sales_stop_views():
    log = ll.simulate("cleaning", scale=0.25, seed=7).query("observed_competition < 2")
    fit = ll.fit_market(log, "service_type", DATE)
    assert "lead_popularity" not in fit.params
    assert any("viewed less once they sell" in note for note in fit.notes)


def test_without_an_intervention_the_price_assumption_is_stated():
    log = ll.simulate("babysitting", seed=8, interventions=[], last_hours_discount=False)
    fit = ll.fit_market(log, "service_type")
    assert "lead_list_price" not in fit.params
    assert any("unrelated to lead quality" in note for note in fit.notes)


def test_a_discount_that_no_covariate_marks_gets_its_own_term(small, fit):
    found = ll.fit_market(small.log, small.covariates.replace(" + final_discount", ""), DATE)
    assert "last_hours_discount" not in fit.params
    assert found.params["last_hours_discount"] == pytest.approx(fit.params["final_discount"], abs=0.05)
    assert found.utility().slopes["last_hours_discount"] == found.params["last_hours_discount"]
    assert ll.bootstrap(found, replicates=2).std_errors.notna().all()


def test_a_level_that_nobody_bought_is_named_and_never_sells(small):
    unsold = small.log.groupby("lead_id")["purchased"].transform("sum") == 0
    log = small.log.assign(area=np.where(unsold & (small.log["lead_id"] % 9 == 0), "a remote one", "town"))
    fit = ll.fit_market(log, "area + service_type", DATE)
    assert any("nobody bought a lead where area is a remote one" in note for note in fit.notes)
    np.testing.assert_array_equal(np.isinf(fit.utility(0).base), fit.market.rows["area"] != "town")


def test_the_order_of_a_days_purchases_does_not_matter():
    simulated = ll.simulate_market(
        "cleaning", scale=0.15, seed=9, several_purchases=True, coefficients={"sd(lead_id)": 2.5}
    )
    market, settings = simulated.market, MarketSettings(simulated.covariates, tolerance=0.03)
    flip = (
        market.starts[market.set_of_row] + market.starts[market.set_of_row + 1] - 1 - np.arange(market.n_rows)
    )
    arrays = {
        name: getattr(market, name)[flip] for name in ("lead", "time", "age", "available", "earlier_row")
    }
    reversed_sets = replace(market, rows=market.rows.take(flip).reset_index(drop=True), **arrays)
    fit, other = (fit_arrays(each, settings, closing=False) for each in (market, reversed_sets))
    assert ((fit.params - other.params) / fit.std_errors).abs().max() < 0.15
    assert (misses(fit, simulated) < 3).all()


def test_markets_are_fitted_apart_and_a_failure_loses_no_other(small, fit):
    thin = ll.simulate("babysitting", scale=0.03, seed=1).assign(market="thin")
    fits = ll.fit_market(pd.concat([small.log.assign(market="big"), thin]), small.covariates, DATE)
    pd.testing.assert_series_equal(fits["big"].params, fit.params)
    assert "purchases, and a fit needs at least" in fits.failures["thin"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"estimator": "integrate"}, "Did you mean 'integrated'"),
        ({"sead": 1}, "Did you mean 'seed'"),
        ({"covariates": "total_review"}, "total_reviews"),
        ({"covariates": "hired"}, "outcome of the purchase"),
        ({"cluster": "agent_id"}, "cannot cluster"),
        ({"estimator": "thesis", "random": {"price": "normal"}}, "no random coefficients"),
    ],
)
def test_bad_settings_are_named(small, settings, message):
    with pytest.raises(InputError, match=message):
        ll.fit_market(small.log, **settings)


def test_a_log_shorter_than_a_leads_life_is_refused(small):
    with pytest.raises(IdentificationError, match="expire within the log"):
        fit_arrays(replace(small.market, lifetime=2_000.0), MarketSettings())
