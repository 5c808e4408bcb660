"""Do the intervals of `compare` cover the truth, and does `optimize` choose well? On simulated markets.

python -m benchmarks.policy_coverage [--markets 100] [--preset babysitting] [--searches 5] [--quick]
"""

import argparse
from functools import partial

import pandas as pd

import leadlab as ll
from leadlab.counterfactuals.search import optimize, read_family
from leadlab.estimation.marketplace import MarketFit, MarketSettings, fit_arrays
from leadlab.simulation.simulator import SimulatedMarket, simulate_market
from leadlab.threads import spread

FAMILY = {
    "disclosure": ["display", "coarse", "be-first", "hide"],
    "cap": [None, 3],
    "price_change": [-0.3, -0.2, -0.1, 0.0, 0.1],
}
LEAST_REVENUE = 0.98


def fitted(truth: SimulatedMarket) -> MarketFit:
    return fit_arrays(truth.market, MarketSettings(covariates=truth.covariates))


def hide_less_display(preset: str, seed: int) -> pd.DataFrame:
    truth = simulate_market(preset, seed=seed)
    true = truth.outcomes(["hide"], runs=100, seed=seed + 1).differences.set_index("metric")["difference"]
    found = ll.compare(fitted(truth), ["hide"], runs=50, seed=seed).differences.set_index("metric")
    return found.assign(truth=true).reset_index()


def coverage(preset: str, markets: int) -> pd.DataFrame:
    frame = pd.concat(spread(partial(hide_less_display, preset), range(markets)))
    frame = frame.assign(
        covered=frame["truth"].between(frame["ci_low"], frame["ci_high"]),
        error=frame["difference"] - frame["truth"],
        half_width=(frame["ci_high"] - frame["ci_low"]) / 2,
    )
    return frame.groupby("metric", sort=False).agg(
        markets=("covered", "size"),
        truth=("truth", "mean"),
        bias=("error", "mean"),
        spread=("error", "std"),
        half_width=("half_width", "mean"),
        coverage=("covered", "mean"),
    )


def search_quality(scale: float, runs: int, seed: int) -> dict[str, object]:
    """The most closed deals with revenue down at most 2%, chosen from the fit and judged by the truth."""
    truth = simulate_market("cleaning", scale, seed)
    chosen = optimize(
        fitted(truth), FAMILY, maximize="closed_deals", at_least={"revenue": LEAST_REVENUE}, runs=runs
    )
    true = truth.outcomes(read_family(FAMILY), runs=runs, seed=seed + 1).levels
    true = true.pivot(index="scenario", columns="metric", values="value")
    true /= true.loc["display"]
    best = true.loc[true["revenue"] >= LEAST_REVENUE, "closed_deals"].idxmax()
    name = chosen.best.name if chosen.best.levers else "display"
    return {
        "seed": seed,
        "chosen": name,
        "truly best": best,
        "shortfall in deals": 1 - true.loc[name, "closed_deals"] / true.loc[best, "closed_deals"],
        "true revenue ratio": true.loc[name, "revenue"],
    }


def main(quick: bool = False, markets: int = 100, preset: str = "babysitting", searches: int = 5) -> None:
    if markets := 3 if quick else markets:
        print(f"95% intervals for hide less display, {preset} preset (goal: coverage of at least 90%)")
        print(coverage(preset, markets).round(3).to_string(), end="\n\n")
    if searches := 1 if quick else searches:
        print(
            f"The policy chosen among {len(read_family(FAMILY))}, cleaning preset (goal: shortfall under 1%)"
        )
        found = [search_quality(*((0.25, 6) if quick else (1.0, 50)), seed) for seed in range(searches)]
        print(pd.DataFrame(found).round(4).to_string(index=False))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--markets", type=int, default=100)
    parser.add_argument("--preset", default="babysitting")
    parser.add_argument("--searches", type=int, default=5)
    parser.add_argument("--quick", action="store_true")
    main(**vars(parser.parse_args()))
