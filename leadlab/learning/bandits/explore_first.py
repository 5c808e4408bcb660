"""Explore-First (Harris, Podimata and Wu): randomise while nobody has cause to game, then commit."""

import json
from collections import Counter
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from leadlab.arrays import Floats, Ints
from leadlab.errors import IdentificationError, InputError
from leadlab.files import FilePath, write_text
from leadlab.learning.bandits.moves import checked_budget
from leadlab.learning.bandits.policies import Rewards, StrategyAware, checked_actions, checked_preferences
from leadlab.learning.checks import dimension, finite
from leadlab.plain_settings import number, whole_number

FORMAT = "leadlab-policy"
VERSION = 1
_MOST_PENDING = 100_000


def practical_exploration(dim: int, horizon: int, actions: int = 2) -> int:
    """Rounds of the theory's order, d^(1/3) T^(2/3), and enough to fit each action's regression."""
    rounds = (actions / 2) ** (1 / 3) * dim ** (1 / 3) * horizon ** (2 / 3)
    return min(max(round(rounds), 2 * actions * (dim + 1)), horizon)


def corollary_exploration(dim: int, horizon: int, *, bound: float, noise: float, spread: float) -> int:
    """Corollary B.6's length, for features within +-`bound` with standard deviation `spread`, and reward
    noise with standard deviation `noise`. It often takes the whole horizon."""
    scale = (
        number("bound", bound, above=0)
        * number("noise", noise, above=0)
        / number("spread", spread, above=0) ** 2
    )
    dim, horizon = whole_number("dim", dim), whole_number("horizon", horizon)
    confidence = dim * np.log(4.0 * dim * float(horizon) ** 4)
    return min(int(np.ceil(4 * (scale * horizon) ** (2 / 3) * confidence ** (1 / 3))), horizon)


class ExploreFirst:
    """Call `act` for each agent, and `update` when the reward is known. Rewards may arrive late.

    Exploration ignores the context and ends after `exploration` rewards. Then `policy` is fixed, since
    later contexts are gamed and would bias a refit. `names` labels the features and actions when saved.
    """

    def __init__(
        self,
        dim: int,
        horizon: int,
        budget: ArrayLike,
        agent_rewards: ArrayLike,
        *,
        exploration: int | None = None,
        seed: int = 0,
    ) -> None:
        self.dim, self.horizon, self.seed = (
            dimension(dim),
            whole_number("horizon", horizon),
            whole_number("seed", seed, least=0),
        )
        self.budget = checked_budget(budget, self.dim)
        self.agent_rewards = checked_preferences(agent_rewards)
        actions = len(self.agent_rewards)
        default = practical_exploration(self.dim, self.horizon, actions)
        self.exploration = default if exploration is None else whole_number("exploration", exploration)
        self.names: dict[str, list[str]] = {}
        self.rounds = 0
        self.policy: StrategyAware | None = None
        # For each action: the count, mean and centred cross-products of (context, reward).
        self._counts: Floats = np.zeros(actions)
        self._means: Floats = np.zeros((actions, self.dim + 1))
        self._scatter: Floats = np.zeros((actions, self.dim + 1, self.dim + 1))
        self._pending: Counter[tuple[float, ...]] = Counter()

    @classmethod
    def from_log(
        cls,
        contexts: ArrayLike,
        actions: ArrayLike,
        rewards: ArrayLike,
        *,
        budget: ArrayLike,
        agent_rewards: ArrayLike,
    ) -> Self:
        """A committed policy, from a period in which actions were assigned at random."""
        seen = finite("contexts", contexts, None, None)
        if not seen.size:
            raise InputError("The log has no rows or no features. Give the randomised period's contexts.")
        self = cls(seen.shape[1], len(seen), budget, agent_rewards, exploration=len(seen))
        given = checked_actions(actions, len(seen), len(self.agent_rewards))
        rows = np.column_stack([seen, finite("rewards", rewards, len(seen))])
        counts = np.bincount(given, minlength=len(self.agent_rewards))
        if counts.min() <= self.dim:
            raise IdentificationError(
                f"Action {counts.argmin()} has {counts.min()} rows, and {self.dim} features need at least "
                f"{self.dim + 1}. Randomise for longer, or use fewer features."
            )
        for action in range(len(counts)):
            self._absorb(action, rows[given == action])
        self.rounds = len(seen)
        self._commit_if_ready()
        return self

    @property
    def exploring(self) -> bool:
        return self.policy is None

    def act(self, context: ArrayLike) -> int:
        shown = finite("context", context, self.dim)
        if self.policy is None:
            # Shuffled blocks keep the actions balanced through any trend in who arrives.
            block, place = divmod(self.rounds, len(self.agent_rewards))
            action = int(
                np.random.default_rng([self.seed, block]).permutation(len(self.agent_rewards))[place]
            )
        else:
            action = int(self.policy.assign(shown[None])[0])
        self.rounds += 1
        self._pending[(action, *shown.tolist())] += 1
        if len(self._pending) > _MOST_PENDING:
            self._pending = Counter(dict(list(self._pending.items())[_MOST_PENDING // 10 :]))
        return action

    def update(self, context: ArrayLike, action: int, reward: float) -> None:
        shown = finite("context", context, self.dim)
        key = (int(checked_actions([action], 1, len(self.agent_rewards))[0]), *shown.tolist())
        row = np.append(shown, finite("reward", reward))
        if key not in self._pending:
            raise InputError(
                f"No call of act is waiting for a reward with this context and action {key[0]}. Call act "
                "first and update once, or fit logged data with ExploreFirst.from_log."
            )
        if self.exploring:
            self._absorb(key[0], row[None])
            self._commit_if_ready()
        self._pending[key] -= 1
        if not self._pending[key]:
            del self._pending[key]

    def respond(self, types: ArrayLike) -> Floats:
        """The contexts that agents of these true types would show now."""
        true = finite("types", types, None, self.dim)
        return true if self.policy is None else self.policy.respond(true, self.budget)

    def assign(self, contexts: ArrayLike) -> Ints:
        """The committed policy's action for each row. It records nothing."""
        if self.policy is None:
            raise InputError(
                f"The policy is still exploring, with {self._counts.sum():,.0f} of {self.exploration:,} "
                "rewards. Use act and update until `exploring` is False."
            )
        return self.policy.assign(contexts)

    def _absorb(self, action: int, rows: Floats) -> None:
        old = self._counts[action]
        with np.errstate(over="ignore", invalid="ignore"):
            # Taken from the first row, a constant feature's mean is exact and its scatter is zero.
            mean = rows[0] + (rows - rows[0]).mean(axis=0)
            gap, share = mean - self._means[action], len(rows) / (old + len(rows))
            scatter = (
                self._scatter[action] + (rows - mean).T @ (rows - mean) + np.outer(gap, gap) * old * share
            )
        if not np.isfinite(scatter).all():
            raise InputError("A context or reward is so large that its square overflows. Rescale it.")
        self._scatter[action] = scatter
        self._means[action] += gap * share
        self._counts[action] += len(rows)

    def _commit_if_ready(self) -> None:
        if self._counts.sum() < self.exploration or self._counts.min() <= self.dim:
            return
        weights = np.zeros((len(self._counts), self.dim))
        for action, scatter in enumerate(self._scatter):
            scale = np.sqrt(np.diag(scatter)[:-1])
            scale[scale == 0] = np.inf
            correlation = scatter[:-1, :-1] / scale / scale[:, None]
            weights[action] = np.linalg.lstsq(correlation, scatter[-1, :-1] / scale, rcond=1e-11)[0] / scale
        intercepts = self._means[:, -1] - (weights * self._means[:, :-1]).sum(axis=1)
        self.policy = StrategyAware(Rewards(weights, intercepts), self.agent_rewards, self.budget)

    def save(self, path: FilePath) -> None:
        write_text(path, self.to_json())

    def to_json(self) -> str:
        """The whole state, with the contexts that still wait for a reward."""
        state = {
            "format": FORMAT,
            "version": VERSION,
            **{
                name: getattr(self, name)
                for name in ("dim", "horizon", "exploration", "seed", "rounds", "names")
            },
            "budget": self.budget.tolist(),
            "agent_rewards": self.agent_rewards.tolist(),
            "counts": self._counts.tolist(),
            "means": self._means.tolist(),
            "scatter": self._scatter.tolist(),
            "pending": [[count, *key] for key, count in self._pending.items()],
        }
        return json.dumps(state)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        try:
            return cls._from_state(json.loads(Path(path).read_text(encoding="utf-8")))
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(f"{path} is not a policy saved by leadlab, or it is damaged: {error}") from None

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        if (state["format"], state["version"]) != (FORMAT, VERSION):
            raise InputError(f"this release reads version {VERSION} of the format {FORMAT!r}.")
        settings = ("dim", "horizon", "budget", "agent_rewards", "exploration", "seed")
        self = cls(**{name: state[name] for name in settings})
        self.rounds = whole_number("rounds", state["rounds"], least=0)
        self.names = {kind: [str(name) for name in names] for kind, names in state["names"].items()}
        self._counts = finite("counts", state["counts"], *self._counts.shape)
        self._means = finite("means", state["means"], *self._means.shape)
        self._scatter = finite("scatter", state["scatter"], *self._scatter.shape)
        for entry in state["pending"]:
            count, *key = finite("pending", entry, self.dim + 2).tolist()
            self._pending[tuple(key)] = int(count)
        self._commit_if_ready()
        return self
