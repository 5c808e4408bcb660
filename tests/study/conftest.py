import pandas as pd
import pytest

import leadlab as ll
from leadlab.cli import main


@pytest.fixture(scope="session")
def views():
    return ll.simulate("babysitting", scale=0.4, seed=1)


@pytest.fixture(scope="session")
def two_markets(views):
    other = ll.simulate("babysitting", scale=0.4, seed=2)
    return pd.concat([views.assign(market="north"), other.assign(market="south")], ignore_index=True)


@pytest.fixture
def leadlab(tmp_path, monkeypatch, capsys, views):
    """Runs a command in a folder that holds views.csv. Returns what it printed."""
    monkeypatch.chdir(tmp_path)
    views.to_csv("views.csv", index=False)

    def run(*arguments, status=0):
        try:
            found = main([str(each) for each in arguments])
        except SystemExit as stop:
            found = stop.code
        printed = "".join(capsys.readouterr())
        assert found == status, printed
        return printed

    return run
