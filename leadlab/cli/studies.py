"""The commands that fit a model or run a study."""

import os
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from leadlab.cli.arguments import study_of, with_flags
from leadlab.cli.summary import show_fits, show_result
from leadlab.cli.terminal import compilation_shown, say
from leadlab.data_schemas.tables import write_table
from leadlab.errors import InputError
from leadlab.estimation.saving import SUFFIX
from leadlab.progress import step
from leadlab.simulation.presets import PRESETS
from leadlab.simulation.simulator import simulate_market
from leadlab.study.definition import Study, study_from
from leadlab.study.outputs import REPORT, require_safe_folder
from leadlab.study.running import fit_study, report_study, run_study
from leadlab.tasks import Client, connected

DEMO_LOG = "simulated-views.parquet"


@contextmanager
def _working(args: Namespace) -> Iterator[Client | None]:
    with connected(args.scheduler) as client, compilation_shown():
        yield client


def _run(study: Study, args: Namespace) -> None:
    with _working(args) as client:
        result = run_study(study, args.out, client)
    show_result(result)
    say(f"\nOpen {Path(args.out, REPORT)}. The tables and study.toml are beside it.", "bold")


def run(args: Namespace) -> None:
    _run(study_of(args), args)


# These differ from `run` only in their flags, and in the section of the study that they turn on.
counterfactual = optimize = validate = run


def demo(args: Namespace) -> None:
    log = Path(args.out, DEMO_LOG)
    document = with_flags({"data": {"log": str(log), "simulated": True}, "model": {}}, args)
    study = study_from(document)
    require_safe_folder(Path(args.out), study)
    with compilation_shown(), step("Simulating three markets"):
        worlds = {name: simulate_market(name, args.scale, study.seed) for name in PRESETS}
    write_table(log, pd.concat([world.log.assign(market=name) for name, world in worlds.items()]))
    world = next(iter(worlds.values()))
    document["model"] = {"covariates": world.covariates, "intervention": world.interventions} | document[
        "model"
    ]
    _run(study_from(document), args)


def _file(out: str, name: str) -> Path:
    """A folder gets a file of the usual name."""
    return Path(out, name) if os.path.isdir(out) or out.endswith(("/", os.sep)) else Path(out)


def fit(args: Namespace) -> None:
    study, file = study_of(args), _file(args.out, f"fit{SUFFIX}")
    if study.fit is not None:
        raise InputError(f"{study.fit} is already a fit. Give a log, or use `leadlab counterfactual`.")
    with _working(args) as client:
        show_fits(fit_study(study, file, client), study.seed)
    say(f"\nSaved {file}. It holds the log's rows, so share it as you would the log.", "bold")


def report(args: Namespace) -> None:
    page = _file(args.out, REPORT) if Path(args.out).suffix else Path(args.out, REPORT)
    with _working(args) as client:
        show_result(report_study(study_of(args), page, client))
    say(f"\nOpen {page}.", "bold")
