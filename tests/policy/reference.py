"""The replay written out plainly, one view at a time, from the rules in the docs."""

import numpy as np

from leadlab.counterfactuals.kernel import uniform
from leadlab.estimation.history import Credits, RecentPurchase, UnsoldFlag


def reference_replay(model, utility, scenario, draw, rates, excess):
    """Each sale's (row, copy, rank, price), and the available rows per regime."""
    market, rule, beliefs = model.market, model.price_rule, model.beliefs
    life, cap = scenario.lifetime or market.lifetime, scenario.cap or np.inf
    listed = rule.list_prices(market)
    funds = {each.column: each.funds(market) for each in model.history if isinstance(each, Credits)}
    shown = scenario.shown(market.rows) & (market.age >= scenario.show_after)
    age_bin = np.searchsorted(np.quantile(market.age, np.arange(1, 12) / 12), market.age)
    thresholds = list(range(1, 6) if scenario.signal is None else scenario.signal)
    views, cut = (
        beliefs.views_to_come(market.age),
        np.ptp(beliefs.views_to_come(np.array([life, market.lifetime]))),
    )
    by_lead, by_agent, sales, available = {}, {}, [], np.zeros(market.n_regimes, int)

    def slope(column, r):
        return np.broadcast_to(utility.slopes.get(column, 0.0), market.n_rows)[r]

    def count_at(r, delay=0.0):
        return market.unseen[r] + sum(t <= market.time[r] - delay for t in by_lead.get(market.lead[r], []))

    def belief(r):
        """The expected count, the least count that is possible, and the weight."""
        weight, g = slope("observed_competition", r), market.regime[r]
        if scenario.hides:
            weight = (1 - scenario.weight) * slope("future_competition", r) + scenario.weight * weight
            return min(scenario.agents * (beliefs.n0 - views[r]) * rates[g], cap - 1), 0, weight
        if not scenario.partial:
            return count_at(r), count_at(r), weight
        if not shown[r]:
            return excess[g, -1, age_bin[r]], 0, weight
        lagged = count_at(r, scenario.delay)
        passed = [t for t in thresholds if t <= lagged]
        floor = lagged if scenario.signal is None else max(passed, default=0)
        return floor + excess[g, len(passed), age_bin[r]], floor, weight

    def offer(r, own):
        g, age, (expected, floor, weight) = market.regime[r], market.age[r], belief(r)
        priced = expected
        if (scenario.hides or scenario.partial) and scenario.hidden_prices != "expected":
            priced = floor = count_at(r) if scenario.hidden_prices == "actual" else 0
        unsold, counts = np.exp(-priced) * (floor == 0), np.arange(rule.factor.shape[1])
        price = np.interp(priced, counts, np.maximum(listed[r] * rule.factor[g] + rule.premium[g], 0))
        if scenario.price_per_sale is not None:
            price = listed[r] * (1 + scenario.price_per_sale * priced)
        price *= 1 - rule.discount[g] * unsold * (age >= life - rule.last_hours)
        price *= (1 + scenario.price_change) * (1 + scenario.price_per_day * age / 24)
        future = min(scenario.agents * (views[r] - cut) * rates[g], max(cap - 1 - expected, 0))
        value = (
            utility.base[r]
            + slope("price", r) * price
            + weight * expected
            + slope("future_competition", r) * future
        )
        for each in model.history:
            if isinstance(each, UnsoldFlag):
                value += slope(each.column, r) * unsold * (age >= life - each.hours)
            elif isinstance(each, RecentPurchase):
                value += slope(each.column, r) * any(
                    market.day[r] - market.day[b] <= each.days for b, _ in own
                )
            else:
                value += slope(each.column, r) * (funds[each.column][r] - sum(paid for _, paid in own))
        return value, price

    def affordable(r, price, own):
        return "budget" not in funds or price <= funds["budget"][r] - sum(paid for _, paid in own) + 1e-7

    for s, place in np.ndindex(market.n_sets, len(draw.shock)):
        copy = len(draw.shock) - 1 - place if s % 2 else place
        rows = range(market.starts[s], market.starts[s + 1])
        if not draw.active[copy, market.agent[rows[0]]]:
            continue
        own, options = by_agent.setdefault((market.agent[rows[0]], copy), []), {}
        for r in rows:
            value, price = offer(r, own)
            full = market.unseen[r] + len(by_lead.get(market.lead[r], [])) >= cap
            owned = any(market.lead[b] == market.lead[r] for b, _ in own)
            if market.age[r] <= life and not full and not owned and affordable(r, price, own):
                options[r] = (value, price)
                available[market.regime[r]] += 1
        best = max(options, key=lambda r: options[r][0] + draw.shock[copy, r], default=None)
        if best is None or options[best][0] + draw.shock[copy, best] <= draw.outside[copy, s]:
            continue
        for turn in range(1, len(rows) + 1):
            price, times = options.pop(best)[1], by_lead.setdefault(market.lead[best], [])
            sales.append((best, copy, market.unseen[best] + len(times), price))
            times.append(market.time[rows[-1]])
            own.append((best, price))
            options = {r: each for r, each in options.items() if affordable(r, each[1], own)}
            odds = np.exp([value + utility.repeat_shift for value, _ in options.values()])
            k = np.searchsorted(
                np.cumsum(odds), uniform(draw.key, copy, s, turn) * (1 + odds.sum()), side="right"
            )
            if k == len(odds):
                break
            best = list(options)[k]
    return np.array(sales), available
