import tracemalloc

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_info

from leadlab import fit_choice
from leadlab.errors import InputError
from tests.engine.samples import choices, choose

MODEL = "chosen ~ price + quality"
SPELLINGS = {
    "gaps above 10^8": lambda ids: ids * 10**9,
    "leading zeros": lambda ids: ids.map("{:06d}".format),
    "objects": lambda ids: ids.astype(object),
    "strings": lambda ids: ids.astype("string"),
    "prefixed": lambda ids: "id" + ids.astype(str),
    "floats": lambda ids: ids.astype(float),
    "categories": lambda ids: pd.Categorical(ids, categories=[10**6, *ids.unique()[::-1]]),
}
TASTES = {"situation": "visit", "random": {"price": "normal"}, "panel": "person", "draws": 30}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_draws_follow_ids_whatever_their_spelling_and_the_row_order(spelling):
    frame = choices(300, taste=0.7)
    spell = SPELLINGS[spelling]
    other = frame.assign(visit=spell(frame["visit"]), person=spell(frame["person"])).sample(
        frac=1, random_state=0
    )
    expected, fit = fit_choice(frame, MODEL, **TASTES), fit_choice(other, MODEL, **TASTES)
    np.testing.assert_allclose(fit.table, expected.table, rtol=1e-6)
    np.testing.assert_allclose(fit.fitted.sort_index(), expected.fitted, rtol=1e-6)


def test_rows_without_ids_get_the_same_draws_in_any_order():
    frame = choices(200, outside=True, effect=0.8)
    fits = [
        fit_choice(each, MODEL, outside=True, effects=["item", "person"])
        for each in (frame, frame.sample(frac=1, random_state=0))
    ]
    np.testing.assert_array_equal(fits[0].params, fits[1].params)


def test_memory_follows_the_rows_of_ragged_sets():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"visit": np.r_[np.repeat(np.arange(1000), 8), np.full(3000, 1000), 1001]})
    frame["price"] = rng.normal(size=6000)[rng.integers(6000, size=len(frame))]
    frame = choose(frame, -frame["price"], rng, outside=False)
    fit_choice(frame, "chosen ~ price", situation="visit")
    tracemalloc.start()
    fit = fit_choice(frame, "chosen ~ price", situation="visit", cluster="visit")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300 * len(frame)
    assert abs(fit.params["price"] + 1) < 3 * fit.std_errors["price"]
    assert fit.fitted.iloc[-1] == 1


def test_sets_may_be_named_by_several_columns():
    frame = choices().assign(task=lambda f: f["visit"] % 6)
    fit = fit_choice(frame, MODEL, situation=["person", "task"])
    np.testing.assert_allclose(fit.params, fit_choice(frame, MODEL, situation="visit").params)
    with pytest.raises(InputError, match=r"6 of 6 choice sets .* several chosen rows"):
        fit_choice(frame, MODEL, situation="task")


def test_a_chooser_trait_by_category_loses_its_reference_level():
    fit = fit_choice(choices(), "chosen ~ brand + income:brand", situation="visit")
    assert list(fit.params.index) == [
        "brand[T.best]",
        "brand[T.cheap]",
        "income:brand[T.best]",
        "income:brand[T.cheap]",
    ]


def test_sets_of_zero_weight_are_left_out_and_counted():
    frame = choices().assign(w=lambda f: (f["visit"] >= 100).astype(int))
    fit = fit_choice(frame, MODEL, situation="visit", weights="w", cluster="person")
    expected = fit_choice(frame[frame["w"] > 0], MODEL, situation="visit", cluster="person")
    np.testing.assert_allclose(fit.table, expected.table)
    assert "100 choice sets have a weight of zero" in fit.summary()


@pytest.mark.parametrize("column", ["chosen", "price", "brand", "visit", "w", "person", "store", "cost"])
def test_a_missing_value_is_named(column):
    frame = choices(100)
    frame[column] = frame[column].where(frame.index != 17)
    settings = {
        "weights": "w",
        "cluster": "person",
        "absorb": "store",
        "endogenous": "price",
        "instruments": "cost",
    }
    with pytest.raises(InputError, match=rf"'{column}' is missing.* in 1 of .* \(first: 17\)"):
        fit_choice(frame, "chosen ~ price + brand", situation="visit", **settings)


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (
            lambda f: f.assign(chosen=f["chosen"] * (f["visit"] != 7)),
            {},
            r"1 of 100 .*first: 7\) have no chosen",
        ),
        (lambda f: f.assign(chosen=f["chosen"] * 2), {}, "neither 0 nor 1"),
        (lambda f: f.assign(price=np.inf), {}, "'price' is missing or infinite"),
        (lambda f: f.iloc[:0], {}, "no rows"),
        (lambda f: f.assign(w=-1), {"weights": "w"}, "negative"),
        (lambda f: f, {"weights": "item"}, "'item' changes within"),
        (lambda f: f, {"panel": "item", "random": {"price": "normal"}}, "'item' changes within"),
        (lambda f: f, {"random": {"prize": "normal"}}, "Did you mean 'price'"),
        (lambda f: f, {"random": {"price": "norml"}}, "Did you mean 'normal'"),
        (
            lambda f: f,
            {"random": {"price": "normal"}, "effects": "item", "weights": "w"},
            "unless there is a panel",
        ),
        (lambda f: f, {"situation": None}, "situation="),
        (lambda f: f, {"endogenous": "price"}, "needs instruments"),
        (lambda f: f, {"effects": "item", "absorb": "item"}, "both effects= and absorb="),
        (lambda f: f, {"effects": "item", "cluster": "person"}, "cannot be clustered by 'person'"),
    ],
)
def test_bad_input_is_refused_with_its_cause(change, settings, message):
    with pytest.raises(InputError, match=message):
        fit_choice(change(choices(100)), MODEL, **{"situation": "visit", **settings})


def test_the_caller_s_frame_random_state_and_threads_are_left_alone():
    frame = choices(200, taste=0.7).rename(columns={"quality": "a b", "tax": "a-b"})
    before, state = frame.copy(), str(np.random.get_state())  # noqa: NPY002
    settings = {"endogenous": "price", "instruments": "cost", **TASTES}
    fit = fit_choice(frame, "chosen ~ price + I(`a b` + `a-b` * `a b`)", **settings)
    threads = threadpool_info()
    fit_choice(frame, "chosen ~ price", **settings)
    pd.testing.assert_frame_equal(frame, before)
    assert (str(np.random.get_state()), threadpool_info()) == (state, threads)  # noqa: NPY002
    frame.loc[:, "price"] = 0.0
    pd.testing.assert_series_equal(fit.data["price"], before["price"])
