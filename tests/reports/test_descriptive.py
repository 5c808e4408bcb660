import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import leadlab as ll
from leadlab.errors import InputError
from leadlab.estimation.descriptive.effects import logged_values, partial_effects, utility_dispersion
from leadlab.estimation.descriptive.logit import descriptive_logit, later_purchases
from leadlab.estimation.descriptive.summary import (
    age_profile,
    daily_rhythm,
    rates_by_regime,
    summary_statistics,
)
from leadlab.estimation.marketplace.groups import thesis_groups


@pytest.fixture(scope="module")
def tiny():
    log = pd.DataFrame(
        [
            ("a", "x", "2022-03-01 09:00", "2022-03-01 08:00", 10, 1),
            ("a", "y", "2022-03-01 09:05", "2022-03-01 07:00", 20, 1),
            ("b", "x", "2022-03-01 20:00", "2022-03-01 08:00", 10, 0),
            ("c", "x", "2022-03-02 09:00", "2022-03-01 08:00", 30, 1),
            ("a", "z", "2022-03-04 10:00", "2022-03-04 08:00", 30, 0),
        ],
        columns=["agent_id", "lead_id", "viewed_at", "posted_at", "price", "purchased"],
    )
    return ll.read_log(log).market("all", "2022-03-02")


def test_statistics_of_a_log_small_enough_to_count(tiny):
    expected = {
        "views": 5,
        "leads": 3,
        "agents": 3,
        "agent_days": 4,
        "purchases": 3,
        "days": 4,
        "days_between_visits": 3,
        "share_of_agent_days_with_a_purchase": 0.5,
        "share_of_agent_days_with_several": 0.25,
        "most_purchases_in_an_agent_day": 2,
        "share_of_leads_sold": 2 / 3,
        "mean_price": 20,
    }
    assert summary_statistics(tiny)[list(expected)].to_dict() == pytest.approx(expected)
    assert rates_by_regime(tiny)["rate"].tolist() == pytest.approx([2 / 3, 1 / 2])
    assert later_purchases(tiny).tolist() == [1, 0, 1, 0, 0]
    rhythm = daily_rhythm(tiny)
    assert (rhythm.loc[9, "views"], rhythm.loc[8, "leads"]) == pytest.approx((3 / 5, 2 / 3))
    # Lead z outlives the log, so its later views are unknown and not zero.
    assert age_profile(tiny)["later_views"].tolist() == [1, 1, 0]


@pytest.mark.parametrize("future", [True, False])
def test_descriptive_logit_equals_statsmodels_with_dummies(fit, future):
    market, found = fit.market, descriptive_logit(fit, future=future)
    groups = pd.DataFrame({f.name: f.levels[f.codes] for f in thesis_groups(market)})
    kept = market.available & ~groups.isin(["never sold", "never bought"]).any(axis=1).to_numpy()
    rows = market.rows.assign(
        later_purchases=later_purchases(market),
        assortment_size=pd.Series(market.available).groupby(market.set_of_row).transform("sum").to_numpy(),
        weekday=market.rows["viewed_at"].dt.day_name(),
    )
    numeric = [
        "observed_competition",
        *["later_purchases"] * future,
        "price",
        "total_reviews",
        "assortment_size",
    ]
    dummies = pd.get_dummies(
        pd.concat([rows[["service_type", "weekday"]], groups], axis=1)[kept], drop_first=True
    )
    x = sm.add_constant(pd.concat([rows.loc[kept, numeric], dummies], axis=1).astype(float))
    expected = sm.Logit(market.purchased[kept], x).fit(disp=False)
    np.testing.assert_allclose(found.params[numeric], expected.params[numeric], rtol=1e-5)
    np.testing.assert_allclose(found.std_errors[numeric], expected.bse[numeric], rtol=1e-4)
    assert found.loglik == pytest.approx(expected.llf)
    null = sm.Logit(market.purchased[market.available], np.ones(market.available.sum())).fit(disp=False)
    assert found.pseudo_r2 == pytest.approx(1 - expected.llf / null.llf)


def recomputed_effects(fit, utility):
    """Each row is changed alone and its whole set is renormalised, on a padded matrix."""
    market, value = fit.market, logged_values(fit, utility)
    slot = np.arange(market.n_rows) - market.starts[market.set_of_row]
    padded = np.full((market.n_sets, slot.max() + 1), -np.inf)
    padded[market.set_of_row, slot] = value

    def chances(values):
        return np.exp(values) / (1 + np.exp(values).sum(axis=1, keepdims=True))

    def alone(shift):
        own, changed = np.arange(market.n_rows), padded[market.set_of_row]
        changed[own, slot] += shift
        finite = np.isfinite(value)
        return (
            np.mean(chances(changed)[own, slot][finite] / chances(padded)[market.set_of_row, slot][finite])
            - 1
        )

    def together(shift):
        changed = padded.copy()
        changed[market.set_of_row, slot] += shift
        return chances(changed).sum() / chances(padded).sum() - 1

    slopes, price = utility.slopes, utility.slopes["price"] * market.price
    changes = [alone(slopes["observed_competition"]), alone(slopes["future_competition"]), alone(0.2 * price)]
    return [*changes, together(0.2 * price), alone(1e-6 * price) / 1e-6, together(1e-6 * price) / 1e-6]


@pytest.mark.parametrize("which", ["fit", "thesis_fit"])
def test_partial_effects_renormalise_within_sets(request, which):
    fit = request.getfixturevalue(which)
    expected = np.mean([recomputed_effects(fit, fit.utility(k, uncertain=False)) for k in range(4)], axis=0)
    np.testing.assert_allclose(partial_effects(fit)["estimate"], expected, rtol=1e-3)


def test_intervals_match_the_spread_over_parameter_draws(fit):
    effects = partial_effects(fit)
    draws = np.array([recomputed_effects(fit, fit.utility(2 * k)) for k in range(120)])
    low, high = np.quantile(draws, [0.025, 0.975], axis=0)
    np.testing.assert_allclose(effects["ci_high"] - effects["ci_low"], high - low, rtol=0.25)


def test_effects_and_dispersion_recover_the_simulated_truth(simulated):
    fit = ll.fit_market(simulated.log, simulated.covariates, simulated.interventions)
    truth, effects = simulated.utility(), partial_effects(fit)
    half_width = (effects["ci_high"] - effects["ci_low"]) / 2
    assert (abs(effects["estimate"] - recomputed_effects(simulated, truth)) < 1.5 * half_width).all()
    value = logged_values(simulated, truth)[simulated.market.available]
    dispersion = utility_dispersion(fit)
    assert dispersion["variance"] == pytest.approx(value.var(), rel=0.3)
    assert dispersion["mean"] == pytest.approx(value.mean(), rel=0.1)


def test_impossible_price_change_is_refused(fit):
    with pytest.raises(InputError, match="price_change"):
        partial_effects(fit, -2)
