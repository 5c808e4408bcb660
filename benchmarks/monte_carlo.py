"""Bias and coverage of each estimator over simulated markets.

python -m benchmarks.monte_carlo [--quick] [--markets N] [--design NAME]... [--keep FOLDER]
"""

import argparse
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from leadlab.estimation.marketplace import ESTIMATORS, MarketSettings
from leadlab.reports.markup import format_table
from leadlab.simulation.recovery import failure_notes, recovery_table, refits
from leadlab.simulation.simulator import simulate_market
from leadlab.threads import thread_count

TERMS = ["observed_competition", "future_competition", "price", "sd(lead_id)"]
SWITCHES: dict[str, dict[str, Any]] = {
    "live at start": {"live_at_start": True},
    "live at end": {"live_at_end": True},
    "unseen buyers": {"unseen_buyers": True},
    "spread visits": {"spread_visits": True, "repeat_views": True},
    "several purchases": {"several_purchases": True},
    "quality with price": {"quality_price": True},
    "quality with views": {"quality_views": True},
    "no intervention": {"interventions": []},
    "two interventions": {"interventions": ["2022-03-14", "2022-03-28"]},
    "lifetime 24 h": {"lifetime": 24},
    "time zone": {"timezone": "America/New_York", "spread_visits": True},
}
DESIGNS = {name: (name, {}) for name in ("cleaning", "plumbing", "babysitting")}
DESIGNS |= {name: ("babysitting", switches) for name, switches in SWITCHES.items()}
# Where the default corrects for the switch, every fourth market is also fitted without the corrections.
UNCORRECTED = ("live at start", "unseen buyers", "quality with price", "quality with views")


def one_market(design: str, seed: int) -> pd.DataFrame:
    os.environ["LEADLAB_THREADS"] = "1"
    preset, switches = DESIGNS[design]
    own_seed = 1_000_000 * list(DESIGNS).index(design) + seed
    simulated = simulate_market(preset, seed=own_seed, **switches)
    results = [refits(simulated.market, MarketSettings(simulated.covariates, seed=seed), ESTIMATORS)]
    if design in UNCORRECTED and seed % 4 == 0:
        bare = MarketSettings(simulated.covariates, seed=seed, lead_means=False, unseen_buyers=False)
        results.append(refits(simulated.market, bare, ["integrated"]).assign(estimator="uncorrected"))
    table = pd.concat(results).assign(replicate=seed)
    return table[table["term"].isin([*TERMS, ""])].assign(
        truth=lambda rows: rows["term"].map(simulated.params)
    )


def run_design(design: str, seeds: range, keep: Path | None, processes: int) -> pd.DataFrame:
    path = keep and keep / f"{design} {seeds.start}-{seeds.stop}.csv"
    if path and path.exists():
        return pd.read_csv(path)
    with ProcessPoolExecutor(processes) as pool:
        results = pd.concat(pool.map(partial(one_market, design), seeds, chunksize=2))
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        results.to_csv(path, index=False)
    return results


def side_by_side(table: pd.DataFrame) -> pd.DataFrame:
    """A row per design and estimator, and a column per term: bias in standard errors, then coverage."""
    cells = [
        f"{bias:+.2f} / {cover:.1%}"
        for bias, cover in zip(table["bias_in_errors"], table["coverage"], strict=True)
    ]
    wide = table.assign(cell=cells).pivot_table("cell", ["estimator", "design"], "term", "first", sort=False)
    return wide.reindex(columns=TERMS).fillna("").reset_index().rename_axis(columns=None)


def main(
    quick: bool = False,
    markets: int = 300,
    designs: list[str] | None = None,
    first_seed: int = 0,
    keep: Path | None = None,
) -> bool:
    """Whether the default estimator met every goal."""
    markets, designs = (40, designs or ["babysitting"]) if quick else (markets, designs or list(DESIGNS))
    tables = []
    for design in designs:
        results = run_design(design, range(first_seed, first_seed + markets), keep, thread_count())
        truth = results.dropna(subset="truth").groupby("term")["truth"].first()
        tables.append(recovery_table(results.drop(columns="truth"), truth).assign(design=design))
        print(f"{design}: done.", *failure_notes(results), file=sys.stderr, flush=True)
    table = pd.concat(tables).sort_values("estimator", kind="stable")
    print(f"Bias in standard errors / coverage of 95% intervals, {markets} simulated markets a design\n")
    print(format_table(side_by_side(table), "markdown"))
    default = table[table["estimator"] == "integrated"]
    worst, coverage = default["bias_in_errors"].abs().max(), default["coverage"]
    print(f"Default estimator: largest bias {worst:.2f} standard errors (goal: under 0.25).")
    print(f"Coverage {coverage.min():.1%} to {coverage.max():.1%} by cell (goal: 91% to 99%),", end=" ")
    print(f"{coverage.mean():.1%} overall (goal: 93.5% to 96.5%).")
    if quick:  # 40 markets measure a bias to about 0.16 standard errors, and a coverage to about 3.5 points
        return bool(worst < 0.6 and coverage.min() > 0.8 and coverage.mean() > 0.88)
    return bool(worst < 0.25 and coverage.between(0.91, 0.99).all() and 0.935 <= coverage.mean() <= 0.965)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="40 small markets, against wider bands")
    parser.add_argument("--markets", type=int, default=300)
    parser.add_argument("--design", dest="designs", action="append", choices=list(DESIGNS))
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a folder for each design's results, which a rerun reuses")
    sys.exit(not main(**vars(parser.parse_args())))
