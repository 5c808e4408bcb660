import formulaic
import numpy as np
import pandas as pd
import pytest

from leadlab.errors import InputError, LimitError
from leadlab.estimation.design.formula import fit_encoder
from leadlab.estimation.design.terms import parse_formula


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "a": rng.choice(list("xyz"), 60),
            "b": rng.choice(list("pq"), 60),
            "k": rng.integers(3, size=60),
            "x": rng.random(60) + 1,
            "list price ($)": rng.random(60),
        }
    )


@pytest.mark.parametrize(
    "formula",
    [
        "x + a",
        "0 + a + b",
        "a * b * x",
        "a:b",
        "x:a",
        "a / x",
        "(a + b + x)**2",
        "C(k) + np.log(x) + I(x**2) + scale(x) + center(k)",
        "poly(x, 2) + bs(x, df=4)",
        "C(a, Treatment('y')) + I(b == 'p') + I(x > 1.5)",
    ],
)
def test_columns_match_formulaic_and_do_not_depend_on_the_rows_encoded(frame, formula):
    encoder, expected = fit_encoder(formula, frame), formulaic.model_matrix(formula, frame)
    assert list(encoder.names) == list(expected.columns)
    np.testing.assert_allclose(encoder.transform(frame), expected.to_numpy(float), atol=1e-12)
    np.testing.assert_allclose(encoder.transform(frame[:2]), expected.to_numpy(float)[:2], atol=1e-12)


def test_odd_names_and_the_columns_behind_each_term(frame):
    encoder = fit_encoder("`list price ($)` + log(`list price ($)` / x):b", frame, intercept=False)
    assert encoder.uses == {
        "list price ($)": ("list price ($)",),
        "log(list price ($) / x):b[p]": ("list price ($)", "x", "b"),
        "log(list price ($) / x):b[q]": ("list price ($)", "x", "b"),
    }
    assert parse_formula("`was bought` ~ x").outcome == "was bought"


@pytest.mark.parametrize(
    "term",
    ["print(x)", "x.sum()", "I(x.real)", "x[0]", "I(lambda: x)", "{[v for v in x]}", "np.load(x)", "log"],
)
def test_only_columns_and_listed_transforms_are_accepted(frame, term, capsys):
    with pytest.raises(InputError):
        fit_encoder(term, frame)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("formula", ["x +", "x | a", "log(x) ~ a", ".", "(x", "x**9", "log(x,)y", "x + 'a'"])
def test_malformed_formulas_are_input_errors(formula):
    with pytest.raises(InputError):
        parse_formula(formula)


def test_formula_size_is_limited_before_expansion():
    with pytest.raises(LimitError, match="formula terms"):
        parse_formula("*".join(f"x{k}" for k in range(40)))
    assert len(parse_formula(" + ".join(f"x{k}" for k in range(400))).terms) == 400


def test_an_unseen_level_is_named(frame):
    with pytest.raises(InputError, match=r"'a' has levels that the fit never saw \(new\) in 60 of 60"):
        fit_encoder("a", frame).transform(frame.assign(a="new"))


@pytest.mark.parametrize("dtype", [float, str, "category", "Int64", object])
def test_levels_are_recognised_under_another_type(frame, dtype):
    encoder = fit_encoder("C(k, 1)", frame)
    assert encoder.names == ("Intercept", "C(k, 1)[T.0]", "C(k, 1)[T.2]")
    np.testing.assert_array_equal(encoder.transform(frame.astype({"k": dtype})), encoder.transform(frame))


def test_a_transform_that_fails_names_the_rows(frame):
    with pytest.raises(InputError, match=r"'log\(k\)' is not a finite number in \d+ of 60 rows \(first"):
        fit_encoder("log(k)", frame)


def test_a_mistyped_column_gets_the_nearest_name(frame):
    with pytest.raises(InputError, match="Did you mean 'x'"):
        fit_encoder("xx", frame)
