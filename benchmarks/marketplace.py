"""Both marketplace estimators and the whole study, against gpboost and pyfixest.

python -m benchmarks.marketplace [--quick] [--log FILE]

Our times include arranging the log, the beliefs and standard errors. The peers are handed a finished design.
FILE has the covariates service_type and total_reviews. Without it the simulated cleaning preset stands in.
"""

import argparse
import os
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import leadlab as ll
from benchmarks.timing import on_one_thread_and_two, python, show, threads, timed

DATE, TERM = "2022-03-21", "observed_competition"
FITS = {  # settings, peer and goal
    "integrated": ({}, "gpboost", 5),
    "thesis": ({"estimator": "thesis"}, "pyfixest", 4),
    "thesis, no shock": ({"estimator": "thesis", "shock": False}, "pyfixest", 10),
}


def gpboost_logit(fit: Any, cores: int) -> tuple[float, pd.Series]:
    """The binary logit with crossed effects, by Laplace's approximation."""
    import gpboost

    problem = fit.choice.design().problem
    groups = np.column_stack([block.groups.codes for block in problem.blocks])

    def run() -> pd.Series:
        model = gpboost.GPModel(group_data=groups, likelihood="bernoulli_logit", num_parallel_threads=cores)
        model.fit(y=problem.purchases, X=problem.x)
        return pd.Series(model.get_coef(std_err=True).iloc[0].to_numpy(), problem.names)

    return timed(run)


def pyfixest_poisson(fit: Any, repeats: int) -> tuple[float, pd.Series]:
    """The same logit as a Poisson regression, with an effect and an outside row for each set."""
    import pyfixest

    problem = fit.choice.design().problem
    names = [f"x{j}" for j in range(len(problem.names))]
    groups = {factor.name: factor.codes for factor in problem.absorbed}
    inside = pd.DataFrame(problem.x, columns=names).assign(
        y=problem.purchases, s=problem.set_of_row, **groups
    )
    outside = pd.DataFrame(0.0, range(problem.n_sets), names)
    outside = outside.assign(
        y=1.0 * (problem.choice < 0), s=range(problem.n_sets), **dict.fromkeys(groups, -1)
    )
    rows = pd.concat([inside, outside], ignore_index=True)

    def run() -> pd.Series:
        with warnings.catch_warnings(action="ignore"):
            model = pyfixest.fepois(f"y ~ {' + '.join(names)} | s + {' + '.join(groups)}", rows, vcov="iid")
        return model.coef().reindex(names).set_axis(problem.names)

    return timed(run, repeats)


def against_peers(log: Any, covariates: str, repeats: int) -> pd.DataFrame:
    ours = {
        name: on_one_thread_and_two(partial(ll.fit_market, log, covariates, DATE, **settings), repeats)
        for name, (settings, _, _) in FITS.items()
    }
    serial, rows = {name: runs[1] for name, runs in ours.items()}, []
    (_, integrated), (_, no_shock) = serial["integrated"], serial["thesis, no shock"]
    for cores in (1, 2):
        with threads(cores):
            peers = {
                "gpboost": gpboost_logit(integrated, cores),
                "pyfixest": pyfixest_poisson(no_shock, min(repeats, 3)),
            }
        for name, (_, peer, goal) in FITS.items():
            seconds, fit = ours[name][cores]
            serial_seconds, serial_fit = serial[name]
            theirs, their_params = peers[peer]
            rows.append(
                {"threads": cores, "fit": name, "seconds": seconds, "peer": peer, "peer seconds": theirs}
                | {"ratio": theirs / seconds, "goal": goal}
                | {"beta1": fit.params[TERM], "peer beta1": their_params[TERM]}
                | {"gain": serial_seconds / seconds, "identical": fit.table.equals(serial_fit.table)}
            )
    return pd.DataFrame(rows)


def whole_study(path: Path, covariates: str, folder: Path, repeats: int) -> dict[str, float]:
    """From the file to the report in a new process, first with no compiled kernels."""
    command = [
        "-m",
        "leadlab",
        "run",
        path,
        "--intervention",
        DATE,
        "--covariates",
        covariates,
        "--out",
        folder / "out",
    ]
    settings = os.environ | {"NUMBA_CACHE_DIR": str(folder / "kernels")}
    first = timed(lambda: python(*command, env=settings))[0]
    return {
        "first run": first,
        "later runs": timed(lambda: python(*command, env=settings), min(repeats, 3))[0],
    }


def main(quick: bool = False, log: Path | None = None) -> None:
    repeats, covariates = 1 if quick else 9, "service_type + total_reviews"
    with tempfile.TemporaryDirectory() as name:
        if log is None:
            log, covariates = (
                Path(name, "views.csv"),
                f"{covariates} + origin + agent_behavior + final_discount",
            )
            ll.simulate("cleaning", scale=0.1 if quick else 1.0).to_csv(log, index=False)
        views = ll.read_log(log)
        table = against_peers(views, covariates, repeats)
        show(f"{len(views.frame):,} simulated views. The gain is over one thread (goal: 1.6x)", table)
        study = whole_study(log, covariates, Path(name), repeats)
    peer = table.query("peer == 'gpboost'")["peer seconds"].min()
    show(
        "The whole study, in seconds (goal: later runs beat gpboost's fit)",
        pd.DataFrame([study | {"gpboost": peer}]),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--log", type=Path)
    main(**vars(parser.parse_args()))
