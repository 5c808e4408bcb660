"""Time and memory per view of the default fit, from a Parquet file, as one simulated market grows.

python -m benchmarks.scaling [--quick]
"""

import argparse
import json
import tempfile
from pathlib import Path

import pandas as pd

import leadlab as ll
from benchmarks.timing import peak_memory, python, show, timed

COVARIATES, DATE = "service_type + total_reviews", "2022-03-21"
COLUMNS = ["agent_id", "lead_id", "viewed_at", "posted_at", "price", "observed_competition", "purchased"]
# The terms that the formula leaves out are switched off, so that the fit is of the true model.
UNUSED = dict.fromkeys(
    ["agent_behavior", "origin[T.organic]", "origin[T.paid_media]", "origin[T.referral]"], 0.0
)


def write(path: str, scale: float) -> None:
    log = ll.simulate("cleaning", scale, last_hours_discount=False, coefficients=UNUSED)
    log[[*COLUMNS, "service_type", "total_reviews"]].to_parquet(path)


def measure(path: str, warm_up: str) -> None:
    """Run in a process of its own. Memory is its whole peak, the interpreter and libraries included."""
    ll.fit_market(warm_up, COVARIATES, DATE)
    repeats = 3 if Path(path).stat().st_size < 1e7 else 1
    seconds, fit = timed(lambda: ll.fit_market(path, COVARIATES, DATE), repeats)
    views = fit.market.n_rows
    figures = {"views": views, "seconds": seconds, "us a view": 1e6 * seconds / views}
    figures |= {"bytes a view": peak_memory() / views, "sweeps": fit.choice.diagnostics["sweeps"]}
    print(json.dumps(figures | {"beta1": fit.params["observed_competition"]}))


def main(quick: bool = False) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        small, path = str(Path(folder, "small.parquet")), str(Path(folder, "log.parquet"))
        write(small, 0.1)
        for scale in (0.3, 1) if quick else (1, 10, 100):
            python("-c", f"from benchmarks.scaling import write; write({path!r}, {scale})")
            rows.append(
                json.loads(
                    python("-c", f"from benchmarks.scaling import measure; measure({path!r}, {small!r})")
                )
            )
    table = pd.DataFrame(rows)
    table.insert(3, "growth", table["us a view"] / table["us a view"][0])
    show(
        "Goals: growth under 1.2 at 10x and 1.5 at 100x, and under 400 bytes a view at 100x. True beta1: "
        "-0.893",
        table,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    main(**vars(parser.parse_args()))
