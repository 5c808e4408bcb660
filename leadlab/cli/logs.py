"""The commands that check, describe or make a log."""

import os
import shlex
from argparse import Namespace
from difflib import get_close_matches
from pathlib import Path

import pandas as pd

from leadlab.cli.arguments import study_of
from leadlab.cli.options import toml_value
from leadlab.cli.terminal import compilation_shown, say, show_table
from leadlab.data_schemas import checks
from leadlab.data_schemas.columns import read_typed
from leadlab.data_schemas.defects import Defect
from leadlab.data_schemas.log import WHOLE_LOG, LeadLog
from leadlab.data_schemas.schema import KINDS, LOG_SCHEMA, REQUIRED
from leadlab.data_schemas.tables import require_writable, write_table
from leadlab.errors import InputError
from leadlab.estimation.descriptive.summary import summary_statistics
from leadlab.estimation.design.terms import quote
from leadlab.files import write_text
from leadlab.progress import step
from leadlab.reports.formats import counted, shown
from leadlab.study.definition import Study
from leadlab.study.sources import inspect
from leadlab.study.study_file import assignment, study_text

_MARKETS_DESCRIBED = 6


def check(args: Namespace) -> int:
    study = study_of(args)
    if study.fit is not None:
        raise InputError(f"{study.fit} is a saved fit. Give the log.")
    inspection = inspect(study)
    frame, defects = inspection.frame, list(inspection.defects)
    if "market" in frame and frame["market"].nunique() > 1 and not checks.market_defects(frame, "the log"):
        for name, rows in frame.filter(["purchased", "price"]).groupby(frame["market"], observed=True):
            defects += checks.market_defects(rows, f"market {name!r}")
    _list("Must be fixed", [each for each in defects if each.blocking], "bold red")
    _list("A fit would go ahead", [each for each in defects if not each.blocking], "bold yellow")
    _list("Matter only if the model uses the column", list(inspection.doubts), "bold")

    show_table(_columns(frame), f"{len(frame):,} views, counted from row 1 below the header")
    if inspection.log is not None:
        _describe_markets(inspection.log, study, defects)
    say(f"\n{counted(len(defects), 'problem')} found." if defects else "\nNo problems found.", "bold")
    return int(bool(defects))


def _list(title: str, defects: list[Defect], style: str) -> None:
    if defects:
        say(f"\n{title}", style)
    for defect in defects:
        say(f"- {defect.message}")


def _columns(frame: pd.DataFrame) -> pd.DataFrame:
    described = []
    for name, column in frame.items():
        if column.dtype.kind in "fiuM" and KINDS.get(str(name)) != "id":
            values = f"{shown(column.min())} to {shown(column.max())}"
        elif column.dtype.kind == "b":
            values = f"{column.sum():,} yes"
        else:
            values = f"{column.nunique():,} distinct"
        described.append((name, KINDS.get(str(name), "covariate"), int(column.isna().sum()), values))
    return pd.DataFrame(described, columns=["column", "read as", "blank", "values"])


def _describe_markets(log: LeadLog, study: Study, defects: list[Defect]) -> None:
    statistics, notes = {}, [note for note in log.notes if note not in {each.message for each in defects}]
    for name in log.markets[:_MARKETS_DESCRIBED]:
        try:
            market = log.market(name, study.intervention)
        except InputError:
            continue  # listed among the problems
        statistics[name] = summary_statistics(market).map(
            lambda value: int(value) if value % 1 == 0 else shown(value)
        )
        place = "" if name == WHOLE_LOG else f"{name}: "
        notes += [place + note for note in market.notes if note not in log.notes]
    table = pd.DataFrame(statistics).rename(index=lambda name: name.replace("_", " "))
    more = f" (the first {_MARKETS_DESCRIBED} of {len(log.markets):,})" * (
        len(log.markets) > _MARKETS_DESCRIBED
    )
    show_table(table.rename_axis("market").reset_index(), f"One row per agent, day and lead{more}")
    for note in notes:
        say(f"Note: {note}")


def init(args: Namespace) -> None:
    study, out = study_of(args), Path(args.out)
    if study.fit is not None or study.file is not None:
        raise InputError(f"{args.source} is not a log. Give the log of views.")
    if os.path.lexists(out):
        raise InputError(f"{out} exists, and would be lost. Choose another --out.")
    present = [
        name for role, path in study.tables.items() for name in read_typed(role, path, study.reading).frame
    ]
    others = [str(name) for name in present if name not in KINDS]
    absent = [
        name
        for name in REQUIRED
        if name not in present and (name != "purchased" or "purchases" not in study.tables)
    ]

    document = study.document()
    for key in ("log", *study.tables):
        if (path := document["data"].get(key)) and Path(path).is_relative_to(out.resolve().parent):
            document["data"][key] = Path(path).relative_to(out.resolve().parent).as_posix()
    advice: dict[str, list[str]] = {"data": [], "model": []}
    if others:
        advice["model"].append(f"The log's other columns: {', '.join(map(quote, others))}")
    if absent:
        advice["data"].append("Name your column for each of these, and remove its #:")
    for name in absent:
        guess = next(iter(get_close_matches(name, others, n=1, cutoff=0.5)), "?")
        advice["data"].append(f"columns.{assignment(name, guess)}  # {LOG_SCHEMA.columns[name].description}")
    write_text(out, study_text(document, f"Edit this file, then: leadlab run {out.name} --out out", advice))
    todo = (
        f"Name your columns for {', '.join(absent)}" if absent else "Add the intervention and the covariates"
    )
    say(f"Wrote {out}. {todo}, then run: leadlab check {out}")


def simulate(args: Namespace) -> None:
    from leadlab.simulation.simulator import simulate_market

    require_writable(args.out)
    switches = {}
    for text in args.switch:
        name, equals, value = text.partition("=")
        switches[name.strip().replace("-", "_")] = toml_value(value) if equals else True
    if taken := switches.keys() & {"preset", "scale", "seed"}:
        raise InputError(f"{min(taken)} is no switch. Use --{min(taken)}.")
    with compilation_shown(), step("Simulating"):
        world = simulate_market(args.preset, args.scale, args.seed, **switches)
    write_table(args.out, world.log)
    show_table(world.params.rename_axis("term").reset_index(), "True parameters")
    flags = [f"--intervention {date}" for date in world.interventions]
    flags += [f"--{name} {switches[name]}" for name in ("lifetime", "timezone") if name in switches]
    say(f"\nWrote {len(world.log):,} simulated views to {args.out}. To fit them:")
    say(f'leadlab run {shlex.quote(args.out)} {" ".join(flags)} --covariates "{world.covariates}" --out out')
