"""Simulated logs with a known truth, played by the same replay kernel as the counterfactuals."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from leadlab.arrays import Floats, Ints
from leadlab.counterfactuals.equilibrium import settle
from leadlab.counterfactuals.replay import Arena, Replayable
from leadlab.counterfactuals.scenarios import Scenario, ScenarioLike
from leadlab.data_schemas.choice_sets import build_market
from leadlab.data_schemas.market import Market
from leadlab.data_schemas.ordering import events_before, instants
from leadlab.estimation.beliefs import Beliefs, fit_beliefs
from leadlab.estimation.closing import HiringOdds, buyers_in_order
from leadlab.estimation.history import BUDGET, Credits, History, RecentPurchase, UnsoldFlag, late_and_unsold
from leadlab.estimation.pricing import PriceRule
from leadlab.estimation.utility import FUTURE, OBSERVED, PRICE, Utility
from leadlab.plain_settings import whole_number
from leadlab.simulation.arrivals import DAY, HOUR, Arrivals, draw_arrivals
from leadlab.simulation.presets import DAYS, ORIGINS, SD_AGENT, SD_LEAD, SD_PRICE, START, Blueprint
from leadlab.threads import serial_blas

if TYPE_CHECKING:
    from leadlab.counterfactuals.comparison import Comparison

REPEAT_SHIFT = -0.5
DEMAND_SHOCK_SD = 0.8  # in utility, where prices are endogenous
_RISE_PER_SALE, _DISCOUNT = 0.1, 0.3
_HIRING_SLOPES = (0.02, -0.75)  # of reviews, and of the rank in buying
_FEEDBACK = 0.26
_UNLOGGED = ["_base", "_price_slope"]


@dataclass(frozen=True)
class TrueClosing:
    intercept: float
    notes: tuple[str, ...] = ()

    def odds(self, market: Market) -> HiringOdds:
        x = np.column_stack([np.ones(market.n_rows), market.rows["total_reviews"]])
        return HiringOdds(x, np.array([self.intercept, *_HIRING_SLOPES]), np.zeros((3, 3)))


@dataclass(frozen=True, eq=False)
class SimulatedMarket:
    """A log and its truth. It stands in for a fit in `compare`, `optimize` and `replay_market`."""

    blueprint: Blueprint
    views: pd.DataFrame  # the log, and each row's true base utility and price coefficient
    beliefs: Beliefs
    price_rule: PriceRule
    history: History
    closing: TrueClosing

    @cached_property
    def log(self) -> pd.DataFrame:
        return self.views.drop(columns=_UNLOGGED).astype({"purchased": np.int8})

    @cached_property
    def market(self) -> Market:
        return replace(self._market, rows=self._market.rows.drop(columns=_UNLOGGED))

    @property
    def params(self) -> pd.Series:
        return pd.Series(self.blueprint.parameters(), name="truth")

    @property
    def covariates(self) -> str:
        return self.blueprint.covariates

    @property
    def interventions(self) -> tuple[str, ...]:
        return self.blueprint.switches.interventions

    @property
    def lifetime(self) -> float:
        return self.blueprint.switches.lifetime

    def utility(self, draw: int | None = None, *, seed: int = 0, uncertain: bool = True) -> Utility:
        """The truth, whatever the draw."""
        return _utility(self.blueprint, self._market.rows)

    def outcomes(
        self, scenarios: Iterable[ScenarioLike], runs: int = 200, seed: int = 0, by: Sequence[str] = ()
    ) -> "Comparison":
        """True outcomes on the logged arrivals: means over shocks, at the true parameters and effects."""
        from leadlab.counterfactuals.comparison import compare

        return compare(self, scenarios, runs=runs, seed=seed, by=by)

    @cached_property
    def _market(self) -> Market:
        return _arranged(self.blueprint, self.views)


def simulate(preset: str = "cleaning", scale: float = 1.0, seed: int = 0, **switches: Any) -> pd.DataFrame:
    """A simulated log, one row per view. `switches` are the fields of `presets.Switches`."""
    return simulate_market(preset, scale, seed, **switches).log


def simulate_market(
    preset: str = "cleaning", scale: float = 1.0, seed: int = 0, **switches: Any
) -> SimulatedMarket:
    """A simulated log with the parameters, effects and beliefs that produced it."""
    return draw_market(Blueprint.read(preset, scale, switches), whole_number("seed", seed, least=0))


def draw_market(blueprint: Blueprint, seed: int) -> SimulatedMarket:
    switches = blueprint.switches
    rng = np.random.default_rng([seed, blueprint.preset.views])
    with serial_blas():
        arrivals = draw_arrivals(blueprint, rng)
        unplayed = _arranged(blueprint, _unplayed_views(blueprint, arrivals, rng))
        utility, shocks = _utility(blueprint, unplayed.rows), int(rng.integers(2**62))
        arena = _in_equilibrium(_arena(blueprint, unplayed), utility, shocks)
        world = _replayed(arena, utility, shocks, equilibrium=False)
        closing = TrueClosing(blueprint.preset.hiring)
        views = world.rows.assign(hired=_hires(world, closing.odds(world), rng))
    if switches.repeat_views:
        views = pd.concat([views, _repeats(arena, world, views, arrivals.tick, rng)])
    firm = rng.random(len(arrivals.activity)) < switches.unseen_buyers
    logged = views[~firm[views["agent_id"]] & (views["viewed_at"] >= _times(blueprint, np.zeros(1))[0])]
    logged = logged.sort_values("viewed_at", kind="stable", ignore_index=True)
    return SimulatedMarket(blueprint, logged, arena.beliefs, arena.price_rule, arena.history, closing)


def replay_market(model: Replayable, utility: Utility, seed: int = 0, equilibrium: bool = False) -> Market:
    """The same arrivals and choice sets with new purchases, ready to refit.

    Agents believe the model's P, or with `equilibrium` the P that `utility` implies on other random numbers.
    """
    return _replayed(Arena.of(model), utility, seed, equilibrium)


def _replayed(arena: Arena, utility: Utility, seed: int, equilibrium: bool) -> Market:
    policy = arena.policy(Scenario())
    rates = _expected_rates(arena, utility, seed) if equilibrium else arena.beliefs.rates
    return arena.replayed(policy, arena.run(utility, seed).draw(policy), rates)


def _expected_rates(arena: Arena, utility: Utility, seed: int) -> Floats:
    """The mean equilibrium of runs other than run 0, which is the one that gets logged."""
    policy, found = arena.policy(Scenario()), [arena.beliefs.rates]
    for number in range(1, 1 + int(np.clip(300_000 // arena.market.n_rows, 1, 8))):
        draw = arena.run(utility, seed, number).draw(policy)
        found.append(settle(arena, policy, draw, found[-1], slope=-0.3).equilibrium.rates)
    return np.asarray(np.mean(found[1:], axis=0))


def _in_equilibrium(arena: Arena, utility: Utility, seed: int) -> Arena:
    policy = arena.policy(Scenario())
    # The curve counts the views that are options, and those depend on purchases, so trial runs come first.
    for trial in range(1, 3 if arena.market.budget is not None else 2):
        played = arena.replayed(policy, arena.run(utility, seed + trial).draw(policy), arena.beliefs.rates)
        arena = replace(arena, beliefs=fit_beliefs(played))
    return replace(arena, beliefs=replace(arena.beliefs, rates=_expected_rates(arena, utility, seed)))


def _arranged(blueprint: Blueprint, views: pd.DataFrame) -> Market:
    switches = blueprint.switches
    return build_market(
        views, name=blueprint.name, interventions=switches.interventions, lifetime=switches.lifetime
    )


def _arena(blueprint: Blueprint, market: Market) -> Arena:
    """The rules of the market, whose rows hold list prices and no purchases, and a first guess at beliefs."""
    switches, preset = blueprint.switches, blueprint.preset
    rises = _RISE_PER_SALE * switches.count_prices * (np.arange(market.n_regimes) > 0)
    last_hours = switches.lifetime / 8
    rule = PriceRule.linear(rises, discount=_DISCOUNT * switches.last_hours_discount, last_hours=last_hours)
    prices = rule.prices(market.price, market.regime, market.count, market.age, market.lifetime)
    history: History = (RecentPurchase("agent_behavior", 7.0),)
    if switches.last_hours_discount:
        history += (UnsoldFlag("final_discount", last_hours),)
    if switches.budgets:
        history += (Credits("current_credits"), Credits(BUDGET))
    decay = float(np.exp(-2.4 / switches.lifetime))
    guess = Beliefs(np.full(market.n_regimes, 0.025), 1.1 * preset.views / preset.leads, decay)
    return Arena(replace(market, rows=market.rows.assign(price=prices)), guess, rule, history)


def _utility(blueprint: Blueprint, rows: pd.DataFrame) -> Utility:
    true = blueprint.parameters()
    moving = (PRICE, OBSERVED, FUTURE, "agent_behavior", "final_discount", "current_credits")
    slopes: dict[str, float | Floats] = {term: true[term] for term in moving if term in true}
    if SD_PRICE in true:
        slopes[PRICE] = rows["_price_slope"].to_numpy()
    shift = REPEAT_SHIFT if blueprint.switches.several_purchases else -np.inf
    return Utility(rows["_base"].to_numpy(), slopes, shift)


def _times(blueprint: Blueprint, seconds: Floats) -> pd.DatetimeIndex:
    start = pd.Timestamp(START, tz=blueprint.switches.timezone).as_unit("us")
    return start + pd.TimedeltaIndex(np.rint(seconds * 1e3).astype("timedelta64[ms]"))


def _unplayed_views(blueprint: Blueprint, arrivals: Arrivals, rng: np.random.Generator) -> pd.DataFrame:
    switches, preset, true = blueprint.switches, blueprint.preset, blueprint.parameters()
    lead, agent, leads, agents = arrivals.lead, arrivals.agent, len(arrivals.posted), len(arrivals.activity)
    shares = (0.4 * (1 - preset.unpopular), 0.6 * (1 - preset.unpopular), preset.unpopular)
    service, origin = rng.choice(3, leads, p=shares), rng.choice(4, leads, p=(0.2, 0.25, 0.4, 0.15))
    reviews = rng.negative_binomial(2, 0.4, agents)
    dearness, taste, spread = rng.standard_normal(leads), *rng.standard_normal((2, agents))
    own = (rng.gamma(2, 1, leads) - 2) / np.sqrt(2) if switches.skewed_effects else rng.standard_normal(leads)
    quality = switches.quality_price * dearness + switches.quality_views * arrivals.prominence
    quality += np.sqrt(1 - switches.quality_price**2 - switches.quality_views**2) * own

    def effects(column: str, levels: Sequence[str]) -> Floats:
        return np.array([0.0, *(true[f"{column}[T.{level}]"] for level in levels[1:])])

    worth = effects("service_type", preset.services)[service] + effects("origin", ORIGINS)[origin]
    base = (true["Intercept"] + worth + true[SD_LEAD] * quality)[lead]
    base += (true["total_reviews"] * reviews + true[SD_AGENT] * taste)[agent]

    viewed_at = _times(blueprint, arrivals.viewed)
    typical = preset.price * np.array([1.35, 1.05, 0.83])[service]
    optional: dict[str, Floats | Ints] = {}
    if switches.endogenous_prices:
        cost, demand = rng.standard_normal((2, len(lead))).round(3)
        price = (typical[lead] + 0.15 * preset.price * (cost + demand)).round(2)
        base += DEMAND_SHOCK_SD * demand
        optional["cost"] = cost
    else:
        dates = pd.DatetimeIndex(list(switches.interventions))
        regime = dates.searchsorted(viewed_at.tz_localize(None).normalize(), side="right")
        levels = np.r_[1, np.resize([1 - preset.price_cut, 1 - preset.price_cut / 3], len(dates))]
        price = np.rint((typical + 0.22 * preset.price * dearness)[lead] * levels[regime])
    if switches.last_hours_discount:
        optional["final_discount"] = np.zeros(len(lead), np.int8)
    if switches.budgets:
        opening, weekly = rng.uniform(0.6, 2.5, agents), 0.3 * arrivals.activity
        week = (arrivals.viewed + DAYS * DAY) // (7 * DAY)
        funds = np.rint(preset.price * (opening[agent] + weekly[agent] * (week - week.min())))
        optional |= {"current_credits": funds, BUDGET: funds}
    return pd.DataFrame(
        {
            "agent_id": agent,
            "lead_id": lead,
            "viewed_at": viewed_at,
            "posted_at": _times(blueprint, arrivals.posted)[lead],
            PRICE: np.maximum(price, 1.0),
            OBSERVED: np.zeros(len(lead), np.int32),
            "purchased": np.zeros(len(lead), bool),
            "service_type": pd.Categorical.from_codes(service[lead], pd.Index(preset.services)),
            "total_reviews": reviews[agent],
            "origin": pd.Categorical.from_codes(origin[lead], pd.Index(ORIGINS)),
            "agent_behavior": np.zeros(len(lead), np.int8),
            **optional,
            "_base": base,
            "_price_slope": (true[PRICE] + true.get(SD_PRICE, 0.0) * spread)[agent],
        },
        copy=False,
    )


def _hires(market: Market, odds: HiringOdds, rng: np.random.Generator) -> "pd.arrays.IntegerArray":
    """1 or 0 for the buyers of leads with feedback, and blank elsewhere."""
    rows, rank = buyers_in_order(market)
    lead = market.lead[rows]
    chance = odds.chances(odds.theta, rows, rank, lead)
    beyond = pd.Series(chance).groupby(lead).cumsum().to_numpy() - rng.random(market.n_leads)[lead]
    hired, blank = np.zeros(market.n_rows, np.int8), np.ones(market.n_rows, bool)
    hired[rows], blank[rows] = (
        (beyond > 0) & (beyond <= chance),
        rng.random(market.n_leads)[lead] >= _FEEDBACK,
    )
    return pd.arrays.IntegerArray(hired, blank)


def _repeats(
    arena: Arena, world: Market, views: pd.DataFrame, tick: float, rng: np.random.Generator
) -> pd.DataFrame:
    """Views of the same day that the model merges away: earlier looks, and a buyer's look after buying."""
    earlier = np.flatnonzero(rng.random(world.n_rows) < 0.3)
    later = np.flatnonzero(world.purchased & (rng.random(world.n_rows) < 0.5))
    rows = np.r_[earlier, later]
    decided = world.time[world.starts[1:] - 1][world.set_of_row]
    seconds = np.r_[-rng.exponential(HOUR, len(earlier)), (decided - world.time)[later] * HOUR + 60]
    seconds = (np.floor(seconds / tick) * tick).round(3)
    repeats = views.take(rows).assign(purchased=False, hired=lambda frame: frame["hired"].where(rows < 0))
    repeats["viewed_at"] += pd.TimedeltaIndex(np.rint(seconds * 1e3).astype("timedelta64[ms]"))

    age, bought = world.age[rows] + seconds / HOUR, np.flatnonzero(world.purchased)
    bought_at = instants(views["viewed_at"])[world.starts[1:] - 1][world.set_of_row[bought]]
    count = events_before(world.lead[rows], instants(repeats["viewed_at"]), world.lead[bought], bought_at)
    rule, lifetime = arena.price_rule, world.lifetime
    repeats[OBSERVED] = count
    repeats[PRICE] = rule.prices(
        arena.views.list_price[rows], world.regime[rows], count, age, lifetime
    ).round(8)
    if "final_discount" in repeats:
        repeats["final_discount"] = late_and_unsold(count, age, lifetime, rule.last_hours).astype(np.int8)
    day = instants(repeats["viewed_at"].dt.tz_localize(None)) // (DAY * 10**6)
    return repeats.take(np.flatnonzero((day == world.day[rows]) & (age > 0) & (age < lifetime)))
