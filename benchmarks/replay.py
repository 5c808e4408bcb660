"""The replay kernel against a NumPy loop over choice sets, and a whole comparison against the fit.

python -m benchmarks.replay [--log cleaning.csv.gz] [--quick]
Without a log, the cleaning preset is simulated.
"""

import argparse
from dataclasses import replace

import numpy as np

import leadlab as ll
from benchmarks.timing import timed
from leadlab.counterfactuals.kernel import Draw
from leadlab.counterfactuals.replay import Arena
from leadlab.counterfactuals.scenarios import Scenario
from leadlab.estimation.utility import Utility
from leadlab.simulation.simulator import simulate_market
from leadlab.threads import thread_count


def numpy_replay(arena: Arena, draw: Draw, rates: np.ndarray) -> np.ndarray:
    """The simplest market: flat prices, one purchase a day, and all of a day's views at one moment."""
    views, earlier_row = arena.views, arena.market.earlier_row
    price, observed, future = draw.slopes[0, :3]
    fixed = (
        draw.base
        + price * views.list_price
        + future * views.views_to_come * rates[views.regime]
        + draw.shock[0]
    )
    sold, owned, bought = np.zeros(views.n_leads), np.zeros(len(fixed) + 1, bool), []
    for s in range(len(views.agent)):
        rows = slice(views.starts[s], views.starts[s + 1])
        owned[rows] = owned[earlier_row[rows]]
        utility = np.where(owned[rows], -np.inf, fixed[rows] + observed * sold[views.lead[rows]])
        best = np.argmax(utility)
        if utility[best] > draw.outside[0, s]:
            bought.append(rows.start + best)
            owned[bought[-1]] = True
            sold[views.lead[bought[-1]]] += 1
    return np.array(bought)


def main(quick: bool = False, log: str | None = None) -> None:
    scale, repeats = (0.1, 2) if quick else (1.0, 3)
    simple = simulate_market("cleaning", scale, count_prices=False, last_hours_discount=False)
    arena, true, rates = (
        Arena(simple.market, simple.beliefs, simple.price_rule, ()),
        simple.utility(),
        simple.beliefs.rates,
    )
    policy = arena.policy(Scenario())
    draw = arena.run(Utility(true.base, true.slopes, -np.inf), seed=0).draw(policy)
    if not np.array_equal(arena.play(policy, draw, rates).row, numpy_replay(arena, draw, rates)):
        raise AssertionError("The kernel and the loop made different purchases.")
    ours, _ = timed(lambda: arena.play(policy, draw, rates), 20 * repeats)
    loop, _ = timed(lambda: numpy_replay(arena, draw, rates), repeats)
    print(f"One replay of {simple.market.n_rows:,} simulated views, with identical purchases")
    print(f"  kernel {1e3 * ours:.2f} ms, NumPy loop {1e3 * loop:.0f} ms: {loop / ours:.0f}x (goal 100x)")

    source = ll.read_log(log or ll.simulate("cleaning", scale))
    covariates = "service_type + total_reviews" if log else simple.covariates + " + final_discount"
    fitting, fit = timed(lambda: ll.fit_market(source, covariates, "2022-03-21"), repeats)
    # A copy has none of the fit's caches, as in a first comparison.
    comparing, _ = timed(
        lambda: ll.compare(replace(fit), ["display", "hide", "hide-pessimistic"], runs=50), repeats
    )
    print(f"3 scenarios of 50 equilibrium runs on {log or 'the cleaning preset'}, {thread_count()} threads")
    print(f"  compare {comparing:.2f} s, fit {fitting:.2f} s: {comparing / fitting:.2f} of it (goal: < 1)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log")
    parser.add_argument("--quick", action="store_true")
    main(**vars(parser.parse_args()))
