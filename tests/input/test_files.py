import csv
import io
import os

import pandas as pd
import pytest

from leadlab.errors import InputError
from leadlab.files import atomic, csv_text, require_not_input, write_together


def test_a_failed_write_leaves_the_old_files_and_no_scratch(tmp_path):
    (tmp_path / "a").write_text("old")
    (tmp_path / "b").mkdir()
    with pytest.raises(ZeroDivisionError), atomic(tmp_path / "a") as scratch:
        scratch.write_text("half" + str(1 / 0))
    with pytest.raises(InputError, match="Cannot write"):
        write_together({tmp_path / "a": "new", tmp_path / "b": "new"})
    assert (tmp_path / "a").read_text() == "old" and sorted(os.listdir(tmp_path)) == ["a", "b"]


def test_text_is_never_a_spreadsheet_formula_and_numbers_are_untouched():
    labels = ["=1+1", "+a", "-a", "@a", " =a", "a\r=b", "plain"]
    table = pd.DataFrame({"=name": pd.Categorical(labels), "value": -1.5})
    header, *rows = csv.reader(io.StringIO(csv_text(table), newline=""))
    assert header == ["'=name", "value"]
    assert rows == [[text, "-1.5"] for text in ["'=1+1", "'+a", "'-a", "'@a", "' =a", "a\r=b", "plain"]]


def test_an_input_is_protected_under_any_name(tmp_path):
    (tmp_path / "log").write_text("data")
    (tmp_path / "link").hardlink_to(tmp_path / "log")
    for output, source in ((tmp_path / "link", tmp_path / "log"), (tmp_path / "out" / "x", tmp_path)):
        with pytest.raises(InputError, match="would change the input"):
            require_not_input([output], [source])
