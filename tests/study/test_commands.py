import hashlib
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import leadlab as ll

MODEL = ["--intervention", "2022-03-21", "--covariates", "service_type + total_reviews"]
FEW = ["--runs", "4", "--scenario", "display", "--scenario", "hide"]
QUICK = [*MODEL, *FEW, "--estimator", "no-effects"]
EXAMPLES = Path(__file__).parents[2] / "data_schemas"


def contents(folder, pattern="*"):
    return {path.name: path.read_bytes() for path in Path(folder).glob(pattern) if path.is_file()}


def test_run_gives_the_librarys_tables_and_a_study_that_reproduces_them(leadlab, tmp_path, monkeypatch):
    printed = leadlab("run", "views.csv", "--out", "out", *MODEL, *FEW, "--seed", 3)
    assert "observed_competition" in printed and "congestion" in printed
    assert sorted(os.listdir("out")) == [
        "counterfactuals.csv",
        "differences.csv",
        "estimates.csv",
        "report.html",
        "study.toml",
    ]
    fit = ll.fit_market("views.csv", MODEL[3], MODEL[1], seed=3)
    estimates = pd.read_csv("out/estimates.csv")
    assert list(estimates) == ["market", "estimator", "term", "estimate", "std_error", "ci_low", "ci_high"]
    assert set(estimates["estimator"]) == {"integrated"} and list(estimates["term"]) == list(fit.params.index)
    np.testing.assert_allclose(estimates["estimate"], fit.params, rtol=1e-9)
    expected = ll.compare(fit, ["display", "hide"], runs=4, seed=3).table
    pd.testing.assert_frame_equal(pd.read_csv("out/counterfactuals.csv"), expected, check_dtype=False)

    digest = hashlib.sha256(Path("views.csv").read_bytes()).hexdigest()
    study = tomllib.loads(Path("out/study.toml").read_text("utf-8"))
    assert (study["seed"], study["provenance"]["data_sha256"]) == (3, digest)
    assert digest in Path("out/report.html").read_text("utf-8")
    monkeypatch.chdir("out")
    leadlab("run", "study.toml", "--out", "../again")
    assert contents(tmp_path / "again") == contents(tmp_path / "out")


def test_separate_commands_equal_run(leadlab):
    leadlab("run", "views.csv", "--out", "whole", *MODEL, *FEW)
    leadlab("fit", "views.csv", "--out", "fit.leadlab", *MODEL)
    os.remove("views.csv")
    leadlab("counterfactual", "fit.leadlab", "--out", "parts", *FEW)
    leadlab("run", "parts/study.toml", "--out", "parts")
    assert contents("parts", "*.csv") == contents("whole", "*.csv")
    leadlab("report", "fit.leadlab", "--out", "page.html", *FEW)
    assert Path("page.html").read_bytes() == Path("parts/report.html").read_bytes()
    assert "already fixes `covariates`" in leadlab(
        "run", "fit.leadlab", "--out", "x", "--covariates", "a", status=1
    )


def test_the_thesis_estimator_comes_with_its_bias(leadlab):
    printed = leadlab("run", "views.csv", "--out", "out", *MODEL, *FEW, "--estimator", "thesis")
    assert "Bias" in printed and set(pd.read_csv("out/recovery.csv")["estimator"]) == {"thesis"}
    assert set(pd.read_csv("out/estimates.csv")["estimator"]) == {"thesis"}
    leadlab("run", "views.csv", "--out", "out", *QUICK, "--control-function")
    assert set(pd.read_csv("out/estimates.csv")["estimator"]) == {"no-effects", "no-effects+control-function"}
    assert not os.path.exists("out/recovery.csv")


def test_search_and_validation_are_reproduced_from_their_study_file(leadlab):
    goal = ["--minimize", "congestion", "--at-least", "revenue=0.1", "--vary", "cap=[1, 3]"]
    sizes = ["--set", "validate={replicates=2, bootstrap=2, estimators=['no-effects']}"]
    leadlab("optimize", "views.csv", "--out", "out", *QUICK, *goal, *sizes, "--by", "service_type")
    winner = pd.read_csv("out/winner.csv").set_index("metric")
    assert winner.loc["congestion", ["scenario", "relative"]].tolist() == ["display, cap=1", -1]
    assert {"segments.csv", "candidates.csv", "recovery.csv", "bootstrap.csv"} <= set(contents("out"))
    leadlab("validate", "out/study.toml", "--out", "again")
    assert contents("again") == contents("out")


def test_a_failed_market_keeps_the_others_and_names_stay_text(leadlab, two_markets, views):
    odd = "=1+1 <script>x</script> ../[/red]\x1b[2J"
    log = pd.concat([two_markets.replace({"market": {"south": odd}}), views[:200].assign(market="tiny")])
    log.to_parquet("log.parquet")
    printed = leadlab("run", "log.parquet", "--out", "out", *QUICK)
    assert "1 of 3 markets failed" in printed and "[/red]" in printed and "\x1b" not in printed
    assert pd.read_csv("out/failures.csv")["market"].tolist() == ["tiny"]
    assert set(pd.read_csv("out/estimates.csv")["market"]) == {"north", f"'{odd}"}
    assert "<script>x" not in Path("out/report.html").read_text("utf-8")


def test_markets_share_one_closing_model_whether_partitioned_or_not(leadlab, two_markets):
    two_markets.to_parquet("flat.parquet")
    two_markets.to_parquet("folder", partition_cols=["market"])
    for source in ("flat.parquet", "folder"):
        leadlab("run", source, "--out", f"out-{source}", *QUICK)
    assert contents("out-folder", "*.csv") == contents("out-flat.parquet", "*.csv")
    fits = ll.fit_market(two_markets, MODEL[3], MODEL[1], estimator="no-effects")
    expected = ll.compare(fits, ["display", "hide"], runs=4).table
    assert "closed_deals" in set(expected["metric"])
    pd.testing.assert_frame_equal(pd.read_csv("out-folder/counterfactuals.csv"), expected, check_dtype=False)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--scenario", "hid"], "Did you mean 'hide'"),
        (["--scenario", "display, cap=-1"], "cap"),
        (["--scenario", "display, show_where={regoin=[1]}"], "regoin"),
        (["--covariates", "total_reveiws"], "Did you mean 'total_reviews'"),
        (["--covariates", "print(1)"], "print"),
        (["--estimator", "thesys"], "Did you mean 'thesis'"),
        (["--set", "model.weekday=false"], "Did you mean 'weekdays'"),
        (["--set", "data.columns=3"], "columns"),
        (["--intervention", "2023-01-01"], "outside the log"),
        (["--market", "al"], "Did you mean 'all'"),
        (["--runs", "1000000000"], "limit on runs"),
        (["--seed", "-1"], "seed"),
    ],
)
def test_a_refusal_names_the_cause_and_writes_nothing(leadlab, flags, words):
    assert words in leadlab("run", "views.csv", "--out", "out", *flags, status=1)
    assert os.listdir() == ["views.csv"]


def test_mistyped_commands_and_flags_get_the_nearest(leadlab):
    assert "Did you mean 'check'" in leadlab("chek", status=2)
    assert "Did you mean --covariates" in leadlab("check", "views.csv", "--covariate", "a", status=2)


def test_the_users_files_are_never_overwritten(leadlab):
    leadlab("init", "views.csv")
    os.mkdir("data")
    os.link("views.csv", "data/estimates.csv")
    before = contents(".")
    assert "would be lost" in leadlab("run", "study.toml", "--out", ".", status=1)
    assert "would be lost" in leadlab("init", "views.csv", status=1)
    assert "would change the input" in leadlab("run", "views.csv", "--out", "data", status=1)
    assert "would change the input" in leadlab("fit", "views.csv", "--out", "views.csv", status=1)
    assert contents(".") == before


def test_init_leads_from_an_export_to_a_clean_check(leadlab, views):
    views.rename(columns={"agent_id": "agent", "origin": "a\nseed = 9"}).to_csv("views.csv", index=False)
    leadlab("init", "views.csv")
    assert "no column `agent_id`" in leadlab("check", "study.toml", status=1)
    text = Path("study.toml").read_text("utf-8")
    Path("study.toml").write_text(text.replace("# columns.agent_id", "columns.agent_id"), "utf-8")
    assert "No problems found" in leadlab("check", "study.toml")


def test_check_lists_every_problem_and_describes_the_log(leadlab, views):
    broken = views.copy()
    broken.loc[6, "price"] = np.nan
    pd.concat([broken, broken[-1:]]).to_csv("views.csv", index=False)
    printed = leadlab("check", "views.csv", "--intervention", "2021-01-01", status=1)
    for words in ("(row 7)", "duplicate", "outside the log", "3 problems", f"{len(views) + 1:,} views"):
        assert words in printed


def test_the_example_formats_are_one_log(leadlab):
    from leadlab.study.sources import checked_log
    from tests.input.exports import assert_same_market

    markets = []
    for path in sorted(EXAMPLES.glob("*/study.toml")):
        assert "No problems found" in leadlab("check", path)
        markets.append(checked_log(ll.read_study(path)).market(intervention="2022-03-21"))
        assert_same_market(markets[-1], markets[0])
        np.testing.assert_array_equal(markets[-1].rows["hired"], markets[0].rows["hired"])
    assert len(markets) == 3


@pytest.mark.parametrize("name", ["log.csv.gz", "log.parquet"])
def test_simulate_writes_the_librarys_log(leadlab, name):
    leadlab(
        "simulate", "--preset", "plumbing", "--scale", 0.05, "--seed", 4, "--switch", "budgets", "--out", name
    )
    expected = ll.simulate("plumbing", 0.05, 4, budgets=True)
    pd.testing.assert_frame_equal(ll.read_log(name).frame, ll.read_log(expected).frame, check_dtype=False)


def test_help_imports_nothing_heavy():
    ran = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "leadlab", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert "counterfactual" in ran.stdout and "argparse" in imported
    assert imported.isdisjoint({"numpy", "pandas", "numba", "rich"})
