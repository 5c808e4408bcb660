"""The work on one market. It is the same function here and on a cluster's worker."""

from dataclasses import dataclass, replace

import pandas as pd

from leadlab.counterfactuals.comparison import compare
from leadlab.counterfactuals.search import optimize
from leadlab.estimation.closing import Buyers, Closing, buyers_of
from leadlab.estimation.marketplace import MarketFit, fit_arrays
from leadlab.reports.findings import Findings, gather_findings
from leadlab.simulation.bootstrap import bootstrap
from leadlab.simulation.validation import validate
from leadlab.study.definition import Study
from leadlab.study.sources import MarketSource
from leadlab.study.stages import NO_STAGES, Stages
from leadlab.tasks import Client


@dataclass(frozen=True, eq=False)
class MarketResult:
    """Small, and free of the log's rows."""

    findings: Findings
    tables: dict[str, pd.DataFrame]  # by the name of the CSV file
    notes: tuple[str, ...]  # of the fit and the search
    interventions: tuple[pd.Timestamp, ...]  # those that divide this market's views


@dataclass(frozen=True, eq=False)
class Job:
    study: Study
    stages: Stages = NO_STAGES
    closing: Closing | None = None  # pooled over all markets; None where a market fits its own
    client: Client | None = None  # for the work within a market

    def buyers(self, source: MarketSource) -> Buyers | None:
        return buyers_of(source.market(self.study), self.study.settings.covariates)

    def fit(self, source: MarketSource) -> MarketFit:
        if isinstance(source.content, MarketFit):
            return source.content
        fit = self.stages.given(source.name).run(
            "fit",
            lambda: fit_arrays(source.market(self.study), self.study.settings, closing=self.closing is None),
        )
        return fit if self.closing is None else replace(fit, closing=self.closing)

    def result(self, source: MarketSource) -> MarketResult:
        study, fit, client, seed = self.study, self.fit(source), self.client, self.study.seed
        stages, document = self.stages.given(source.name), study.document()
        comparison = stages.given(document["compare"], document["scenario"]).run(
            "comparison", lambda: compare(fit, study.scenarios, study.runs, seed, study.by, client)
        )
        tables = {
            "estimates": fit.estimates,
            "counterfactuals": comparison.table,
            "differences": comparison.differences,
            "segments": comparison.segments,
        }
        search = validation = resampled = None
        if (goal := study.optimize) is not None:
            search = stages.given(goal).run("search", lambda: optimize(fit, **goal, seed=seed, client=client))
            tables |= {"candidates": search.candidates, "winner": search.confirmation.differences}
        if (sizes := study.validate) is not None:
            validation = stages.given(sizes).run(
                "validation", lambda: validate(fit, sizes["replicates"], sizes["estimators"], seed, client)
            )
            tables |= {"fit_checks": validation.check, "held_out": validation.held_out}
            if sizes["bootstrap"]:
                resampled = stages.given(sizes).run(
                    "bootstrap", lambda: bootstrap(fit, sizes["bootstrap"], seed, client)
                )
                table = resampled.table.drop(columns="p_value").assign(bias=resampled.bias)
                tables["bootstrap"] = pd.concat({source.name: table}, names=["market"]).reset_index()
        findings = gather_findings(
            fit, comparison, search=search, validation=validation, bootstrap=resampled, seed=seed
        )
        if findings.recovery is not None:
            tables["recovery"] = findings.recovery
        return MarketResult(
            findings, tables, fit.notes + (search.notes if search else ()), fit.market.interventions
        )
