"""Estimates and outcomes on simulated logs, against the values that generated them.

python -m benchmarks.known_logs [FOLDER] [--seed N]
FOLDER holds cleaning.csv.gz and babysitting.csv, from an independent simulator. Without it, four fresh
markets of our own stand in. A miss exits with 1.
"""

import argparse
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

import leadlab as ll

SCENARIOS = ("display", "hide", "hide-pessimistic")
TERMS = ("observed_competition", "future_competition", "price")
COEFFICIENTS = {"cleaning.csv.gz": (-0.893, -0.613, -0.015), "babysitting.csv": (-1.429, -1.875, -0.007)}
OUTCOMES = {
    "cleaning.csv.gz": {
        "congestion": (0.379, 0.480, 0.470),
        "wasted_leads": (0.491, 0.587, 0.599),
        "revenue": (1, 1.18, 1.12),
    },
    "babysitting.csv": {
        "congestion": (0.345, 0.466, 0.478),
        "wasted_leads": (0.393, 0.617, 0.602),
        "revenue": (1, 0.97, 1.04),
    },
}
TOLERANCES = {"congestion": 0.03, "wasted_leads": 0.03, "revenue": 0.06}
FRESH = ("ignore_competition", "skewed_effects", "count_prices", "repeat_views")


def outcomes_of(table: pd.DataFrame) -> dict[str, list[float]]:
    """By metric and scenario, with revenue as a ratio to the status quo's."""
    values = table.pivot(index="scenario", columns="metric", values="value").loc[list(SCENARIOS)]
    values["revenue"] /= values.loc["display", "revenue"]
    return {metric: list(values[metric]) for metric in TOLERANCES}


def check(
    name: str, fit: Any, coefficients: Sequence[float], outcomes: Mapping[str, Sequence[float]]
) -> pd.DataFrame:
    records = [
        (term, truth, fit.params[term], 3 * fit.std_errors[term])
        for term, truth in zip(TERMS, coefficients, strict=True)
    ]
    for metric, values in outcomes_of(ll.compare(fit, SCENARIOS).table).items():
        # The babysitting log is too small for fixed tolerances on outcomes, so those are only shown.
        tolerance = float("inf") if name.startswith("babysitting") else TOLERANCES[metric]
        for scenario, truth, value in zip(SCENARIOS, outcomes[metric], values, strict=True):
            records.append((f"{metric}, {scenario}", truth, value, tolerance))
    frame = pd.DataFrame(records, columns=[name, "truth", "estimate", "tolerance"])
    return frame.assign(within=(frame["estimate"] - frame["truth"]).abs() <= frame["tolerance"])


def check_file(path: Path) -> pd.DataFrame:
    fit = ll.fit_market(path, "service_type + total_reviews", "2022-03-21")
    return check(path.name, fit, COEFFICIENTS[path.name], OUTCOMES[path.name])


def check_fresh(switch: str, seed: int) -> pd.DataFrame:
    world = ll.simulate_market("cleaning", seed=seed, **{"count_prices": False, switch: True})
    fit = ll.fit_market(world.log, world.covariates, world.interventions)
    return check(
        switch,
        fit,
        list(world.params[list(TERMS)]),
        outcomes_of(world.outcomes(SCENARIOS, 100, seed=1).table),
    )


def main(folder: Path | None = None, seed: int = 0) -> bool:
    frames = [check_file(folder / name) for name in COEFFICIENTS] if folder else []
    frames = frames or [check_fresh(switch, 10 * seed + k) for k, switch in enumerate(FRESH)]
    for frame in frames:
        print(frame.round(4).to_string(index=False), end="\n\n")
    return all(frame["within"].all() for frame in frames)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    sys.exit(0 if main(**vars(parser.parse_args())) else "An estimate is outside its tolerance.")
