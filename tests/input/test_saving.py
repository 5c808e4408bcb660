import io
import json
import zipfile
from dataclasses import replace
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import leadlab as ll
from leadlab.errors import InputError
from leadlab.estimation.results.estimates import HypothesisTest
from leadlab.estimation.saving import save
from tests.input.exports import assert_same_market, small_log


def rewritten(path, member, change):
    with zipfile.ZipFile(path) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    contents[member] = change(contents[member])
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in contents.items():
            archive.writestr(name, content)


def test_frames_keep_their_values_and_types(tmp_path):
    times = pd.date_range("2022-03-13", periods=3, freq="90min")
    frame = pd.DataFrame(
        {
            "real": [np.nan, np.inf, 0.1],
            "long": pd.array([10**18 + 1, None, 3], "Int64"),
            "flag": pd.array([True, None, False], "boolean"),
            "text": ["é", "=1", "x\n"],
            "mixed": [1, date(2022, 3, 1), Decimal("1.50")],
            "label": pd.Categorical(["b", None, "a"], ["b", "a"], ordered=True),
            "band": pd.cut([1, 2, 3], 2),
            "naive": times,
            "zoned": times.tz_localize("UTC").tz_convert("America/New_York"),
        },
        pd.MultiIndex.from_tuples([("a", 1), ("a", 1), ("b", 2)], names=["market", None]),
    )
    plain = {("k", 1): [None, -np.inf, (True, "kind")], "kind": frame["zoned"].iloc[2]}
    save((frame, frame["text"], plain), tmp_path / "saved")
    loaded = ll.load(tmp_path / "saved")
    pd.testing.assert_frame_equal(loaded[0], frame)
    pd.testing.assert_series_equal(loaded[1], frame["text"])
    assert loaded[2] == plain


def test_a_choice_fit_predicts_the_same_after_loading(tmp_path):
    data = small_log().reset_index()
    fit = ll.fit_choice(data, "purchased ~ log(price) + service_type", situation="index", outside=True)
    fit.save(tmp_path / "fit.leadlab")
    loaded = ll.load(tmp_path / "fit.leadlab")
    assert loaded.summary() == fit.summary()
    pd.testing.assert_series_equal(loaded.predict(data[:9]), fit.predict(data[:9]))


def test_a_market_is_checked_on_loading(tmp_path):
    market = ll.read_log(small_log(), timezone="Europe/Lisbon").market(intervention="2022-03-10")
    save(market, tmp_path / "market")
    assert_same_market(ll.load(tmp_path / "market"), market)
    assert ll.load(tmp_path / "market").interventions == market.interventions
    save(replace(market, lead=market.lead + 10**6), tmp_path / "market")
    with pytest.raises(InputError, match="damaged"):
        ll.load(tmp_path / "market")


def test_a_field_added_later_takes_its_default(tmp_path):
    save(HypothesisTest("a = 0", 1.0, 1, 0.3, "a note"), tmp_path / "saved")
    rewritten(tmp_path / "saved", "value.json", lambda text: text.replace(b'"note"', b'"dropped_since"'))
    assert ll.load(tmp_path / "saved") == HypothesisTest("a = 0", 1.0, 1, 0.3)


@pytest.mark.parametrize(
    ("module", "name"),
    [("pathlib", "Path"), ("leadlab.__main__", "main"), ("leadlab.estimation.saving", "save")],
)
def test_only_leadlabs_results_are_built(tmp_path, module, name):
    save(None, tmp_path / "saved")
    record = {"kind": "record", "module": module, "name": name, "fields": {}}
    rewritten(tmp_path / "saved", "value.json", lambda _: json.dumps(record))
    with pytest.raises(InputError, match="no result of leadlab"):
        ll.load(tmp_path / "saved")


def test_pickled_arrays_newer_formats_and_cut_files_are_refused(tmp_path):
    path, pickled = tmp_path / "saved", io.BytesIO()
    np.save(pickled, np.array([{}], object))
    save(np.ones(3), path)
    rewritten(path, "arrays/0.npy", lambda _: pickled.getvalue())
    with pytest.raises(InputError, match="allow_pickle"):
        ll.load(path)
    rewritten(path, "header.json", lambda text: text.replace(b'"version": 1', b'"version": 99'))
    with pytest.raises(InputError, match="Upgrade"):
        ll.load(path)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match="damaged"):
        ll.load(path)
