import tomllib
from pathlib import Path

import pandas as pd
import pytest

import leadlab as ll

STUDIES = sorted((Path(__file__).parents[2] / "counterfactuals").glob("*.toml"))


@pytest.mark.parametrize("path", STUDIES, ids=lambda path: path.stem)
def test_a_worked_study_runs(path, tmp_path):
    study = tomllib.loads(path.read_text())
    study["data"]["log"] = str(tmp_path / "views.csv")
    study.setdefault("compare", {})["runs"] = 4
    ll.simulate("cleaning", scale=0.12).to_csv(study["data"]["log"], index=False)
    assert not ll.run_study(study, tmp_path / "out").failures
    table = pd.read_csv(tmp_path / "out" / "counterfactuals.csv")
    assert {each["name"] for each in study.get("scenario", [])} <= set(table["scenario"])
    assert table["value"].notna().all()
    assert ("optimize" in study) == (tmp_path / "out" / "candidates.csv").exists()
