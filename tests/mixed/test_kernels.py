import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import ndtr

from leadlab.compiled import kernel
from leadlab.estimation import lanes
from leadlab.estimation.mixed import rules
from leadlab.estimation.mixed.kernels import at_one_point
from leadlab.estimation.mixed.likelihood import Likelihood
from leadlab.estimation.mixed.persons import arrange
from tests.mixed.panels import plain_loglik, ragged_problem, slopes

EVERY_KIND = ("lognormal", "triangular", "-lognormal", "uniform")
CASES = [
    {"distributions": ("normal",)},
    {"distributions": ("normal", "normal"), "correlated": True, "outside": True, "weights": "person"},
    {"distributions": EVERY_KIND, "weights": "set"},
    {"distributions": EVERY_KIND, "correlated": True, "outside": True},
    {"distributions": (), "outside": True, "weights": "set"},
]


@kernel
def _exp_and_log(x, y):
    for slot in range(len(x) // lanes.WIDTH):
        lanes.store(x, slot, lanes.exp(lanes.load(x, slot)))
        lanes.store(y, slot, lanes.log(lanes.load(y, slot)))


def test_vector_exp_and_log_match_numpy():
    x = np.r_[-np.inf, -1e300, -709.5, 0, np.linspace(-700, 700, 4092)]
    y = np.r_[1, np.geomspace(1e-300, 1e300, 2047), np.linspace(0.5, 2, 2048)]
    exps, logs = x.copy(), y.copy()
    _exp_and_log(exps, logs)
    assert_allclose(exps, np.exp(x), rtol=1e-13, atol=1e-305)
    assert_allclose(logs, np.log(y), rtol=1e-15)


@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_likelihood_matches_numpy_and_finite_differences(case, centred):
    problem = ragged_problem(1, **case)
    likelihood = Likelihood(arrange(problem), rules.halton(problem.blocks[0].dim, 45), centred)
    theta = np.random.default_rng(2).normal(0, 0.5, problem.n_theta)
    point = likelihood.at(theta)
    u, log_weights = likelihood.rule.nodes(0, 7)
    if centred:
        point.centres.place(0, u, log_weights)

    def plain(theta):
        return plain_loglik(problem, theta, u.swapaxes(1, 2), log_weights, case.get("weights") == "person")

    assert_allclose(point.loglik, plain(theta).sum(), rtol=1e-13)
    assert_allclose(point.scores, slopes(plain, theta), atol=1e-6)
    hessian = slopes(lambda theta: likelihood.at(theta, point.centres, recentre=False).score, theta)
    assert_allclose(point.information, -hessian, atol=1e-6)


def test_extreme_utilities_do_not_overflow():
    problem = ragged_problem(3, ("normal", "lognormal"), outside=True, scale=2000.0)
    likelihood = Likelihood(arrange(problem), rules.halton(2, 64), False)
    theta = np.full(problem.n_theta, 0.7)
    point = likelihood.at(theta)
    u, log_weights = likelihood.rule.nodes(0, 7)
    assert_allclose(
        point.loglik, plain_loglik(problem, theta, u.swapaxes(1, 2), log_weights).sum(), rtol=1e-12
    )
    assert np.isfinite(point.information).all()


@pytest.mark.parametrize("case", CASES[2:])
def test_derivatives_at_one_point_and_their_chain_rules(case):
    problem = ragged_problem(4, **case)
    persons, rng = arrange(problem), np.random.default_rng(5)
    tastes, theta = persons.tastes, rng.normal(0, 0.5, problem.n_theta)
    u = rng.normal(size=(7, problem.blocks[0].dim))
    arrays = persons.z, persons.base(theta), persons.rival_starts, persons.set_weights, persons.set_starts

    def at(theta, u):
        return at_one_point(*arrays, persons.random, np.arange(7), tastes.coefficients(theta, u))

    assert_allclose(at(theta, u)[0], plain_loglik(problem, theta, u[:, None], np.zeros((7, 1))))
    gradient, hessian = tastes.by_u(theta, u, *at(theta, u)[1:])
    assert_allclose(gradient, slopes(lambda u: at(theta, u)[0], u), atol=1e-6)
    assert_allclose(hessian, slopes(lambda u: tastes.by_u(theta, u, *at(theta, u)[1:])[0], u), atol=1e-6)


def test_shapes_are_the_named_distributions():
    tastes = arrange(ragged_problem(0, EVERY_KIND)).tastes
    u = np.tile(np.linspace(-3, 3, 13)[:, None], 4)
    b, p = tastes.coefficients(np.r_[np.zeros(5), np.ones(4)], u), ndtr(u[:, 0])
    known = [stats.lognorm.ppf(p, 1), stats.triang.ppf(p, 0.5, -1, 2), -stats.lognorm.ppf(p, 1), 2 * p - 1]
    assert_allclose(b.T, known, atol=1e-12)


def test_posterior_moves_with_theta_as_its_response_says():
    problem = ragged_problem(6, ("normal", "lognormal"), correlated=True)
    likelihood = Likelihood(arrange(problem), rules.quadrature(2, 2048), True)
    theta = np.full(problem.n_theta, 0.4)

    def posterior(theta):
        return likelihood.posterior(theta, None, 0)[1]

    values = posterior(theta)
    assert_allclose(values.draws.mean(axis=0), values.mean, atol=1e-12)
    assert_allclose(values.response, slopes(lambda t: posterior(t).mean, theta), atol=1e-4)
    assert_allclose(
        values.stretch, slopes(lambda t: np.log(posterior(t).draws.std(axis=0)), theta), atol=1e-4
    )


def test_halton_blocks_are_scipys_sequence_from_point_100():
    u, _ = rules.halton(12, 700).nodes(3, 20)
    sequence = stats.qmc.Halton(12, scramble=False).random(100 + 20 * 700)[100:].reshape(20, 700, 12)
    assert_allclose(u[:, :, :700], stats.norm.ppf(sequence[3:]).swapaxes(1, 2), atol=2e-7)


@pytest.mark.parametrize("kind", ["mlhs", "sobol"])
def test_each_person_has_their_own_evenly_spread_draws(kind):
    u, _ = rules.rotated(kind, 3, 256, 5, seed=1).nodes(0, 5)
    assert np.abs(np.sort(ndtr(u)) - (np.arange(256) + 0.5) / 256).max() < 2 / 256
    assert len(np.unique(u[:, 0, 0])) == 5
    assert_allclose(rules.rotated(kind, 3, 256, 5, seed=1).nodes(2, 4)[0], u[2:4])
    assert not np.allclose(rules.rotated(kind, 3, 256, 5, seed=2).nodes(0, 5)[0], u)


@pytest.mark.parametrize(
    ("dim", "size"), [(1, 9), (1, 32), (1, 2048), (2, 256), (2, 999), (3, 2048), (1, 100_000)]
)
def test_quadrature_has_normal_moments(dim, size):
    rule = rules.quadrature(dim, size)
    weights = np.exp(rule.log_weights)
    assert_allclose(weights.sum(), 1, atol=1e-3)
    assert_allclose((rule.points * weights) @ rule.points.T, np.eye(dim), atol=3e-3)
