"""The commands and their flags."""

import argparse
from collections.abc import Callable
from difflib import get_close_matches
from importlib import import_module
from typing import Any

from leadlab import __version__
from leadlab.cli import learn, options
from leadlab.errors import unknown

_SOURCE = "a log of views, a study file (.toml) or a saved fit"


class _Parser(argparse.ArgumentParser):
    """Answers a mistyped flag or command with the nearest valid one."""

    def __init__(self, **settings: Any) -> None:
        settings["allow_abbrev"] = False
        super().__init__(**settings)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        parsed, extra = super().parse_known_args(args, namespace)
        for word in extra:
            for flag in get_close_matches(word.partition("=")[0], self._option_string_actions, n=1):
                self.error(f"Unknown option {word}. Did you mean {flag}?")
        return parsed, extra

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices is not None and value not in action.choices:
            self.error(str(unknown(action.dest, value, action.choices)))


def _later(module: str, function: str) -> Callable[[argparse.Namespace], Any]:
    return lambda args: getattr(import_module(f"leadlab.cli.{module}"), function)(args)


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="leadlab",
        description="Structural estimation and policy simulation for lead marketplaces.",
        epilog="Start with `leadlab demo`, then `leadlab check` on your own log.",
    )
    parser.add_argument("--version", action="version", version=f"leadlab {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, module: str, text: str, source: str | None = _SOURCE) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=text, description=text[0].upper() + text[1:] + ".")
        added.set_defaults(run=_later(module, name))
        if source:
            added.add_argument("source", metavar="SOURCE", help=source)
        return added

    demo = command("demo", "studies", "run a whole study of three simulated markets", None)
    demo.add_argument("--out", default="leadlab-demo", metavar="DIR", help="where to write (leadlab-demo)")
    demo.add_argument(
        "--scale", type=float, default=1.0, metavar="K", help="a multiple of the presets' sizes"
    )
    options.add_comparison_options(demo)
    options.add_study_options(demo)

    log_or_study = "a log of views, or a study file (.toml)"
    check = command("check", "logs", "list every problem in a log, and describe it", log_or_study)
    init = command("init", "logs", "write a commented study file for a log", "a log of views")
    init.add_argument("--out", default="study.toml", metavar="FILE", help="where to write (study.toml)")
    fit = command("fit", "studies", "estimate the model and save the fit", log_or_study)
    fit.add_argument("--out", required=True, metavar="FILE", help="the saved fit, such as fit.leadlab")

    run = command("run", "studies", "fit a log, compare policies and write the report")
    counterfactual = command("counterfactual", "studies", "compare policies on a saved fit")
    optimize = command("optimize", "studies", "search for the best policy under a constraint")
    validate = command("validate", "studies", "measure the estimators' bias and coverage on your design")
    report = command("report", "studies", "write only the HTML report of a saved fit")
    report.add_argument("--out", required=True, metavar="FILE", help="the page, such as report.html")
    options.add_search_options(optimize)
    options.add_validation_options(validate)
    for each in (run, counterfactual, optimize, validate):
        each.add_argument("--out", required=True, metavar="DIR", help="the folder for the report and tables")
    for each in (check, init, fit, run, optimize, validate):
        options.add_model_options(each)
    for each in (run, counterfactual, optimize, validate, report):
        options.add_comparison_options(each)
    for each in (check, init, fit, run, optimize, validate):
        options.add_data_options(each)
    for each in (check, init, fit, run, counterfactual, optimize, validate, report):
        options.add_study_options(each, cluster=each not in (check, init))

    simulate = command("simulate", "logs", "write a simulated log with known parameters", None)
    simulate.add_argument("--preset", default="cleaning", help="cleaning (default), babysitting or plumbing")
    simulate.add_argument(
        "--scale", type=float, default=1.0, metavar="K", help="a multiple of the preset's size"
    )
    simulate.add_argument("--seed", type=int, default=0, metavar="N", help="fixes the log (0)")
    simulate.add_argument(
        "--out", required=True, metavar="FILE", help="a .csv, .tsv, .csv.gz or .parquet file"
    )
    text = "a feature of real logs, such as repeat_views or lifetime=72"
    simulate.add_argument("--switch", action="append", default=[], metavar="NAME[=VALUE]", help=text)

    learn.add_commands(commands)
    return parser
