from dataclasses import replace
from functools import cache

import pytest

from leadlab.counterfactuals.search import optimize, read_family, read_goal
from leadlab.errors import InputError, LimitError
from leadlab.simulation.simulator import simulate_market

FAMILY = {"disclosure": ["display", "be-first", "hide"], "price_change": [-0.4, -0.2, 0, 0.2]}


@cache
def truth():
    return simulate_market("plumbing", 0.3)


def test_the_race_finds_the_policy_that_an_exhaustive_comparison_finds():
    found = optimize(truth(), FAMILY, maximize="closed_deals", at_least={"revenue": 0.8}, runs=30)
    levels = truth().outcomes(read_family(FAMILY), runs=30, seed=5).levels
    levels = levels.pivot(index="scenario", columns="metric", values="value")
    feasible = levels[levels["revenue"] >= 0.8 * levels.loc["display", "revenue"]]
    assert found.best.name == feasible["closed_deals"].idxmax() != levels["closed_deals"].idxmax()
    assert found.candidates["runs"].min() < 30
    assert found.confirmation.seed != 0
    assert found.frontier["revenue"].is_monotonic_increasing
    assert found.frontier["closed_deals"].is_monotonic_decreasing
    for beaten in found.candidates.query("not on_frontier").itertuples():
        assert (
            (found.frontier["revenue"] >= beaten.revenue)
            & (found.frontier["closed_deals"] >= beaten.closed_deals)
        ).any()


def test_the_status_quo_can_win_and_unmet_constraints_are_stated():
    assert optimize(truth(), ["hide"], minimize="congestion", runs=4).best.name == "display"
    unmet = optimize(truth(), ["hide"], maximize="purchases", at_least={"revenue": 5}, runs=4)
    assert "No policy" in unmet.notes[0]


def test_deals_need_hires():
    silent = replace(truth(), closing=None)
    with pytest.raises(InputError, match="no `hired` column"):
        optimize(silent, FAMILY, maximize="closed_deals")
    assert "wasted leads" in optimize(silent, ["hide"], maximize="revenue", runs=2).notes[0]


def test_families_and_goals_are_checked():
    family = read_family({"disclosure": ["display", "hide"], "delay": [0, 6], "cap": ["none", 2]})
    assert len(family) == 6
    with pytest.raises(LimitError):
        read_family({"cap": range(1, 1000), "delay": range(1000)})
    with pytest.raises(InputError, match="Did you mean 'closed_deals'"):
        read_goal("closed_deal")
    with pytest.raises(InputError, match="ratio to the status quo"):
        read_goal("purchases", at_least={"revenue": -0.02})
