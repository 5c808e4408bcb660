"""What a study writes: the report, the tables, and a study file that reproduces them."""

import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from leadlab.errors import InputError
from leadlab.files import csv_text, require_not_input, write_together
from leadlab.progress import step
from leadlab.study.analysis import MarketResult
from leadlab.study.definition import Document, Study
from leadlab.study.study_file import assignment, read_document, study_text

REPORT, STUDY = "report.html", "study.toml"
_TABLES = (
    "estimates",
    "counterfactuals",
    "differences",
    "segments",
    "candidates",
    "winner",
    "recovery",
    "fit_checks",
    "held_out",
    "bootstrap",
    "failures",
)
_UNSET: tuple[object, ...] = (None, "", (), {})
FILES = (REPORT, STUDY, *(f"{name}.csv" for name in _TABLES))


@dataclass(frozen=True, eq=False, repr=False)
class StudyResult:
    study: Study
    markets: dict[str, MarketResult]
    failures: dict[str, str]  # why each of the other markets has no results
    provenance: Document

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """By the name of the CSV file. Empty tables are left out."""
        parts: dict[str, list[pd.DataFrame]] = {}
        for result in self.markets.values():
            for name, table in result.tables.items():
                if len(table):
                    parts.setdefault(name, []).append(table)
        if self.failures:
            parts["failures"] = [pd.DataFrame(self.failures.items(), columns=["market", "reason"])]
        return {name: pd.concat(frames, ignore_index=True) for name, frames in parts.items()}

    @property
    def changes(self) -> list[str]:
        """How this run differs from the one that wrote its study file."""
        recorded = self.study.provenance
        what = {"data_sha256": "The data have", "versions": "The versions of leadlab or its libraries have"}
        return [
            f"{subject} changed since the study file was written, so the results may differ."
            for key, subject in what.items()
            if recorded.get(key, self.provenance[key]) != self.provenance[key]
        ]

    def report(self) -> str:
        from leadlab.reports.report import render_report  # brings matplotlib

        study, document = self.study, self.study.document()
        settings = {key: value for name in ("model", "compare") for key, value in document[name].items()}
        facts = {
            "Data": ", ".join(path.name for path in study.inputs),
            "SHA-256 of the data": self.provenance["data_sha256"],
            "SHA-256 of the fitted log": self.provenance["log_sha256"],
            "Seed": str(study.seed),
            "Settings": "; ".join(
                assignment(key, value) for key, value in settings.items() if value not in _UNSET
            ),
        }
        with step("Writing the report"):
            return render_report(
                [result.findings for result in self.markets.values()],
                failures=self.failures,
                provenance={label: text for label, text in facts.items() if text},
                simulated=study.simulated,
            )


def require_safe_folder(folder: Path, study: Study) -> None:
    """Refuse, before any work, a folder that cannot be written or in which a user's file would be lost."""
    require_not_input([folder / name for name in FILES], study.inputs)
    if (folder / STUDY).exists() and _earlier_outputs(folder) is None:
        raise InputError(
            f"{folder / STUDY} was not written by a run, and would be lost. Choose another --out."
        )
    try:
        tempfile.TemporaryFile(
            dir=next(each for each in (folder, *folder.absolute().parents) if each.exists())
        ).close()
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from error


def _earlier_outputs(folder: Path) -> list[str] | None:
    try:
        return [name for name in FILES if name in read_document(folder / STUDY)["provenance"]["outputs"]]
    except (InputError, KeyError, TypeError):
        return None


def write_outputs(folder: Path, result: StudyResult) -> None:
    texts = {f"{name}.csv": csv_text(table) for name, table in result.tables.items()} | {
        REPORT: result.report()
    }
    document = result.study.document() | {"provenance": result.provenance | {"outputs": sorted(texts)}}
    texts[STUDY] = study_text(
        document, "Written by leadlab, with every setting resolved. Run it to get the same tables."
    )
    stale = set(_earlier_outputs(folder) or ()).difference(texts)
    write_together({folder / name: text for name, text in texts.items()})
    for name in stale:
        (folder / name).unlink(missing_ok=True)
