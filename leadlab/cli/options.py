"""Flags. Each one that sets part of a study has that setting's path as its `dest`."""

import argparse
from typing import Any

_TABLE_SETTINGS = ("decimal", "text", "encoding", "separator", "sheet")


def pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not name.strip():
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    return name.strip(), value.strip()


def toml_value(text: str) -> Any:
    """A number, list, table or boolean as TOML writes it, or else the text itself."""
    import tomllib

    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        return text


def _flag(group: Any, setting: str, text: str, metavar: str | None = None, **options: Any) -> None:
    flag = options.pop("flag", "--" + setting.rpartition(".")[2].replace("_", "-"))
    options |= {"metavar": metavar} if metavar else {}
    group.add_argument(flag, dest=setting, help=text, default=None, **options)


def add_table_options(parser: Any) -> None:
    _flag(parser, "data.decimal", "the decimal mark, where a file leaves it in doubt", "MARK")
    _flag(parser, "data.text", "a column of labels that look like numbers", "COLUMN", action="append")
    _flag(parser, "data.encoding", "of a text file (utf-8)", "NAME")
    _flag(parser, "data.separator", "of a text file (detected)", "CHARACTER")
    _flag(parser, "data.sheet", "of a workbook", "NAME")


def table_settings(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `read_table` that the flags gave."""
    return {name: value for name in _TABLE_SETTINGS if (value := getattr(args, f"data.{name}")) is not None}


def add_data_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading the log")
    naming = "your name for a column, as in agent_id=pro_id"
    _flag(group, "data.columns", naming, "NAME=YOURS", flag="--column", action="append", type=pair)
    for table in ("leads", "agents", "purchases", "hires"):
        _flag(group, f"data.{table}", f"a separate table of {table}", "FILE")
    _flag(group, "data.unlisted_leads", "leads absent from the hires: unknown or not-hired", "MEANING")
    _flag(group, "data.lifetime", "for which a lead is on sale (48)", "HOURS", type=float)
    _flag(group, "data.timezone", "the market's, such as America/Sao_Paulo", "ZONE")
    _flag(group, "data.stored_timezone", "of stamps without an offset, if not the market's", "ZONE")
    _flag(group, "data.dayfirst", "whether 01/03 is 1 March", action=argparse.BooleanOptionalAction)
    _flag(group, "data.time_unit", "of times stored as numbers: s, ms, us, ns or excel", "UNIT")
    add_table_options(group)


def add_model_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the model")
    _flag(group, "model.intervention", "when pricing changed; repeat for several", "DATE", action="append")
    _flag(group, "model.covariates", 'terms beside price and competition, as in "a + b"', "FORMULA")
    _flag(group, "model.estimator", "integrated (default), thesis or no-effects", "NAME")
    _flag(group, "model.control_function", "add the robustness check for the count", action="store_true")
    _flag(
        group,
        "model.markets",
        "only this market; repeat for several",
        "NAME",
        flag="--market",
        action="append",
    )


def add_comparison_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the comparison")
    naming = (
        'a policy, such as hide or "be-first, cap=3"; repeat for several (display, hide, hide-pessimistic)'
    )
    group.add_argument("--scenario", action="append", metavar="NAME", help=naming)
    _flag(group, "compare.runs", "replays of each policy (50)", "N", type=int)
    _flag(group, "compare.by", "also give outcomes by this column", "COLUMN", action="append")


def add_search_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the search")
    _flag(group, "optimize.maximize", "the objective, such as closed_deals", "METRIC")
    _flag(group, "optimize.minimize", "the objective, such as congestion", "METRIC")
    for bound in ("least", "most"):
        text = f"keep a metric at {bound} this multiple of the status quo"
        _flag(group, f"optimize.at_{bound}", text, "METRIC=RATIO", action="append", type=_setting)
    text = 'values of a lever to try, as in "cap=[2, 3]"'
    _flag(group, "optimize.family", text, "LEVER=VALUES", flag="--vary", action="append", type=_setting)


def add_validation_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the validation")
    _flag(group, "validate.replicates", "markets to simulate and refit", "N", type=int)
    _flag(group, "validate.bootstrap", "also run a parametric bootstrap of this size", "N", type=int)


def add_study_options(parser: argparse.ArgumentParser, *, cluster: bool = True) -> None:
    parser.add_argument("--seed", type=int, metavar="N", help="fixes every result (0)")
    text = "any setting of a study file, as in model.weekdays=false"
    parser.add_argument("--set", action="append", type=_setting, metavar="KEY=VALUE", help=text)
    if cluster:
        parser.add_argument("--scheduler", metavar="ADDRESS", help="spread the work over this Dask cluster")


def _setting(text: str) -> tuple[str, Any]:
    name, value = pair(text)
    return name, toml_value(value)
