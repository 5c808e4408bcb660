import io
import sys
from dataclasses import replace

import matplotlib
import pytest

import leadlab as ll
from leadlab.counterfactuals.comparison import joined
from leadlab.errors import InputError
from leadlab.estimation.saving import load, save
from leadlab.reports.figures import figures
from leadlab.reports.formats import number
from leadlab.reports.svg import inline_svg
from leadlab.reports.verdict import verdict


def test_report_opens_with_the_answer_and_survives_saving(findings, tmp_path):
    settings = dict(matplotlib.rcParams)
    html = ll.render_report(findings)
    order = [
        verdict(findings).headline,
        "<h2>Policies",
        "<h2>Frontier",
        "Coefficients",
        "<h2>Diagnostics",
        "<h2>Prov",
    ]
    assert [html.index(text) for text in order] == sorted(html.index(text) for text in order)
    assert "Simulated data" not in html
    assert "Simulated data" in ll.render_report(findings, simulated=True)
    save(findings, tmp_path / "findings.leadlab")
    assert ll.render_report(load(tmp_path / "findings.leadlab")) == html
    assert dict(matplotlib.rcParams) == settings


@pytest.mark.parametrize("weak", [False, True])
def test_weak_instruments_are_called_weak(with_instruments, comparison, weak):
    html = ll.render_report(ll.gather_findings(with_instruments(weak), comparison))
    assert ("The instruments are weak." in html) == weak


def test_the_thesis_estimators_bias_stands_next_to_it(thesis_fit):
    findings = ll.gather_findings(thesis_fit, ll.compare(thesis_fit, runs=4))
    measured = findings.recovery.set_index("term").loc["observed_competition"]
    html = ll.render_report(findings)
    answer, rest = html.split("<nav")
    assert (
        f"{number(measured['mean'])} for competition so far where the truth was {number(measured['truth'])}"
        in answer
    )
    assert "Bias in simulation" in rest
    assert "Does the estimator recover a known truth?" in rest


def test_many_markets_name_failures_and_chart_only_the_largest(findings):
    towns = [replace(findings, market=f"town {k}", statistics=findings.statistics + k) for k in range(9)]
    html = ll.render_report(towns, failures={"hamlet": "It has 3 purchases."}, charted=1)
    assert "9 markets" in html.split('"headline">')[1].split("<")[0]
    assert "hamlet" in html.split("<nav")[0]
    assert "It has 3 purchases." in html
    largest, others = html.split("<summary>town 8:")[1].split("<summary>town 7:")
    assert 'class="chart"' in largest
    assert 'class="chart"' not in others
    assert "No market could be analysed" in ll.render_report([], failures={"hamlet": "Too small."})


def test_one_market_is_taken_from_a_joint_comparison(fit, comparison):
    frames = {k: v.assign(market="all: more") for k, v in vars(comparison).items() if hasattr(v, "assign")}
    other = replace(comparison, **frames, notes=("Not ours.",))
    found = ll.gather_findings(fit, joined([other, comparison])).comparison
    assert found.notes == comparison.notes
    assert found.differences.equals(comparison.differences)
    with pytest.raises(InputError, match="no market 'all'"):
        ll.gather_findings(fit, other)
    with pytest.raises(InputError, match="gather_findings"):
        ll.render_report(fit)


def test_every_figure_saves_and_has_tooltips(findings):
    had_pyplot, made = "matplotlib.pyplot" in sys.modules, figures(findings)
    assert {"frontier", "partial_effects", "views_to_come", "tatonnement", "change_in_revenue"} <= set(made)
    for figure in made.values():
        assert "<title>" in inline_svg(figure, "A figure")
        figure.savefig(picture := io.BytesIO(), dpi=50)
        assert picture.getvalue().startswith(b"\x89PNG")
    assert ("matplotlib.pyplot" in sys.modules) == had_pyplot
