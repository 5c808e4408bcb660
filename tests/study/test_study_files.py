import tomllib
from dataclasses import fields

import pytest

import leadlab as ll
from leadlab.errors import InputError
from leadlab.estimation.marketplace import MarketSettings
from leadlab.study.definition import KEYS, study_from
from leadlab.study.study_file import study_text

FULL = """
seed = 7
[data]
log = "views.csv"
lifetime = 72
text = ["postcode"]
columns = { price = "a \\"b\\"\\n\\u001b\\u007f é", "leads.lead_id" = "id" }
[model]
intervention = [2022-03-21, 2022-03-28T12:30:00]
random = { price = "normal" }
price_rule = { per_sale = 0.1 }
history = { "credits left" = { rule = "credits" } }
[[scenario]]
name = "partial"
signal = []
show_where = { region = ["a"], reviews = { min = 2 } }
[[scenario]]
disclosure = "hide"
weight = 0.5
lifetime = 60
[optimize]
[validate]
bootstrap = 20
"""


def test_a_resolved_study_reads_back_as_itself(tmp_path):
    (tmp_path / "study.toml").write_text("\ufeff" + FULL, "utf-8")
    study = ll.read_study(tmp_path / "study.toml")
    assert study.tables == {"views": tmp_path / "views.csv"}
    again = study_from(tomllib.loads(study_text(study.document(), "heading")))
    assert again.document() == study.document()
    assert (again.settings, again.scenarios, again.reading) == (
        study.settings,
        study.scenarios,
        study.reading,
    )


def test_every_setting_of_the_model_is_shown_in_a_study_file():
    text = study_text(study_from({"data": {"log": "views.csv"}}).document(), "heading")
    for name in [each.name for each in fields(MarketSettings)]:
        assert f"{name} = " in text


@pytest.mark.parametrize("value", [-1, 1.5, "x", True, [[]], {"a": {"b": []}}, float("nan")], ids=repr)
def test_a_value_of_any_type_is_taken_or_refused_in_words(value):
    places = [(section, key) for section, keys in KEYS.items() for key in keys]
    places += [("optimize", key) for key in ("maximize", "at_least", "family", "runs")]
    places += [("validate", key) for key in ("replicates", "estimators", "bootstrap")]
    documents = [{section: {key: value}} for section, key in places]
    documents += [
        {name: value} for name in ("seed", "scenario", "model", "optimize", "validate", "provenance")
    ]
    for document in documents:
        try:
            study = study_from(document | {"data": {"log": "views.csv"} | document.get("data", {})})
        except InputError as error:
            assert str(error).endswith(".")
        else:
            assert tomllib.loads(study_text(study.document(), "heading"))


@pytest.mark.parametrize(
    ("text", "words"), [("[modle]", "Did you mean 'model'"), ("a = b", "TOML"), ("", "no data")]
)
def test_a_broken_study_file_is_explained(tmp_path, text, words):
    (tmp_path / "study.toml").write_text(text)
    with pytest.raises(InputError, match=words):
        ll.read_study(tmp_path / "study.toml")


def test_decomposed_accents_name_the_same_columns_but_not_another_file():
    name = "cate\u0301gorie"
    study = study_from({"data": {"log": name}, "model": {"covariates": name, "markets": [name]}})
    assert study.settings.covariates == study.markets[0] == "cat\u00e9gorie"
    assert study.tables["views"].name == name
