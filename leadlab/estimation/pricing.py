"""How a lead's price follows its sales: fitted within leads, because across leads cheap ones sell more."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from leadlab.arrays import Bools, Floats, Ints
from leadlab.data_schemas.gathering import taken
from leadlab.data_schemas.market import Market
from leadlab.data_schemas.ordering import opens_group
from leadlab.errors import InputError, unknown
from leadlab.estimation.history import History, UnsoldFlag, late_and_unsold
from leadlab.plain_settings import number, table
from leadlab.threads import by_rows

COUNTS = 64  # a rule is tabulated up to this count, and is constant beyond
_SIGNIFICANT = 4.5  # standard errors; high, because a false rule would move every replayed price
_LEAST_STEP = 0.004  # a smaller share of the price is rounding, or drift with age
_AMPLE_VIEWS = 250_000
_FORMS = ("proportional", "additive")


@dataclass(frozen=True, eq=False)
class PriceRule:
    """price = (list price * factor + premium), less the discount if the lead is unsold in its last hours."""

    factor: Floats  # regimes by counts
    premium: Floats  # regimes by counts
    discount: Floats  # per regime, a share of the price
    last_hours: float = 0.0
    declared: bool = False
    explained: float | None = None  # share of the price changes within leads; None if there are none

    @classmethod
    def linear(
        cls, per_sale: Floats, form: str = "proportional", discount: float = 0.0, last_hours: float = 0.0
    ) -> "PriceRule":
        """Each sale adds `per_sale[regime]`: a share of the list price, or an amount if additive."""
        rise = np.outer(per_sale, np.arange(COUNTS))
        factor, premium = (1 + rise, 0 * rise) if form == "proportional" else (1 + 0 * rise, rise)
        return cls(np.maximum(factor, 0), premium, np.full(len(rise), float(discount)), last_hours, True)

    @property
    def follows_count(self) -> bool:
        return bool((self.factor != 1).any() or self.premium.any())

    @property
    def flat(self) -> bool:
        return not (self.follows_count or self.discount.any())

    def prices(self, list_prices: Floats, regime: Ints, count: Ints, age: Floats, lifetime: float) -> Floats:
        factor, premium, kept = self._terms(regime, count, age, lifetime)
        return np.asarray(np.maximum(list_prices * factor + premium, 0) * kept)

    def list_prices(self, market: "Market | _Views", rows: Ints | slice = slice(None)) -> Floats:
        """Each row's price at count zero, undiscounted. At the logged count it returns the logged price."""
        if self.flat:
            return market.price[rows]
        factor, premium, kept = self._terms(
            market.regime[rows], market.count[rows], market.age[rows], market.lifetime
        )
        if not factor.all():
            raise InputError("The price rule makes leads free at counts that the log holds. Raise per_sale.")
        return np.asarray((market.price[rows] / kept - premium) / factor)

    def describe(self) -> tuple[str, ...]:
        source = "as declared" if self.declared else "fitted within leads"
        lines = []
        for regime, (factor, premium) in enumerate(zip(self.factor, self.premium, strict=True)):
            parts = []
            if (factor != 1).any():
                parts.append(f"{factor[1] - 1:+.1%} after one sale and {factor[2] - 1:+.1%} after two")
            if premium.any():
                parts.append(f"{premium[1]:+.4g} after one sale and {premium[2]:+.4g} after two")
            if self.discount[regime]:
                parts.append(f"{-self.discount[regime]:+.1%} if unsold in the last {self.last_hours:g} hours")
            if parts:
                lines.append(f"Price in regime {regime} ({source}): {'; '.join(parts)}.")
        lines = lines or [f"Price does not depend on a lead's sales ({source})."]
        if self.explained is not None and not self.flat:
            lines.append(f"The price rule explains {self.explained:.1%} of the price changes within leads.")
        return tuple(lines)

    def _terms(
        self, regime: Ints, count: Ints, age: Floats, lifetime: float
    ) -> tuple[Floats, Floats, Floats]:
        cell = regime * COUNTS + np.minimum(count, COUNTS - 1)
        kept = 1 - self.discount[regime] * late_and_unsold(count, age, lifetime, self.last_hours)
        return self.factor.ravel()[cell], self.premium.ravel()[cell], kept


def read_price_rule(declared: Mapping[str, Any], regimes: int) -> PriceRule:
    """A user's rule, such as {"per_sale": [0, 0.1], "discount": 0.3, "last_hours": 6}."""
    settings = table("price_rule", declared, ("per_sale", "form", "discount", "last_hours"))
    form, given = settings.get("form", _FORMS[0]), settings.get("per_sale", 0.0)
    if form not in _FORMS:
        raise unknown("form of price_rule", form, _FORMS)
    steps = list(given) if isinstance(given, list | tuple) else [given] * regimes
    if len(steps) != regimes:
        raise InputError(
            f"per_sale in price_rule has {len(steps)} values. Give one, or {regimes}: one a regime."
        )
    per_sale = np.array([number("per_sale in price_rule", step) for step in steps])
    discount = number("discount in price_rule", settings.get("discount", 0), least=0, most=0.99)
    hours = number("last_hours in price_rule", settings.get("last_hours"), above=0) if discount else 0.0
    return PriceRule.linear(per_sale, form, discount, hours)


def fit_price_rule(
    market: Market, history: History = (), declared: Mapping[str, Any] | None = None
) -> PriceRule:
    """The user's rule, or the one that consecutive views of the same lead reveal."""
    views = _Views.of(market)
    pairs = _Pairs.of(views)
    change = pairs.change(views.price)
    if declared is not None:
        rule = read_price_rule(declared, market.n_regimes)
    else:
        rule = replace(PriceRule.linear(np.zeros(market.n_regimes)), declared=False)
        if change.any():
            rule = _with_steps(_with_discount(rule, views, pairs, history), views, pairs)
    if not change.any():
        return rule
    left = np.sum(pairs.change(rule.list_prices(views)) ** 2) / np.sum(change**2)
    return replace(rule, explained=max(1 - float(left), 0.0))


@dataclass(frozen=True, eq=False)
class _Views:
    """The views that reveal the rule, by lead and time."""

    lead: Ints
    regime: Ints
    count: Ints
    age: Floats
    price: Floats
    lifetime: float
    n_regimes: int

    @classmethod
    def of(cls, market: Market) -> "_Views":
        """A regime with more views than any rule needs gives every k-th lead."""
        sizes = np.array([np.count_nonzero(market.regime == regime) for regime in range(market.n_regimes)])
        strides = (1 + sizes // _AMPLE_VIEWS).astype(np.int32)

        def used(part: slice) -> Bools:
            # A view that sold was often a cheap one, and the return to the usual price would pass for a rise.
            unsold = ~market.purchased[part] & (market.price[part] > 0)
            return (
                unsold & (market.lead[part] % strides[market.regime[part]] == 0)
                if strides.max() > 1
                else unsold
            )

        rows = market.by_lead[taken(np.concatenate(by_rows(used, market.n_rows)), market.by_lead)]
        columns = (market.lead, market.regime, market.count, market.age, market.price)
        lead, regime, count, age, price = (taken(each, rows) for each in columns)
        return cls(lead, regime, count, age, price, market.lifetime, market.n_regimes)


@dataclass(frozen=True, eq=False)
class _Pairs:
    """Consecutive views of one lead in one regime."""

    before: Ints

    @classmethod
    def of(cls, views: _Views) -> "_Pairs":
        return cls(np.flatnonzero(~opens_group(views.lead, views.regime)[1:]))

    @cached_property
    def after(self) -> Ints:
        return self.before + 1

    def where(self, keep: Bools) -> "_Pairs":
        return _Pairs(self.before[keep])

    def change(self, values: Floats | Ints) -> Floats:
        return np.asarray(values[1:].take(self.before) - values.take(self.before))

    def net_change(self, values: Floats, age: Floats, quiet: "_Pairs") -> Floats:
        """The change, less the drift with age that `quiet` pairs show."""
        changes = quiet.change(values)
        drifts = np.count_nonzero(changes) > 0.1 * len(changes)  # rare jumps are left to the trimming
        drift = drifts * changes.sum() / max(quiet.change(age).sum(), 1e-9)
        return np.asarray(self.change(values) - drift * self.change(age))


def _typical(changes: Floats) -> tuple[float, float]:
    """A trimmed mean and its standard error: exact when most changes agree, and efficient under noise."""
    if len(changes) < 3:
        return 0.0, np.inf
    ordered, cut = np.sort(changes), len(changes) // 5
    middle = ordered[cut : len(ordered) - cut]
    spread = np.clip(ordered, middle[0], middle[-1]).std(ddof=1)
    small_sample = 1 + 8 / (len(middle) - 1)  # Student's tail at the level of _SIGNIFICANT, roughly
    return float(middle.mean()), float(small_sample * spread * np.sqrt(len(ordered)) / len(middle))


def _is_real(change: float, error: float) -> bool:
    return abs(change) > max(_SIGNIFICANT * error, 1e-9)


def _with_discount(rule: PriceRule, views: _Views, pairs: _Pairs, history: History) -> PriceRule:
    log_price = np.log(np.maximum(views.price, 1e-300))
    steady = pairs.where(pairs.change(views.count) == 0)
    unsold = views.count[steady.after] == 0
    flags = [each.hours for each in history if isinstance(each, UnsoldFlag) and each.hours < views.lifetime]
    for hours in (*flags, _sharpest_fall(views, steady.where(unsold), log_price)):
        start = views.lifetime - hours
        crosses = (views.age[steady.before] < start) & (views.age[steady.after] >= start)
        change = steady.net_change(log_price, views.age, steady.where(~crosses))
        fall, error = _typical(change[crosses & unsold])
        # A fall that sold leads share is a price by age, which no purchase changes.
        shared, shared_error = _typical(change[crosses & ~unsold])
        if not _is_real(shared, shared_error):
            shared = shared_error = 0.0
        falls = np.full(views.n_regimes, fall - shared if fall < shared else 0.0)
        if not _is_real(falls[0], np.hypot(error, shared_error)):
            falls[:] = 0
        for regime in range(views.n_regimes):
            own, error = _typical(change[crosses & unsold & (views.regime[steady.after] == regime)])
            if _is_real(own - shared - falls[regime], np.hypot(error, shared_error)):
                falls[regime] = min(own - shared, 0)
        if (discount := np.round(-np.expm1(falls), 3)).any():
            return replace(rule, discount=discount + 0.0, last_hours=hours)
    return rule


def _sharpest_fall(views: _Views, unsold: _Pairs, log_price: Floats) -> float:
    """The hours left, on a half-hour grid, at which the prices of unsold leads fall most clearly."""
    grid = views.lifetime - np.arange(int(min(2 * views.lifetime, 20_000)), 0, -1) / 2
    first, last = (
        np.searchsorted(grid, views.age[rows], side="right") for rows in (unsold.before, unsold.after)
    )

    def crossing(weights: Floats) -> Floats:
        size = len(grid) + 1
        return np.cumsum(np.bincount(first, weights, size) - np.bincount(last, weights, size))[:-1]

    score = crossing(unsold.change(log_price)) / np.sqrt(np.maximum(crossing(np.ones(len(first))), 1))
    return float(views.lifetime - grid[np.argmin(score)]) if len(grid) else 0.0


def _with_steps(rule: PriceRule, views: _Views, pairs: _Pairs) -> PriceRule:
    price = np.maximum(rule.list_prices(views), 1e-300)
    log_price = np.log(price)
    factor, premium = rule.factor.copy(), rule.premium.copy()
    for regime in range(views.n_regimes):
        own = pairs.where(views.regime[pairs.after] == regime)
        sales = own.change(views.count)
        quiet, sold = own.where(sales == 0), own.where((sales == 1) & (views.count[own.after] < COUNTS))
        count = views.count[sold.before]
        amounts, ratios = (sold.net_change(values, views.age, quiet) for values in (price, log_price))
        by_amount, by_ratio = _steps(amounts, count), _steps(ratios, count)
        if not len(by_amount) or np.abs(by_ratio).max(initial=0) < _LEAST_STEP:
            continue
        premiums, factors = _extended(np.r_[0, np.cumsum(by_amount)]), _factors(by_ratio)
        missed_by_ratio = price[sold.before] * (np.exp(ratios) - factors[count + 1] / factors[count])
        if np.abs(missed_by_ratio).sum() <= np.abs(amounts - np.diff(premiums)[count]).sum():
            factor[regime] = factors
        else:
            premium[regime] = premiums
    return replace(rule, factor=factor, premium=premium)


def _steps(changes: Floats, count: Ints) -> Floats:
    """The change from each count to the next, as far as the data measure it. Empty if prices are flat."""
    pooled, pooled_error = _typical(changes)
    each = [_typical(changes[count == k]) for k in range(count.max(initial=0) + 1)]
    clear = [abs(step) for step, error in [(pooled, pooled_error), *each] if _is_real(step, error)]
    if not clear:
        return np.empty(0)
    measured = [error <= 0.15 * max(clear) for _, error in each]
    last = max((k for k in range(len(each)) if measured[k]), default=0)
    return np.array([each[k][0] if measured[k] else pooled for k in range(last + 1)])


def _extended(levels: Floats) -> Floats:
    """Beyond the counts that were measured, the last step repeats."""
    return np.append(levels, levels[-1] + (levels[-1] - levels[-2]) * np.arange(1, COUNTS - len(levels) + 1))


def _factors(log_steps: Floats) -> Floats:
    """Rising prices go on in equal amounts, and falling ones in equal ratios so as to stay positive."""
    levels = np.r_[0, np.cumsum(log_steps)]
    return _extended(np.exp(levels)) if log_steps[-1] >= 0 else np.exp(_extended(levels))
