import runpy
import sys
from pathlib import Path

import pandas as pd
import pytest

import leadlab as ll
from reports.make_example import example

SCRIPTS = Path(__file__).parents[2] / "estimation"


@pytest.fixture
def run(monkeypatch):
    def script(name, *arguments):
        monkeypatch.syspath_prepend(SCRIPTS)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(SCRIPTS / name), run_name="__main__")

    return script


def test_one_command_writes_every_table_and_figure(run, tmp_path, capsys):
    log = pd.concat([ll.simulate(name, scale=0.1).assign(market=name) for name in ("cleaning", "plumbing")])
    log.rename(columns={"agent_id": "pro"}).to_csv(tmp_path / "log.csv", index=False)
    options = ["--intervention", "2022-03-21", "--covariates", "total_reviews", "--column", "agent_id=pro"]
    run("chapter.py", tmp_path / "log.csv", *options, "--runs", 3, "--out", tmp_path / "out")
    assert "Left out" not in capsys.readouterr().err
    written = {path.name for path in (tmp_path / "out").iterdir()}
    assert {f"table_1_{k}.{suffix}" for k in range(1, 10) for suffix in ("tex", "md", "csv")} <= written
    assert {f"figure_1_{k}.pdf" for k in ("1a", "1b", "2a", "2b")} | {"chapter.html"} <= written
    rates = pd.read_csv(tmp_path / "out" / "table_1_2.csv")
    assert (
        rates.groupby("market")["purchases"].sum().to_dict()
        == log.groupby("market")["purchased"].sum().to_dict()
    )


def test_a_table_that_the_log_cannot_give_says_why(run, simulated, tmp_path, capsys):
    simulated.log.drop(columns="hired").to_csv(tmp_path / "log.csv", index=False)
    run("chapter.py", tmp_path / "log.csv", "--estimator", "thesis", "--runs", 2, "--out", tmp_path / "out")
    assert "Left out table_1_8: The log has no `hired` column." in capsys.readouterr().err
    assert "hired" in (tmp_path / "out" / "table_1_9.md").read_text(encoding="utf-8")
    assert set(pd.read_csv(tmp_path / "out" / "table_1_3_bias.csv")["estimator"]) == {"thesis"}
    with pytest.raises(SystemExit, match="Did you mean 'origin'"):
        run("chapter.py", tmp_path / "log.csv", "--length-column", "orign", "--out", tmp_path / "out")


def test_presets_are_set_beside_the_thesis(run, capsys):
    run("presets.py", "--scale", 0.15, "--runs", 2)
    row = next(line for line in capsys.readouterr().out.splitlines() if "P before" in line)
    published, simulated = (float(cell) for cell in row.split("|")[2:4])
    assert published == 0.0224
    assert simulated == pytest.approx(published, rel=0.3)


def test_the_example_holds_every_section():
    html = example(quick=True)
    for text in ("Simulated data", "<h2>Frontier", "Closed deals", "recover a known truth", "held out"):
        assert text in html
