import numpy as np
import pandas as pd
import pyblp
import pytest

from leadlab.errors import InputError
from leadlab.estimation.shares.fitting import aggregate_log, fit_shares
from tests.engine.samples import choose

MODEL = "share ~ price + quality"
IV = {"market": "town", "endogenous": "price", "instruments": "cost"}


def markets(count=60, taste=0.0, seed=0):
    """Exact shares of five products, with an endogenous price."""
    rng = np.random.default_rng(seed)
    cost, quality, xi = rng.normal(size=(3, count, 5)) * np.array([1, 1.5, 0.2])[:, None, None]
    price = 2 + cost + 2 * xi
    nodes, weights = np.polynomial.hermite_e.hermegauss(31)
    odds = np.exp((xi - price)[..., None] + quality[..., None] * (0.5 + taste * nodes))
    share = odds / (1 + odds.sum(axis=1, keepdims=True)) @ (weights / weights.sum())
    columns = {"share": share, "price": price, "quality": quality, "cost": cost, "xi": xi}
    frame = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
    return frame.assign(town=frame.index // 5, product=frame.index % 5)


def test_the_cereal_iv_logit_is_matched_quietly(capsys):
    """Nevo's (2000) fake cereal data, as shipped with pyblp."""
    cereal = pd.read_csv(pyblp.data.NEVO_PRODUCTS_LOCATION)
    instruments = [f"demand_instruments{k}" for k in range(20)]
    fit = fit_shares(
        cereal,
        "shares ~ prices",
        market="market_ids",
        absorb="product_ids",
        endogenous="prices",
        instruments=instruments,
    )
    ours = [fit.params["prices"], fit.std_errors["prices"], fit.objective]
    np.testing.assert_allclose(ours, [-30.047103, 1.0085887, 187.4555], rtol=1e-6)
    np.testing.assert_allclose(
        fit.elasticities["prices"], ours[0] * cereal["prices"] * (1 - cereal["shares"])
    )
    assert capsys.readouterr().out == ""
    assert pyblp.options.verbose


def test_any_column_may_be_the_endogenous_one():
    frame = markets()
    fit = fit_shares(frame, MODEL, cluster="town", **IV)
    assert (abs(fit.params - [0, -1, 0.5]) < 3 * fit.std_errors).all()
    naive = fit_shares(frame, MODEL, market="town")
    assert naive.params["price"] + 1 > 3 * naive.std_errors["price"]
    assert "treated as exogenous" in naive.summary()


def test_a_random_coefficient_is_recovered():
    frame = markets(40, taste=0.8)
    frame["rivals"] = (frame["quality"] ** 2).groupby(frame["town"]).transform("sum")
    settings = {**IV, "instruments": ["cost", "rivals", "I(quality**2)"]}
    fit = fit_shares(frame, MODEL, random={"quality": "normal"}, **settings)
    assert list(fit.params.index) == ["Intercept", "price", "quality", "sd(quality)"]
    assert (abs(fit.params - [0, -1, 0.5, 0.8]) < 3 * fit.std_errors).all()
    assert fit.std_errors["sd(quality)"] < 0.1


def test_a_log_in_which_buyers_see_only_some_products_gives_the_right_price_coefficient():
    rng = np.random.default_rng(0)
    offers = markets(40).drop(columns="share")
    offers["seen"] = 0.9 / (1 + np.exp(offers["price"] - 2))
    log = offers.merge(pd.DataFrame({"visit": np.arange(160_000), "town": np.arange(160_000) % 40}))
    log = log[rng.random(len(log)) < log["seen"]]
    log = choose(log, log["xi"] - 0.3 * log["price"] - 2.5, rng, outside=True)
    totals = aggregate_log(
        log, product="product", market="town", columns=["price", "cost"], situation="visit", chosen="chosen"
    )
    assert totals["quantity"].sum() == log["chosen"].sum()
    assert totals.groupby("town")["market_size"].first().sum() == log["visit"].nunique()
    fit = fit_shares(totals, "share ~ price", zeros="smooth", **IV)
    assert abs(fit.params["price"] + 0.3) < 3 * fit.std_errors["price"] < 0.1


def test_a_lead_log_is_aggregated_by_agent_day():
    log = pd.DataFrame(
        {
            "agent_id": [1, 1, 1, 2, 2],
            "lead_id": ["a", "a", "b", "a", "b"],
            "viewed_at": pd.to_datetime([f"2022-03-01 1{hour}:00" for hour in range(5)]),
            "posted_at": pd.Timestamp("2022-03-01"),
            "price": [10.0, 10.0, 20.0, 12.0, 20.0],
            "purchased": [0, 1, 0, 0, 0],
        }
    )
    totals = aggregate_log(log, product="lead_id", market="day")
    assert totals[["price", "quantity", "market_size", "share"]].to_numpy().tolist() == [
        [11, 1, 2, 0.5],
        [20, 0, 2, 0],
    ]


def test_zero_shares_are_refused_or_treated_as_stated():
    frame = markets().assign(buyers=5000)
    frame.loc[frame["share"].idxmin(), "share"] = 0
    with pytest.raises(InputError, match="'share' is zero in 1 of 300 rows"):
        fit_shares(frame, MODEL, **IV)
    for zeros, note in (("drop", "were dropped"), ("smooth", "raised by a half")):
        fit = fit_shares(frame, MODEL, zeros=zeros, market_size="buyers", **IV)
        assert note in fit.summary()
        assert fit.params["price"] == pytest.approx(-1, abs=0.06)


@pytest.mark.parametrize(
    ("formula", "settings", "message"),
    [
        ("whole ~ price", {}, "add up to 1 or more in 60 of 60 markets"),
        ("share ~ price + I(2 * product)", {"absorb": "product"}, r"I\(2 \* product\).* absorbed"),
        (MODEL, {"random": ["price"]}, "need as many instruments"),
        (MODEL, {"instruments": ["cost", "quality"]}, r"instruments \['quality'\] are collinear"),
        (MODEL, {"zeros": "smoth"}, "Did you mean 'smooth'"),
    ],
)
def test_unusable_input_is_named(formula, settings, message):
    with pytest.raises(InputError, match=message):
        fit_shares(markets().assign(whole=0.2), formula, **{**IV, **settings})
