from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, roots_hermitenorm, softmax

import leadlab as ll
from leadlab.errors import InputError
from tests.engine.samples import repeated
from tests.mixed.panels import choices, slopes

MODELS = {
    "plain": {},
    "absorbed": {"absorb": "store"},
    "panel": {"random": {"price": "-lognormal", "size": "normal"}, "panel": "person"},
    "cross-section": {"random": {"size": "uniform"}},
    "intercept": {"effects": "person"},
    "crossed": {"effects": ["person", "item"]},
    "everything": {"random": {"size": "normal"}, "panel": "person", "effects": "item", "absorb": "store"},
    "mixed control": {
        "random": {"size": "normal"},
        "panel": "person",
        "endogenous": "price",
        "instruments": "cost",
    },
    "control": {"endogenous": "price", "instruments": "cost"},
}


@cache
def shoppers():
    rng = np.random.default_rng(0)
    tastes = {
        "price": -np.exp(rng.normal(0, 0.4, 120)),
        "size": rng.normal(1, 1, 120),
        "one": rng.normal(3, 0.8, 120),
    }
    frame = choices(tastes, sets=8, outside=True)
    frame["chosen"] *= rng.random(120 * 8)[frame["visit"]] < 0.7
    return frame.assign(
        price=frame["price"] + 5,
        cost=frame["price"] + rng.normal(size=len(frame)),
        store=frame["person"] % 5,
        item=rng.integers(30, size=len(frame)),
        income=rng.uniform(1, 2, 120)[frame["person"]],
        brand=np.array(["a", "b", "c"])[frame["option"]],
        w=rng.integers(1, 4, 120 * 8)[frame["visit"]],
    ).sample(frac=1, random_state=1)


@cache
def fitted(model, formula="price + size + brand"):
    return ll.fit_choice(shoppers(), f"chosen ~ {formula}", situation="visit", outside=True, **MODELS[model])


def demand(fit, frame):
    inside = fit.predict(frame).groupby(frame["brand"]).sum()
    return np.append(inside, frame["visit"].nunique() - inside.sum())


@pytest.mark.parametrize("model", MODELS)
def test_predicting_the_training_rows_returns_the_fitted_values(model, tmp_path):
    fit, frame = fitted(model), shoppers()
    pd.testing.assert_series_equal(fit.predict(), fit.fitted, check_names=False, rtol=1e-9)
    fit.save(tmp_path / "fit")
    part = frame[frame["person"] % 7 == 3].drop(columns="chosen").astype({"person": str}).iloc[::-1]
    assert_allclose(ll.load(tmp_path / "fit").predict(part), fit.fitted[part.index], rtol=1e-9)


def test_new_prices_renormalise_within_the_set():
    fit, frame = fitted("plain"), shoppers().query("brand != 'b'").sort_values(["visit", "brand"])
    frame = frame.assign(price=frame["price"] * np.where(frame["brand"] == "a", 1.3, 1))
    b = fit.params
    v = (
        b["Intercept"]
        + b["price"] * frame["price"]
        + b["size"] * frame["size"]
        + b["brand[T.c]"] * (frame["brand"] == "c")
    )
    v = np.column_stack([v.to_numpy().reshape(-1, 2), np.zeros(len(v) // 2)])
    assert_allclose(fit.predict(frame), softmax(v, axis=1)[:, :2].ravel())
    assert_allclose(
        fit.consumer_surplus(frame).loc["total", "estimate"], logsumexp(v, axis=1).sum() / -b["price"]
    )


def test_new_groups_get_the_populations_distribution():
    fit, frame = fitted("intercept"), shoppers()
    odds = np.exp(fit.encoder.transform(frame) @ fit.theta[:-1])
    totals = pd.Series(odds).groupby(frame["visit"].to_numpy()).transform("sum").to_numpy()
    nodes, weights = roots_hermitenorm(40)
    exact = (odds[:, None] / (np.exp(-fit.theta[-1] * nodes) + totals[:, None])) @ weights / weights.sum()
    assert_allclose(fit.predict(population=True), exact, atol=2e-4)
    mixed = fit.predict(
        frame.assign(person=frame["person"].where(frame["person"] < 60, frame["person"] + 999))
    )
    assert_allclose(mixed, np.where(frame["person"] < 60, fit.fitted, exact), atol=2e-4)


def test_new_items_in_one_set_have_independent_effects():
    fit = fitted("crossed")
    fit = replace(fit, theta=np.r_[20, np.zeros(4), 0, 3.0])
    pair = shoppers().query("visit == 0 and brand != 'c'").assign(person=-1)
    rivals = pair.assign(item=[900, 901])
    assert_allclose(fit.predict(rivals), 0.5, atol=0.03)
    fit = replace(fit, theta=np.r_[20, -1, np.zeros(3), 0, 3.0])
    gain = fit.consumer_surplus(rivals.assign(price=1.0), pair.assign(item=900, price=1.0), level=None)
    z = 3 * np.random.default_rng(0).normal(size=(200_000, 2))
    assert_allclose(gain["estimate"], logsumexp(z, axis=1).mean() - np.log(2), rtol=0.06)


@pytest.mark.parametrize(
    ("model", "formula"),
    [
        ("plain", "log(price) + price:income + I(price > 5) + size"),
        *((m, "price + size + brand") for m in MODELS),
    ],
)
def test_elasticities_and_diversion_match_changed_predictions(model, formula):
    fit, frame = fitted(model, formula), shoppers()
    elasticities = fit.elasticities("price", "brand", frame, level=None)["estimate"]
    diversion = fit.diversion("price", "brand", frame, level=None)["estimate"]
    b, base = frame["brand"] == "b", demand(fit, frame)
    scaled = demand(fit, frame.assign(price=frame["price"] * (1 + 1e-7 * b)))
    assert_allclose(elasticities["b"], (scaled / base - 1) / 1e-7, rtol=1e-4)
    moved = demand(fit, frame.assign(price=frame["price"] + 1e-7 * b)) - base
    assert_allclose(diversion["b"], np.delete(moved, 1) / -moved[1], rtol=1e-4)
    assert list(diversion["b"].index) == ["a", "c", "outside"]
    everyone = fit.predict(frame.assign(price=frame["price"] * (1 + 1e-7))).sum() / base[:3].sum()
    assert_allclose(fit.elasticities(level=None).loc["total", "estimate"], (everyone - 1) / 1e-7, rtol=1e-4)


def test_row_elasticities_have_the_logits_closed_form():
    fit, frame = fitted("plain"), shoppers()
    p, slope = fit.fitted, fit.params["price"] * frame["price"]
    inside = p.groupby(frame["visit"]).transform("sum")
    table = fit.elasticities()["estimate"]
    assert_allclose(table["own"], np.average(slope * (1 - p), weights=p))
    assert_allclose(table["cross"], np.average(-slope * p, weights=inside - p))
    assert_allclose(
        fit.diversion().loc["outside", "estimate"], (p * (1 - inside)).sum() / (p * (1 - p)).sum()
    )


@pytest.mark.parametrize(
    "quantity",
    [
        lambda fit, level: fit.predict_intervals(shoppers().query("visit < 4"), population=True),
        lambda fit, level: fit.predict_shares(
            "brand", shoppers().query("visit < 40"), population=True, level=level
        ),
        lambda fit, level: fit.elasticities(
            "price", "brand", shoppers().query("visit < 40"), population=True, level=level
        ),
        lambda fit, level: fit.consumer_surplus(shoppers().query("visit < 40"), population=True, level=level),
    ],
)
def test_errors_are_the_delta_methods(quantity):
    fit = fitted("panel")
    gradient = slopes(
        lambda theta: quantity(replace(fit, theta=theta), None)["estimate"].to_numpy(), fit.theta, 1e-4
    )
    table = quantity(fit, 0.95)
    assert_allclose(table["std_error"] ** 2, np.diag(gradient @ fit.theta_covariance @ gradient.T), rtol=1e-3)
    assert (table["ci_low"] < table["estimate"]).all() and (table["estimate"] < table["ci_high"]).all()


@pytest.mark.parametrize(
    ("column", "outside", "tolerance"), [("store", True, 1e-3), ("item", False, 1e-3), ("many", True, 0.35)]
)
def test_absorbed_effects_give_the_intervals_of_dummies(column, outside, tolerance):
    frame = shoppers().assign(many=lambda f: (f["visit"] * 3 + f["option"]) % 71)
    frame = frame if outside else frame[frame.groupby("visit")["chosen"].transform("sum") == 1]
    common = {"situation": "visit", "outside": outside, "weights": "w"}
    absorbed = ll.fit_choice(frame, "chosen ~ price + size", absorb=column, **common)
    dummies = ll.fit_choice(frame, f"chosen ~ price + size + C({column})", **common)
    ours, theirs = absorbed.predict_intervals(), dummies.predict_intervals()
    assert_allclose(ours["estimate"], theirs["estimate"], atol=1e-6)
    assert_allclose(ours["std_error"], theirs["std_error"], rtol=tolerance)
    assert_allclose((ours["std_error"] / theirs["std_error"]).mean(), 1, atol=tolerance / 10)
    effects = absorbed.group_effects()
    assert_allclose(
        effects["estimate"].iloc[1:] - effects["estimate"].iloc[0],
        dummies.params.filter(like="C("),
        atol=1e-5,
    )
    if outside:
        assert_allclose(effects["std_error"].iloc[0], dummies.std_errors["Intercept"], rtol=tolerance)


def test_willingness_to_pay_is_a_ratio_with_fiellers_interval():
    fit = fitted("plain")
    table = fit.willingness_to_pay()
    assert list(table.index) == ["size", "brand[b]", "brand[c]"]
    assert_allclose(table["estimate"], -fit.params.iloc[2:] / fit.params["price"])
    for end in table.loc["size", ["ci_low", "ci_high"]]:
        assert_allclose(fit.wald(f"size + {end:.12f} * price = 0").p_value, 0.05, rtol=1e-5)
    vague = replace(fit, covariance=fit.covariance * 1e3).willingness_to_pay("size")
    assert vague.loc["size", ["ci_low", "ci_high"]].tolist() == [-np.inf, np.inf]


def test_willingness_to_pay_follows_transforms_and_tastes():
    fit, frame = fitted("plain", "log(price) + price:income + size"), shoppers()
    money = -(fit.params["log(price)"] / frame["price"] + fit.params["price:income"] * frame["income"]).mean()
    assert_allclose(fit.willingness_to_pay()["estimate"], [fit.params["size"] / money])
    fit = fitted("panel")
    raw, z = fit.raw.params.to_numpy(), np.random.default_rng(0).normal(size=(2, 400_000))
    own = (raw[2] + raw[-1] * z[0]) / np.exp(raw[1] + raw[-2] * z[1])
    quantiles = fit.willingness_to_pay("size")[["p10", "median", "p90"]]
    assert_allclose(quantiles.iloc[0], np.quantile(own, [0.1, 0.5, 0.9]), atol=0.02)


@pytest.mark.parametrize(
    ("model", "formula"),
    [("plain", "log(price) + size"), *((m, "price + size + brand") for m in ("panel", "control", "crossed"))],
)
def test_a_small_price_rise_costs_what_is_bought(model, formula):
    fit, frame = fitted(model, formula), shoppers()
    loss = fit.consumer_surplus(frame.assign(price=frame["price"] + 1e-4), frame, level=None)
    assert_allclose(loss.loc["total", "estimate"], -1e-4 * fit.fitted.sum(), rtol=1e-3)


def test_rows_that_are_their_own_sets_stay_paired_with_the_baseline():
    frame = shoppers()
    fit = ll.fit_choice(
        frame, "chosen ~ price + size", outside=True, random={"price": "-lognormal"}, panel="person"
    )
    dearer = frame.assign(price=frame["price"] + frame["income"] * (frame["brand"] == "a"))
    change = fit.consumer_surplus(dearer, frame)["estimate"]
    assert_allclose(change, fit.consumer_surplus(dearer)["estimate"] - fit.consumer_surplus()["estimate"])


def test_a_price_coefficient_that_can_be_zero_is_averaged():
    fit = ll.fit_choice(
        shoppers(),
        "chosen ~ price + size",
        situation="visit",
        outside=True,
        random={"price": "normal"},
        panel="person",
    )
    wide = replace(fit, theta=np.r_[fit.theta[:-1], 1.0]).consumer_surplus(population=True)
    assert (wide["price_coefficient"] == "average").all() and (wide["estimate"] > 0).all()


def test_person_coefficients_and_effects_cover_the_truth():
    rng = np.random.default_rng(3)
    truth = pd.DataFrame({"price": -np.exp(rng.normal(0, 0.6, 600)), "size": rng.normal(1, 1, 600)})
    fit = ll.fit_choice(
        choices(truth, sets=20), "chosen ~ price + size", situation="visit", **MODELS["panel"]
    )
    people = fit.person_coefficients()
    assert (
        people.index.names == ["person", "term"] and (people.xs("price", level="term")["ci_high"] < 0).all()
    )
    effects = rng.normal(0, 1.2, 600)
    frame = choices({"one": effects - 1, "size": 1.0}, sets=20, outside=True)
    groups = ll.fit_choice(
        frame, "chosen ~ size", situation="visit", outside=True, effects="person"
    ).group_effects()
    for table, values in ((people, truth.to_numpy().ravel()), (groups, effects)):
        assert 0.92 < ((table["ci_low"] < values) & (values < table["ci_high"])).mean() < 0.98
        assert_allclose(
            np.mean((table["estimate"] - values) ** 2), np.mean(table["std_error"] ** 2), rtol=0.2
        )


def test_weights_count_as_repeated_sets():
    frame = shoppers()
    fit = ll.fit_choice(frame, "chosen ~ price + size", situation="visit", outside=True, weights="w")
    copies = repeated(frame).assign(w=1)
    for call in (fit.elasticities, fit.diversion, fit.consumer_surplus, fit.willingness_to_pay):
        pd.testing.assert_frame_equal(call(), call(data=copies), rtol=1e-3)


@pytest.mark.parametrize("estimator", ["integrated", "thesis"])
def test_the_marketplace_models_choice_fit_has_every_method(estimator):
    log = ll.simulate("babysitting", scale=0.3, seed=1)
    fit = ll.fit_market(log, intervention="2022-03-21", estimator=estimator, shock=False).choice
    assert_allclose(fit.predict().sum(), fit.data["purchased"].sum(), rtol=0.03)
    some = fit.data[fit.data["choice_set"] < 100]
    table = fit.elasticities("price", data=some)
    assert np.sign(table.loc["own", "estimate"]) == np.sign(fit.params["price"])
    assert (table["std_error"] > 0).all()
    assert len(fit.group_effects("lead_id" if estimator == "integrated" else "lead_group")) >= 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: fitted("absorbed").predict(shoppers().assign(store=9)),
            "'store' has 1 levels that the fit never",
        ),
        (lambda: fitted("plain").predict(shoppers().assign(brand="z")), "never saw"),
        (lambda: fitted("plain").diversion(by="item"), "Pass data="),
        (lambda: fitted("plain").elasticities("prise"), "Did you mean 'price'"),
        (lambda: fitted("plain").elasticities("brand"), "is a category"),
        (lambda: fitted("plain").elasticities(by="visit"), "limit on alternatives"),
        (lambda: fitted("plain", "I(price > 5) + size").elasticities(), "only in steps"),
        (lambda: fitted("plain").willingness_to_pay(price="size"), "does not fall with 'size'"),
        (
            lambda: fitted("plain").consumer_surplus(shoppers().query("visit > 3"), shoppers()),
            "different choice sets",
        ),
        (lambda: fitted("plain").person_coefficients(), "no random coefficients"),
        (lambda: fitted("crossed").group_effects(), "Name one"),
        (lambda: fitted("absorbed").without_data().predict_intervals(shoppers()), "level=None"),
    ],
)
def test_refusals_say_what_to_do(call, message):
    with pytest.raises(InputError, match=message):
        call()
