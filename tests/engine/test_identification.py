import numpy as np
import pytest

from leadlab import fit_choice
from leadlab.errors import IdentificationError
from tests.engine.samples import choices

SOLVERS = [{}, {"random": {"price": "normal"}, "panel": "person"}, {"effects": "item"}, {"absorb": "store"}]


@pytest.fixture(scope="module")
def frame():
    data = choices(400)
    dud = ((data["chosen"] == 0) & (data.index % 50 == 0)).astype(int)
    return data.assign(
        dud=dud,
        masked=dud + data["quality"],
        total=2 * data["price"] - data["quality"],
        shifted=data["price"] + data["income"],
        shelf=data["store"] ** 2,
        region=data["person"] % 3,
        state=data["person"] % 12,
    )


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("dud", "Separation by 'dud'.*minus infinity"),
        ("masked", "'quality', 'masked': separating"),
        ("income", "Constant within every choice set: 'income'"),
        ("total", "'total' is collinear with 'price', 'quality'"),
        ("shifted", "'shifted' is collinear with 'price' within choice sets"),
    ],
)
def test_the_column_at_fault_is_named_under_every_solver(frame, term, message, solver):
    with pytest.raises(IdentificationError, match=message):
        fit_choice(frame, f"chosen ~ price + quality + {term}", situation="visit", **solver)


def test_separation_against_the_outside_option():
    frame = choices(400, outside=True)
    frame["sure"] = frame["chosen"] * (frame["visit"] < 9)
    with pytest.raises(IdentificationError, match=r"Separation by 'sure'.*plus infinity"):
        fit_choice(frame, "chosen ~ price + sure", situation="visit", outside=True)


def test_a_separated_level_is_reported_and_leaves_the_rest_right(frame):
    marked = frame.assign(store=np.where(frame["dud"], 99, frame["store"]))
    fit = fit_choice(marked, "chosen ~ price", situation="visit", absorb="store")
    expected = fit_choice(frame[frame["dud"] == 0], "chosen ~ price + C(store)", situation="visit")
    np.testing.assert_allclose(fit.table.loc["price"][:2], expected.table.loc["price"][:2], rtol=1e-5)
    assert "1 of 6 levels of store are never chosen (first: 99)" in fit.summary()


@pytest.mark.parametrize(
    ("formula", "settings", "message"),
    [
        ("price + shelf", {"absorb": "store"}, "'shelf'.*absorbed"),
        ("price", {"absorb": "person"}, "'person' is constant within every choice set"),
        ("price", {"effects": "person"}, "'person' is constant within every choice set"),
        ("price", {"effects": "shelf", "absorb": "store"}, "'store' absorb the random effects of 'shelf'"),
        ("price", {"cluster": "region"}, "'region' has only 3 clusters"),
        ("price", {"outside": True}, "outside option is never taken"),
    ],
)
def test_effects_and_clusters_that_cannot_work_are_named(frame, formula, settings, message):
    with pytest.raises(IdentificationError, match=message):
        fit_choice(frame, f"chosen ~ {formula}", situation="visit", **settings)


def test_few_clusters_widen_intervals_and_are_noted(frame):
    fit = fit_choice(frame, "chosen ~ price", situation="visit", cluster="state")
    reach = (fit.conf_int()["ci_high"] - fit.params) / fit.std_errors
    assert reach["price"] == pytest.approx(2.200985)
    assert "Few clusters: state has 12" in fit.summary()
