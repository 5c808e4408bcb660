"""A study from its data to its outputs."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from leadlab.errors import InputError, LeadlabError
from leadlab.estimation.closing import fit_closing
from leadlab.estimation.marketplace import MarketFit, MarketFits
from leadlab.estimation.saving import save, versions
from leadlab.files import FilePath, require_not_input, write_text
from leadlab.progress import step
from leadlab.study.analysis import Job, MarketResult
from leadlab.study.definition import Study, study_from
from leadlab.study.outputs import StudyResult, require_safe_folder, write_outputs
from leadlab.study.sources import MarketSource, Sources, open_sources
from leadlab.study.stages import Stages
from leadlab.study.study_file import read_study
from leadlab.tasks import Client, finished_tasks

Result = TypeVar("Result")

_FEW_MARKETS = 20  # with more, one market is a small part of the work, and only whole markets are kept


def run_study(
    study: Study | FilePath | Mapping[str, Any], out: FilePath, client: Client | None = None
) -> StudyResult:
    """Run a study file, or a dict of the same shape, and write the report and tables into the folder `out`.

    A run that was killed resumes from its finished stages. `client` is a Dask client to spread the work over.
    """
    if not isinstance(study, Study):
        study = study_from(study) if isinstance(study, Mapping) else read_study(study)
    require_safe_folder(Path(out), study)
    run = _Run.start(study, Path(out, "report.html"), client)
    result = run.analysed()
    write_outputs(Path(out), result)
    run.stages.clear()
    return result


def report_study(study: Study, page: Path, client: Client | None = None) -> StudyResult:
    """Write the report alone."""
    run = _Run.start(study, page, client)
    result = run.analysed()
    write_text(page, result.report())
    run.stages.clear()
    return result


def fit_study(study: Study, file: Path, client: Client | None = None) -> MarketFits:
    """Fit and save. The file holds a `MarketFit` if the study has one market."""
    run = _Run.start(study, file, client)
    fits, failures = run.each_market("Fitting", Job.fit, "fitted")
    run.require_interventions(fit.market.interventions for fit in fits.values())
    saved: MarketFit | MarketFits = MarketFits(fits, failures)
    if len(run.sources.markets) == 1:
        (saved,) = fits.values()
    with step("Saving the fit"):
        about = {
            "data_sha256": run.sources.digest,
            "simulated": study.simulated,
            "lifetime": study.reading.lifetime,
        }
        save(saved, file, about=about)
    run.stages.clear()
    return MarketFits(fits, failures)


@dataclass(frozen=True, eq=False)
class _Run:
    job: Job
    sources: Sources
    stages: Stages
    client: Client | None

    @classmethod
    def start(cls, study: Study, output: Path, client: Client | None) -> "_Run":
        require_not_input([output], [*study.inputs, *([study.file] if study.file else [])])
        sources, document = open_sources(study), study.document()
        fitted = [document["data"], document["model"], study.seed, sources.digest, versions()]
        run = cls(Job(study), sources, Stages.beside(output).given(*fitted), client)
        if not sources.needs_closing or len(sources.markets) == 1:
            return run

        def pooled() -> Any:
            buyers, _ = run.each_market("Pooling the closing model", Job.buyers, None)
            return fit_closing(list(buyers.values()), study.settings.covariates)

        return replace(run, job=Job(study, closing=run.stages.run("closing", pooled)))

    def analysed(self) -> StudyResult:
        study = self.job.study
        results: dict[str, MarketResult]
        results, failures = self.each_market("Fitting and comparing policies", Job.result, "result")
        self.require_interventions(result.interventions for result in results.values())
        provenance = {
            "data_sha256": self.sources.digest,
            "log_sha256": self.sources.log_digest,
            "versions": versions(),
        }
        return StudyResult(
            replace(study, simulated=self.sources.simulated),
            results,
            self.sources.failures | failures,
            provenance,
        )

    def each_market(
        self, description: str, work: Callable[[Job, MarketSource], Result], stage: str | None
    ) -> tuple[dict[str, Result], dict[str, str]]:
        """The markets that finished, and why each of the others failed. Finished ones are kept as `stage`."""
        markets, stages = self.sources.markets, self.stages.given(self.job.study.document())
        done: dict[str, Any] = {
            each.name: stages.given(each.name).finished(stage) if stage else None for each in markets
        }
        left = [each for each in markets if done[each.name] is None]
        across = self._spreads_markets()
        job = self.job if across else replace(self.job, client=self.client)
        if not across and len(markets) <= _FEW_MARKETS:
            job = replace(job, stages=self.stages)
        task = partial(_attempt, work, job) if len(markets) > 1 else partial(work, job)
        for position, result in finished_tasks(
            task, left, self.client if across else None, description=description
        ):
            done[left[position].name] = result
            if stage and len(markets) > 1 and not isinstance(result, _Failure):
                stages.given(left[position].name).keep(stage, result)
        failures = {name: each.reason for name, each in done.items() if isinstance(each, _Failure)}
        if len(failures) == len(markets):
            name, reason = next(iter(failures.items()))
            raise InputError(f"All {len(markets):,} markets failed. In {name!r}: {reason}")
        return {name: each for name, each in done.items() if name not in failures}, failures

    def _spreads_markets(self) -> bool:
        """With fewer markets than workers, the long work within each market is spread instead."""
        study, markets = self.job.study, len(self.sources.markets)
        if self.client is None or markets == 1:
            return False
        return (study.optimize is None and study.validate is None) or markets >= len(self.client.nthreads())

    def require_interventions(self, used: Iterable[tuple[pd.Timestamp, ...]]) -> None:
        """No machine sees the whole of a partitioned log, so a date outside it shows only now."""
        study, distinct = self.job.study, {str(date) for dates in used for date in dates}
        partitioned = isinstance(self.sources.markets[0].content, Path)
        if partitioned and not study.markets and len(distinct) < len(study.intervention):
            dates = " or ".join(study.intervention)
            raise InputError(
                f"The intervention {dates} is outside the log. Correct the date, or leave it out."
            )


@dataclass(frozen=True)
class _Failure:
    reason: str


def _attempt(
    work: Callable[[Job, MarketSource], Result], job: Job, source: MarketSource
) -> Result | _Failure:
    try:
        return work(job, source)
    except LeadlabError as error:
        return _Failure(str(error))
    except Exception as error:  # whatever one odd market provokes, the others are worth having
        return _Failure(f"{type(error).__name__}: {error}. Run this market alone to see where.")
