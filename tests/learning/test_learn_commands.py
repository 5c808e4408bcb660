import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from leadlab import learning
from leadlab.cli import main
from leadlab.learning.curves.tables import curve_columns

COSTS = 'costs data.csv --situation day --features "price + distance_km + job_value" --out out'
POLICY = (
    "policy data.csv --context weekly_views,weekly_purchases --action offer --reward profit "
    '--ranking "none < discount" --budget 8,0 --out out'
)


@pytest.fixture
def learn(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(command, status=0):
        assert (main(["learn", *shlex.split(command)]) or 0) == status
        printed = capsys.readouterr()
        return printed.out + printed.err

    return run


@pytest.mark.parametrize("kind", ["costs", "curves", "deconvolve", "policy"])
def test_each_example_prints_a_command_that_works(kind, learn, tmp_path):
    learn(learn(f"example {kind} --out data.csv").split("leadlab learn ")[1])
    assert "<svg" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_costs_from_a_shuffled_european_export(learn):
    table = learning.dispatch_choices().sample(frac=1, random_state=0).rename(columns=str.title)
    table.to_csv("data.csv", sep=";", decimal=",", index=False)
    assert "One cost explains all 300" in learn(COSTS + " --dislikes price --likes job_value")
    cost = pd.read_csv("out/costs.csv")["cost"]
    np.testing.assert_allclose(cost / cost[0], [1, 2, -0.05], rtol=0.05)


def test_conflicting_choices_are_named_and_stay_text(learn, tmp_path):
    table = learning.dispatch_choices().astype({"day": str})
    table.loc[:4, "day"] = "<b>one"
    table.loc[:4, "chosen"] = (table["price"][:5] == table["price"][:5].max()).astype(int)
    table.to_csv("data.csv", index=False)
    assert "day <b>one" in learn(COSTS)
    choices = pd.read_csv("out/choices.csv", index_col="choice")
    assert choices["slack"].idxmax() == "day <b>one"
    assert choices.loc["day <b>one", "conflict"]
    assert "<b>one" not in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_a_lead_log_works_directly(learn):
    table = learning.dispatch_choices()
    viewed = pd.Timestamp("2024-03-01 09:00") + pd.to_timedelta(table["day"] // 10, "D")
    log = table.assign(agent_id=table["day"] % 10, lead_id=table.index, viewed_at=viewed, posted_at=viewed)
    log.to_csv("data.csv", index=False)
    learn('costs data.csv --column purchased=chosen --features "price + distance_km + job_value" --out out')
    expected = learning.ChoiceTable.from_table(
        table, "price + distance_km + job_value", situation="day"
    ).fit()
    np.testing.assert_allclose(pd.read_csv("out/costs.csv")["cost"], expected.cost)


def test_several_choices_in_a_menu_each_beat_the_rest():
    table = pd.DataFrame(
        {"menu": list("aabaabc"), "x": [1, 2, 9, 4, 8, 5, 0], "chosen": [1, 1, 0, 0, 0, 1, 0]}
    )
    choices = learning.ChoiceTable.from_table(table, "x", situation="menu")
    assert choices._comparisons.differences.ravel().tolist() == [3, 7, 2, 6, 4]
    assert choices.notes == ("Menus left out because nothing or everything in them was chosen: 1.",)


def test_curves_predict_new_rows_by_column_name(learn):
    data = learning.activity_curves(400)
    table = pd.DataFrame(data.X, columns=[f"day_{day:g}" for day in data.grid])
    table = table.assign(id=[f"{at:04}" for at in range(400)], bought=np.where(data.y, "bought", "left"))
    table[:300].to_csv("data.csv", index=False)
    table[300:].drop(columns="bought").iloc[:, ::-1].to_csv("new.csv", index=False)
    learn("curves data.csv --curve day_ --target bought --predict new.csv --keep id --out out")
    found = pd.read_csv("out/predictions.csv", dtype={"id": str})
    model = learning.SGDSIP("logistic", grid=data.grid).fit(data.X[:300], table["bought"][:300])
    np.testing.assert_allclose(found["probability_of_left"], model.predict_proba(data.X[300:])[:, 1])
    assert found["id"][0] == "0300"


@pytest.mark.parametrize(
    ("header", "selection", "names", "grid"),
    [
        (["y", "d1", "d10", "d2"], "d", ["d1", "d2", "d10"], [1, 2, 10]),
        (["day-1", "day-2", "y"], "Day", ["day-1", "day-2"], [1, 2]),
        (["id", "-0.5", "2.5"], "-0.5:2.5", ["-0.5", "2.5"], [-0.5, 2.5]),
        (["2024-01-31", "2024-02-01"], "2024", ["2024-01-31", "2024-02-01"], [1, 2]),
        (["mon", "tue", "y"], "mon:tue", ["mon", "tue"], [1, 2]),
    ],
)
def test_curve_columns(header, selection, names, grid):
    found = curve_columns(header, selection)
    assert (found[0], found[1].tolist()) == (names, grid)


def test_policy_is_fitted_saved_and_applied(learn):
    trial, truth = learning.discount_trial()
    trial.to_csv("data.csv", index=False)
    assert "randomised" not in learn(POLICY)
    learn("assign out/policy.json data.csv --keep agent_id --out offers.csv")
    types = trial[["weekly_views", "weekly_purchases"]].to_numpy()
    ideal = np.array(["none", "discount"])[learning.StrategyAware(truth, [0, 1], [8, 0]).assign(types)]
    assert (pd.read_csv("offers.csv")["assigned_action"] == ideal).mean() > 0.97
    naive = pd.read_csv("out/rules.csv").iloc[1]
    lost = learning.play(learning.ShiftedBoundaries(truth, [0, 1]), truth, types, [8, 0]).regret.mean()
    assert naive["ci_low"] < -lost < naive["ci_high"]


def test_a_targeted_period_is_called_out(learn):
    trial = learning.discount_trial()[0]
    trial.assign(offer=np.where(trial["weekly_views"] > 20, "discount", "none")).to_csv(
        "data.csv", index=False
    )
    assert "does not look randomised" in learn(POLICY)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("profit", None, "missing or infinite"),
        ("profit", "much", "row 3"),
        ("offer", "gift", "not ranked"),
    ],
)
def test_bad_rows_are_named_and_nothing_is_written(column, value, message, learn, tmp_path):
    trial = learning.discount_trial(50)[0].astype(object)
    trial.loc[2, column] = value
    trial.to_csv("data.csv", index=False)
    assert message in learn(POLICY, status=1)
    assert not (tmp_path / "out").exists()


def test_a_row_of_totals_is_refused(learn):
    table = pd.DataFrame(learning.activity_curves(30).X).add_prefix("day_").assign(y=range(30))
    pd.concat([table, table.sum().to_frame().T]).to_csv("data.csv", index=False)
    assert "Row 31 is the total" in learn("curves data.csv --curve day_ --target y --out out", status=1)


def test_a_blur_is_undone(learn):
    at = np.linspace(-6, 6, 400)
    blurred = learning.GaussianBlur(np.hypot(0.6, 0.8))(at) + np.random.default_rng(0).normal(0, 0.002, 400)
    pd.DataFrame({"at": at, "y": blurred}).to_csv("data.csv", index=False)
    command = "deconvolve data.csv --at at --target y --kernel gaussian --width 0.6 --out out"
    assert "wider than the blur" in learn(command + " --points 10", status=1)
    learn(command)
    found = pd.read_csv("out/function.csv")
    np.testing.assert_allclose(found["effect"], learning.GaussianBlur(0.8)(found["position"]), atol=0.02)


def test_the_input_is_never_overwritten(learn, tmp_path):
    learn("example costs --out costs.csv")
    before = (tmp_path / "costs.csv").read_bytes()
    assert "would change the input" in learn(
        "costs costs.csv --situation day --features price --out .", status=1
    )
    assert (tmp_path / "costs.csv").read_bytes() == before


def test_one_learner_does_not_import_the_others_libraries():
    code = (
        "import sys; from leadlab.learning import ProjectedCones, RobustLearner;"
        "print(*{'numba', 'pandas', 'sklearn', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
    assert all(hasattr(learning, name) for name in learning.__all__)
