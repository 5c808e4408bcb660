"""The one replay: choice sets in time order, with counts, prices and histories that follow new purchases."""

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
    set_of_row: Ints
    agent: Ints  # per set
    lead: Ints
    regime: Ints
    age: Floats
    later_row: Ints  # this agent's next row of this lead, or -1
    unseen: Ints
    horizon: Ints  # the row sees the purchases of sets before this one
    views_to_come: Floats
    list_price: Floats
    funds: Floats  # empty without budgets
    oldest_set: Ints  # recent-purchase flags by rows
    n_leads: int
    n_agents: int
    largest_set: int
    oldest: float  # the greatest age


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
    crowd: float  # agents for each logged one, stand-ins for omitted buyers included
    views_at_birth: float
    views_cut: float  # those that a shorter life removes
    living: Ints  # rows within the lifetime, per regime


class Draw(NamedTuple):
    """One run's utilities and shocks. Each logged agent has as many copies as there are rows of shocks."""

    base: Floats
    slopes: Floats  # one row, or one per view
    repeat_shift: float
    shock: Floats  # copies by rows
    outside: Floats  # copies by sets
    active: Bools  # copies by agents
    counted: Bools  # copies by agents: not a stand-in
    key: np.uint64  # seeds the later choices of a day


@inlined
def uniform(key: np.uint64, copy: int, choice_set: int, turn: int) -> float:
    """SplitMix64 of a decision's address, so that every policy gives that decision the same number."""
    address = (np.uint64(turn) << np.uint64(44)) + (np.uint64(copy) << np.uint64(32)) + np.uint64(choice_set)
    z = key + address * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((z ^ (z >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@inlined
def can_skip_rows(views: Views, policy: Policy, draw: Draw) -> bool:
    """Whether rows that cannot sell leave no trace, and a row's utility has a simple ceiling."""
    simple = policy.mode != SIGNAL and policy.cap == np.inf and policy.crowd == 1 and len(views.funds) == 0
    return simple and len(draw.slopes) == 1 and draw.slopes[0, :ON_FLAGS].max() <= 0


@inlined
def hopeful_rows(views: Views, policy: Policy, draw: Draw, rates: Floats, late_age: float) -> Ints:
    """The rows that would beat the outside option if unsold and at their lowest price: about one in ten."""
    slopes, unsold_flags = draw.slopes[0], len(policy.flag_ages)
    hidden = (slopes[ON_FUTURE] + policy.weight * (slopes[ON_COUNT] - slopes[ON_FUTURE])) * (
        policy.mode == HIDE
    )
    ceiling = np.empty(
        (2 * len(rates), 3)
    )  # by regime and lateness: a constant, per list price, per view to come
    for cell in range(len(ceiling)):
        g, late = cell // 2, cell % 2
        scale = max(policy.price_scale + min(policy.price_per_hour, 0.0) * views.oldest, 0.0)
        per_price = slopes[ON_PRICE] * scale * (1 - late * policy.discount[g])
        constant = rates[g] * (hidden * policy.views_at_birth - slopes[ON_FUTURE] * policy.views_cut) + 1e-4
        for k in range(ON_FLAGS, len(slopes)):
            constant += max(slopes[k], 0.0) * (late or k >= ON_FLAGS + unsold_flags)
        ceiling[cell, 0] = constant + per_price * policy.premium[g].min()
        ceiling[cell, 1] = per_price * policy.factor[g].min()
        ceiling[cell, 2] = (slopes[ON_FUTURE] - hidden) * rates[g]

    regime, age, list_price, to_come = views.regime, views.age, views.list_price, views.views_to_come
    base, shock, outside, set_of_row = draw.base, draw.shock[0], draw.outside[0], views.set_of_row
    rows, n = np.empty(len(age), np.uint32), np.uint64(0)
    for r in range(np.uint64(len(age))):
        c = np.uint64(2 * regime[r] + (age[r] >= late_age))
        most = base[r] + ceiling[c, 0] + ceiling[c, 1] * list_price[r] + ceiling[c, 2] * to_come[r]
        rows[n] = r
        n += np.uint64(most > outside[np.uint32(set_of_row[r])] - shock[r])
    return rows[:n]


@kernel
def replay_sets(
    views: Views, policy: Policy, draw: Draw, rates: Floats, excess: Floats, shown_to_agents: Floats
) -> tuple[Ints, Floats, Ints, Floats]:
    """Play every set once, given the beliefs `rates` (P) and `excess` (regime by signal by age bin).

    Returns each sale's (row, copy, rank, set) and (price, surplus as judged then, error of that judgement),
    the available rows per regime, and the (number, sum, sum of squares) of the true excess in each cell of
    `excess`. Unless it is empty, `shown_to_agents` receives each row's (count, price, availability).
    """
    starts, set_of_row, agent, lead, regime, age, later_row, unseen, horizon, to_come = views[:10]
    list_price, funds, oldest_set = views.list_price, views.funds, views.oldest_set
    thresholds, flag_ages = policy.thresholds, policy.flag_ages
    factor, premium, discount = policy.factor, policy.premium, policy.discount
    shown, lagged_horizon, lagged_unseen, age_bin = policy[4:8]
    base, slopes, repeat_shift, shock, outside, active, _, key = draw
    copies, mode, cap, last_count = len(shock), policy.mode, policy.cap, factor.shape[1] - 1
    budgeted, recording, varied = len(funds) > 0, len(shown_to_agents) > 0, len(slopes) > 1
    late_age = policy.discount_age
    for flag_age in flag_ages:
        late_age = min(late_age, flag_age)
    skipping = can_skip_rows(views, policy, draw) and not recording
    hopeful = hopeful_rows(views, policy, draw, rates, late_age) if skipping else np.empty(0, np.uint32)

    most_sales = copies * (len(agent) if repeat_shift == -np.inf else len(lead))
    sales, amounts = np.empty((most_sales, 4), np.int32), np.empty((most_sales, 3))
    previous_sale = np.empty(most_sales, np.int32)
    sold = np.zeros(views.n_leads, np.int32)
    latest_sale = np.full(views.n_leads, -1, np.int32)
    latest_set = np.full(views.n_leads, -1, np.int32)
    owned = np.zeros((copies, len(lead)), np.bool_)
    spent = np.zeros((copies, views.n_agents))
    last_purchase = np.full((copies, views.n_agents), -1, np.int32)
    options = np.empty((views.largest_set, 4))  # utility, price, error, weight in a later choice
    available, not_owned = np.zeros(len(rates), np.int64), policy.living.copy()
    tallies = np.zeros((excess.shape[0], excess.shape[1], excess.shape[2], 3))
    n_sales, s, next_hopeful = 0, -1, 0

    while next_hopeful < len(hopeful) if skipping else s + 1 < len(agent):
        s = set_of_row[hopeful[next_hopeful]] if skipping else s + 1
        first, last, who, first_hopeful = starts[s], starts[s + 1], np.uint32(agent[s]), next_hopeful
        while next_hopeful < len(hopeful) and hopeful[next_hopeful] < last:
            next_hopeful += 1
        for place in range(copies):
            copy = copies - 1 - place if s % 2 else place  # so that no copy is always first
            if not active[copy, who]:
                continue
            best, choice, paid = np.float64(outside[copy, s]), -1, spent[copy, who]
            at, end, listed = (first_hopeful, next_hopeful, True) if skipping else (first, last, False)
            while True:
                if at == end:
                    if not (listed and choice >= 0 and repeat_shift > -np.inf):
                        break
                    at, end, listed = first, last, False  # a buyer chooses again, now among all rows
                r = np.uint64(hopeful[at] if listed else at)
                at += 1
                i, j, g, hours = r - np.uint64(first), np.uint32(lead[r]), regime[r], age[r]
                count = sold[j] + unseen[r]
                open_now = hours <= policy.lifetime and count < cap and not owned[copy, r]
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
                    best, choice = utility + shock[copy, r], np.int64(i)  # type: ignore[assignment]

            surplus, turn, size = best - outside[copy, s], 0, last - first
            while choice >= 0:
                bought = first + choice
                j = np.uint32(lead[bought])
                sales[n_sales, 0], sales[n_sales, 1] = bought, copy
                sales[n_sales, 2], sales[n_sales, 3] = sold[j] + unseen[bought], s
                amounts[n_sales, 0], amounts[n_sales, 1] = options[choice, 1], surplus
                amounts[n_sales, 2] = options[choice, 2]
                previous_sale[n_sales], latest_sale[j], latest_set[j] = latest_sale[j], n_sales, s
                n_sales += 1
                sold[j] += 1
                spent[copy, who] += options[choice, 1]
                last_purchase[copy, who], again = s, later_row[bought]
                while again >= 0:
                    owned[copy, again] = True
                    not_owned[regime[again]] -= age[again] <= policy.lifetime
                    again = later_row[again]
                if repeat_shift == -np.inf:
                    break

                # Fresh Gumbel shocks make the next choice a logit, which one uniform number settles.
                total = 0.0
                for k in range(size):
                    if turn == 0:
                        options[k, 3] = np.exp(min(options[k, 0] + repeat_shift, 600.0))
                    dear = policy.depletes and options[k, 1] > funds[first + k] - spent[copy, who] + 1e-7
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

    return sales[:n_sales].copy(), amounts[:n_sales].copy(), not_owned if skipping else available, tallies
