"""A real scheduler and two worker processes, all on loopback."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager

import pandas as pd
import pytest

import leadlab as ll
from leadlab import progress
from leadlab.data_schemas import columns
from leadlab.tasks import connected
from tests.study.test_commands import QUICK, contents

pytest.importorskip("distributed")

MARKETS = 200
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder, processes = tmp_path_factory.mktemp("cluster"), []
    environment = os.environ | {"LEADLAB_THREADS": "1", "DASK_TEMPORARY_DIRECTORY": str(folder)}

    def start(*arguments):
        with (folder / f"{len(processes)}.log").open("w") as log:
            command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
            processes.append(subprocess.Popen(command, env=environment, cwd=folder, stdout=log, stderr=log))

    try:
        start("scheduler", "--port", "0", "--scheduler-file", "scheduler.json")
        for _ in range(2):
            start("worker", "--scheduler-file", "scheduler.json", "--nthreads", "1", "--no-nanny")
        for _ in range(1200):
            try:
                address = json.loads((folder / "scheduler.json").read_text())["address"]
                break
            except (OSError, ValueError):
                time.sleep(0.1)
        with connected(address) as client:
            client.wait_for_workers(2, timeout=120)
            yield address, client, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_replicates_and_policies_on_a_cluster_give_identical_outputs(leadlab, cluster):
    command = ["validate", "views.csv", *QUICK, "--replicates", 2, "--bootstrap", 2]
    command += [
        "--set",
        "validate.estimators=no-effects",
        "--set",
        "optimize={maximize='revenue', family={cap=[1]}}",
    ]
    leadlab(*command, "--out", "here")
    leadlab(*command, "--out", "there", "--scheduler", cluster[0])
    assert contents("there") == contents("here")


def test_nothing_is_lost_when_a_worker_is_killed_midway(tmp_path, cluster, monkeypatch):
    _, client, workers = cluster
    names = [f"town {number:03}" for number in range(MARKETS)]
    log = ll.simulate("babysitting", scale=0.1, coefficients={"sd(lead_id)": 1.0, "Intercept": 0.0})
    # Every market has its own prices, so results cannot be swapped unnoticed.
    towns = [log.assign(market=name, price=log["price"] * (1 + n / 100)) for n, name in enumerate(names)]
    pd.concat(towns).drop(columns="hired").to_parquet(tmp_path / "log", partition_cols=["market"])
    study = {
        "data": {"log": str(tmp_path / "log")},
        "model": {"estimator": "no-effects", "weekdays": False},
        "compare": {"runs": 2},
        "scenario": ["display"],
    }
    expected = ll.run_study(study, tmp_path / "here").tables

    @contextmanager
    def kill_midway(description, total):
        finished = iter(range(MARKETS))
        yield lambda: workers[0].kill() if total == MARKETS and next(finished) == MARKETS // 2 else None

    monkeypatch.setattr(columns, "load_cells", None)  # only the workers may read
    token = progress.display.set(kill_midway)
    try:
        result = ll.run_study(study, tmp_path / "there", client)
    finally:
        progress.display.reset(token)
    assert workers[0].poll() is not None and list(result.markets) == names and not result.failures
    for name, table in expected.items():
        pd.testing.assert_frame_equal(result.tables[name], table, check_exact=True)
