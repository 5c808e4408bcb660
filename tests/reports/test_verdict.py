from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import leadlab as ll
from leadlab.reports import verdict as labels
from leadlab.reports.changes import policy_label
from leadlab.reports.verdict import verdict

UP, DOWN, WIDE, TINY = (0.1, 0.05, 0.15), (-0.1, -0.15, -0.05), (0.1, -0.05, 0.25), (0.0, -0.01, 0.01)


def with_changes(findings, wasted, revenue, pessimistic_revenue=None):
    """Findings in which hiding moves wasted leads and revenue by these (estimate, low, high)."""
    comparison = findings.comparison
    differences, levels = (
        f[f["metric"] != "closed_deals"].copy() for f in (comparison.differences, comparison.levels)
    )
    for scenario, money in (("hide", revenue), ("hide-pessimistic", pessimistic_revenue or revenue)):
        for metric, columns, change, before, after in (
            ("wasted_leads", ["difference", "ci_low", "ci_high"], wasted, 0.5, 0.5 + wasted[0]),
            ("revenue", ["relative", "relative_low", "relative_high"], money, 1e5, 1e5 * (1 + money[0])),
        ):
            differences.loc[
                (differences["scenario"] == scenario) & (differences["metric"] == metric), columns
            ] = change
            for name, value in (("display", before), (scenario, after)):
                levels.loc[(levels["scenario"] == name) & (levels["metric"] == metric), "value"] = value
    return replace(
        findings, search=None, comparison=replace(comparison, differences=differences, levels=levels)
    )


@pytest.mark.parametrize(
    ("wasted", "revenue", "label", "headline"),
    [
        (
            UP,
            DOWN,
            labels.WORSE,
            "Keep showing the count: hiding it would leave 60% of leads unsold instead of 50%",
        ),
        (
            DOWN,
            UP,
            labels.BETTER,
            "Hide the count: that would leave 40% of leads unsold instead of 50% and raise",
        ),
        (UP, UP, labels.TRADE_OFF, "would raise revenue by 10% but leave 60% of leads unsold"),
        (DOWN, DOWN, labels.TRADE_OFF, "instead of 50% but cut revenue by 10%."),
        (UP, WIDE, labels.PARTLY, "The data cannot tell what it would do to revenue."),
        (WIDE, WIDE, labels.UNCLEAR, "The data cannot tell whether hiding the count would help or hurt."),
        (TINY, TINY, labels.SAME, "by less than 2%."),
        (TINY, DOWN, labels.WORSE, "cut revenue by 10% and barely move wasted leads."),
    ],
)
def test_headline_follows_from_the_intervals(findings, wasted, revenue, label, headline):
    found = verdict(with_changes(findings, wasted, revenue))
    assert found.label == label
    assert headline in found.headline


def test_no_advice_or_direction_rests_on_an_interval_that_holds_zero(findings):
    for wasted, revenue in product([UP, DOWN, WIDE, TINY], repeat=2):
        found = verdict(with_changes(findings, wasted, revenue))
        assert ("cannot tell" in found.headline) == (WIDE in (wasted, revenue))
        assert ("revenue by 10%" in found.headline) == (revenue in (UP, DOWN))
        assert not (found.headline.startswith(("Keep", "Hide the")) and WIDE in (wasted, revenue))


def test_break_even_is_revenue_over_leads(findings):
    price = 10_000 / (0.1 * findings.statistics["leads"])
    said = " ".join(verdict(with_changes(findings, UP, UP)).sentences)
    assert (
        f"Keep today's policy if one more lead that finds a buyer is worth more to you than about {price:.0f}"
        in said
    )
    assert "Make the change if" in " ".join(verdict(with_changes(findings, DOWN, DOWN)).sentences)


def test_a_direction_that_the_pessimistic_case_reverses_is_not_claimed(findings):
    found = verdict(with_changes(findings, UP, DOWN, pessimistic_revenue=UP))
    assert found.label == labels.PARTLY
    assert "revenue could go either way" in " ".join(found.sentences)


def test_doubts_withhold_the_advice(findings):
    clear = with_changes(findings, UP, DOWN)
    several = replace(clear.comparison, equilibria=clear.comparison.equilibria.assign(unique=False))
    missed = replace(clear.comparison, check=clear.comparison.check.assign(observed=1e9))
    drawn = replace(clear.estimates, params=clear.estimates.params.abs())
    for change, caution in (
        ({"estimates": replace(clear.estimates, converged=False)}, "did not converge"),
        ({"estimates": drawn}, "drawn to competition so far"),
        ({"instrumented": ("price",), "weak_instruments": True}, "instruments for price are weak"),
        ({"comparison": several}, "more than one way"),
        ({"comparison": missed}, "misses something"),
    ):
        found = verdict(replace(clear, **change))
        assert caution in " ".join(found.cautions)
        assert found.headline.startswith("Hiding the count would")


def test_one_run_claims_nothing(fit):
    findings = ll.gather_findings(fit, ll.compare(fit, ["hide"], runs=1))
    assert verdict(findings).label == labels.UNCLEAR
    assert np.isnan(findings.changes["hide"]["revenue"].low)
    assert "nan" not in ll.render_report(findings).replace("Provenance", "")


@pytest.mark.parametrize(
    ("scenarios", "words"),
    [
        (["display"], "No other policy was compared"),
        (["display, cap=1"], "“Show the count, at most 1 buyer”"),
    ],
)
def test_comparisons_without_hiding(fit, scenarios, words):
    findings = ll.gather_findings(fit, ll.compare(fit, scenarios, runs=4))
    assert words in verdict(findings).headline
    assert words in ll.render_report(findings)


def test_policy_names_are_put_in_words():
    assert (
        policy_label("coarse, price_change=-0.2, delay=3")
        == "Show 0, 1 or 2+, prices \N{MINUS SIGN}20%, delay=3"
    )
    assert policy_label("mine, cap=2") == "mine, cap=2"


def test_many_markets_are_counted_by_what_is_clear(findings):
    def headline(*cases):
        markets = [replace(with_changes(findings, *case), market=str(k)) for k, case in enumerate(cases)]
        return ll.render_report(markets, charted=0).split('"headline">')[1].split("<")[0]

    assert headline((UP, UP), (UP, UP)) == "Hiding the count is a trade-off in both markets."
    assert headline((UP, UP), (UP, WIDE), (WIDE, WIDE)).endswith(
        "raise wasted leads in 2 and raise revenue in 1."
    )
    assert headline((WIDE, WIDE), (TINY, WIDE)).startswith("In no market")
