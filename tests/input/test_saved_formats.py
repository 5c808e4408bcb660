"""Files of each format version still load, predict and simulate. Their data are simulated.

`python -m tests.input.test_saved_formats` writes the files of the current version.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import leadlab as ll
from leadlab.estimation.closing import fit_closing
from leadlab.estimation.saving import FORMAT_VERSION, read_header, save

FOLDER = Path(__file__).parent / "saved"
VERSIONS = range(1, FORMAT_VERSION + 1)


def loaded(kind, version):
    path = FOLDER / f"{kind}-v{version}.leadlab"
    fit, header = ll.load(path), read_header(path)
    assert header["version"] == version and fit.params.to_dict() == header["about"]["params"]
    assert "price" in fit.summary()
    return fit


@pytest.mark.parametrize("version", VERSIONS)
def test_a_saved_market_replays_its_log(version):
    fit = loaded("market", version)
    comparison = ll.compare(fit, ["display", "hide"], runs=20)
    today = comparison.table.query("scenario == 'display'").set_index("metric")["value"]
    assert today["purchases"] == pytest.approx(fit.market.purchased.sum(), rel=0.15)
    assert 0 < today["closed_deals"] < today["purchases"]
    assert "<html" in ll.render_report(ll.gather_findings(fit, comparison))


@pytest.mark.parametrize("version", VERSIONS)
def test_a_saved_choice_model_predicts_its_data(version):
    fit = loaded("choice", version)
    np.testing.assert_allclose(fit.predict(fit.data), fit.fitted, rtol=1e-6)


def write_current_version():
    world = ll.simulate_market("plumbing", scale=0.04, seed=0)
    choices = world.log[:600].reset_index()
    fits = {
        "market": ll.fit_market(
            world.log, "service_type + agent_behavior + final_discount", world.interventions
        ),
        "choice": ll.fit_choice(
            choices,
            "purchased ~ price + log1p(total_reviews)",
            situation="index",
            outside=True,
            effects=["lead_id"],
        ),
    }
    larger = ll.simulate_market("plumbing", scale=0.3).market  # enough feedback for a closing model
    fits["market"] = replace(fits["market"], closing=fit_closing([larger], "total_reviews"))
    for kind, fit in fits.items():
        save(fit, FOLDER / f"{kind}-v{FORMAT_VERSION}.leadlab", about={"params": fit.params.to_dict()})


if __name__ == "__main__":
    write_current_version()
