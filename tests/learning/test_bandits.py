import numpy as np
import pytest

from leadlab import learning
from leadlab.errors import IdentificationError, InputError
from leadlab.learning import ExploreFirst, Rewards, ShiftedBoundaries, StrategyAware, check_separation, play

ANGLES = np.linspace(0, 2 * np.pi, 180, endpoint=False)
CIRCLE = np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])


def world(seed, agents, dim=5, actions=2):
    rng = np.random.default_rng(seed)
    return Rewards(rng.normal(size=(actions, dim)) / np.sqrt(dim)), rng.uniform(-1, 1, (agents, dim))


def test_two_actions_give_the_shifted_boundary():
    truth, contexts = world(0, 1000)
    gap = truth.weights[0] - truth.weights[1]
    expected = np.where(contexts @ gap >= -0.3 * np.linalg.norm(gap), 0, 1)
    np.testing.assert_array_equal(StrategyAware(truth, [0, 1], 0.3).assign(contexts), expected)


@pytest.mark.parametrize("budget", [0.0, 0.3, [0.5, 0, 0.1, 0, 2]])
@pytest.mark.parametrize("liked", [[0, 1], [1, 0], [1, 1]])
def test_two_actions_are_always_separable(liked, budget):
    truth, types = world(1, 1000)
    assert check_separation(truth, types, budget=budget, agent_rewards=liked).separable


def test_agents_move_only_to_gain_and_only_as_far_as_they_must():
    policy = ShiftedBoundaries(Rewards([[0, 0], [1, 0]]), [0, 1])
    shown = policy.respond([[-0.2, 5], [-0.4, 5], [0.1, 5]], 0.3)
    np.testing.assert_allclose(shown, [[0, 5], [-0.4, 5], [0.1, 5]], atol=1e-8)
    assert policy.assign(shown).tolist() == [1, 0, 1]


@pytest.mark.parametrize("liked", [[0, 1, 2], [0, 1, 0], [1, 1, 0]])
@pytest.mark.parametrize("seed", range(3))
def test_no_search_finds_a_better_response(seed, liked):
    truth, types = world(seed, 40, dim=2, actions=3)
    tried = (types[:, None] + 0.299 * CIRCLE).reshape(-1, 2)
    for policy in (StrategyAware(truth, liked, 0.3), ShiftedBoundaries(truth, liked, 0.1)):
        shown = policy.respond(types, 0.3)
        assert np.linalg.norm(shown - types, axis=1).max() <= 0.3 + 1e-12
        searched = policy.agent_rewards[policy.assign(tried)].reshape(40, -1).max(axis=1)
        assert (policy.agent_rewards[policy.assign(shown)] >= searched).all()


@pytest.mark.parametrize("seed", range(3))
def test_rule_grants_the_least_liked_region_in_reach(seed):
    truth, contexts = world(seed, 200, dim=2, actions=4)
    # Without intercepts each region is a wedge, made of the rays along which its action is best.
    angles = np.linspace(0, 2 * np.pi, 5000)
    rays = np.column_stack([np.cos(angles), np.sin(angles)])
    near = (contexts**2).sum(axis=1)[:, None] - np.maximum(contexts @ rays.T, 0) ** 2 <= 0.3**2
    expected = np.where(near, truth.expected(rays).argmax(axis=1), 4).min(axis=1)
    # At the origin every action ties for best.
    expected[np.linalg.norm(contexts, axis=1) <= 0.3] = 0
    policy = StrategyAware(truth, range(4), 0.3)
    np.testing.assert_array_equal(policy.assign(contexts), expected)
    assert (play(policy, truth, contexts, 0.3).actions <= truth.expected(contexts).argmax(axis=1)).all()


def test_theorem_population_defeats_every_shift():
    crowd = learning.inseparable_population()
    settings = {"budget": crowd.budget, "agent_rewards": crowd.agent_rewards}
    assert set(range(20)) <= set(check_separation(crowd.rewards, crowd.types, **settings).stranded)
    assert check_separation(crowd.rewards, crowd.types + np.array([0, 3]), **settings).separable
    assert play(
        ShiftedBoundaries(crowd.rewards, crowd.agent_rewards), crowd.rewards, crowd.types, 0
    ).separable
    for left in np.linspace(-0.5, 1, 16):
        for right in np.linspace(-0.5, 1, 16):
            policy = ShiftedBoundaries(
                crowd.rewards, crowd.agent_rewards, [[0] * 3, [left, 0, right], [0] * 3]
            )
            assert not play(policy, crowd.rewards, crowd.types, crowd.budget).separable


def test_regret_is_sublinear_only_with_the_shift():
    def slope(deploy):
        totals = [
            learning.strategic_regret(
                ExploreFirst(5, T, 0.3, [0, 1]), *world(2, T), noise=0.1, deploy=deploy
            )[-1]
            for T in (10_000, 100_000)
        ]
        return np.log10(totals[1] / totals[0])

    assert slope(None) <= 0.72
    assert slope(lambda policy: ShiftedBoundaries(policy.rewards, [0, 1])) > 0.85


def test_corollary_length():
    expected = 4 * 0.1 ** (2 / 3) * (2 * np.log(8e24)) ** (1 / 3) * 1e4 / 0.5 ** (4 / 3)
    assert learning.corollary_exploration(2, 10**6, bound=1, noise=0.1, spread=0.5) == np.ceil(expected)
    assert learning.corollary_exploration(2, 100, bound=1, noise=1, spread=0.5) == 100


def test_online_and_logged_fits_are_least_squares():
    rng = np.random.default_rng(0)
    contexts = np.column_stack([rng.normal(1e6, 1e3, 60), rng.normal(0, 1e-3, 60), np.full(60, 0.1)])
    rewards = rng.normal(size=60)
    online = ExploreFirst(3, 1000, 0.1, [0, 1], exploration=60)
    actions = np.array([online.act(context) for context in contexts])
    for at in rng.permutation(60):
        online.update(contexts[at], actions[at], rewards[at])
    logged = ExploreFirst.from_log(contexts, actions, rewards, budget=0.1, agent_rewards=[0, 1])
    for learner in (online, logged):
        for action in (0, 1):
            rows = contexts[actions == action, :2]
            slopes = np.linalg.lstsq(rows - rows.mean(axis=0), rewards[actions == action])[0]
            np.testing.assert_allclose(learner.policy.rewards.weights[action], [*slopes, 0], rtol=1e-6)


@pytest.mark.parametrize("stop", [7, 40])
def test_a_saved_policy_resumes_exactly(stop, tmp_path):
    truth, types = world(3, 60, dim=2, actions=3)
    rewards = truth.expected(types)

    def run(pause):
        learner, actions = ExploreFirst(2, 60, 0.2, [0, 2, 1], seed=4), []
        for at, context in enumerate(types):
            actions.append(learner.act(context))
            if at == pause:
                learner.save(tmp_path / "policy.json")
                learner = ExploreFirst.load(tmp_path / "policy.json")
            learner.update(context, actions[-1], rewards[at, actions[-1]])
        return actions, learner.to_json()

    assert run(stop) == run(None)


def test_bad_calls_change_nothing():
    learner = ExploreFirst(2, 100, 0.3, [0, 1])
    with pytest.raises(InputError, match="Call act first"):
        learner.update([1, 2], 0, 1.0)
    action = learner.act([1, 2])
    before = learner.to_json()
    bad = [
        ([1, 2], 1 - action, 1),
        ([1, 3], action, 1),
        ([1, 2], 2, 1),
        ([1, 2], action, np.nan),
        ([1], action, 1),
    ]
    for call in bad:
        with pytest.raises(InputError):
            learner.update(*call)
    with pytest.raises(InputError, match="infinite"):
        learner.act([np.inf, 0])
    with pytest.raises(InputError, match="still exploring"):
        learner.assign([[1, 2]])
    assert learner.to_json() == before
    learner.update([1, 2], action, 1.0)
    with pytest.raises(InputError, match="update once"):
        learner.update([1, 2], action, 1.0)


@pytest.mark.parametrize("text", ["", "[]", '{"format": "leadlab-policy", "version": 2}', "\xff"])
def test_other_files_are_refused(text, tmp_path):
    (tmp_path / "policy.json").write_bytes(text.encode("latin-1"))
    with pytest.raises(InputError, match="not a policy"):
        ExploreFirst.load(tmp_path / "policy.json")


def test_a_log_must_try_every_action():
    with pytest.raises(IdentificationError, match="Action 1 has 0 rows"):
        ExploreFirst.from_log(np.eye(5, 2), [0] * 5, np.ones(5), budget=0.1, agent_rewards=[0, 1])
