import copy
from functools import partial

import numpy as np
import pytest

from leadlab import learning
from leadlab.errors import InputError
from leadlab.learning import EllipsoidalCones, ProjectedCones, RobustLearner, knapsack_expert
from leadlab.learning.checks import unit
from leadlab.learning.costs.cones import EllipsoidalCone

NAMES = [
    "RobustLearner",
    "EllipsoidalCones",
    "ProjectedCones",
    "GradientDescent",
    "ExponentialWeights",
    "CoRectron",
    "OnlineIncenter",
    "GreedyCircumcenter",
]


def regrets(learner, costs, menus, taken=None):
    losses = []
    for at, (cost, options) in enumerate(zip(np.broadcast_to(costs, menus[:, 0].shape), menus, strict=True)):
        played, best = options[(options @ learner.cost).argmin()], options[(options @ cost).argmin()]
        learner.update(played, best if taken is None else options[taken[at]])
        losses.append((played - best) @ cost)
    return np.array(losses)


@pytest.mark.parametrize(("exact", "weights"), [(False, [0.444444, 1.333333]), (True, [0.381966, 1.236068])])
def test_cut_matches_an_independent_implementation(exact, weights):
    cone = EllipsoidalCone(np.eye(3), np.ones(2)).cut(np.eye(3)[1], exact=exact)
    np.testing.assert_allclose(cone.axis, [0.973249, 0.229753, 0], atol=1e-6)
    np.testing.assert_allclose(cone.weights, weights, atol=1e-6)


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("dim", [2, 3, 6])
def test_cut_keeps_every_consistent_cost(dim, exact):
    rng = np.random.default_rng(dim)
    for _ in range(10):
        cone = EllipsoidalCone(np.eye(dim), rng.lognormal(0, 2, dim - 1))
        rim = np.column_stack([np.ones(30), unit(rng.normal(size=(30, dim - 1))) * np.sqrt(cone.weights)])
        delta = np.append(0.0, unit(rng.normal(size=dim - 1)))
        assert max(map(cone.cut(delta, exact=exact).gauge, rim[rim @ delta >= 0])) <= 1 + 1e-9


def test_compiled_knapsack_agrees_with_highs():
    expert = knapsack_expert(4, 15, seed=1)
    learner, losses = learning.CoRectron(4), []
    for at in range(15):
        problem = learning.Knapsack(expert.features[at], expert.prices[at], expert.budgets[at])
        played, best = learner.act(problem), problem(expert.cost)
        learner.update(played, best)
        losses.append((played - best) @ expert.cost)
    np.testing.assert_allclose(expert.regret(learning.CoRectron(4)), np.cumsum(losses), atol=1e-9)


@pytest.mark.parametrize(
    ("build", "mean", "sd"),
    [
        (partial(EllipsoidalCones, weights="paper"), 20.7, 3.2),
        (EllipsoidalCones, 17.1, 2.9),
        (ProjectedCones, 31.6, 8.5),
        (learning.ExponentialWeights, 32.1, 2.2),
        (partial(learning.GradientDescent, prior="nonnegative"), 47.8, 1.7),
        (learning.CoRectron, 16.0, 1.4),
        (learning.OnlineIncenter, 11.0, 0.9),
    ],
)
def test_knapsack_regret_matches_an_independent_implementation(build, mean, sd):
    totals = []
    for seed in range(200, 205):
        expert, learner = knapsack_expert(seed=seed), build(10, 20_000)
        totals.append(expert.regret(learner)[-1])
        assert not hasattr(learner, "gauge") or learner.gauge(expert.cost) <= 1
    assert abs(np.mean(totals) - mean) <= 2 * sd


@pytest.mark.parametrize(("errors", "most"), [({}, 0.5), ({"slips": 0.05}, 1.5), ({"jitter": 0.2}, 1.0)])
def test_default_beats_the_papers_method(errors, most):
    for seed in (200, 201):
        expert = knapsack_expert(10, 4000, seed=seed, **errors)
        paper = expert.regret(EllipsoidalCones(10, 4000, weights="paper"))[-1]
        assert expert.regret(RobustLearner(10, prior="nonnegative"))[-1] <= most * paper


def test_default_follows_an_expert_who_changes():
    rng = np.random.default_rng(0)
    costs = np.repeat([[0.6, 0.8, 0.0], [-0.8, 0.0, 0.6]], 1000, axis=0)
    assert regrets(RobustLearner(3), costs, rng.normal(size=(2000, 5, 3)))[-300:].mean() < 0.01


def test_default_stays_sound_on_random_choices_among_dummies():
    rng = np.random.default_rng(0)
    learner = RobustLearner(3)
    regrets(learner, np.ones(3), rng.integers(2, size=(2000, 4, 3)) * 1.0, rng.integers(4, size=2000))
    assert np.linalg.eigvalsh(learner._variance)[0] > -1e-12


@pytest.mark.parametrize("horizon", [1_000, 100_000])
def test_repaired_rule_settles_in_two_dimensions(horizon):
    cost, learner, total = np.array([0.6, 0.8]), ProjectedCones(2, horizon), 0.0
    for _ in range(100):
        proxy = learner.cost
        delta = unit(cost - proxy * (proxy @ cost))
        learner.update(delta, np.zeros(2))
        total += delta @ cost
    assert total + horizon * (delta @ cost) < 6


def test_greedy_circumcenter_is_trapped_and_the_cones_are_not():
    trap = learning.GreedyTrap()
    assert learning.CostCone(trap.prior).contains(trap.cost)
    assert trap.regret(learning.GreedyCircumcenter(3, prior=trap.prior), 200)[-1] > 100
    assert trap.regret(EllipsoidalCones(3, 200, prior=trap.prior), 200)[-1] < 5


@pytest.mark.parametrize("dim", [1, 2, 4])
@pytest.mark.parametrize("name", NAMES)
def test_every_learner_learns(name, dim):
    rng = np.random.default_rng(dim)
    cost = unit(rng.uniform(0.1, 1, dim))
    learner = getattr(learning, name)(dim, 600)
    assert regrets(learner, cost, rng.normal(size=(600, 5, dim)))[-200:].mean() < 0.05


@pytest.mark.parametrize("name", NAMES)
def test_bad_updates_change_nothing(name):
    learner = getattr(learning, name)(3, 100)
    learner.update([0, 1, 0], [1, 0, 0])
    twin = copy.deepcopy(learner)
    for played in ([np.nan, 0, 0], [np.inf, 0, 0], [1, 0], [[1, 0, 0]], "abc", None):
        with pytest.raises(InputError, match="played"):
            learner.update(played, [0, 0, 1])
    learner.update([0.1 + 0.2, 1, 1], [0.3, 1, 1])
    learner.cost[:] = 0
    for each in (learner, twin):
        each.update([0, 0, 1e300], [0, 1e300, 0])
    np.testing.assert_array_equal(learner.cost, twin.cost)
    assert learner.mistakes == 2


def test_incenter_refuses_a_contradiction_and_keeps_its_state():
    learner = learning.OnlineIncenter(2, prior="nonnegative")
    with pytest.raises(InputError, match="RobustLearner"):
        learner.update([0, 0], [1, 1])
    np.testing.assert_allclose(learner.cost, np.sqrt(0.5))
    assert learner.mistakes == 0


@pytest.mark.parametrize(
    "settings", [{"dim": 0}, {"dim": 2.5}, {"dim": 10**6}, {"horizon": -1}, {"prior": None}, {"angle": 0.3}]
)
def test_bad_settings(settings):
    with pytest.raises(InputError):
        EllipsoidalCones(**{"dim": 3, "horizon": 10} | settings)
