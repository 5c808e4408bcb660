"""Where each market of a study comes from: a log in memory, a Parquet partition, or a saved fit."""

from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

import pandas as pd

from leadlab import limits
from leadlab.counterfactuals.comparison import scenarios_for
from leadlab.counterfactuals.outcomes import NEED_HIRES, check_segments
from leadlab.counterfactuals.scenarios import read_scenarios
from leadlab.counterfactuals.search import read_family, read_goal
from leadlab.data_schemas.defects import refuse
from leadlab.data_schemas.log import Inspection, LeadLog, inspect_log
from leadlab.data_schemas.market import Market
from leadlab.data_schemas.names import find_column
from leadlab.data_schemas.sources import digest_of, parquet_dataset
from leadlab.errors import InputError, unknown
from leadlab.estimation.marketplace import MarketFit, MarketFits
from leadlab.estimation.marketplace.frame import DERIVED
from leadlab.estimation.saving import load, read_header
from leadlab.progress import step
from leadlab.study.definition import Study
from leadlab.study.questions import GOAL

_PARTITION = "market="


@dataclass(frozen=True, eq=False)
class MarketSource:
    """What a task needs to get one market. A path is read by whichever machine runs the task."""

    name: str
    content: Market | LeadLog | Path | MarketFit

    def market(self, study: Study) -> Market:
        if isinstance(self.content, MarketFit):
            return self.content.market
        if isinstance(self.content, Market):
            return self.content
        log = self.content
        if isinstance(log, Path):
            # The intervention is checked against the whole log, since this market may not span it.
            read = checked_log(replace(study, tables={"views": log}, intervention=()))
            labels = pd.Series(self.name, read.frame.index, dtype="category")
            log = replace(read, frame=read.frame.assign(market=labels), part=True)
        return log.market(self.name, study.intervention)


@dataclass(frozen=True, eq=False)
class Sources:
    markets: tuple[MarketSource, ...]
    digest: str
    needs_closing: bool  # the log has `hired`
    failures: dict[str, str]  # markets that had failed when the fit was saved
    simulated: bool
    log_digest: str | None = None  # of the log behind a saved fit, if it was recorded


def inspect(study: Study) -> Inspection:
    with step("Reading the log"):
        return inspect_log(
            study.tables,
            study.reading,
            covariates=study.columns,
            optional=DERIVED,
            intervention=study.intervention,
        )


def checked_log(study: Study) -> LeadLog:
    inspection = inspect(study)
    refuse(inspection.defects)
    assert inspection.log is not None
    return inspection.log


def open_sources(study: Study) -> Sources:
    """Whatever can be refused without fitting is refused here."""
    if study.fit is not None:
        sources = _from_fit(study, study.fit)
    elif partitions := _partitions(study):
        views = study.tables["views"]
        hired = find_column(study.reading.columns.get("hired", "hired"), parquet_dataset(views).schema.names)
        markets = tuple(MarketSource(name, partitions[name]) for name in _chosen(study, sorted(partitions)))
        sources = Sources(markets, digest_of(views), hired is not None, {}, study.simulated)
    else:
        log = checked_log(study)
        _require_answerable(study, log)
        markets = tuple(MarketSource(name, log.only(name)) for name in _chosen(study, list(log.markets)))
        if len(markets) == 1:  # arranged now, so that the log's memory is free during the fit
            markets = (replace(markets[0], content=markets[0].market(study)),)
        sources = Sources(markets, log.digest, "hired" in log.frame, {}, study.simulated)
    return sources


def _require_answerable(study: Study, log: LeadLog) -> None:
    read_scenarios(study.scenarios, log.frame, log.lifetime)
    check_segments(study.by, log.frame)
    if study.optimize is not None:
        read_family(study.optimize["family"], log.frame, log.lifetime)
        for metric in read_goal(*map(study.optimize.get, GOAL)).metrics:
            if metric in NEED_HIRES and "hired" not in log.frame:
                raise InputError(
                    f"The search needs {metric}, but the log has no `hired` column. Choose another "
                    "objective, as in --minimize wasted_leads --at-least revenue=0.98."
                )


def _chosen(study: Study, names: list[str]) -> list[str]:
    for name in set(study.markets).difference(names):
        raise unknown("market", name, names)
    return [name for name in names if not study.markets or name in study.markets]


def _partitions(study: Study) -> dict[str, Path]:
    """The folders market=NAME of a partitioned log, unless other tables must be joined to it."""
    folder = study.tables["views"]
    if not folder.is_dir() or len(study.tables) > 1:
        return {}
    entries = [each for each in folder.iterdir() if not each.name.startswith((".", "_"))]
    limits.require("markets", len(entries), str(folder))
    named = {unquote(each.name.removeprefix(_PARTITION)): each for each in entries}
    regular = all(each.name.startswith(_PARTITION) for each in entries)
    return named if regular and "__HIVE_DEFAULT_PARTITION__" not in named else {}


def _from_fit(study: Study, path: Path) -> Sources:
    with step("Loading the fit"):
        saved = load(path)
    if isinstance(saved, MarketFit):
        saved = MarketFits({saved.market.name: saved})
    if not isinstance(saved, MarketFits):
        raise InputError(f"{path} holds a {type(saved).__name__}. Give a fit of the marketplace model.")
    markets = tuple(MarketSource(name, saved.fits[name]) for name in _chosen(study, list(saved.fits)))
    scenarios_for(list(saved.fits.values()), study.scenarios, whole_log=True)
    about = read_header(path)["about"]
    simulated = study.simulated or about.get("simulated") is True
    failures = {} if study.markets else saved.failures
    return Sources(markets, digest_of(path), False, failures, simulated, about.get("data_sha256"))
