"""Study files: TOML, which holds values and nothing that can run."""

import json
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomlkit

from leadlab import limits
from leadlab.data_schemas.sources import existing
from leadlab.errors import InputError
from leadlab.files import FilePath
from leadlab.study.definition import Document, Study, study_from

# What each setting means, and an example for when it is unset.
_HELP: dict[str, tuple[str, Any]] = {
    "seed": ("fixes every result", 0),
    "log": ("one row per view; relative to this file", "views.csv"),
    "leads": ("one row per lead", "leads.csv"),
    "agents": ("one row per agent", "agents.csv"),
    "purchases": ("agent_id, lead_id, purchased_at", "purchases.csv"),
    "hires": ("lead_id, and the agent_id hired", "hires.csv"),
    "fit": ("start from a saved fit in place of a log", "fit.leadlab"),
    "simulated": ("marks the report", False),
    "columns": ("leadlab's name = yours", {"agent_id": "pro_id"}),
    "lifetime": ("hours for which a lead is on sale", 48),
    "timezone": ("where the market's days begin", "America/Sao_Paulo"),
    "stored_timezone": ("of stamps without an offset, if they are not local", "UTC"),
    "dayfirst": ("whether 01/03 is 1 March", True),
    "time_unit": ("of times stored as numbers: s, ms, us, ns or excel", "s"),
    "decimal": ("where the file leaves it in doubt", ","),
    "text": ("labels that look like numbers", ["postcode"]),
    "separator": ("detected if unset", ";"),
    "sheet": ("of a workbook", "views"),
    "unlisted_leads": ("leads absent from the hires: unknown or not-hired", "unknown"),
    "intervention": ("local dates on which pricing changed", ["2022-03-21"]),
    "markets": ("all, if unset", ["cleaning"]),
    "covariates": ("terms beside price and competition", "service_type + total_reviews"),
    "estimator": ("integrated, thesis or no-effects", "integrated"),
    "control_function": ("add the robustness check for the count", False),
    "random": ("tastes that differ across agents", {"price": "normal"}),
    "correlated": ("let those tastes be correlated", False),
    "endogenous": ("columns that need a control function", ["price"]),
    "instruments": ("for those columns", ["cost"]),
    "cluster": ("thesis and no-effects only", ["agent_id"]),
    "price_rule": ("fitted from the log if unset", {"per_sale": 0.1}),
    "history": ("covariates that follow purchases; recognised if unset", {"credits": {"rule": "credits"}}),
    "weekdays": ("an effect for each day of the week", True),
    "lead_means": ("integrated: quality may vary with list price and popularity", True),
    "unseen_buyers": ("integrated: learn from purchases that only the count shows", True),
    "tolerance": ("integrated: Monte Carlo error, in standard errors", 0.05),
    "shock": ("thesis: the view-level normal shock", True),
    "min_views": ("thesis: views that earn a lead its own effect", 50),
    "runs": ("replays of each policy", 50),
    "by": ("also give outcomes by these columns", ["service_type"]),
}
_OPTIONAL: Document = {
    "optimize": {"maximize": "purchases", "at_least": {"revenue": 0.98}, "family": {"cap": [2, 3]}},
    "validate": {"replicates": 20},
}
_COMMENT_COLUMN = 44
_BARE_KEY = "[A-Za-z0-9_-]+"


def read_document(path: FilePath) -> Document:
    file = existing(path)
    limits.require("study file bytes", file.stat().st_size, str(path))
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid TOML in UTF-8: {error}. "
            "Put text in quotes, and Windows paths in single quotes."
        ) from None


def read_study(path: FilePath) -> Study:
    return study_from(read_document(path), Path(path))


def study_text(document: Document, heading: str, advice: Mapping[str, list[str]] | None = None) -> str:
    """TOML with each setting explained. Unset ones are comments, as is each section's `advice`."""
    lines = [_comment(heading), *_settings({"seed": document["seed"]})]
    for name in ("data", "model", "compare"):
        lines += ["", f"[{name}]", *map(_comment, (advice or {}).get(name, [])), *_settings(document[name])]
    for scenario in document["scenario"]:
        lines += ["", "[[scenario]]", *_assignments(scenario)]
    for name in (*_OPTIONAL, "provenance"):
        if document.get(name) is not None:
            lines += ["", f"[{name}]", *_assignments(document[name])]
        elif name in _OPTIONAL:
            lines += ["", *map(_comment, [f"[{name}]", *_assignments(_OPTIONAL[name])])]
    return "\n".join(lines) + "\n"


def assignment(key: str, value: Any) -> str:
    return f"{key if re.fullmatch(_BARE_KEY, key) else _inline(key)} = {_inline(value)}"


def _assignments(section: Mapping[str, Any]) -> list[str]:
    return [assignment(key, value) for key, value in section.items() if value is not None]


def _settings(section: Mapping[str, Any]) -> list[str]:
    lines = []
    for key, value in section.items():
        meaning, example = _HELP.get(key, ("", None))
        unset = value is None or (value in ("", (), [], {}) and key != "price_rule")
        if key == "columns" and not unset:
            lines += [f"columns.{line}" for line in _assignments(value)]
            continue
        if unset and example is None:
            continue
        line = _comment(assignment(key, example)) if unset else assignment(key, value)
        lines.append(f"{line:<{_COMMENT_COLUMN}}  # {meaning}" if meaning else line)
    return lines


def _comment(text: str) -> str:
    """A line break in a column's name must not end the comment."""
    return "# " + "".join(character if character.isprintable() else " " for character in text)


def _inline(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(_assignments(value)) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_inline, value)) + "]"
    if isinstance(value, str):
        # tomlkit may write the escapes of TOML 1.1, which tomllib does not read. JSON's are valid in both.
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    return str(tomlkit.item(value).as_string())
