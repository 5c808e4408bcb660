import os
import subprocess
import sys
from pathlib import Path

import pytest

from leadlab.errors import ConvergenceError
from leadlab.study import analysis
from tests.study.test_commands import FEW, MODEL, QUICK, contents

# Ends the process as a kill does, with no clean-up, when the second market's comparison starts.
KILLED = """
import os, sys
from leadlab.cli import main
from leadlab.study import analysis
compare = analysis.compare
analysis.compare = lambda fit, *rest: os._exit(9) if fit.market.name == "south" else compare(fit, *rest)
main(sys.argv[1:])
"""


def failing(*arguments, **keywords):
    raise ConvergenceError("This step was not to run.")


def test_a_killed_run_resumes_to_identical_outputs(leadlab, two_markets, monkeypatch):
    two_markets.to_parquet("log.parquet")
    command = ["run", "log.parquet", *MODEL, *FEW, "--out"]
    leadlab(*command, "whole")
    assert (
        subprocess.run([sys.executable, "-c", KILLED, *command, "out"], capture_output=True).returncode == 9
    )
    assert not contents("out")
    monkeypatch.setattr(analysis, "fit_arrays", failing)
    leadlab(*command, "out")
    assert contents("out") == contents("whole") and sorted(os.listdir("out")) == sorted(os.listdir("whole"))


@pytest.mark.parametrize("change", ["seed", "data", "damage"])
def test_a_failed_run_leaves_outputs_whole_and_no_stale_stage_is_used(leadlab, views, monkeypatch, change):
    command = ["run", "views.csv", "--out", "out", *QUICK]
    leadlab(*command)
    before = contents("out")
    with monkeypatch.context() as patch:
        patch.setattr(analysis, "compare", failing)
        leadlab(*command, status=1)
    assert contents("out") == before
    (stage,) = Path("out").glob(".*/fit-*")
    if change == "data":
        views[:-1].to_csv("views.csv", index=False)
    elif change == "damage":
        stage.write_bytes(stage.read_bytes()[:-100])
    monkeypatch.setattr(analysis, "fit_arrays", failing)
    assert "not to run" in leadlab(*command, *["--seed", "1"] * (change == "seed"), status=1)
