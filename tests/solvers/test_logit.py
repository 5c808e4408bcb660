from dataclasses import replace

import numpy as np
import pytest
from statsmodels.tools.numdiff import approx_fprime, approx_hess

from leadlab.errors import IdentificationError
from leadlab.estimation.cells import Cells
from leadlab.estimation.covariance import group_sums
from leadlab.estimation.curvature import Curvature
from leadlab.estimation.logit import normalise, solve_logit
from leadlab.estimation.problem import RandomBlock
from leadlab.estimation.shock import ShockAscent, solve_with_shock
from tests.solvers.problems import (
    dense_curvature,
    dummies,
    factor,
    loglik,
    probabilities,
    random_problem,
    set_logliks,
)

both_kinds = pytest.mark.parametrize("outside", [True, False])


def with_effects(problem, rng, sizes=(7, 4)):
    absorbed = tuple(factor(f"f{size}", rng.integers(size, size=len(problem.x))) for size in sizes)
    return replace(problem, x=problem.x[:, 1:].copy(), names=problem.names[1:], absorbed=absorbed)


@both_kinds
def test_probabilities_are_the_gradient_of_numpys_likelihood(outside):
    rng = np.random.default_rng(0)
    problem = random_problem(rng, 20, outside=outside, weighted=True)
    utility = rng.normal(size=len(problem.x))
    p = utility.copy()
    assert normalise(problem, p) == pytest.approx(loglik(problem, utility))
    gradient = approx_fprime(utility, lambda v: loglik(problem, v), centered=True)
    np.testing.assert_allclose(problem.residuals(p), gradient, atol=1e-7)
    assert np.isfinite(normalise(problem, 1e4 * utility))


@both_kinds
def test_curvature_kernels_match_dense_matrices(outside):
    rng = np.random.default_rng(1)
    problem = random_problem(rng, 200, outside=outside, weighted=True)
    person, item = factor("person", problem.set_of_row % 9), factor("item", np.arange(len(problem.x)) % 11)
    cells = Cells.of(problem, [RandomBlock(person, (1, 2), ("normal", "normal")), RandomBlock(item)])
    slopes = (dummies(person)[:, :, None] * problem.x[:, None, 1:]).reshape(len(problem.x), -1)
    z = np.hstack([slopes, dummies(item)])
    p = rng.normal(size=len(z)) - 1e4 * (rng.random(len(z)) < 0.1)
    normalise(problem, p)
    w, curvature, moves = dense_curvature(problem, p), Curvature(problem, cells, p), rng.normal(size=(29, 4))
    moved = np.pad(problem.x, ((0, 0), (0, 1))) + z @ moves
    np.testing.assert_allclose(cells.to_rows(moves[:, 0]), z @ moves[:, 0])
    np.testing.assert_allclose(cells.totals(p), p @ z)
    np.testing.assert_allclose(curvature.cross(moves, 3), z.T @ w @ moved, atol=1e-10)
    np.testing.assert_allclose(curvature.gram(moves, 3), moved.T @ w @ moved)
    np.testing.assert_allclose(curvature.own(0)[4], (z.T @ w @ z)[8:10, 8:10])
    np.testing.assert_allclose(curvature.own(1).ravel(), np.diag(z.T @ w @ z)[18:])


@pytest.mark.parametrize("precision", [np.float32, np.float64])
@pytest.mark.parametrize("columns", [1, 31, 32, 33, 70])
def test_products_hold_at_any_width_precision_and_size(columns, precision):
    """Kernels read 32 columns at a time, and large problems in two pieces."""
    rng = np.random.default_rng(columns)
    problem = random_problem(rng, 9_000, weighted=True)
    rows, tolerance = len(problem.x), 1e-10 if precision == np.float64 else 1e-4
    problem = replace(problem, x=rng.normal(size=(rows, columns)).astype(precision))
    item, moves = factor("item", rng.integers(9_000, size=rows)), rng.normal(size=(9_000, columns + 2))
    p, moves = probabilities(problem, rng.normal(size=rows)), moves.astype(precision)[: item.size]
    curvature = Curvature(problem, Cells.of(problem, [RandomBlock(item)]), p)
    moved = np.pad(problem.x.astype(float), ((0, 0), (0, 2))) + moves[item.codes]
    means = np.add.reduceat(p[:, None] * moved, problem.starts[:-1])[problem.set_of_row]
    pulled = (problem.weights[problem.set_of_row] * p)[:, None] * (moved - means)
    assert len(problem.pieces) == 2
    np.testing.assert_allclose(curvature.gram(moves, columns), moved.T @ pulled, atol=1e-8)
    np.testing.assert_allclose(curvature.cross(moves, columns), group_sums(pulled, item), atol=tolerance)
    np.testing.assert_allclose(problem.column_totals(p), p @ problem.x, atol=1e-10)
    np.testing.assert_allclose(problem.index(p[:columns]), problem.x @ p[:columns], atol=1e-10)


@both_kinds
def test_the_information_is_the_likelihoods_second_derivative(outside):
    problem = random_problem(np.random.default_rng(2), 80, outside=outside, weighted=True)
    solution = solve_logit(problem)

    def value(theta):
        return loglik(problem, problem.x @ theta)

    np.testing.assert_allclose(approx_fprime(solution.theta, value, centered=True), 0, atol=1e-5)
    np.testing.assert_allclose(solution.information, -approx_hess(solution.theta, value), atol=1e-3)


@both_kinds
def test_absorbed_effects_equal_dummies(outside):
    rng = np.random.default_rng(3)
    problem = with_effects(random_problem(rng, outside=outside, weighted=True), rng)
    x = np.hstack(
        [problem.x, dummies(problem.absorbed[0])[:, not outside :], dummies(problem.absorbed[1])[:, 1:]]
    )
    dense = solve_logit(replace(problem, x=x, names=tuple(map(str, range(x.shape[1]))), absorbed=()))
    solution = solve_logit(problem)
    np.testing.assert_allclose(solution.theta, dense.theta[:2], atol=1e-6)
    np.testing.assert_allclose(
        np.linalg.inv(solution.information), np.linalg.inv(dense.information)[:2, :2], 1e-5
    )
    influence = dense.scores(None) @ np.linalg.inv(dense.information)[:, :2]
    np.testing.assert_allclose(
        solution.scores(None) @ np.linalg.inv(solution.information), influence, atol=1e-5
    )


def test_a_level_that_is_never_chosen_gets_minus_infinity():
    rng = np.random.default_rng(4)
    problem = with_effects(random_problem(rng), rng, sizes=(5,))
    codes = np.where(
        (problem.purchases == 0) & (rng.random(len(problem.x)) < 0.1), 5, problem.absorbed[0].codes
    )
    solution = solve_logit(replace(problem, absorbed=(factor("shop", codes),)))
    assert solution.absorbed[0].mean[5, 0] == -np.inf
    assert not solution.fitted()[codes == 5].any()
    assert "1 of 6 levels of shop are never chosen" in solution.notes[0]


def shocked(rng, sd, sets):
    problem = random_problem(rng, sets, effect=lambda rows: sd * rng.normal(size=len(rows)))
    problem = with_effects(problem, rng, sizes=(3,))
    return replace(problem, blocks=(RandomBlock(factor("shock", np.arange(len(problem.x)))),))


def test_the_shock_kernel_matches_numpy_and_finite_differences():
    ascent = ShockAscent(shocked(np.random.default_rng(5), 1.0, 40), seed=0)
    problem = ascent.problem

    def value(all_values):
        factors = np.exp(all_values[2] * ascent.shocks[ascent.pattern].T)
        utility = problem.x @ all_values[:2] + all_values[3:][problem.absorbed[0].codes]
        logs = set_logliks(problem, utility + np.log(factors / factors.mean(axis=0)))
        return np.log(np.exp(logs).mean(axis=1)).sum()

    values = np.array([0.5, -0.2, 0.9, -1.0, -0.4, -1.3])
    point = ascent.at(values[:3], values[3:])
    assert point.loglik == pytest.approx(value(values))
    gradient = np.r_[point.score, point.cell_score]
    np.testing.assert_allclose(gradient, approx_fprime(values, value, centered=True), atol=1e-6)


def test_the_shocks_information_matches_the_full_hessian():
    problem = shocked(np.random.default_rng(6), 1.5, 3_000)
    problem = replace(problem, x=3 * problem.x)
    solution, ascent = solve_with_shock(problem), ShockAscent(problem, seed=0)
    if "256" in solution.method:
        ascent.use_draws(256)
    effects = solution.absorbed[0].mean[:, 0] + solution.theta[-1] ** 2 / 2
    hessian = approx_hess(np.r_[solution.theta, effects], lambda v: ascent.at(v[:3], v[3:]).loglik, 1e-3)
    errors = np.sqrt(np.diag(np.linalg.inv(solution.information)))
    np.testing.assert_allclose(errors, np.sqrt(np.diag(np.linalg.inv(-hessian)))[:3], rtol=0.05)
    assert (np.abs(solution.theta - [0.8 / 3, -0.5 / 3, 1.5]) < 3 * errors).all()


def test_the_shock_solver_names_a_separating_column():
    rng = np.random.default_rng(7)
    problem = shocked(rng, 0.0, 400)
    never = (problem.purchases == 0) & (rng.random(len(problem.x)) < 0.05)
    with pytest.raises(IdentificationError, match="'never'"):
        solve_with_shock(replace(problem, x=np.column_stack([problem.x, never]), names=("a", "b", "never")))
