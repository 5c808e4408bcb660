"""The one replay: choice sets in time order, with counts, prices and histories that follow the new purchases."""

from typing import NamedTuple

import numpy as np

from leadlab.arrays import Bools, Floats, Ints
from leadlab.compiled import inlined, kernel

DISPLAY, HIDE, SIGNAL = 0, 1, 2
EXPECTED_COUNT, ZERO_COUNT, TRUE_COUNT = 0, 1, 2  # the count that the price follows
# Columns of the slopes. The flags on unsold leads come next, and then those on recent purchases.
ON_PRICE, ON_COUNT, ON_FUTURE, ON_SPENDING, ON_FLAGS = 0, 1, 2, 3, 4


class Views(NamedTuple):
    """The logged arrivals, which every policy and run shares."""

    starts: Ints
    agent: Ints  # per set
    lead: Ints
    regime: Ints
    age: Floats
    earlier_row: Ints
    unseen: Ints
    horizon: Ints  # the row sees the purchases of sets before this one
    views_to_come: Floats
    list_price: Floats
    funds: Floats  # empty without budgets
    oldest_set: Ints  # recent-purchase flags by rows
    n_leads: int
    n_agents: int
    largest_set: int


class Policy(NamedTuple):
    mode: int
    weight: float
    thresholds: Ints
    exact: bool  # past the last threshold, the signal is still the count
    shown: Bools  # this and the next three are empty outside SIGNAL mode
    lagged_horizon: Ints
    lagged_unseen: Ints
    age_bin: Ints
    priced_count: int
    factor: Floats
    premium: Floats
    discount: Floats
    discount_age: float
    flag_ages: Floats
    price_scale: float
    price_per_hour: float
    depletes: bool
    cap: float
    lifetime: float
    traffic: float  # views relative to the log's
    views_at_birth: float
    views_cut: float  # those that a shorter life removes


class Draw(NamedTuple):
    """One run's utilities and shocks. Each logged agent has as many copies as there are rows of shocks."""

    base: Floats
    slopes: Floats  # one row, or one per view
    repeat_shift: float
    shock: Floats  # copies by rows
    outside: Floats  # copies by sets
    active: Bools  # copies by agents
    key: np.uint64  # seeds the later choices of a day


@inlined
def uniform(key: np.uint64, copy: int, choice_set: int, turn: int) -> float:
    """SplitMix64 of a decision's address, so that every policy gives that decision the same number."""
    address = (np.uint64(turn) << np.uint64(40)) + (np.uint64(copy) << np.uint64(32)) + np.uint64(choice_set)
    z = key + address * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((z ^ (z >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@kernel
def replay_sets(
    views: Views, policy: Policy, draw: Draw, rates: Floats, excess: Floats, shown_to_agents: Floats
) -> tuple[Ints, Floats, Ints, Floats]:
    """Play every set once, given the beliefs `rates` (P) and `excess` (regime by signal by age bin).

    Returns each sale's (row, copy, rank, set) and (price, surplus as judged then, error of that judgement), the
    available rows per regime, and the (number, sum, sum of squares) of the true excess in each cell of `excess`.
    Unless it is empty, `shown_to_agents` receives each row's (count, price, availability).
    """
    starts, agent, lead, regime, age, earlier_row, unseen, horizon, to_come, list_price, funds = views[:11]
    oldest_set, thresholds, flag_ages = views.oldest_set, policy.thresholds, policy.flag_ages
    factor, premium, discount = policy.factor, policy.premium, policy.discount
    shown, lagged_horizon, lagged_unseen, age_bin = policy[4:8]
    base, slopes, repeat_shift, shock, outside, active, key = draw
    copies, mode, cap = len(shock), policy.mode, policy.cap
    budgeted, recording, varied = len(funds) > 0, len(shown_to_agents) > 0, len(slopes) > 1
    late_age = policy.discount_age
    for flag_age in flag_ages:
        late_age = min(late_age, flag_age)
    last_count = factor.shape[1] - 1

    sales = np.empty((copies * len(lead), 4), np.int32)
    amounts = np.empty((copies * len(lead), 3))
    previous_sale = np.empty(copies * len(lead), np.int32)
    sold = np.zeros(views.n_leads, np.int32)
    latest_sale = np.full(views.n_leads, -1, np.int32)
    latest_set = np.full(views.n_leads, -1, np.int32)
    owned = np.zeros((copies, len(lead)), np.bool_)
    spent = np.zeros((copies, views.n_agents))
    last_purchase = np.full((copies, views.n_agents), -1, np.int32)
    options = np.empty((views.largest_set, 4))  # utility, price, error, weight in a later choice
    available = np.zeros(len(rates), np.int64)
    tallies = np.zeros((excess.shape[0], excess.shape[1], excess.shape[2], 3))
    n_sales = 0

    for s in range(len(agent)):
        first, last, who = np.uint64(starts[s]), np.uint64(starts[s + 1]), np.uint32(agent[s])
        for copy in range(copies):
            if not active[copy, who]:
                continue
            best, choice, paid = np.float64(outside[copy, s]), -1, spent[copy, who]
            for r in range(first, last):
                i, j, g, hours = r - first, np.uint32(lead[r]), np.uint8(regime[r]), age[r]
                open_now = hours <= policy.lifetime and sold[j] + unseen[r] < cap
                if earlier_row[r] >= 0 and owned[copy, earlier_row[r]]:
                    owned[copy, r], open_now = True, False

                count = sold[j] + unseen[r]
                if latest_set[j] >= horizon[r]:
                    sale = latest_sale[j]
                    while sale >= 0 and sales[sale, 3] >= horizon[r]:
                        count, sale = count - 1, previous_sale[sale]

                row = r if varied else np.uint64(0)
                believed, floor, signal, weight = float(count), count, 0, slopes[row, ON_COUNT]
                if mode == HIDE:
                    floor = 0
                    believed = min(policy.traffic * (policy.views_at_birth - to_come[r]) * rates[g], cap - 1)
                    weight = slopes[row, ON_FUTURE] + policy.weight * (weight - slopes[row, ON_FUTURE])
                elif mode == SIGNAL:
                    floor, signal = 0, len(thresholds) + 1
                    if shown[r]:
                        lagged, sale = sold[j] + lagged_unseen[r], latest_sale[j]
                        while sale >= 0 and sales[sale, 3] >= lagged_horizon[r]:
                            lagged, sale = lagged - 1, previous_sale[sale]
                        signal = 0
                        while signal < len(thresholds) and thresholds[signal] <= lagged:
                            floor, signal = thresholds[signal], signal + 1
                        if policy.exact:
                            floor = lagged
                    believed = floor + excess[g, signal, age_bin[r]]

                priced, priced_floor = believed, floor
                if mode != DISPLAY and policy.priced_count != EXPECTED_COUNT:
                    priced_floor = count if policy.priced_count == TRUE_COUNT else 0
                    priced = float(priced_floor)
                price = list_price[r]
                if last_count > 0:
                    below = min(int(priced), last_count - 1)
                    part = min(priced - below, 1.0)
                    price *= factor[g, below] + part * (factor[g, below + 1] - factor[g, below])
                    price += premium[g, below] + part * (premium[g, below + 1] - premium[g, below])
                    price = max(price, 0.0)
                utility = base[r]
                if hours >= late_age and priced_floor == 0:
                    unsold = np.exp(-priced)  # the chance of no sale, given what is shown
                    if hours >= policy.discount_age:
                        price *= 1 - discount[g] * unsold
                    for k in range(len(flag_ages)):
                        if hours >= flag_ages[k]:
                            utility += slopes[row, ON_FLAGS + k] * unsold
                price *= policy.price_scale + policy.price_per_hour * hours
                if budgeted and price > funds[r] - policy.depletes * paid + 1e-7:
                    open_now = False
                if recording and copy == 0:
                    shown_to_agents[r, 0], shown_to_agents[r, 1], shown_to_agents[r, 2] = (
                        count,
                        price,
                        open_now,
                    )
                if not open_now:
                    options[i, 0] = -np.inf
                    continue

                available[g] += 1
                if mode == SIGNAL:
                    tallies[g, signal, age_bin[r], 0] += 1
                    tallies[g, signal, age_bin[r], 1] += count - floor
                    tallies[g, signal, age_bin[r], 2] += (count - floor) ** 2
                future = policy.traffic * (to_come[r] - policy.views_cut) * rates[g]
                utility += slopes[row, ON_PRICE] * price + slopes[row, ON_SPENDING] * paid + weight * believed
                utility += slopes[row, ON_FUTURE] * min(future, max(cap - 1 - believed, 0.0))
                for k in range(len(oldest_set)):
                    if last_purchase[copy, who] >= oldest_set[k, r]:
                        utility += slopes[row, ON_FLAGS + len(flag_ages) + k]
                options[i, 0], options[i, 1] = utility, price
                options[i, 2] = slopes[row, ON_COUNT] * count - weight * believed
                if utility + shock[copy, r] > best:
                    best, choice = utility + shock[copy, r], np.int64(i)

            surplus, turn, size = best - outside[copy, s], 0, np.int64(last - first)
            while choice >= 0:
                bought = starts[s] + choice
                j = np.uint32(lead[bought])
                sales[n_sales, 0], sales[n_sales, 1] = bought, copy
                sales[n_sales, 2], sales[n_sales, 3] = sold[j] + unseen[bought], s
                amounts[n_sales, 0], amounts[n_sales, 1] = options[choice, 1], surplus
                amounts[n_sales, 2] = options[choice, 2]
                previous_sale[n_sales], latest_sale[j], latest_set[j] = latest_sale[j], n_sales, s
                n_sales += 1
                sold[j] += 1
                spent[copy, who] += options[choice, 1]
                owned[copy, bought], last_purchase[copy, who] = True, s
                if repeat_shift == -np.inf:
                    break

                # Fresh Gumbel shocks make the next choice a logit, which one uniform number settles.
                total = 0.0
                for k in range(size):
                    if turn == 0:
                        options[k, 3] = np.exp(min(options[k, 0] + repeat_shift, 600.0))
                    dear = policy.depletes and options[k, 1] > funds[starts[s] + k] - spent[copy, who] + 1e-7
                    if k == choice or dear:
                        options[k, 3] = 0.0
                    total += options[k, 3]
                turn += 1
                target, choice = uniform(key, copy, s, turn) * (1 + total), -1
                for k in range(size):
                    target -= options[k, 3]
                    if target < 0:
                        choice, surplus = k, np.log1p(total) * (1 + total) / total
                        break

    return sales[:n_sales].copy(), amounts[:n_sales].copy(), available, tallies
