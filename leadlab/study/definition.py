"""A study: the data, the model and the questions. It is checked whole before any data are read."""

import os
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from leadlab.counterfactuals.comparison import models_of, read_runs
from leadlab.counterfactuals.scenarios import DEFAULT_SCENARIOS, Scenario, read_scenarios
from leadlab.data_schemas.columns import TABLES
from leadlab.data_schemas.reading import Reading, reading_from
from leadlab.data_schemas.times import intervention_dates
from leadlab.errors import InputError
from leadlab.estimation.design.specification import as_names
from leadlab.estimation.marketplace import MarketSettings
from leadlab.estimation.pricing import read_price_rule
from leadlab.estimation.saving import load, read_header
from leadlab.plain_settings import table
from leadlab.study.questions import read_search, read_validation

Document = dict[str, Any]  # a study file's contents, as plain values

PATHS = ("log", *TABLES[1:], "fit")
_READING = tuple(each.name for each in fields(Reading))
_MODEL = tuple(each.name for each in fields(MarketSettings) if each.name != "seed")
KEYS = {
    "data": (*PATHS, "simulated", *_READING),
    "model": ("intervention", "markets", *_MODEL),
    "compare": ("runs", "by"),
}
_SECTIONS = ("seed", *KEYS, "scenario", "optimize", "validate", "provenance")


@dataclass(frozen=True, eq=False)
class Study:
    tables: Mapping[str, Path]  # by role; empty if the study starts from a saved fit
    fit: Path | None
    simulated: bool
    reading: Reading
    intervention: tuple[str, ...]
    markets: tuple[str, ...]  # all, if empty
    settings: MarketSettings
    scenarios: tuple[Scenario, ...]
    runs: int
    by: tuple[str, ...]
    optimize: Document | None
    validate: Document | None
    provenance: Document  # of the run that wrote the file, if one did
    file: Path | None = None

    @property
    def seed(self) -> int:
        return self.settings.seed

    @property
    def inputs(self) -> tuple[Path, ...]:
        return (*self.tables.values(), *([self.fit] if self.fit else []))

    @property
    def columns(self) -> tuple[str, ...]:
        """Every column that the study names."""
        conditions = [column for scenario in self.scenarios for column in scenario.show_where]
        return tuple(dict.fromkeys([*self.settings.columns, *self.by, *conditions]))

    def document(self) -> Document:
        """Every setting resolved, with None for those that are unset. Paths are absolute."""
        paths = {"log" if role == "views" else role: path for role, path in self.tables.items()} | {
            "fit": self.fit
        }
        data: Document = {name: None if paths.get(name) is None else str(paths[name]) for name in PATHS}
        data |= {"simulated": self.simulated} | {name: getattr(self.reading, name) for name in _READING}
        model: Document = {"intervention": self.intervention, "markets": self.markets}
        model |= {name: getattr(self.settings, name) for name in _MODEL}
        if self.fit is not None:
            data, model = {name: data[name] for name in ("fit", "simulated")}, {"markets": self.markets}
        return {
            "seed": self.seed,
            "data": data,
            "model": model,
            "compare": {"runs": self.runs, "by": self.by},
            "scenario": [scenario.to_dict() for scenario in self.scenarios],
            "optimize": self.optimize,
            "validate": self.validate,
        }


def study_from(document: Mapping[str, Any], file: Path | None = None) -> Study:
    """Relative paths start from the folder of `file`, or else from the working directory."""
    document = _given(_composed(document), "the study", _SECTIONS)
    data, model, compare = (_given(document.get(name, {}), f"[{name}]", keys) for name, keys in KEYS.items())
    paths = {name: _path(name, data.pop(name), file) for name in PATHS if name in data}
    simulated, markets = data.pop("simulated", False), model.pop("markets", ())
    if not isinstance(simulated, bool):
        raise InputError(f"simulated is true or false, not {simulated!r}.")
    fit = paths.pop("fit", None)
    if fit is None and "log" not in paths:
        raise InputError('The study names no data. Under [data], add a line such as log = "views.csv".')
    if fit is not None and (extra := [*paths, *data, *model]):
        raise InputError(f"A saved fit already fixes `{extra[0]}`. Leave it out, or start from the log.")

    reading = reading_from(data)
    dates = intervention_dates(model.pop("intervention", None))
    settings = MarketSettings(**model, seed=document.get("seed", 0))
    if settings.price_rule is not None:
        read_price_rule(settings.price_rule, len(dates) + 1)
    lifetime = reading.lifetime if fit is None else _lifetime_of(fit)
    runs, _ = read_runs(compare.get("runs", 50), settings.seed)
    return Study(
        tables={"views" if name == "log" else name: path for name, path in paths.items()},
        fit=fit,
        simulated=simulated,
        reading=reading,
        intervention=tuple(str(date).removesuffix(" 00:00:00") for date in dates),
        markets=tuple(map(str, markets if isinstance(markets, list | tuple) else [markets])),
        settings=settings,
        scenarios=read_scenarios(document.get("scenario", DEFAULT_SCENARIOS), None, lifetime),
        runs=runs,
        by=as_names("by", compare.get("by", ())),
        optimize=read_search(document["optimize"], runs, lifetime) if "optimize" in document else None,
        validate=read_validation(document["validate"]) if "validate" in document else None,
        provenance=table("[provenance]", document.get("provenance", {})),
        file=file,
    )


def _composed(value: Any, key: object = None) -> Any:
    """Accents as the log's names and labels hold them. Paths and sheets are looked up as typed."""
    if isinstance(value, Mapping):
        return {_composed(name): _composed(each, name) for name, each in value.items()}
    if isinstance(value, list):
        return [_composed(each) for each in value]
    is_name = isinstance(value, str) and key not in (*PATHS, "sheet")
    return unicodedata.normalize("NFC", value) if is_name else value


def _lifetime_of(fit: Path) -> float:
    """As `leadlab fit` recorded it. A fit that was saved from Python has to be loaded."""
    recorded = read_header(fit)["about"].get("lifetime")
    return float(recorded) if recorded else models_of(load(fit))[0].market.lifetime


def _given(section: object, place: str, keys: tuple[str, ...]) -> Document:
    return {key: value for key, value in table(place, section, keys).items() if value is not None}


def _path(name: str, value: object, file: Path | None) -> Path:
    if not isinstance(value, str | os.PathLike) or not str(value) or "\0" in str(value):
        raise InputError(f"`{name}` under [data] is {value!r}. Give the path of a file.")
    return Path(
        os.path.expanduser(value) if file is None else file.parent / os.path.expanduser(value)
    ).resolve()
