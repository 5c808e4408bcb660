"""A study's results in the terminal."""

from collections.abc import Iterable, Mapping

import pandas as pd

from leadlab.cli.terminal import say, show_table, warn
from leadlab.counterfactuals.outcomes import SHARES
from leadlab.data_schemas.log import WHOLE_LOG
from leadlab.errors import LeadlabError
from leadlab.estimation.marketplace import MarketFits
from leadlab.estimation.utility import FUTURE, OBSERVED, PRICE
from leadlab.reports.formats import counted, number, percent
from leadlab.reports.verdict import verdict
from leadlab.simulation.validation import thesis_bias
from leadlab.study.outputs import StudyResult

_MARKETS_SHOWN = 5
_MAIN_METRICS = ("congestion", "wasted_leads", "purchases", "revenue", "closed_deals")


def show_result(result: StudyResult) -> None:
    for name, market in list(result.markets.items())[:_MARKETS_SHOWN]:
        tables, findings = market.tables, market.findings
        _show_title(name, result.study.simulated)
        _show_estimates(tables["estimates"])
        if "recovery" in tables:
            _show_recovery(tables["recovery"])
        _show_outcomes(tables["counterfactuals"], "Outcomes")
        if (search := findings.search) is not None:
            title = f"The best policy for {search.goal.describe()}, on fresh random numbers"
            _show_outcomes(search.confirmation.table, title)
        answer = verdict(findings)
        say(f"\n{answer.headline}", "bold")
        say(" ".join(answer.sentences))
        for caution in answer.cautions:
            say(f"Caution: {caution}", "yellow")
        _show_notes(market.notes)
    _show_the_rest(len(result.markets), result.failures)
    for change in result.changes:
        warn(change)


def show_fits(fits: MarketFits, seed: int) -> None:
    for name, fit in list(fits.fits.items())[:_MARKETS_SHOWN]:
        _show_title(name, False)
        _show_estimates(fit.estimates)
        if fit.estimator == "thesis":
            try:
                _show_recovery(thesis_bias(fit, seed=seed))
            except LeadlabError as error:
                warn(f"The thesis estimator's bias on this design could not be measured: {error}")
        _show_notes(fit.notes)
    _show_the_rest(len(fits.fits), fits.failures)


def _show_title(name: str, simulated: bool) -> None:
    say(
        f"\n{'The log' if name == WHOLE_LOG else f'Market {name}'}{' (simulated)' * simulated}",
        "bold underline",
    )


def _show_estimates(estimates: pd.DataFrame) -> None:
    main = estimates["term"].isin([OBSERVED, FUTURE, PRICE]) | estimates["term"].str.startswith("sd(")
    for estimator, rows in estimates[main].groupby("estimator", sort=False):
        show_table(rows.drop(columns=["market", "estimator"]), f"Main estimates: {estimator}")


def _show_recovery(recovery: pd.DataFrame) -> None:
    shown = recovery[["estimator", "term", "truth", "bias"]].assign(
        coverage=recovery["coverage"].map(percent)
    )
    show_table(shown, "Bias, and coverage of 95% intervals, in markets simulated on this design")


def _show_outcomes(outcomes: pd.DataFrame, title: str) -> None:
    table = {"scenario": list(outcomes["scenario"].unique())}
    for metric in _MAIN_METRICS:
        if len(values := outcomes.loc[outcomes["metric"] == metric, "value"]):
            table[metric] = [percent(value) if metric in SHARES else number(value) for value in values]
    show_table(pd.DataFrame(table), title)


def _show_notes(notes: Iterable[str]) -> None:
    for note in notes:
        say(f"Note: {note}", "dim")


def _show_the_rest(finished: int, failures: Mapping[str, str]) -> None:
    if finished > _MARKETS_SHOWN:
        say(f"\nThe output also holds {counted(finished - _MARKETS_SHOWN, 'more market')}.")
    if failures:
        warn(f"\n{len(failures):,} of {finished + len(failures):,} markets failed. The rest are complete.")
    for name, reason in list(failures.items())[:_MARKETS_SHOWN]:
        warn(f"- {name}: {reason}")
