import pandas as pd
import pytest

import leadlab as ll
from leadlab.simulation.recovery import recovery_table
from leadlab.simulation.validation import thesis_bias


@pytest.fixture(scope="module")
def fit():
    simulated = ll.simulate_market("cleaning", scale=0.15, seed=21)
    return ll.fit_market(simulated.log, simulated.covariates, "2022-03-21")


def test_validation_tells_the_estimators_apart(fit):
    validation = ll.validate(fit, replicates=8)
    count = validation.recovery.query("term == 'observed_competition'").set_index("estimator")
    assert (count["truth"] == fit.params["observed_competition"]).all()
    assert abs(count.loc["integrated", "bias_in_errors"]) < 1.1
    assert count.loc["no-effects", "coverage"] == 0
    assert {"sales per lead", "rate by count", "rate by age"} <= set(validation.check["check"])
    held_out = validation.held_out.set_index("model")
    assert held_out.loc["integrated", "log_loss"] < held_out.loc["constant rate", "log_loss"]
    assert held_out.loc["integrated", "predicted"] == pytest.approx(
        held_out.loc["integrated", "observed"], rel=0.3
    )


def test_the_thesis_bias_is_measured_against_the_integrated_fit(fit):
    thesis = ll.fit_market(fit.market.rows, fit.settings.covariates, "2022-03-21", estimator="thesis")
    table = thesis_bias(thesis, replicates=4).set_index("term")
    assert table.loc["price", "truth"] == pytest.approx(fit.params["price"])
    assert table["bias_in_errors"].abs().max() > 2


def test_the_bootstrap_agrees_with_the_analytic_errors(fit):
    ratio = ll.bootstrap(fit, replicates=24).std_errors / fit.std_errors
    assert (
        ratio[["observed_competition", "future_competition", "price", "sd(lead_id)"]].between(0.6, 1.5).all()
    )


def test_recovery_table_by_hand():
    results = pd.DataFrame({"estimator": "e", "term": "t", "estimate": [1.0, 4.0], "std_error": [0.5, 1.5]})
    results = results.assign(ci_low=[0.0, 1.0], ci_high=[1.9, 7.0])
    row = recovery_table(results, pd.Series({"t": 2.0})).iloc[0]
    assert (row["bias"], row["bias_in_errors"], row["coverage"], row["replicates"]) == (0.5, 0.5, 0.5, 2)
