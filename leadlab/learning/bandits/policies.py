"""Rules that assign an action to a context, and how agents respond to them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from leadlab.arrays import Bools, Floats, Ints
from leadlab.errors import InputError
from leadlab.learning.bandits.moves import OVERSTEP, checked_budget, shortest_moves
from leadlab.learning.checks import finite
from leadlab.limits import require


class Rewards:
    """The platform's expected reward of each action: intercepts + weights @ (the agent's true type)."""

    def __init__(self, weights: ArrayLike, intercepts: ArrayLike | None = None) -> None:
        self.weights = finite("weights", weights, None, None)
        self.actions, self.dim = self.weights.shape
        given = np.zeros(self.actions) if intercepts is None else intercepts
        self.intercepts = finite("intercepts", given, self.actions)

    def expected(self, types: ArrayLike) -> Floats:
        return finite("types", types, None, self.dim) @ self.weights.T + self.intercepts

    def regret(self, types: ArrayLike, actions: ArrayLike) -> Floats:
        """Strategic regret of each assignment, against the best action for the agent's true type."""
        expected = self.expected(types)
        given = checked_actions(actions, len(expected), self.actions)
        regret: Floats = expected.max(axis=1) - expected[np.arange(len(given)), given]
        return regret


def checked_actions(actions: ArrayLike, rows: int, count: int) -> Ints:
    given = finite("actions", actions, rows)
    if len(bad := np.flatnonzero(~np.isin(given, np.arange(count)))):
        raise InputError(
            f"{len(bad):,} actions are not among 0 to {count - 1} (first: {given[bad[0]]:g} at {bad[0]}). "
            "Number them from 0, in the order of agent_rewards."
        )
    return given.astype(np.int64)


def checked_preferences(agent_rewards: ArrayLike, count: int | None = None) -> Floats:
    liked = finite("agent_rewards", agent_rewards, count)
    if len(liked) < 2:
        raise InputError("agent_rewards needs one number for each action, and there must be at least two.")
    require("actions", len(liked))
    return liked


class Policy(ABC):
    """A published rule. `agent_rewards` says how much agents like each action; only its order matters."""

    def __init__(self, rewards: Rewards, agent_rewards: ArrayLike) -> None:
        self.rewards = rewards
        self.agent_rewards = checked_preferences(agent_rewards, rewards.actions)

    @abstractmethod
    def assign(self, contexts: ArrayLike) -> Ints:
        """The action for each row of contexts."""

    @abstractmethod
    def _moves(self, types: Floats, budget: Floats, action: int) -> Iterator[Floats]:
        """Affordable moves, in budgets, that may win `action` or one that agents like as much."""

    def respond(self, types: ArrayLike, budget: ArrayLike) -> Floats:
        """The contexts that agents of these true types show. One who cannot gain does not move."""
        true = finite("types", types, None, self.rewards.dim)
        reach = checked_budget(budget, self.rewards.dim)
        shown, effort = true.copy(), np.zeros(len(true))
        gained = self.agent_rewards[self.assign(true)]
        for action in np.argsort(-self.agent_rewards, kind="stable").tolist():
            liked = self.agent_rewards[action]
            rows = np.flatnonzero((gained < liked) | ((gained == liked) & (effort > 0)))
            for moves in self._moves(true[rows], reach, action):
                contexts, lengths = true[rows] + moves * reach, np.linalg.norm(moves, axis=1)
                won = self.agent_rewards[self.assign(contexts)]
                better = (won > gained[rows]) | ((won == gained[rows]) & (lengths < effort[rows]))
                at = rows[better]
                shown[at], gained[at], effort[at] = contexts[better], won[better], lengths[better]
        return shown

    def _leads(self, contexts: Floats, action: int, rivals: Bools) -> tuple[Floats, Floats]:
        """The gradient and value of `action`'s lead in expected reward over each rival."""
        normals = self.rewards.weights[action] - self.rewards.weights[rivals]
        intercepts = self.rewards.intercepts
        return normals, contexts @ normals.T + (intercepts[action] - intercepts[rivals])


def _across(normals: Floats, needs: Floats) -> Floats:
    return shortest_moves(normals, needs + OVERSTEP * np.linalg.norm(normals, axis=1))[0]


class ShiftedBoundaries(Policy):
    """Linear boundaries with shifts of your choice. With none it ignores gaming.

    A context gets the most liked action a that leads every less liked b by more than `shifts[a, b]`.
    """

    def __init__(self, rewards: Rewards, agent_rewards: ArrayLike, shifts: ArrayLike = 0.0) -> None:
        super().__init__(rewards, agent_rewards)
        shape = (rewards.actions, rewards.actions)
        self.shifts = np.full(shape, finite("shifts", shifts, *(shape if np.iterable(shifts) else ())))

    def assign(self, contexts: ArrayLike) -> Ints:
        expected = self.rewards.expected(contexts)
        allowed = np.empty(expected.shape, dtype=bool)
        for action, liked in enumerate(self.agent_rewards):
            lower = self.agent_rewards < liked
            allowed[:, action] = (expected[:, [action]] - expected > self.shifts[action])[:, lower].all(
                axis=1
            )
        level = np.where(allowed, self.agent_rewards, -np.inf)
        return _best_among(expected, level == level.max(axis=1, keepdims=True))

    def _moves(self, types: Floats, budget: Floats, action: int) -> Iterator[Floats]:
        lower = self.agent_rewards < self.agent_rewards[action]
        normals, leads = self._leads(types, action, lower)
        yield _across(normals * budget, self.shifts[action, lower] - leads)


class StrategyAware(Policy):
    """Grants an action only to contexts farther than `budget` from every region that agents like less.

    An action's region is where it has the highest expected reward. With two actions this is the shifted
    boundary. No agent can win an action that they like more than the best one for their true type.
    """

    def __init__(self, rewards: Rewards, agent_rewards: ArrayLike, budget: ArrayLike) -> None:
        super().__init__(rewards, agent_rewards)
        self.budget = checked_budget(budget, rewards.dim)

    def assign(self, contexts: ArrayLike) -> Ints:
        shown = finite("contexts", contexts, None, self.rewards.dim)
        expected = self.rewards.expected(shown)
        near = expected == expected.max(axis=1, keepdims=True)
        for action in np.flatnonzero(self.agent_rewards < self.agent_rewards.max()).tolist():
            near[:, action] |= self._to_region(shown, action, self.budget)[1] <= 1
        level = np.where(near, self.agent_rewards, np.inf)
        return _best_among(expected, level == level.min(axis=1, keepdims=True))

    def _to_region(self, contexts: Floats, action: int, budget: Floats) -> tuple[Floats, Floats]:
        normals, leads = self._leads(contexts, action, np.arange(self.rewards.actions) != action)
        return shortest_moves(normals * budget, -leads)

    def _moves(self, types: Floats, budget: Floats, action: int) -> Iterator[Floats]:
        lower = self.agent_rewards < self.agent_rewards[action]
        normals, leads = self._leads(types, action, lower)
        yield _across(normals * budget, np.linalg.norm(normals * self.budget, axis=1) - leads)
        if lower.any() and (~lower).sum() > 1:
            yield self._away_from_regions(types, budget, np.flatnonzero(lower))

    def _away_from_regions(self, types: Floats, budget: Floats, regions: Ints) -> Floats:
        """Clear the plane that touches each region where it is nearest. Exact when there is one region."""
        towards, lengths = zip(
            *(self._to_region(types, region, self.budget) for region in regions.tolist()), strict=True
        )
        moves = np.zeros_like(types)
        stretch = np.divide(budget, self.budget, out=np.zeros_like(budget), where=self.budget > 0)
        for at in np.flatnonzero(np.min(lengths, axis=0) > 0):
            near = [k for k in range(len(regions)) if lengths[k][at] <= 1]
            if near:
                normals = np.array([-towards[k][at] / lengths[k][at] for k in near]) * stretch
                moves[at] = _across(normals, 1 - np.array([[lengths[k][at] for k in near]]))[0]
        return moves


def _best_among(expected: Floats, allowed: Bools) -> Ints:
    best: Ints = np.where(allowed, expected, -np.inf).argmax(axis=1)
    return best
