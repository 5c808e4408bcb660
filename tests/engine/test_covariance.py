from dataclasses import replace

import numpy as np
import pytest
import statsmodels.formula.api as smf
from statsmodels.stats.sandwich_covariance import cov_cluster, cov_cluster_2groups

from leadlab import fit_choice
from leadlab.estimation.covariance import Errors, Step, covariance
from leadlab.estimation.logit import solve_logit
from leadlab.estimation.problem import Problem
from tests.engine.samples import choices, repeated

MODEL = "chosen ~ price + quality"
KINDS = [{}, {"covariance": "robust"}, {"cluster": "person"}, {"cluster": ["person", "item"]}]
CONTROL = {"endogenous": "price", "instruments": ["cost", "tax"]}


def test_binary_logit_matches_statsmodels_for_every_covariance():
    frame = choices(outside=True, effect=0.5)
    model = smf.logit(MODEL, frame)
    peer = model.fit(disp=False)
    stata = (len(frame) - 3) / (len(frame) - 1)  # maximum likelihood takes G / (G - 1) alone
    expected = [
        peer.cov_params(),
        model.fit(disp=False, cov_type="HC0").cov_params(),
        cov_cluster(peer, frame["person"].to_numpy()) * stata,
        cov_cluster_2groups(peer, frame["person"].to_numpy(), frame["item"].to_numpy())[0] * stata,
    ]
    for kind, matrix in zip(KINDS, expected, strict=True):
        fit = fit_choice(frame, MODEL, outside=True, **kind)
        np.testing.assert_allclose(fit.covariance, matrix, rtol=1e-5)
    ours = [fit.loglik, fit.pseudo_r2, fit.aic, fit.bic]
    np.testing.assert_allclose(ours, [peer.llf, peer.prsquared, peer.aic, peer.bic], rtol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "settings", [{}, {"absorb": "store"}, CONTROL, {"absorb": ["store", "item"], **CONTROL}]
)
def test_integer_weights_equal_repeated_rows(kind, settings):
    frame = choices(outside=True, confounding=0.5)
    settings = {"situation": "visit", "outside": True, **kind, **settings}
    weighted = fit_choice(frame, "chosen ~ price + scale(quality)", weights="w", **settings)
    copied = fit_choice(repeated(frame), "chosen ~ price + scale(quality)", **settings)
    np.testing.assert_allclose(weighted.params, copied.params, rtol=1e-5)
    np.testing.assert_allclose(weighted.std_errors, copied.std_errors, rtol=1e-4)
    assert weighted.bic == pytest.approx(copied.bic)


@pytest.mark.parametrize("kind", KINDS[:3])
@pytest.mark.parametrize("panel", ["person", None])
def test_integer_weights_equal_repeated_rows_with_random_coefficients(kind, panel):
    frame = choices(taste=1.0)
    settings = {"situation": "visit", "random": {"price": "normal"}, "panel": panel, **kind}
    weighted, copied = (
        fit_choice(frame, MODEL, weights="w", **settings),
        fit_choice(repeated(frame), MODEL, **settings),
    )
    np.testing.assert_allclose(weighted.params, copied.params, rtol=2e-3)
    np.testing.assert_allclose(weighted.std_errors, copied.std_errors, rtol=5e-3)


@pytest.mark.parametrize("kind", KINDS[:2])
def test_a_person_s_weight_equals_repeating_the_person(kind):
    frame = choices(taste=1.0).assign(w=lambda f: 1 + f["person"] % 3)
    copies = repeated(frame).assign(person=lambda f: f["person"] * 10 + f["visit"] % 10)
    settings = {"situation": "visit", "random": {"price": "normal"}, "panel": "person", **kind}
    weighted, copied = (
        fit_choice(frame, MODEL, weights="w", **settings),
        fit_choice(copies, MODEL, **settings),
    )
    np.testing.assert_allclose(weighted.params, copied.params, rtol=2e-3)
    np.testing.assert_allclose(weighted.std_errors, copied.std_errors, rtol=1e-2)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("settings", [{}, {"absorb": "store", **CONTROL}])
def test_units_do_not_matter(kind, settings):
    frame = choices(confounding=0.5)
    scaled = frame.assign(
        price=frame["price"] * 1e6, quality=frame["quality"] * 1e-3, cost=frame["cost"] * 1e7
    )
    plain, fit = (fit_choice(each, MODEL, situation="visit", **kind, **settings) for each in (frame, scaled))
    units = np.array([1e6, 1e-3, 1e6])[: len(fit.params)]
    np.testing.assert_allclose(fit.params * units, plain.params, rtol=1e-6)
    np.testing.assert_allclose(fit.std_errors * units, plain.std_errors, rtol=1e-6)


@pytest.mark.parametrize("kind", KINDS[:3])
def test_absorbing_equals_dummies(kind):
    frame = choices(effect=0.5)
    absorbed = fit_choice(frame, MODEL, situation="visit", absorb="store", **kind)
    dummies = fit_choice(frame, f"{MODEL} + C(store)", situation="visit", **kind)
    np.testing.assert_allclose(absorbed.std_errors, dummies.std_errors[:2], rtol=1e-3)
    assert absorbed.aic == pytest.approx(dummies.aic)


def test_robust_errors_in_a_panel_take_one_score_a_person():
    frame = choices(taste=1.0)
    robust = fit_choice(frame, MODEL, situation="visit", panel="person", covariance="robust")
    np.testing.assert_allclose(
        robust.covariance, fit_choice(frame, MODEL, situation="visit", cluster="person").covariance
    )


@pytest.mark.parametrize("kind", ["hessian", "robust"])
def test_an_earlier_step_on_the_same_choices_matches_the_infinitesimal_jackknife(kind):
    """The covariate is z times the purchase rate, so the rate's error and its cross term both matter."""
    rng = np.random.default_rng(0)
    rows = 4000
    z = rng.normal(size=rows)
    p = 1 / (1 + np.exp(2 - z))
    y = (rng.random(rows) < p).astype(float)
    x = np.column_stack([np.ones(rows), z * y.mean(), z, np.ones(rows)])
    choice = np.where(y > 0, np.arange(rows), -1)
    problem = Problem(
        x, ("Intercept", "f", "z", "one"), np.arange(rows + 1), choice, np.ones(rows), True, held=2
    )
    solution = solve_logit(problem)
    influence = (y - solution.fitted())[:, None] / rows
    step = Step(influence.T @ influence, {"z": solution.theta[1:2]}, {"one": np.array([1 / rows])}, influence)
    ours = covariance(problem, solution, Errors(kind), [step])

    plain = replace(problem, x=np.column_stack([np.ones(rows), z]), names=("Intercept", "z"), held=0)
    free = solve_logit(plain)
    effects = free.scores(None) @ np.linalg.inv(free.information)
    ratio = effects[:, 1] / y.mean() - free.theta[1] / y.mean() ** 2 * influence[:, 0]
    assert ours[1, 1] == pytest.approx(ratio @ ratio, rel=0.08 if kind == "hessian" else 1e-5)
    assert abs(covariance(problem, solution, Errors(kind))[1, 1] / (ratio @ ratio) - 1) > 0.12
