from dataclasses import replace

import pytest

import leadlab as ll
from leadlab.simulation.simulator import simulate_market


@pytest.fixture(scope="session")
def simulated():
    return simulate_market("babysitting", seed=0)


@pytest.fixture(scope="session")
def fit_with(simulated):
    def fit(**settings):
        return ll.fit_market(
            simulated.log, "service_type + total_reviews", simulated.interventions, **settings
        )

    return fit


@pytest.fixture(scope="session")
def fit(fit_with):
    return fit_with(control_function=True)


@pytest.fixture(scope="session")
def thesis_fit(fit_with):
    return fit_with(estimator="thesis", shock=False)


@pytest.fixture(scope="session")
def with_instruments(fit):
    def marked(weak):
        control = replace(fit.robustness.control, strength=fit.robustness.control.strength.assign(weak=weak))
        return replace(fit, robustness=replace(fit.robustness, control=control))

    return marked


@pytest.fixture(scope="session")
def comparison(fit):
    return ll.compare(fit, ["display", "hide", "hide-pessimistic", "be-first"], runs=12, by="service_type")


@pytest.fixture(scope="session")
def findings(fit, comparison):
    search = ll.optimize(
        fit, {"disclosure": ["display", "coarse"], "cap": [2, 3]}, minimize="congestion", runs=4
    )
    return ll.gather_findings(fit, comparison, search=search)
