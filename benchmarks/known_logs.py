"""Two logs from an independent simulator, against the values that generated them.

python -m benchmarks.known_logs FOLDER
FOLDER holds cleaning.csv.gz and babysitting.csv. A miss exits with 1.
"""

import argparse
import sys
from pathlib import Path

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
# The babysitting log is too small for fixed tolerances on outcomes, so those are shown and not judged.
TOLERANCES = {"cleaning.csv.gz": {"congestion": 0.03, "wasted_leads": 0.03, "revenue": 0.06}}


def check_log(path: Path, runs: int) -> pd.DataFrame:
    fit = ll.fit_market(
        ll.read_log(path), covariates="service_type + total_reviews", intervention="2022-03-21"
    )
    records = [
        (term, truth, fit.params[term], 3 * fit.std_errors[term])
        for term, truth in zip(TERMS, COEFFICIENTS[path.name], strict=True)
    ]
    values = (
        ll.compare(fit, SCENARIOS, runs=runs).table.set_index(["metric", "scenario"])["value"].sort_index()
    )
    for metric, truths in OUTCOMES[path.name].items():
        unit, label = (values[metric, "display"], "revenue ratio") if metric == "revenue" else (1, metric)
        tolerance = TOLERANCES.get(path.name, {}).get(metric, float("inf"))
        for scenario, truth in zip(SCENARIOS, truths, strict=True):
            records.append((f"{label}, {scenario}", truth, values[metric, scenario] / unit, tolerance))
    frame = pd.DataFrame(records, columns=[path.name, "truth", "estimate", "tolerance"])
    return frame.assign(within=(frame["estimate"] - frame["truth"]).abs() <= frame["tolerance"])


def main(folder: Path, quick: bool = False) -> bool:
    frames = [check_log(folder / name, 10 if quick else 50) for name in COEFFICIENTS]
    for frame in frames:
        print(frame.round(4).to_string(index=False), end="\n\n")
    return all(frame["within"].all() for frame in frames)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--quick", action="store_true")
    sys.exit(0 if main(**vars(parser.parse_args())) else "An estimate is outside its tolerance.")
