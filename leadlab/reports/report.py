"""The decision report: one offline HTML file for one market or many."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import date

import pandas as pd
from markupsafe import Markup

from leadlab.data_schemas.log import WHOLE_LOG
from leadlab.errors import InputError
from leadlab.estimation.saving import versions
from leadlab.reports import figures, model_sections, page, policy_sections
from leadlab.reports import verdict as verdicts
from leadlab.reports.changes import outcome_label
from leadlab.reports.findings import Findings
from leadlab.reports.formats import MISSING, counted, listed
from leadlab.reports.page import Cell, Section, Tone
from leadlab.reports.verdict import Verdict, subject_of

TITLE = "Should agents see how many times a lead has been bought?"
CHARTED_MARKETS = 6
_IN_MARKETS = {
    verdicts.BETTER: "does better than today",
    verdicts.WORSE: "does worse than today",
    verdicts.TRADE_OFF: "is a trade-off",
    verdicts.SAME: "makes little difference",
    verdicts.UNASKED: "was compared with nothing",
}
_TONES: dict[str, Tone] = {verdicts.BETTER: "good", verdicts.WORSE: "bad"}


def render_report(
    findings: Findings | Iterable[Findings],
    *,
    failures: Mapping[str, str] | None = None,
    provenance: Mapping[str, object] | None = None,
    simulated: bool = False,
    title: str = TITLE,
    charted: int = CHARTED_MARKETS,
) -> str:
    """The report's HTML. The same findings always give the same text.

    Args:
        findings: From `gather_findings`, for one market or several.
        failures: The reason for each market that has no findings.
        provenance: Lines to record, such as the log's name and hash.
        simulated: Say, at the top, that the data are simulated.
        title: The page's heading.
        charted: How many of the largest markets get charts. The others get their answer and tables.
    """
    markets = list(findings) if isinstance(findings, Iterable) else [findings]
    failures = dict(failures or {})
    if not (markets or failures) or not all(isinstance(each, Findings) for each in markets):
        raise InputError(
            "render_report takes the result of gather_findings(fit, comparison), or a list of them."
        )
    if len(markets) == 1:
        parts: list[Section | str] = [policy_sections.answer(markets[0], verdicts.verdict(markets[0]))]
        parts += [_failures(failures), *_sections(markets[0])]
    else:
        parts = _many(markets, failures, charted)
    if markets:
        own = model_sections.policy_assumptions(markets[0]) if len(markets) == 1 else ""
        parts.append(page.section("Assumptions", page.bullets(model_sections.ASSUMPTIONS), own))
    parts.append(page.section("Provenance", page.facts(_provenance(markets, provenance or {}, simulated))))
    return page.render_page(title, parts, subtitle=_subtitle(markets), badge="Simulated data" * simulated)


def _sections(findings: Findings) -> list[Section]:
    return [
        page.section("Policies", policy_sections.policies(findings)),
        page.section("Frontier", policy_sections.search(findings)),
        page.section("How agents respond", model_sections.behaviour(findings)),
        page.section("Does the model match the log?", model_sections.replay(findings)),
        page.section("Diagnostics", model_sections.diagnostics(findings)),
    ]


def _subtitle(markets: Sequence[Findings]) -> str:
    if not markets:
        return ""
    views, leads = (int(sum(each.statistics[name] for each in markets)) for name in ("views", "leads"))
    days = [date.fromisoformat(day) for each in markets for day in each.period]
    period = " to ".join(
        f"{day.day} {day:%b %Y}".replace(" ", "\N{NO-BREAK SPACE}") for day in (min(days), max(days))
    )
    place = counted(len(markets), "market") if len(markets) > 1 else markets[0].market
    return " · ".join([place] * (place != WHOLE_LOG) + [f"{views:,} views of {leads:,} leads", period])


def _failures(failures: Mapping[str, str]) -> Markup:
    if not failures:
        return Markup()
    frame = pd.DataFrame(list(failures.items()), columns=["Market", "Reason"])
    return page.callout(
        f"{counted(len(failures), 'market')} could not be analysed:",
        f"{', '.join(failures)}.",
        page.details("Why", page.table(frame, text=["Reason"])),
    )


def _many(markets: Sequence[Findings], failures: Mapping[str, str], charted: int) -> list[Section | str]:
    if not markets:
        return [
            page.answer("No market could be analysed, so there is no answer.", tone="bad"),
            _failures(failures),
        ]
    judged = [
        (each, verdicts.verdict(each)) for each in sorted(markets, key=lambda f: -f.statistics["views"])
    ]
    folded = [
        page.details(
            f"{each.market}: {verdict.label.lower()}",
            page.anchor(position),
            _market(each, verdict, position < charted),
        )
        for position, (each, verdict) in enumerate(judged)
    ]
    cut = f"The {charted} largest markets have charts. A report on one market alone has them all."
    return [
        _overall(judged),
        _failures(failures),
        page.section("All markets", *_overview(judged)),
        page.section("Market by market", page.paragraph(cut) if len(judged) > charted else "", *folded),
    ]


def _overall(judged: Sequence[tuple[Findings, Verdict]]) -> Markup:
    counts = Counter(verdict.label for _, verdict in judged).most_common()
    subjects = {subject_of(verdict.policy) for _, verdict in judged}
    subject = subjects.pop() if len(subjects) == 1 else "the policy compared"
    moves = Counter(change.verb for _, verdict in judged for change in verdict.clear).most_common()
    if len(counts) == 1 and counts[0][0] in _IN_MARKETS:
        every = "both" if len(judged) == 2 else f"all {len(judged):,}"
        headline = f"{subject[0].upper()}{subject[1:]} {_IN_MARKETS[counts[0][0]]} in {every} markets."
    elif moves:
        effects = listed([f"{verb} in {count:,}" for verb, count in moves])
        headline = f"Of {len(judged):,} markets, {subject} would clearly {effects}."
    else:
        headline = f"In no market do the data show whether {subject} would help or hurt."
    doubted = [each.market for each, verdict in judged if verdict.cautions]
    common = [
        text for text in judged[0][1].cautions if all(text in verdict.cautions for _, verdict in judged)
    ]
    biased = sorted({f"“{each.estimator}”" for each, _ in judged if each.estimator != "integrated"})
    common = common or [f"The {name} estimator is biased on lead logs." for name in biased]
    caution = page.callout(
        "Read this with care.",
        *common,
        f"There are reasons for doubt, given with each answer, in {counted(len(doubted), 'market')}: "
        f"{', '.join(doubted[:8])}{', …' * (len(doubted) > 8)}",
        tone="bad",
    )
    if len(judged) <= CHARTED_MARKETS:
        detail = page.facts({each.market: _in_brief(each, verdict) for each, verdict in judged}, large=True)
    else:
        detail = page.join(
            page.cards(
                {label: Cell(f"{count:,}", "", _TONES.get(label, "neutral")) for label, count in counts}
            ),
            page.paragraph(
                "Markets are judged one by one with 95% intervals. An outcome that does not really change "
                "will still seem to in about 1 market in 20.",
                small=True,
            ),
        )
    return page.answer(headline, caution if doubted else "", detail, tone="warning" if doubted else "neutral")


def _in_brief(findings: Findings, verdict: Verdict) -> Markup:
    changes = findings.changes.get(verdict.policy, {})
    pair = [changes[metric] for metric in (findings.reach, "revenue") if metric in changes]
    intervals = [f"With 95% intervals: {verdicts.in_figures(pair)}."] if pair else []
    return page.join(verdict.headline, page.paragraph(" ".join([*intervals, *verdict.cautions]), small=True))


def _overview(judged: Sequence[tuple[Findings, Verdict]]) -> list[str]:
    changes = {each.market: each.changes.get(verdict.policy, {}) for each, verdict in judged}
    metrics = [
        metric
        for metric in ("closed_deals", "revenue", "wasted_leads", "congestion")
        if any(metric in each for each in changes.values())
    ]
    rows = [
        (
            Cell(page.link(each.market, position), counted(int(each.statistics["views"]), "view")),
            Cell(
                verdict.label, "read with care" * bool(verdict.cautions), _TONES.get(verdict.label, "neutral")
            ),
            *(changes[each.market][m].cell if m in changes[each.market] else MISSING for m in metrics),
            each.estimates.converged,
        )
        for position, (each, verdict) in enumerate(judged)
    ]
    frame = pd.DataFrame(rows, columns=["Market", "Answer", *map(outcome_label, metrics), "Converged"])
    caption = "Changes from today with 95% intervals, largest market first. pts are percentage points."
    charts = [
        page.chart(
            figures.trade_off({name: each for name, each in changes.items() if reach in each}, reach),
            f"Revenue against {outcome_label(reach).lower()}",
            "Each point is a market. Today's policy is where the axes cross.",
        )
        for reach in ("closed_deals", "wasted_leads")
        if reach in metrics
    ]
    return [page.grid(*charts), page.table(frame, caption, text=["Answer"], search=len(rows) > 15)]


def _market(findings: Findings, verdict: Verdict, charts: bool) -> Markup:
    if charts:
        parts = [page.join(page.heading(each.title), each.body) for each in _sections(findings) if each.body]
        parts.append(model_sections.policy_assumptions(findings))
    else:
        parts = [
            policy_sections.changes_table(findings, findings.changes),
            model_sections.coefficients(findings),
            model_sections.instruments(findings),
            model_sections.validation(findings),
            page.details("Notes", model_sections.notes(findings)),
        ]
    return page.join(policy_sections.answer(findings, verdict), *parts)


def _provenance(
    markets: Sequence[Findings], given: Mapping[str, object], simulated: bool
) -> dict[str, object]:
    def distinct(values: Iterable[object]) -> str:
        return "; ".join(dict.fromkeys(str(value) for value in values if value != "")) or "none"

    lines: dict[str, object] = {"Source": "simulated data"} if simulated else {}
    if markets:
        lines |= {
            "Estimator": distinct(f"{each.estimator}, seed {each.seed}" for each in markets),
            "Covariates": distinct(each.covariates for each in markets),
            "Price interventions": distinct(day for each in markets for day in each.interventions),
            "Replays": distinct(
                f"{counted(f.comparison.runs, 'run')}, seed {f.comparison.seed}" for f in markets
            ),
        }
    libraries = ", ".join(f"{name} {version}" for name, version in versions().items())
    return lines | {"Versions": libraries} | dict(given)
