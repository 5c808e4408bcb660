"""From a command's source and flags to a study. Flags override the study file."""

import os
from argparse import Namespace
from pathlib import Path
from typing import Any

from leadlab.errors import InputError
from leadlab.estimation.saving import is_saved
from leadlab.study.definition import PATHS, Document, Study, study_from
from leadlab.study.study_file import read_document

_TABLES_OF_PAIRS = ("data.columns", "optimize.at_least", "optimize.at_most", "optimize.family")


def study_of(args: Namespace) -> Study:
    source = Path(args.source)
    if source.suffix.lower() == ".toml":
        return study_from(with_flags(read_document(source), args), source)
    return study_from(with_flags({"data": {"fit" if is_saved(source) else "log": args.source}}, args))


def with_flags(document: Document, args: Namespace) -> Document:
    if args.command in ("optimize", "validate"):
        document.setdefault(args.command, {})
    flags = {key: value for key, value in vars(args).items() if "." in key or key in ("seed", "scenario")}
    pairs = [
        (f"{key}.{name}", value) for key in _TABLES_OF_PAIRS for name, value in flags.pop(key, None) or []
    ]
    for key, value in [*flags.items(), *pairs, *(args.set or [])]:
        path = key.split(".", 2)
        if value is not None:
            is_path = key in [f"data.{name}" for name in PATHS] and isinstance(value, str)
            _put(document, path, os.path.abspath(os.path.expanduser(value)) if is_path else value)
    return document


def _put(document: Document, path: list[str], value: Any) -> None:
    section = document
    for name in path[:-1]:
        section = section.setdefault(name, {})
        if not isinstance(section, dict):
            raise InputError(f"Cannot set {'.'.join(path)}: `{name}` is not a table of settings.")
    if path[0] == "optimize" and path[-1] in ("maximize", "minimize"):
        section.pop("maximize", None)
        section.pop("minimize", None)
    section[path[-1]] = value
