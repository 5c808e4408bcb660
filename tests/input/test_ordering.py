import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leadlab.data_schemas import gathering, ordering

spans = st.lists(st.sampled_from([1, 3, 500, 2**31, 2**50, 2**63]), min_size=1, max_size=4)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(spans, st.sampled_from([0, 1, 700, 60_000]), st.booleans())
def test_the_order_by_several_keys_is_numpys(spans, rows, last_sorted):
    rng = np.random.default_rng(rows)
    keys = [rng.choice(rng.integers(-span, span, 40) + rng.integers(2, size=40), rows) for span in spans]
    keys[-1] = np.sort(keys[-1]) if last_sorted else keys[-1]
    np.testing.assert_array_equal(ordering.order_by(*keys), np.lexsort(keys[::-1]))
    shared = pd.DataFrame(dict(enumerate(keys))).duplicated(keep=False)
    np.testing.assert_array_equal(np.sort(ordering.repeated_rows(*keys)), np.flatnonzero(shared))


def test_keys_that_differ_only_in_their_last_bits_are_told_apart():
    key = np.array([2**62 + 3, -(2**62), 2**62 + 1, 2**62 + 2, -(2**62) + 1])
    np.testing.assert_array_equal(ordering.order_by(key), [1, 4, 2, 3, 0])


@pytest.mark.parametrize(
    "values",
    [
        pd.Series([5, 3, 5, 4]),
        pd.Series(np.array([127, -128] * 200, np.int8)),
        pd.Series([2**62, -(2**62), 7]),
        pd.Series([3, None, 3], dtype="Int64"),
        pd.Series(["b", None, "a", "b"], dtype=pd.CategoricalDtype(["b", "unused", "a"])),
        pd.Series(["b", None, "a"]),
    ],
)
def test_codes_lead_back_to_the_values(values):
    codes, distinct = gathering.factorized(values)
    assert distinct.is_unique and len(distinct) == values.nunique() and distinct.dtype == values.dtype
    np.testing.assert_array_equal(codes < 0, values.isna())
    assert list(distinct[codes[codes >= 0]]) == list(values.dropna())


def test_taken_rows_keep_their_types():
    frame = pd.DataFrame(
        {
            "number": [1.5, 2.5, 3.5],
            "mixed": ["a", 1, None],
            "text": pd.Series(["a", "b", "c"], dtype=object),
            "label": pd.Categorical(["x", "y", "x"]),
            "zoned": pd.date_range("2022-03-01", periods=3, tz="America/Sao_Paulo"),
        }
    )
    rows = np.array([2, 0, 2])
    pd.testing.assert_frame_equal(gathering.taken_rows(frame, rows), frame.take(rows).reset_index(drop=True))
