from itertools import combinations, product

import numpy as np
import pytest
from scipy.linalg import null_space
from scipy.optimize import linprog, minimize

from leadlab.errors import IdentificationError, InputError
from leadlab.learning import CostCone, Knapsack, LinearProgram, Menu, fit_costs
from leadlab.learning.checks import unit
from leadlab.learning.costs import geometry


def menus(dim, count, seed, slips=0.0, options=5):
    rng = np.random.default_rng(seed)
    cost, features = unit(rng.normal(size=dim)), rng.normal(size=(count, options, dim))
    taken = np.where(
        rng.random(count) < slips, rng.integers(options, size=count), (features @ cost).argmin(1)
    )
    return cost, features, features[np.arange(count), taken]


def fit(features, chosen, **settings):
    return fit_costs([Menu(each) for each in features], chosen, **settings)


def enumerated_edges(rows):
    lines = [null_space(rows[list(some)])[:, 0] for some in combinations(range(len(rows)), rows.shape[1] - 1)]
    return np.array([sign * line for line in lines for sign in (1, -1) if (sign * rows @ line > -1e-9).all()])


@pytest.mark.parametrize("dim", [1, 2, 3, 10])
def test_orthant(dim):
    centre = CostCone(np.eye(dim)).circumcenter()
    assert centre.exact
    np.testing.assert_allclose(centre.axis, dim**-0.5)
    assert centre.regret_bound == pytest.approx(np.sqrt(1 - 1 / dim))


@pytest.mark.parametrize(("dim", "seed"), list(product([2, 3, 4], range(3))))
def test_centres_match_direct_optimisation(dim, seed):
    cost, features, chosen = menus(dim, 5, seed, options=3)
    cone = fit(features, chosen).cone

    def widest_margin(points):
        margins = {"type": "ineq", "fun": lambda c: points @ c - 1}
        return unit(minimize(lambda c: c @ c, cost, constraints=margins, method="SLSQP", tol=1e-12).x)

    edges, centre = enumerated_edges(cone.rows), cone.circumcenter()
    np.testing.assert_allclose(cone.incenter, widest_margin(cone.rows), atol=1e-5)
    np.testing.assert_allclose(centre.axis, widest_margin(edges), atol=1e-5)
    assert centre.exact
    assert centre.angle == pytest.approx(np.arccos((edges @ centre.axis).min()))


@pytest.mark.parametrize("count", [6, 30, 300])
def test_bound_is_labelled_and_brackets_the_exact_angle(count, monkeypatch):
    cone = fit(*menus(5, count, count)[1:]).cone
    exact, edges = cone.circumcenter(), cone.edges()
    monkeypatch.setattr(geometry, "EXACT_DIMENSIONS", 0)
    monkeypatch.setattr(geometry, "_MOST_EDGES", 0)
    bound = cone.circumcenter()
    assert not bound.exact
    assert bound.least_angle - 1e-7 <= exact.angle <= bound.angle <= 3 * exact.angle
    assert np.arccos((edges @ bound.axis).min()) <= bound.angle


@pytest.mark.parametrize("dim", [3, 10])
def test_certificate_holds_on_the_worst_menu(dim):
    cost, features, chosen = menus(dim, 200, 0)
    result = fit(features, chosen)
    axis = result.circumcenter.axis
    assert result.explained == 1
    assert result.cone.contains(cost)
    assert np.linalg.norm(cost - axis * (axis @ cost)) <= result.circumcenter.regret_bound < 0.3
    assert ("bounded by" in result.summary()) == (dim == 10)


def test_a_cone_with_a_line_certifies_nothing():
    result = fit_costs([Menu([[0, 7], [1, 7]])], [[0, 7]], names=["price", "size"])
    assert result.circumcenter.regret_bound == 1
    assert "cannot fix the cost of size" in result.notes[0]
    assert CostCone(np.empty((0, 3))).circumcenter().angle == np.pi


def test_conflict_is_named_and_minimal():
    _, features, chosen = menus(3, 200, 1, slips=0.1)
    result = fit(features, chosen)
    named = list(result.conflict)
    assert not result.consistent
    assert result.circumcenter is None
    assert len(named) <= 4
    rows = np.vstack(features[named] - chosen[named, None])
    rows = rows[rows.any(axis=1)]
    assert linprog(np.zeros(3), -rows, -np.ones(len(rows)), bounds=(None, None)).status == 2


def test_opposite_choices_conflict():
    result = fit_costs([Menu(np.eye(2))] * 2, np.eye(2))
    assert (result.consistent, result.conflict, result.explained) == (False, (0, 1), 0)


def test_a_true_tie_pins_the_cost():
    problems = [Menu([[1, 0], [0, 1], [2, 2], [3, 1], [1, 4]])] * 2
    result = fit_costs(problems, np.eye(2))
    np.testing.assert_allclose(result.cost, np.sqrt(0.5))
    assert result.circumcenter.angle == pytest.approx(0, abs=1e-7)
    assert "can only be ties" in result.summary()


def test_slack_fit_solves_its_linear_program():
    _, features, chosen = menus(3, 80, 2, slips=0.2)
    differences = features - chosen[:, None]
    advantage = differences.sum(axis=1).mean(axis=0)
    rows = np.hstack([-differences.reshape(-1, 3), -np.repeat(np.eye(80), 5, axis=0)])
    best = linprog(
        np.r_[0, 0, 0, np.ones(80)], rows, np.zeros(400), [np.r_[advantage, np.zeros(80)]], [1], (None, None)
    )
    result = fit(features, chosen)
    assert result.slack.sum() / (advantage @ result.cost) == pytest.approx(best.fun, rel=1e-3)


@pytest.mark.parametrize("slips", [0.0, 0.1])
def test_recovery_in_wild_units(slips):
    cost, features, chosen = menus(3, 2000, 3, slips)
    units = np.array([1e6, 1.0, 1e-3])
    result = fit(features * units, chosen * units)
    assert result.consistent == (slips == 0)
    np.testing.assert_allclose(unit(result.cost.to_numpy() * units), cost, atol=0.03)


def test_prior_binds_the_slack_fit():
    cost, features, chosen = menus(4, 200, 4)
    assert cost.min() < 0 < cost.max()
    result = fit(features, chosen, prior="nonnegative")
    assert result.cost.min() == pytest.approx(0, abs=1e-9)
    assert not result.consistent


def knapsacks(count, seed):
    rng = np.random.default_rng(seed)
    sets = np.array(list(product([0, 1], repeat=6)))
    for _ in range(count):
        features, prices = rng.uniform(-1, 1, (6, 3)), rng.uniform(1, 10, 6)
        yield Knapsack(features, prices, 15), Menu(sets[sets @ prices <= 15] @ features)


def test_solvers_give_the_cone_of_the_enumerated_menus():
    programs, listed = zip(*knapsacks(8, 0), strict=True)
    chosen = [program([0.6, -0.3, 0.5]) for program in programs]
    expected = fit_costs(listed, chosen).circumcenter
    for problems in (programs, [menu.__call__ for menu in listed]):
        centre = fit_costs(problems, chosen).circumcenter
        assert centre.exact
        assert centre.angle == pytest.approx(expected.angle)


def test_slack_fit_through_a_solver():
    listed = [menu for _, menu in knapsacks(150, 1)]
    cost = unit(np.array([0.6, -0.3, 0.5]))
    chosen = [menu.options[-1] if at % 15 == 0 else menu(cost) for at, menu in enumerate(listed)]
    result = fit_costs([menu.__call__ for menu in listed], chosen)
    assert not result.consistent
    np.testing.assert_allclose(result.cost, cost, atol=0.06)


def test_linear_and_integer_programs():
    limits = {"A_ub": [[2, 2]], "b_ub": [3]}
    np.testing.assert_allclose(LinearProgram(np.eye(2), **limits)([-1, -2]), [0, 1.5])
    np.testing.assert_allclose(LinearProgram(np.eye(2), **limits, integer=[0, 1])([-1, -2]), [0.5, 1])
    with pytest.raises(InputError, match="no cheapest action"):
        LinearProgram(np.eye(2))([-1, 0])


def test_refusals():
    with pytest.raises(InputError, match="NaN"):
        fit_costs([Menu(np.eye(2))], [[np.nan, 0]])
    with pytest.raises(InputError, match="menu of problem 0"):
        fit_costs([Menu(np.eye(3))], [[1, 0]])
    with pytest.raises(InputError, match="Wrap a table"):
        fit_costs([np.eye(2)], [[1, 0]])
    with pytest.raises(IdentificationError, match="nothing to learn"):
        fit_costs([Menu([[1, 0]])], [[1, 0]])
