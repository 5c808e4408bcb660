"""The parts of a report that a product manager reads: the answer, and the policies side by side."""

from collections.abc import Mapping

import pandas as pd
from markupsafe import Markup

from leadlab.counterfactuals.outcomes import SHARES
from leadlab.counterfactuals.scenarios import STATUS_QUO
from leadlab.reports import figures, page
from leadlab.reports.changes import OUTCOMES, Change, changes_of, level, outcome_label, policy_label, span
from leadlab.reports.findings import Findings
from leadlab.reports.formats import MISSING, counted, number, percent
from leadlab.reports.page import Cell
from leadlab.reports.verdict import Verdict, goal_in_words, subject_of

_MAIN = tuple(OUTCOMES)[:4]
_FLOWS = {"kept": "Same lead", "redirected": "Another lead", "lost": "No purchase", "gained": "New purchases"}
_MOST_SEGMENT_ROWS = 300


def answer(findings: Findings, verdict: Verdict) -> Markup:
    changes = findings.changes.get(verdict.policy, {})
    cards = {
        outcome_label(metric): Cell(
            change.amount(change.estimate),
            f"{change.interval}\n{level(metric, change.before)} → {level(metric, change.after)}",
            change.tone,
        )
        for metric, change in list(changes.items())[: len(_MAIN)]
    }
    days = counted(int(findings.statistics["days"]), "day")
    key = (
        f"The effect of {subject_of(verdict.policy)} over the log's {days}, with 95% intervals. A figure is "
        "coloured only where its interval excludes zero."
    )
    if findings.reach == "closed_deals":
        key += " Deals are predicted from the leads whose buyers reported the outcome."
    return page.answer(
        verdict.headline,
        page.callout("Read this with care.", page.bullets(verdict.cautions), tone="bad")
        if verdict.cautions
        else "",
        page.cards(cards) if cards else "",
        page.bullets(verdict.sentences),
        page.paragraph(key, small=True) if cards else "",
        tone=verdict.tone,
    )


def changes_table(findings: Findings, changes: Mapping[str, Mapping[str, Change]]) -> Markup:
    """Policies are the columns while they fit a phone, and the rows after that."""
    metrics = [metric for metric in OUTCOMES if metric in findings.today]
    today = [
        Cell(
            level(m, findings.today[m]["value"]),
            span(*(level(m, findings.today[m][end]) for end in ("ci_low", "ci_high"))),
        )
        for m in metrics
    ]
    lines = [[policy_label(STATUS_QUO), *today]]
    lines += [
        [policy_label(name), *(each[m].cell if m in each else MISSING for m in metrics)]
        for name, each in changes.items()
    ]
    grid: list[list[object]] = [["", *map(outcome_label, metrics)], *map(list, lines)]
    header, *rows = zip(*grid, strict=True) if len(lines) <= 5 else grid
    return page.table(
        pd.DataFrame(rows, columns=list(header)),
        "Today's level, and each policy's change from it, with 95% intervals. pts are percentage points.",
    )


def _chance(change: Change) -> str:
    chance = change.chance_better
    return "over 99%" if chance > 0.99 else "under 1%" if chance < 0.01 else percent(chance, 0)


def _certainty(findings: Findings) -> Markup:
    differences = findings.comparison.differences
    errors = dict(
        zip(
            zip(differences["scenario"], differences["metric"], strict=True),
            differences["mc_error"],
            strict=True,
        )
    )

    def cell(name: str, change: Change) -> Cell:
        error = errors[name, change.metric]
        scaled = error if change.metric in SHARES else error / (abs(change.before) or float("nan"))
        return Cell(_chance(change), f"± {change.amount(scaled, sign=False)}")

    rows = [
        {"Policy": policy_label(name)}
        | {outcome_label(m): cell(name, c) for m, c in each.items() if m in _MAIN}
        for name, each in findings.changes.items()
    ]
    caption = (
        "The chance that the policy beats today's. Below it is the Monte Carlo error of the change: the "
        f"part of its uncertainty that more than {counted(findings.comparison.runs, 'run')} would remove."
    )
    return page.table(pd.DataFrame(rows), caption)


def _demand(findings: Findings) -> Markup:
    rows: dict[str, dict[str, object]] = {}
    for row in findings.comparison.demand.to_dict("records"):
        cell = Cell(number(row["purchases"]), span(number(row["ci_low"]), number(row["ci_high"])))
        rows.setdefault(row["scenario"], {"Policy": policy_label(row["scenario"])})[_FLOWS[row["flow"]]] = (
            cell
        )
    caption = "What becomes of today's purchases under each policy, and the purchases that it adds."
    return page.table(pd.DataFrame(list(rows.values())), caption)


def _segments(findings: Findings) -> Markup:
    rows: dict[tuple[str, ...], dict[str, object]] = {}
    for row in findings.comparison.segments.to_dict("records"):
        if row["scenario"] != STATUS_QUO and (metric := row["metric"]) in _MAIN:
            low, high, difference = row["difference_low"], row["difference_high"], row["difference"]
            after = row["value"]
            cell = Change(metric, after - difference, after, difference, low, high, in_units=True).cell
            labels = {
                "Segment": f"{row['column']}: {row['segment']}",
                "Policy": policy_label(row["scenario"]),
            }
            rows.setdefault(tuple(labels.values()), dict(labels))[outcome_label(metric)] = cell
    if not rows:
        return Markup()
    frame = pd.DataFrame(list(rows.values())[:_MOST_SEGMENT_ROWS])
    caption = "Changes from today, in the outcome's own units."
    if len(rows) > _MOST_SEGMENT_ROWS:
        caption += (
            f" These are the first {_MOST_SEGMENT_ROWS} of {len(rows):,} rows of the comparison's segments."
        )
    return page.table(frame, caption, text=["Policy"], search=len(rows) > 15)


def policies(findings: Findings) -> Markup:
    meanings = {label: meaning for metric, (label, meaning) in OUTCOMES.items() if metric in findings.today}
    if not findings.changes:
        return page.join(
            changes_table(findings, {}), page.details("What the outcomes mean", page.facts(meanings))
        )
    shown = f" The first {figures.MOST_ROWS} policies." * (len(findings.changes) > figures.MOST_ROWS)
    charts = [
        page.chart(
            figures.policy_changes(findings, m), outcome_label(m), f"{OUTCOMES[m][1].capitalize()}.{shown}"
        )
        for m in (findings.reach, "revenue")
    ]
    caption = "At most one buyer gets the job."
    charts.append(page.chart(figures.sales_per_lead(findings), "How buyers spread over leads", caption))
    title = f"Revenue against {outcome_label(findings.reach).lower()}"
    charts.append(
        page.chart(figures.policy_trade_off(findings), title, "Today's policy is where the axes cross.")
    )
    cases = (
        "No log shows how agents would weigh a count that they cannot see. “Hide the count” has them "
        "weigh their guess like competition to come, and the pessimistic case like competition that they "
        "can see."
    )
    return page.join(
        page.paragraph(
            "The log's own leads and visits were replayed under each policy, with agents choosing afresh and "
            f"adapting their expectations, {counted(findings.comparison.runs, 'time')} over."
        ),
        changes_table(findings, findings.changes),
        page.paragraph(cases, small=True) if "hide-pessimistic" in findings.changes else "",
        page.grid(*charts),
        page.details("What the outcomes mean", page.facts(meanings)),
        page.details("How sure is each change?", _certainty(findings)),
        page.details("Where does demand go?", _demand(findings)),
        page.details("By segment", _segments(findings)),
    )


def search(findings: Findings) -> Markup:
    if (found := findings.search) is None:
        return Markup()
    outcome, goal = outcome_label(findings.reach), goal_in_words(found)
    frontier = pd.DataFrame(
        {
            "Policy": found.frontier["scenario"].map(policy_label),
            "Revenue": [percent(ratio - 1, sign=True) for ratio in found.frontier["revenue"]],
            outcome: [percent(ratio - 1, sign=True) for ratio in found.frontier[findings.reach]],
            "Within bounds": found.frontier["feasible"],
            "Runs": found.frontier["runs"],
        }
    )
    confirmed = changes_of(found.confirmation).get(found.best.name, {})
    results = [
        (outcome_label(metric), change.cell)
        for metric, change in confirmed.items()
        if metric in (*_MAIN, *found.goal.metrics)
    ]
    choice = f"chose “{policy_label(found.best.name)}”" if found.best.levers else "kept today's"
    fresh = "Replayed on fresh random numbers, so the luck that helped it win does not flatter it."
    return page.join(
        page.paragraph(f"The search tried {len(found.candidates):,} policies for {goal}. It {choice}."),
        page.bullets(found.notes),
        page.grid(
            page.chart(
                figures.frontier(findings, found),
                f"Revenue against {outcome.lower()}",
                "No policy searched beats one on the frontier on both. Today's is where the axes cross.",
            ),
            page.table(pd.DataFrame(results, columns=["Chosen policy", "Change from today"]), fresh)
            if results
            else "",
        ),
        page.details("Policies on the frontier", page.table(frontier, "Relative changes from today.")),
        page.details(
            "What the chosen policy assumes", page.paragraph(found.best.describe() * bool(found.best.levers))
        ),
    )
