from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from statsmodels.discrete.conditional_models import ConditionalLogit

from leadlab.counterfactuals.comparison import compare
from leadlab.estimation.closing import RANK, buyers_of, fit_closing
from leadlab.simulation.simulator import simulate_market
from tests.policy.markets import with_columns


@cache
def truth(preset):
    return simulate_market(preset, {"cleaning": 1, "babysitting": 4}[preset])


def test_pooled_estimates_recover_the_truth_and_table_1_8():
    markets = [
        truth("cleaning").market,
        buyers_of(truth("babysitting").market, "total_reviews + agent_behavior"),
    ]
    closing = fit_closing(markets, "total_reviews + agent_behavior")
    true = pd.Series({"Intercept": -0.75, "market[babysitting]": -1.75, "total_reviews": 0.02, RANK: -0.75})
    assert list(closing.choice.params.index) == list(true.index)
    assert ((closing.choice.params - true).abs() < 3 * closing.choice.std_errors).all()
    table = closing.table.query("buyers <= 3")
    published = [0.333, 0.418, 0.467, 0.08, 0.119, 0.138]
    assert ((table["probability"] - published).abs() < 3 * table["std_error"]).all()


def test_it_matches_statsmodels_with_an_explicit_outside_row():
    rows = truth("cleaning").log.query("purchased == 1").dropna(subset="hired")
    rows = rows.assign(one=1.0, rank=rows.groupby("lead_id").cumcount())[
        ["lead_id", "hired", "one", "total_reviews", "rank"]
    ]
    nobody = (1 - rows.groupby("lead_id")["hired"].sum()).reset_index()
    both = pd.concat([rows, nobody]).fillna(0).astype(float)
    peer = ConditionalLogit(
        both["hired"].to_numpy(), both.iloc[:, 2:].to_numpy(), groups=both["lead_id"].to_numpy()
    )
    expected = peer.fit(method="newton", disp=False)
    choice = fit_closing(truth("cleaning").market, "total_reviews").choice
    np.testing.assert_allclose(choice.params, expected.params, rtol=1e-4)
    np.testing.assert_allclose(choice.std_errors, expected.bse, rtol=1e-3)


def test_leads_with_partial_feedback_are_left_out():
    market = truth("cleaning").market
    hired = market.rows["hired"]
    partial = with_columns(market, hired=hired.mask(hired.isna() & market.purchased & (market.count == 1), 1))
    pd.testing.assert_series_equal(fit_closing(partial).choice.params, fit_closing(market).choice.params)


def test_rare_levels_are_dropped_by_name_and_any_lead_can_still_be_sold():
    market = truth("cleaning").market
    unsold = np.bincount(market.lead, market.purchased)[market.lead] == 0
    market = with_columns(market, area=np.where(unsold & (market.lead % 9 == 0), "remote", "centre"))
    closing = fit_closing(market, "area")
    assert "area[T.remote]" in closing.notes[1]
    assert len(closing.odds(market).x) == market.n_rows


def test_a_market_with_few_hires_keeps_its_own_level_and_one_with_none_is_left_out():
    small = simulate_market("babysitting").market
    first = np.flatnonzero(small.rows["hired"].fillna(0))[:2]
    few = with_columns(small, hired=small.rows["hired"] * np.isin(np.arange(small.n_rows), first))
    none = replace(with_columns(small, hired=small.rows["hired"] * 0), name="silent")
    closing = fit_closing([truth("cleaning").market, few, none], "total_reviews + age")
    assert closing.table.query("market == 'babysitting' and buyers == 1")["probability"].item() < 0.05
    assert closing.odds(none) is None
    assert "silent" in closing.notes[-1]


@pytest.mark.parametrize("hired", [np.nan, 0.0])
def test_thin_feedback_gives_a_reason_and_no_closed_deals(hired):
    model = simulate_market("babysitting", 0.3)
    closing = fit_closing(with_columns(model.market, hired=hired), model.covariates)
    result = compare(replace(model, closing=closing), ["display"], runs=2)
    assert closing.choice is None
    assert "closed_deals" not in set(result.table["metric"])
    assert any("Closed deals are not reported" in note for note in result.notes)
    assert fit_closing(replace(model.market, rows=model.market.rows.drop(columns="hired"))) is None
