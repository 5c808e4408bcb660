import io
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

from leadlab.errors import InputError
from leadlab.estimation.results.estimates import Estimates, labelled
from leadlab.reports.formats import number, percent
from leadlab.reports.markup import format_table
from leadlab.reports.tables import model_table

AWKWARD = [
    "<script>alert(1)</script>",
    "a|b",
    "*bold* _it_ `code` ~~x~~",
    "[link](https://example.com) ![x](y)",
    "back\\|slash &amp; $x$",
    "São_Paulo[T.1]",
]


def estimates(values, **more):
    params, covariance = labelled(list(values), np.array(list(values.values())), np.eye(len(values)) / 100)
    return Estimates(params=params, covariance=covariance, **more)


class Cells(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_models_stand_side_by_side():
    fits = {"A": estimates({"price": -0.01234, "x": 1500.0}), "B": estimates({"price": 2.0}, converged=False)}
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in model_table(fits).splitlines()]
    assert rows[2:7] == [
        ["price", "\N{MINUS SIGN}0.0123", "2.00"],
        ["", "(0.100)", "(0.100)"],
        ["x", "1,500", ""],
        ["", "(0.100)", ""],
        ["Converged", "yes", "no"],
    ]
    assert r"Cost & $-$0.0123 & 2.00 \\" in model_table(fits, "latex", terms={"price": "Cost"})
    assert model_table(fits, "latex")._repr_html_() == model_table(fits, "html")


def test_csv_is_unrounded_and_the_thesis_estimator_is_flagged(fit, thesis_fit, with_instruments):
    fits = {"ours": fit, "theirs": thesis_fit}
    table = pd.read_csv(io.StringIO(model_table(fits, "csv")), index_col="term")
    assert float(table.loc["price", "ours estimate"]) == fit.params["price"]
    assert float(table.loc["price", "theirs std_error"]) == pytest.approx(thesis_fit.std_errors["price"])
    assert "biased on lead logs: theirs." in model_table(fits)
    assert "Weak instruments: (2)." in model_table(
        [with_instruments(weak).robustness for weak in (False, True)]
    )
    assert "Pseudo R2" in model_table(thesis_fit, likelihood=True)


@pytest.mark.parametrize("format", ["markdown", "html"])
def test_text_survives_rendering_unchanged(format):
    text = model_table({AWKWARD[0]: estimates(dict.fromkeys(AWKWARD, 1.0))}, format)
    page = Cells(text if format == "html" else MarkdownIt().enable(["table", "strikethrough"]).render(text))
    assert page.tags <= {"table", "caption", "thead", "tbody", "tr", "th", "td", "p"}
    assert set(AWKWARD) <= set(page.texts)


def test_latex_runs_no_command_of_the_users():
    text = format_table(pd.DataFrame({"a": ["[1]\\input{x}\n\n50% & $_#^^5c~"]}), "latex")
    escaped = r"{[}1{]}\textbackslash{}input\{x\} 50\% \& \$\_\#\textasciicircum{}\textasciicircum{}5c"
    assert escaped + r"\textasciitilde{} \\" in text.splitlines()


def test_spreadsheet_cells_hold_no_formula():
    lines = model_table({"=1+1": estimates({"@SUM(A1)": -1.5})}, "csv").splitlines()
    assert lines[:2] == ["term,'=1+1 estimate,'=1+1 std_error", "'@SUM(A1),-1.5,0.1"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"format": "latx"}, "Did you mean 'latex'"),
        ({"terms": ["prise"]}, "Did you mean 'price'"),
        ({"digits": 0}, "digits"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        model_table(estimates({"price": 1.0}), **arguments)


def test_numbers_round_without_surprises():
    assert [number(v) for v in (0.09996, 999.6, 0.0, 1e-9, np.nan)] == [
        "0.100",
        "1,000",
        "0",
        "1.00e-09",
        "\N{EN DASH}",
    ]
    assert percent(-0.00001, sign=True) == "0.0%"
