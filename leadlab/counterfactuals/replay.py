"""Lays a market, a policy and a run's random numbers out for the replay kernel."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from leadlab.arrays import Bools, Floats, Ints
from leadlab.counterfactuals import kernel
from leadlab.counterfactuals.kernel import Draw, Policy, Views
from leadlab.counterfactuals.scenarios import HIDDEN_PRICES, Scenario
from leadlab.data_schemas.market import Market
from leadlab.estimation.beliefs import Beliefs, unseen_share
from leadlab.estimation.history import BUDGET, Credits, History, RecentPurchase, UnsoldFlag, recomputed
from leadlab.estimation.pricing import PriceRule
from leadlab.estimation.utility import FUTURE, OBSERVED, PRICE, Utility

AGE_BINS = 12
MOST_STAND_INS = 20.0
_LEAST_STAND_INS = 0.005  # fewer would slow every replay and change no result
_EXACT_SIGNALS = 6  # higher counts share one estimate of the sales that a delay conceals


class Replayable(Protocol):
    """What a replay needs of a fit, or of a simulated market's truth."""

    @property
    def market(self) -> Market: ...
    @property
    def beliefs(self) -> Beliefs: ...
    @property
    def price_rule(self) -> PriceRule: ...
    @property
    def history(self) -> History: ...


@dataclass(frozen=True, eq=False)
class Sales:
    """The purchases of one replay, in time order."""

    row: Ints
    copy: Ints  # of the logged agent, where there are more agents than in the log
    counted: Bools  # not by a stand-in
    rank: Ints  # earlier buyers of the lead
    choice_set: Ints
    price: Floats
    surplus: Floats  # utility above the outside option, at the lead's true count
    available: Ints  # rows per regime
    tallies: Floats


@dataclass(frozen=True, eq=False)
class Arena:
    """A market's arrivals and the rules that hold under every policy."""

    market: Market
    beliefs: Beliefs
    price_rule: PriceRule
    history: History
    stand_ins: float = 0.0  # for each logged agent, in place of the buyers whom the log omits
    _lags: dict[float, tuple[Ints, Ints]] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, model: Replayable) -> "Arena":
        """With unseen purchases as logged."""
        return cls(model.market, model.beliefs, model.price_rule, model.history)

    def with_stand_ins(self) -> "Arena":
        """Omitted buyers react to a policy too, so copies of logged agents take their place.

        Only the purchases from before the log's start stay as they were.
        """
        market = self.market
        if not (share := unseen_share(market)):
            return self
        opening = (market.unseen[market.first_row] * (market.posted < 0))[market.lead]
        stand_ins = min(share, MOST_STAND_INS) if share >= _LEAST_STAND_INS else 0.0
        return replace(self, market=replace(market, unseen=opening), stand_ins=stand_ins)

    @cached_property
    def views(self) -> Views:
        market = self.market
        budget = np.empty(0) if market.budget is None else self._funds.get(BUDGET, market.budget)
        oldest = [rule.oldest_set(market) for rule in self.history if isinstance(rule, RecentPurchase)]
        later_row, repeated = np.full(market.n_rows, -1, np.int32), np.flatnonzero(market.earlier_row >= 0)
        later_row[market.earlier_row[repeated]] = repeated
        return Views(
            _plain(market.starts, np.int64),
            _plain(market.set_of_row, np.int32),
            _plain(market.agent[market.starts[:-1]], np.int32),
            _plain(market.lead, np.int32),
            _plain(market.regime, np.uint8),
            _plain(market.age, np.float64),
            later_row,
            _plain(market.unseen, np.int32),
            self._lagged(0.0)[0],
            _plain(self.beliefs.views_to_come(market.age), np.float32),
            _plain(self.price_rule.list_prices(market), np.float64),
            _plain(budget, np.float64),
            _plain(np.reshape(oldest, (len(oldest), market.n_rows)), np.int32),
            market.n_leads,
            market.n_agents,
            int(np.diff(market.starts).max()),
            float(market.age.max()),
        )

    def policy(self, scenario: Scenario) -> Policy:
        market, rule = self.market, self.price_rule
        lifetime = scenario.lifetime or market.lifetime
        expiry, steps = lifetime if lifetime < market.lifetime else np.inf, rule
        if scenario.price_per_sale is not None:
            steps = PriceRule.linear(np.full(market.n_regimes, scenario.price_per_sale))
        counts = slice(None if steps.follows_count else 1)
        thresholds = range(1, _EXACT_SIGNALS) if scenario.signal is None else scenario.signal
        partial, none = scenario.partial, np.empty(0)
        horizon, unseen = self._lagged(scenario.delay) if partial else (none, none)
        at_ends = self.beliefs.views_to_come(np.array([lifetime, market.lifetime]))
        return Policy(
            mode=kernel.HIDE if scenario.hides else kernel.SIGNAL if partial else kernel.DISPLAY,
            weight=scenario.weight,
            thresholds=_plain(thresholds, np.int32),
            exact=scenario.signal is None,
            shown=_plain(
                scenario.shown(market.rows) & (market.age >= scenario.show_after) if partial else none, bool
            ),
            lagged_horizon=_plain(horizon, np.int32),
            lagged_unseen=_plain(unseen, np.int32),
            age_bin=_plain(self._age_bin if partial else none, np.uint8),
            priced_count=list(HIDDEN_PRICES).index(scenario.hidden_prices),
            factor=_plain(steps.factor[:, counts], np.float64),
            premium=_plain(steps.premium[:, counts], np.float64),
            discount=_plain(rule.discount, np.float64),
            discount_age=lifetime - rule.last_hours if rule.discount.any() else np.inf,
            flag_ages=np.array(
                [lifetime - each.hours for each in self.history if isinstance(each, UnsoldFlag)]
            ),
            price_scale=1 + scenario.price_change,
            price_per_hour=(1 + scenario.price_change) * scenario.price_per_day / 24,
            depletes=BUDGET in self._funds,
            cap=float(scenario.cap or np.inf),
            lifetime=expiry,
            traffic=scenario.agents,
            crowd=scenario.agents * (1 + self.stand_ins),
            views_at_birth=float(np.float32(self.beliefs.n0)),
            views_cut=float(at_ends[0] - at_ends[1]),
            living=np.bincount(market.regime[market.age <= expiry], minlength=market.n_regimes),
        )

    def run(self, utility: Utility, seed: int, number: int = 0) -> "Run":
        """Run `number` of `seed`: the same shocks whatever the policy."""

        def slope(column: str) -> float | Floats:
            return utility.slopes.get(column, 0.0)

        base = utility.base + sum(
            slope(name) * funds for name, funds in self._funds.items() if name in utility.slopes
        )
        if utility.shock_sd:
            normal = _generator(seed, number, 0).standard_normal(self.market.n_rows, np.float32)
            base += utility.shock_sd * normal
        flags = [
            each.column
            for kind in (UnsoldFlag, RecentPurchase)
            for each in self.history
            if type(each) is kind
        ]
        columns = [*map(slope, (PRICE, OBSERVED, FUTURE)), -sum(map(slope, self._funds)), *map(slope, flags)]
        slopes = np.column_stack(np.broadcast_arrays(*columns))
        return Run(
            self,
            _plain(base, np.float64),
            _plain(slopes, np.float64),
            float(utility.repeat_shift),
            seed,
            number,
        )

    def play(
        self,
        policy: Policy,
        draw: Draw,
        rates: Floats,
        excess: Floats | None = None,
        shown: Floats | None = None,
    ) -> Sales:
        """One replay at the given beliefs. `shown` receives each row's count, price and availability."""
        excess = self.no_excess(policy) if excess is None else excess
        sales, amounts, available, tallies = kernel.replay_sets(
            self.views,
            policy,
            draw,
            _plain(rates, np.float64),
            excess,
            np.empty((0, 3)) if shown is None else shown,
        )
        row, copy, rank, choice_set = sales.T
        counted, surplus = draw.counted[copy, self.views.agent[choice_set]], amounts[:, 1] + amounts[:, 2]
        return Sales(row, copy, counted, rank, choice_set, amounts[:, 0], surplus, available, tallies)

    def no_excess(self, policy: Policy) -> Floats:
        """Beliefs that each count is the least that its signal allows. The last signal is a blank."""
        return np.zeros((self.market.n_regimes, len(policy.thresholds) + 2, AGE_BINS))

    def replayed(self, policy: Policy, draw: Draw, rates: Floats, excess: Floats | None = None) -> Market:
        """The market as the log would show it after one replay."""
        logged, shown = self.market, np.empty((self.market.n_rows, 3))
        purchased = np.zeros(logged.n_rows, bool)
        purchased[self.play(policy, draw, rates, excess, shown).row] = True
        columns: dict[str, Any] = {
            OBSERVED: shown[:, 0].astype(np.int32),
            PRICE: shown[:, 1].round(8),
            "purchased": purchased,
        }
        rows = logged.rows.drop(columns=["hired", "purchased_at"], errors="ignore").assign(**columns)
        market = replace(logged, rows=rows, available=shown[:, 2] > 0)
        return replace(market, rows=rows.assign(**recomputed(self.history, market, logged)))

    @cached_property
    def _funds(self) -> dict[str, Floats]:
        return {rule.column: rule.funds(self.market) for rule in self.history if isinstance(rule, Credits)}

    @cached_property
    def _age_bin(self) -> Ints:
        """Bins with equal numbers of views, so they are narrow where counts change fast."""
        edges = np.quantile(self.market.age, np.arange(1, AGE_BINS) / AGE_BINS)
        return np.searchsorted(edges, self.market.age).astype(np.uint8)

    def _lagged(self, delay: float) -> tuple[Ints, Ints]:
        """Per row, the sets that had decided `delay` hours before it, and the opening count if it shows."""
        if delay not in self._lags:
            market = self.market
            decided = np.searchsorted(market.time[market.starts[1:] - 1], market.time - delay, side="right")
            horizon = np.minimum(decided, market.set_of_row + 1).astype(np.int32)
            self._lags[delay] = horizon, market.unseen * (market.age >= delay)
        return self._lags[delay]


class Run:
    """One draw of the utilities and of every shock, which all policies share."""

    def __init__(
        self, arena: Arena, base: Floats, slopes: Floats, repeat_shift: float, seed: int, number: int
    ):
        self._market, self._utility, self._address = (
            arena.market,
            (base, slopes, repeat_shift),
            (seed, number),
        )
        self._key = np.uint64(_generator(seed, number, 1).integers(2**63))
        self._copies: dict[int, tuple[Floats, Floats, Floats]] = {}
        self.price_slope = float(slopes[:, kernel.ON_PRICE].mean())

    def draw(self, policy: Policy) -> Draw:
        """With 1.3 times the agents, each has with probability 0.3 a second copy, with its own shocks."""
        copies = [self._copy(number) for number in range(int(np.ceil(policy.crowd)))]
        shock, outside, lottery = (
            np.stack(parts) if len(parts) > 1 else parts[0][None] for parts in zip(*copies, strict=True)
        )
        return Draw(
            *self._utility, shock, outside, lottery < policy.crowd, lottery < policy.traffic, self._key
        )

    def _copy(self, number: int) -> tuple[Floats, Floats, Floats]:
        if number not in self._copies:
            market, rng = self._market, _generator(*self._address, 2 + number)
            lottery = number + rng.random(market.n_agents)
            self._copies[number] = _gumbel(rng, market.n_rows), _gumbel(rng, market.n_sets), lottery
        return self._copies[number]


def _generator(seed: int, run: int, stream: int) -> np.random.Generator:
    # The constant keeps these streams apart from those that draw parameters from the same seed.
    return np.random.Generator(np.random.SFC64([seed, run, stream, 0x5EED]))


def _gumbel(rng: np.random.Generator, size: int) -> Floats:
    values = rng.random(size, np.float32)
    values += np.float32(2.0**-26)  # never zero, and too small to round up to one
    for _ in range(2):
        np.negative(np.log(values, out=values), out=values)
    return values


def _plain(values: Any, dtype: DTypeLike) -> NDArray[Any]:
    """One array type, writable and contiguous, so that the kernel is compiled once."""
    return np.require(values, dtype, ["C", "W"])
