"""Purchases that only the count shows: those before the log starts, and those of buyers whom it omits.

A lead that sold unseen is a good one. Left unexplained, its high count and high sales would hide agents'
dislike of competition. So each gap before a view becomes a run of one-row choice sets, "one more sale?", that
share the lead's effect. They are added for the solver and removed from its answer.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from leadlab.arrays import Bools, Floats, Ints
from leadlab.data_schemas.market import Market
from leadlab.data_schemas.ordering import opens_group, packed
from leadlab.estimation.beliefs import Beliefs
from leadlab.estimation.design.formula import Encoder
from leadlab.estimation.design.terms import INTERCEPT
from leadlab.estimation.history import History, UnsoldFlag, late_and_unsold
from leadlab.estimation.identification import redundant_columns
from leadlab.estimation.integrated import SharedEffect, solve_integrated
from leadlab.estimation.pricing import PriceRule
from leadlab.estimation.problem import Factor, GroupValues, Problem, RandomBlock, Solution
from leadlab.estimation.spectrum import Spectrum
from leadlab.estimation.utility import FUTURE, OBSERVED, PRICE

_LEAST_UNSEEN = 15  # fewer cannot identify how omitted buyers choose, and hardly bias the fit
_AGE_BINS = 8


@dataclass(frozen=True, eq=False)
class Trials:
    """One-row choice sets."""

    x: Floats  # the columns whose coefficients are those of logged agents
    own: Floats  # and those with coefficients of their own
    lead: Ints
    sold: Bools
    weights: Floats
    offset: Floats


@dataclass(frozen=True, eq=False)
class Gaps:
    market: Market
    beliefs: Beliefs
    encoder: Encoder
    views: Callable[[Ints], pd.DataFrame]  # the model's columns on some rows
    price_rule: PriceRule
    history: History
    lead_level: Bools  # the encoder's columns that are constant within leads
    typical: Floats  # every column's mean

    def trials(self) -> tuple[Trials | None, Trials | None]:
        """Before the log's start, and within it."""
        market = self.market
        if not market.unseen.any():
            return None, None
        order = market.by_lead
        opens = opens_group(market.lead[order])
        sales = np.where(opens, market.unseen[order], np.diff(market.unseen[order], prepend=0))
        began = np.where(opens, 0.0, np.roll(market.age[order], 1))
        early = opens & (market.posted[market.lead[order]] < 0)
        return (
            self._before_log(order[early], sales[early]) if sales[early].any() else None,
            self._omitted(order[~early], sales[~early], began[~early])
            if sales[~early].sum() >= _LEAST_UNSEEN
            else None,
        )

    def _encoded(self, rows: Ints, count: Ints, age: Floats, future: Floats) -> tuple[Floats, Bools]:
        """A typical agent's view of each row's lead at this count and age, and the columns that vary."""
        market, rule = self.market, self.price_rule
        price = rule.prices(rule.list_prices(market, rows), market.regime[rows], count, age, market.lifetime)
        moved = {OBSERVED: count, FUTURE: future, PRICE: price}
        for flag in self.history:
            if isinstance(flag, UnsoldFlag):
                moved[flag.column] = late_and_unsold(count, age, market.lifetime, flag.hours).astype(np.int8)
        x = self.encoder.transform(self.views(rows).assign(**moved))
        used = self.lead_level | [set(columns) <= set(moved) for columns in self.encoder.uses.values()]
        return np.where(used, x, self.typical), used

    def _before_log(self, rows: Ints, sales: Ints) -> Trials:
        """These buyers are like the logged ones.

        The chance of one more sale grows with the views that were missed.
        """
        market, beliefs = self.market, self.beliefs
        gap, step, sold = _runs(sales)
        rows = rows[gap]
        left = beliefs.views_to_come(-market.posted[market.lead[rows]])
        missed = np.maximum(beliefs.n0 - left, 0.0) + 0.1
        x, _ = self._encoded(rows, step, market.age[rows] / 2, beliefs.rates[0] * (beliefs.n0 + left) / 2)
        return Trials(x, x[:, :0], market.lead[rows], sold, np.ones(len(rows)), np.log(missed / (step + 1)))

    def _omitted(self, rows: Ints, sales: Ints, began: Floats) -> Trials:
        """Each sale is a trial that sold. These buyers' expected views in the gap are one that did not.

        `began` is the lead's age at the start of each gap. Alike trials merge, as weights.
        """
        market, (gap, step, sold) = self.market, _runs(sales)
        ages = np.array([began, market.age[rows]])
        clock = np.searchsorted(market.time[market.by_time], market.posted[market.lead[rows]] + ages)
        views = (clock[1] - clock[0] + 0.5) * self.beliefs.views_to_come(ages.mean(axis=0))
        views *= sales.sum() / market.purchased.sum() / views.mean()
        weight = np.r_[(views / (sales + 1))[gap], np.ones(sold.sum())]
        gap, step, sold = np.r_[gap, gap[sold]], np.r_[step, step[sold]], np.arange(len(weight)) >= len(gap)
        rows, age = rows[gap], ages.mean(axis=0)[gap]
        count = np.maximum(market.count[rows] - sales[gap] + step, 0)
        period = (np.clip(age / market.lifetime, 0, 0.999) * _AGE_BINS).astype(np.int32)
        key = packed(market.lead[rows], count, period, market.regime[rows], sold)
        _, first, merged = np.unique(key, return_index=True, return_inverse=True)
        weights = np.bincount(merged, weight).astype(np.float64)
        rows, sold, age = rows[first], sold[first], np.bincount(merged, age * weight) / weights
        x, used = self._encoded(
            rows, count[first], age, self.beliefs.future_competition(age, market.regime[rows])
        )
        return Trials(*self._split(x, used, sold), market.lead[rows], sold, weights, np.zeros(len(rows)))

    def _split(self, x: Floats, used: Bools, sold: Bools) -> tuple[Floats, Floats]:
        """Omitted buyers get their own coefficients, except on columns in which too few sales differ."""
        differing = np.minimum((x[sold] > x.min(axis=0)).sum(axis=0), (x[sold] < x.max(axis=0)).sum(axis=0))
        separate = used & ((differing >= 5) | np.isin(self.encoder.names, INTERCEPT))
        own = x[:, separate]
        return x * (used & ~separate), np.delete(own, list(redundant_columns(own.T @ own)), axis=1)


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
    follow = np.zeros((joint.n_theta, len(kept)))  # how all of theta moves with the part that is kept
    follow[kept] = np.eye(len(kept))
    follow[extra] = (
        -Spectrum.of(information[np.ix_(extra, extra)]).inverse() @ information[np.ix_(extra, kept)]
    )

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
        fitted=lambda: solution.fitted()[: len(problem.x)],
        random=tuple(map(trimmed, solution.random, problem.blocks)),
        notes=(*solution.notes, *notes),
    )


def _joint(problem: Problem, before: Trials | None, omitted: Trials | None) -> Problem:
    kinds = [trials for trials in (before, omitted) if trials is not None]
    rows, free = len(problem.x), len(problem.names) - problem.held
    added, own = sum(len(trials.x) for trials in kinds), 0 if omitted is None else omitted.own.shape[1]
    x = np.zeros((rows + added, len(problem.names) + own + 1), problem.x.dtype)
    x[:, -1] = 1  # a held column that marks the rows of logged agents
    x[:rows, :free], x[:rows, free + own : -1] = problem.x[:, :free], problem.x[:, free:]
    x[rows:, : kinds[0].x.shape[1]] = np.concatenate([trials.x for trials in kinds])
    if omitted is not None:
        x[-len(omitted.x) :, free : free + own], x[-len(omitted.x) :, -1] = omitted.own, 0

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
