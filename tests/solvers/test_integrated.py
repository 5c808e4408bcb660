"""The sampler against likelihoods that quadrature can compute exactly."""

from collections import Counter
from dataclasses import replace
from itertools import permutations, product

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp
from statsmodels.tools.numdiff import approx_fprime, approx_hess

from leadlab.estimation.integrated import SharedEffect, kernels, log_likelihood, solve_integrated
from leadlab.estimation.integrated.chain import averages_at
from leadlab.estimation.integrated.model import Model
from leadlab.estimation.integrated.path import build_path
from leadlab.estimation.mixed.options import MixedOptions
from leadlab.estimation.mixed.solver import solve_mixed
from leadlab.estimation.problem import ABSENT, RandomBlock
from tests.solvers.problems import dummies, factor, probabilities, random_problem


def errors_of(solution):
    return np.sqrt(np.diag(np.linalg.inv(solution.information)))


def assert_same_fit(solution, theta, errors, rtol=0.1):
    assert np.abs((solution.theta[: len(theta)] - theta) / errors).max() < 0.2
    np.testing.assert_allclose(errors_of(solution)[: len(theta)], errors, rtol=rtol)


def sets_of(problem):
    return kernels.Sets(problem.starts, problem.choice, problem.weights)


def test_redrawing_sets_matches_numpy():
    rng = np.random.default_rng(0)
    problem = random_problem(rng, 4_000, weighted=True)
    utility = rng.normal(size=len(problem.x))
    rate, outside, (residuals, p_sum) = np.exp(utility), np.ones(4_000), np.zeros((2, len(utility)))
    kernels.redraw_sets(sets_of(problem), rate, outside, residuals, p_sum, rng)
    p = probabilities(problem, utility)
    np.testing.assert_allclose([p_sum, residuals], [p, problem.residuals(p)])
    np.testing.assert_allclose(rate, outside[problem.set_of_row] * np.exp(utility))
    totals = outside + np.add.reduceat(rate, problem.starts[:-1])
    assert stats.kstest(stats.gamma.cdf(totals, problem.weights), "uniform").pvalue > 0.001


@pytest.mark.parametrize(
    ("sold", "exposure", "sd"), [(0, 0.5, 1.3), (3, 0.02, 3.0), (900, 400, 0.7), (1, 2, -1.0)]
)
def test_intercepts_are_drawn_from_their_exact_conditional(sold, exposure, sd):
    rng, groups = np.random.default_rng(1), 20_000
    u = rng.normal(size=groups)
    before, growth = np.exp(sd * u), exposure * np.exp(sd * u)
    kernels.redraw_effects(np.full(groups, float(sold)), np.array([sd]), u, growth, rng)
    grid = np.linspace(-8, 8, 200_001)
    log_density = sold * sd * grid - exposure * np.exp(sd * grid) - grid**2 / 2
    cumulative = np.cumsum(np.exp(log_density - logsumexp(log_density)))
    assert stats.kstest(np.interp(u, grid, cumulative), "uniform").pvalue > 0.001
    np.testing.assert_allclose(before * growth, np.exp(sd * u))


def test_thinning_keeps_each_rows_mean_probability():
    rng = np.random.default_rng(0)
    problem = random_problem(rng, 30, weighted=True)
    utility = 2 * rng.normal(size=len(problem.x)) - 4

    def thinned(least):
        values = problem.residuals(probabilities(problem, utility))
        kernels.thin(sets_of(problem), values, least, rng)
        return values

    draws = np.array([thinned(0.02) for _ in range(4_000)])
    assert (draws == 0).mean() > 0.2
    np.testing.assert_allclose(draws.mean(axis=0), probabilities(problem, utility), atol=6e-4)
    np.testing.assert_allclose(thinned(0.0), probabilities(problem, utility))


def test_an_effect_with_two_loadings_is_drawn_exactly():
    rng, groups, loadings = np.random.default_rng(1), 20_000, np.array([1.5, -0.4])
    u = np.column_stack([rng.normal(size=groups), np.zeros(groups)])
    exposure = np.ravel([0.3, 2.0] * np.exp(u[:, :1] * loadings))
    kernels.redraw_effects(np.tile([2.0, 1.0], groups), loadings, u.ravel(), exposure, rng)
    grid = np.linspace(-8, 8, 200_001)
    log_density = grid * (loadings @ [2, 1]) - np.exp(np.outer(grid, loadings)) @ [0.3, 2.0] - grid**2 / 2
    cumulative = np.cumsum(np.exp(log_density - logsumexp(log_density)))
    assert stats.kstest(np.interp(u[:, 0], grid, cumulative), "uniform").pvalue > 0.001


def test_orders_are_drawn_in_proportion_to_their_likelihood():
    rng, odds = np.random.default_rng(2), np.array([9.0, 1.0, 0.2])
    absent = np.array([True, False, False, True, True, False])
    rate, order, seen = np.tile(odds, 2) * ABSENT**absent, np.arange(3), Counter()
    orders = kernels.Orders(np.array([3]), np.arange(6), np.repeat(np.arange(2), 3), order, absent)
    for _ in range(20_000):
        kernels.redraw_orders(orders, np.array([0, 3, 6]), rate, np.ones(2), rng)
        seen[tuple(order)] += 1
    weights = {
        each: 1 / (1 + odds[list(each[1:])].sum()) / (1 + odds[each[2]]) for each in permutations(range(3))
    }
    for each, weight in weights.items():
        assert seen[each] / 20_000 == pytest.approx(weight / sum(weights.values()), abs=0.015)
    np.testing.assert_array_equal(rate, np.tile(odds, 2) * ABSENT**absent)


def test_metropolis_kernels_match_numpy():
    rng = np.random.default_rng(2)
    problem = random_problem(rng, 50, weighted=True)
    codes, changes = (problem.set_of_row % 6).astype(np.uint32), rng.normal(size=(6, 2))
    rate, outside, growth = rng.random(len(codes)), rng.random(50), np.empty(len(codes))
    kernels.utility_changes(codes, np.array([1, 2]), problem.x.T.copy(), changes, growth)
    np.testing.assert_allclose(growth, np.sum(problem.x[:, 1:] * changes[codes], axis=1))
    growth = np.exp(growth)
    old, new = (outside + np.add.reduceat(each, problem.starts[:-1]) for each in (rate, rate * growth))
    for nested, by_set in ((True, problem.weights * np.log(new / old)), (False, new - old)):
        costs = np.zeros(6)
        kernels.trial_costs(problem.starts, problem.weights, codes, rate, outside, growth, nested, costs)
        np.testing.assert_allclose(costs, np.bincount(np.arange(50) % 6, by_set))
    expected = np.where(codes < 3, rate * growth, rate)
    kernels.accept_trials(codes, np.arange(6) < 3, growth, rate)
    np.testing.assert_allclose(rate, expected)


@pytest.mark.parametrize(
    ("distributions", "correlated"), [(("normal", "-lognormal"), True), (("uniform", "triangular"), False)]
)
def test_the_score_and_curvature_along_the_path_match_finite_differences(distributions, correlated):
    rng = np.random.default_rng(3)
    problem = random_problem(rng, 40, weighted=True)
    rows = len(problem.x)
    tastes = RandomBlock(factor("person", problem.set_of_row % 5), (1, 2), distributions, correlated)
    kind = np.eye(2)[problem.set_of_row % 2]
    problem = replace(problem, x=np.hstack([problem.x, kind]), names=(*problem.names, "even", "odd"))
    shared = SharedEffect(factor("brand", np.arange(rows) % 4), (3, 4), ("normal", "normal"), True)
    blocks = (tastes, RandomBlock(factor("item", np.arange(rows) % 6)), shared)
    model = Model(replace(problem, blocks=blocks, absorbed=(factor("shop", rng.integers(3, size=rows)),)))
    theta, latent = rng.uniform(0.3, 0.9, model.problem.n_theta), rng.normal(size=model.cells.size)
    start = np.zeros((model.cells.size, len(theta)))
    path = build_path(model, theta, averages_at(model, theta, latent / 2), start, 0.1)

    def velocity(at):
        moves = path.response.copy()
        for flow in path.flows:
            block = flow.block
            block.rows_of(moves)[:] = flow.velocity(block.of(at - path.mean), block.rows_of(path.response))
        return moves

    slopes = (
        np.array([velocity(latent + 1e-4 * e) - velocity(latent - 1e-4 * e) for e in np.eye(len(latent))])
        / 2e-4
    )

    def log_joint(step):
        moved = latent + velocity(latent) @ step
        prior = -np.sum(moved[: model.absorbed.start] ** 2) / 2
        jacobian = np.linalg.slogdet(np.eye(len(latent)) + slopes @ step)[1]
        return model.probabilities(theta + step, moved)[1] + prior + jacobian

    draw, zero = averages_at(model, theta, latent), np.zeros(len(theta))
    direct = problem.residuals(draw.p) @ problem.x
    score = path.scores(theta, latent[None], draw.totals[None].copy(), direct[None], path.no_sums())[0]
    np.testing.assert_allclose(score, approx_fprime(zero, log_joint, centered=True), atol=1e-5)
    curvature = path.curvature(theta, latent, draw.totals, draw.p)[0]
    np.testing.assert_allclose(curvature, -approx_hess(zero, log_joint, 1e-4), atol=2e-3)
    stretch = path.moves(np.eye(len(theta)))[1]
    at_mean = [
        (velocity(path.mean + e) - velocity(path.mean - e))[k] / 2 for k, e in enumerate(np.eye(len(latent)))
    ]
    np.testing.assert_allclose(stretch, at_mean, atol=1e-9)


def test_crossed_effects_match_the_exact_likelihood():
    """In each of many small markets two leads and two agents cross, so the integral has four dimensions."""
    rng, markets, visits = np.random.default_rng(4), 150, 6
    a, b = 1.2 * rng.normal(size=(markets, 1, 1, 2)), 0.8 * rng.normal(size=(markets, 2, 1, 1))
    price = rng.normal(size=(markets, 2, visits, 2))
    utility = np.pad(-1.0 - 0.7 * price + a + b, ((0, 0),) * 3 + ((0, 1),))
    picked = np.argmax(utility + rng.gumbel(size=utility.shape), axis=-1)
    nodes, weights = np.polynomial.hermite_e.hermegauss(11)
    pairs, log_weights = np.array(list(product(nodes, nodes))), np.log(weights / weights.sum())
    chosen = (picked[..., None] == np.arange(2)).astype(float)

    def exact(theta):
        index = theta[0] + theta[1] * price
        odds = np.exp(index) @ np.exp(theta[2] * pairs.T)
        logs = (chosen * index).sum(axis=(2, 3))[..., None, None] + theta[3] * nodes * chosen.sum(
            axis=(2, 3)
        )[..., None, None]
        logs = logs + (theta[2] * chosen.sum(axis=2) @ pairs.T)[..., None]
        logs -= np.log1p(odds[..., None] * np.exp(theta[3] * nodes)).sum(axis=2)
        by_leads = logsumexp(logs + log_weights, axis=-1).sum(axis=1)
        return logsumexp(by_leads + np.add.outer(log_weights, log_weights).ravel(), axis=-1).sum()

    market, agent, _, lead = np.indices(price.shape).reshape(4, -1)
    sets = picked.size
    problem = replace(
        random_problem(rng, 1),
        x=np.column_stack([np.ones(price.size), price.ravel()]),
        names=("Intercept", "price"),
        starts=2 * np.arange(sets + 1),
        choice=np.where(picked.ravel() < 2, 2 * np.arange(sets) + picked.ravel(), -1),
        weights=np.ones(sets),
        blocks=(
            RandomBlock(factor("lead", 2 * market + lead)),
            RandomBlock(factor("agent", 2 * market + agent)),
        ),
    )
    solution = solve_integrated(problem, tolerance=0.02)
    covariance = np.linalg.inv(-approx_hess(solution.theta, exact, 1e-3))
    maximum = solution.theta + covariance @ approx_fprime(solution.theta, exact, centered=True)
    assert_same_fit(solution, maximum, np.sqrt(np.diag(covariance)), rtol=0.05)
    value, error = log_likelihood(problem, solution.theta, solution.random)
    assert abs(value - exact(solution.theta)) < 4 * error < 1

    clusters = solution.scores(factor("market", market))
    np.testing.assert_allclose(np.diag(clusters.T @ clusters), np.diag(solution.information), rtol=0.35)


def panel(rng, outside, distribution="normal"):
    slope, level = rng.normal(size=(2, 250))
    problem = random_problem(rng, 2_500, outside=outside)
    person = problem.set_of_row % 250
    utility = problem.x @ [-1.0, 0.8, -0.5] + 0.7 * slope[person] * problem.x[:, 1] + outside * level[person]
    utility += rng.gumbel(size=len(utility))
    best = np.lexsort((utility, problem.set_of_row))[problem.starts[1:] - 1]
    choice = np.where(outside & (utility[best] < rng.gumbel(size=len(best))), -1, best)
    return replace(
        problem, choice=choice, blocks=(RandomBlock(factor("person", person), (1,), (distribution,)),)
    )


@pytest.mark.parametrize("distribution", ["normal", "lognormal", "triangular"])
def test_random_coefficients_match_the_mixed_logit_solver(distribution):
    problem = panel(np.random.default_rng(5), False, distribution)
    reference = solve_mixed(problem, MixedOptions())
    assert_same_fit(solve_integrated(problem, tolerance=0.03), reference.theta, errors_of(reference))


def test_tastes_with_an_intercept_of_the_same_person_match_the_mixed_logit_solver():
    problem = panel(np.random.default_rng(6), True)
    people = problem.blocks[0].groups
    reference = solve_mixed(
        replace(problem, blocks=(RandomBlock(people, (1, 0), ("normal",) * 2),)), MixedOptions()
    )
    solution = solve_integrated(
        replace(problem, blocks=(*problem.blocks, RandomBlock(people))), tolerance=0.03
    )
    assert_same_fit(solution, reference.theta, errors_of(reference))
    assert [values.mean.shape for values in solution.random] == [(250, 1), (250, 1)]


def test_tastes_with_absorbed_effects_match_dummies():
    rng = np.random.default_rng(7)
    problem = panel(rng, False)
    shop = factor("shop", rng.integers(12, size=len(problem.x)))
    dense = replace(problem, x=np.hstack([problem.x, dummies(shop)[:, 1:]]), names=tuple(map(str, range(14))))
    reference, kept = solve_mixed(dense, MixedOptions()), [0, 1, 2, -1]
    solution = solve_integrated(replace(problem, absorbed=(shop,)), tolerance=0.03)
    assert_same_fit(solution, reference.theta[kept], errors_of(reference)[kept])


def test_a_spread_of_zero_is_found_and_keeps_a_finite_error():
    rng = np.random.default_rng(8)
    problem = random_problem(rng, 3_000)
    blocks = tuple(RandomBlock(factor(name, rng.integers(80, size=len(problem.x)))) for name in "gh")
    solution = solve_integrated(replace(problem, blocks=blocks))
    assert (solution.theta[3:] >= 0).all()
    assert (solution.theta[3:] < 3 * errors_of(solution)[3:]).all()
    assert (errors_of(solution)[3:] < 0.2).all()
