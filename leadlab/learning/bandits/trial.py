"""A policy from a table of a randomised period, with what that period says of its worth."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import chdtrc

from leadlab.arrays import Floats, Ints
from leadlab.data_schemas.defects import in_rows, refuse
from leadlab.data_schemas.sources import Source
from leadlab.errors import InputError
from leadlab.learning.bandits.explore_first import ExploreFirst
from leadlab.learning.bandits.policies import ShiftedBoundaries, StrategyAware
from leadlab.learning.bandits.separation import play
from leadlab.learning.columns import numeric, read_complete

AWARE, NAIVE = "Strategy-aware rule", "Rule that ignores gaming"


@dataclass(frozen=True)
class Trial:
    """`values` has each rule's reward per agent once agents respond, and its gap to the first rule."""

    learner: ExploreFirst
    coefficients: pd.DataFrame
    values: pd.DataFrame
    notes: tuple[str, ...]


def fit_trial(
    source: Source,
    *,
    context: Sequence[str],
    action: str,
    reward: str,
    agent_rewards: Mapping[str, float],
    budget: ArrayLike,
    **reading: Any,
) -> Trial:
    """`agent_rewards` maps each label in the `action` column to how much agents like it."""
    if len({*context, action, reward}) < len(context) + 2:
        raise InputError("A column is named twice among the context, action and reward. Name each once.")
    table = read_complete(source, [*context, reward], [action], **reading)
    names = pd.Index([str(name) for name in agent_rewards], name="action")
    actions = names.get_indexer(pd.Index(table[action].astype(str)))
    refuse(
        in_rows(actions < 0, table[action], "an action that is not ranked", f"Ranked: {', '.join(names)}.")
    )
    if len(unseen := names.difference(table[action].astype(str).unique().tolist())):
        raise InputError(f"No row has the action {unseen[0]!r}. Rank only those in `{action}`.")
    contexts, rewards = numeric(table, context), numeric(table, [reward])[:, 0]
    learner = ExploreFirst.from_log(
        contexts, actions, rewards, budget=budget, agent_rewards=list(agent_rewards.values())
    )
    learner.names = {"features": list(context), "actions": names.tolist()}
    assert learner.policy is not None
    fitted = learner.policy.rewards
    coefficients = pd.DataFrame(
        np.column_stack([fitted.intercepts, fitted.weights]), names, ["Intercept", *context]
    )
    values = _values(learner.policy, names, contexts, actions, rewards)
    notes = []
    if _imbalance(contexts, actions) < 0.001:
        notes.append(
            f"`{action}` depends on the context (p < 0.001), so this period does not look randomised. "
            "If agents knew the rule, their contexts were already gamed and these figures are biased."
        )
    if stranded := len(play(learner.policy, fitted, contexts, learner.budget).stranded):
        notes.append(
            f"{stranded:,} of {len(table):,} agents cannot reach a context that earns their best action, "
            "so this population cannot be fully separated."
        )
    return Trial(learner, coefficients, values, tuple(notes))


def assign_table(
    learner: ExploreFirst, source: Source, keep: Sequence[str] = (), **reading: Any
) -> pd.DataFrame:
    """The action for each row of new contexts, beside its row number and the columns in `keep`."""
    features, actions = (learner.names.get(kind, []) for kind in ("features", "actions"))
    if (len(features), len(actions)) != (learner.dim, len(learner.agent_rewards)):
        raise InputError("This policy does not name its features and actions. Fit it with `learn policy`.")
    table = read_complete(source, features, [name for name in keep if name not in features], **reading)
    assigned = np.array(actions)[learner.assign(numeric(table, features))]
    return table[list(keep)].assign(assigned_action=assigned)


def _values(
    policy: StrategyAware, names: pd.Index, contexts: Floats, actions: Ints, rewards: Floats
) -> pd.DataFrame:
    """Doubly robust estimates, which do not rest on rewards being linear."""
    fitted, rows = policy.rewards, np.arange(len(actions))
    scores = fitted.expected(contexts)
    scores[rows, actions] += (rewards - scores[rows, actions]) / (np.bincount(actions) / len(rows))[actions]
    rules = {AWARE: policy, NAIVE: ShiftedBoundaries(fitted, policy.agent_rewards)}
    outcomes = {name: play(rule, fitted, contexts, policy.budget) for name, rule in rules.items()}
    gains = {name: scores[rows, outcome.actions] for name, outcome in outcomes.items()}
    gains |= {f"{name} for all": scores[:, at] for at, name in enumerate(names)}
    gaps = pd.DataFrame(gains).sub(gains[AWARE], axis=0)
    margin = 1.96 * gaps.std() / np.sqrt(len(rows))
    moved = pd.Series({name: outcome.moved for name, outcome in outcomes.items()})
    columns = {
        "reward": pd.DataFrame(gains).mean(),
        "difference": gaps.mean(),
        "ci_low": gaps.mean() - margin,
        "ci_high": gaps.mean() + margin,
        "share_who_move": moved.reindex(gaps.columns, fill_value=0.0),
    }
    return pd.DataFrame(columns).rename_axis("rule")


def _imbalance(contexts: Floats, actions: Ints) -> float:
    """The p-value of equal mean contexts across actions (Pillai's trace)."""
    spread = contexts.std(axis=0)
    shapes, sizes, _ = np.linalg.svd((contexts - contexts.mean(axis=0)) / np.where(spread, spread, 1), False)
    shapes = shapes[:, sizes > 1e-8 * np.sqrt(len(contexts))]
    counts = np.bincount(actions)
    between = sum((np.bincount(actions, shape) ** 2 / counts).sum() for shape in shapes.T)
    return float(chdtrc(max(shapes.shape[1], 1) * (len(counts) - 1), len(actions) * between))
