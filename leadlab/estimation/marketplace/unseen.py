"""Purchases that only the count shows: those before the log starts, and those of buyers whom it omits.

A lead that sold unseen is a good one. Left unexplained, its high count and high sales would hide agents'
dislike of competition. So each gap before a view becomes a run of one-row choice sets, "one more sale?", that
share the lead's effect. They are added for the solver and removed from its answer.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import linalg

from leadlab.arrays import Bools, Floats, Ints
from leadlab.data_schemas.market import Market
from leadlab.data_schemas.ordering import opens_group, order_by, packed
from leadlab.estimation.beliefs import Beliefs
from leadlab.estimation.design.formula import INTERCEPT, Encoder
from leadlab.estimation.identification import redundant_columns
from leadlab.estimation.integrated import SharedEffect, solve_integrated
from leadlab.estimation.problem import Factor, GroupValues, Problem, RandomBlock, Solution
from leadlab.estimation.utility import FUTURE, OBSERVED, PRICE

_LEAST_UNSEEN = 15  # fewer cannot identify how omitted buyers choose, and hardly bias the fit
_AGE_BINS = 8


@dataclass(frozen=True, eq=False)
class Trials:
    """One-row choice sets."""

    x: Floats
    lead: Ints
    sold: Bools
    weights: Floats
    offset: Floats


@dataclass(frozen=True, eq=False)
class Gaps:
    market: Market
    beliefs: Beliefs
    encoder: Encoder
    views: pd.DataFrame
    list_prices: Floats
    lead_level: Bools  # the encoder's columns that are constant within leads
    typical: Floats  # every column's mean

    def trials(self) -> tuple[Trials | None, Trials | None]:
        """Before the log's start, and within it."""
        market = self.market
        if not market.unseen.any():
            return None, None
        order = market.by_time[order_by(market.lead[market.by_time])]
        opens = opens_group(market.lead[order])
        sales = np.where(opens, market.unseen[order], np.diff(market.unseen[order], prepend=0))
        early = opens & (market.posted[market.lead[order]] < 0)
        return (
            self._before_log(order[early], sales[early]) if sales[early].any() else None,
            self._omitted(order[~early], sales[~early]) if sales[~early].sum() >= _LEAST_UNSEEN else None,
        )

    def _encoded(self, rows: Ints, count: Ints, future: Floats) -> Floats:
        """A typical agent's view of each row's lead, at list price."""
        moved = {OBSERVED: count, FUTURE: future, PRICE: self.list_prices[rows]}
        x = self.encoder.transform(self.views.take(rows).assign(**moved))
        own = self.lead_level | [set(columns) <= set(moved) for columns in self.encoder.uses.values()]
        return np.where(own, x, self.typical)

    def _before_log(self, rows: Ints, sales: Ints) -> Trials:
        """These buyers are like the logged ones.

        The chance of one more sale grows with the views that were missed.
        """
        market, beliefs = self.market, self.beliefs
        gap, step, sold = _runs(sales)
        rows = rows[gap]
        left = beliefs.views_to_come(-market.posted[market.lead[rows]])
        missed = np.maximum(beliefs.n0 - left, 0.0) + 0.1
        x = self._encoded(rows, step, beliefs.rates[0] * (beliefs.n0 + left) / 2)
        return Trials(x, market.lead[rows], sold, np.ones(len(rows)), np.log(missed / (step + 1)))

    def _omitted(self, rows: Ints, sales: Ints) -> Trials:
        """These buyers get coefficients of their own. Alike trials are merged, as weights."""
        market = self.market
        gap, step, sold = _runs(sales)
        rows, count = rows[gap], np.maximum(market.count[rows[gap]] - sales[gap] + step, 0)
        age = (np.clip(market.age[rows] / market.lifetime, 0, 1) * _AGE_BINS).astype(np.int32)
        key = packed(market.lead[rows], count, age, market.regime[rows], sold)
        _, first, merged, weights = np.unique(key, return_index=True, return_inverse=True, return_counts=True)
        future = np.bincount(merged, self.views[FUTURE].to_numpy()[rows]) / weights
        rows, sold = rows[first], sold[first]
        x = self._encoded(rows, count[first], future)
        core = np.isin(self.encoder.names, (INTERCEPT, OBSERVED, FUTURE, PRICE))
        # A column in which few sales differ from the rest could separate them.
        varied = (x[sold] > x.min(axis=0)).sum(axis=0).clip(max=(x[sold] < x.max(axis=0)).sum(axis=0)) >= 5
        x = x[:, (core | self.lead_level) & (varied | np.isin(self.encoder.names, INTERCEPT))]
        x = np.delete(x, list(redundant_columns(x.T @ x)), axis=1)
        return Trials(x, market.lead[rows], sold, weights.astype(np.float64), np.zeros(len(rows)))


def _runs(sales: Ints) -> tuple[Ints, Ints, Bools]:
    """A gap with n sales is n trials that sold and one that did not. Returns their gap, step and outcome."""
    gap = np.repeat(np.arange(len(sales)), sales + 1)
    step = np.arange(len(gap)) - (np.cumsum(sales + 1) - sales - 1)[gap]
    return gap, step, step < sales[gap]


def solve_with_unseen(
    before: Trials | None, omitted: Trials | None, seed: int, tolerance: float, problem: Problem
) -> Solution:
    """`solve_integrated` for a problem whose last two blocks are the leads and the agents."""
    if before is None and omitted is None:
        return solve_integrated(problem, seed, tolerance)
    joint = _joint(problem, before, omitted)
    solution = solve_integrated(joint, seed, tolerance)
    free, columns = len(problem.names) - problem.held, len(joint.names)
    extra = np.arange(free, columns - joint.held)
    if omitted is not None:  # their loading on the lead's effect
        extra = np.r_[extra, joint.n_theta - 2]
    kept = np.setdiff1d(np.arange(joint.n_theta), [*extra, columns - 1])
    information = solution.information
    size = np.sqrt(np.diag(information)[extra])[:, None]
    own = information[np.ix_(extra, extra)] / size / size.T
    follow = np.zeros((joint.n_theta, len(kept)))  # how all of theta moves with the part that is kept
    follow[kept] = np.eye(len(kept))
    follow[extra] = -linalg.solve(own, information[np.ix_(extra, kept)] / size) / size

    def trimmed(values: GroupValues, block: RandomBlock) -> GroupValues:
        part = (slice(block.groups.size), slice(block.dim))
        moves = (values.response[part] @ follow, values.stretch[part] @ follow)
        return GroupValues(values.mean[part], values.draws[:, *part], *moves)

    kinds = ((before, "before the log's start"), (omitted, "by buyers whom the log omits"))
    notes = [
        f"The counts show {trials.weights @ trials.sold:,.0f} purchases {kind}. They inform their leads' "
        "effects."
        for trials, kind in kinds
        if trials is not None
    ]
    return replace(
        solution,
        theta=solution.theta[kept],
        information=follow.T @ information @ follow,
        score=None if solution.score is None else solution.score[kept],
        fitted=solution.fitted[: len(problem.x)],
        random=tuple(map(trimmed, solution.random, problem.blocks)),
        notes=(*solution.notes, *notes),
    )


def _joint(problem: Problem, before: Trials | None, omitted: Trials | None) -> Problem:
    kinds = [trials for trials in (before, omitted) if trials is not None]
    rows, free = len(problem.x), len(problem.names) - problem.held
    added, own = sum(len(trials.x) for trials in kinds), 0 if omitted is None else omitted.x.shape[1]
    x = np.zeros((rows + added, len(problem.names) + own + 1), problem.x.dtype)
    x[:, -1] = 1  # a held column that marks the rows of logged agents
    x[:rows, :free], x[:rows, free + own : -1] = problem.x[:, :free], problem.x[:, free:]
    if before is not None:
        x[rows : rows + len(before.x), : before.x.shape[1]] = before.x
    if omitted is not None:
        x[-len(omitted.x) :, free : free + own], x[-len(omitted.x) :, -1] = omitted.x, 0

    def joined(name: str) -> Floats:
        return np.concatenate([getattr(trials, name) for trials in kinds])

    # Trials belong to made-up agents. The effect of the one before the log absorbs the approximations' error.
    kind = np.repeat(np.arange(len(kinds)), [len(trials.x) for trials in kinds])
    blocks = []
    for block in problem.blocks:
        groups, is_lead = block.groups, block is problem.blocks[-2]
        codes = np.concatenate([groups.codes, joined("lead") if is_lead else groups.size + kind])
        levels = pd.RangeIndex(groups.size + (0 if is_lead else len(kinds)))
        blocks.append(replace(block, groups=Factor(groups.name, codes.astype(np.int32), levels)))
    if omitted is not None:
        logged = x.shape[1] - 1
        blocks[-2] = SharedEffect(blocks[-2].groups, (logged, free), ("normal", "normal"), correlated=True)
        if len(blocks) == 2:  # with tastes the solver merges the agents' effects, which spares these rows too
            blocks[-1] = SharedEffect(blocks[-1].groups, (logged,), ("normal",))
    return replace(
        problem,
        x=x,
        names=(
            *problem.names[:free],
            *(f"omitted buyers' term {j}" for j in range(own)),
            *problem.names[free:],
            "logged agents",
        ),
        held=problem.held + 1,
        starts=np.concatenate([problem.starts, rows + 1 + np.arange(added)]),
        choice=np.concatenate([problem.choice, np.where(joined("sold"), rows + np.arange(added), -1)]),
        weights=np.concatenate([problem.weights, joined("weights")]),
        offset=np.concatenate(
            [np.zeros(rows) if problem.offset is None else problem.offset, joined("offset")]
        ),
        blocks=tuple(blocks),
    )
