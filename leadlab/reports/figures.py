"""The report's figures. Each is an ordinary matplotlib figure, to restyle or save."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from leadlab.counterfactuals.outcomes import SHARES
from leadlab.counterfactuals.scenarios import STATUS_QUO
from leadlab.counterfactuals.search import Search
from leadlab.estimation.utility import FUTURE, OBSERVED, PRICE
from leadlab.reports.changes import Change, outcome_label, policy_label, span
from leadlab.reports.charts import (
    BAD,
    COLOURS,
    FONT_SIZE,
    GOOD,
    INK,
    MUTED,
    RULE,
    add_legend,
    add_tooltips,
    as_percent,
    new_chart,
    plain,
)
from leadlab.reports.findings import Findings
from leadlab.reports.formats import number, percent

MOST_ROWS, MOST_SERIES = 12, 4  # policies in one chart; the tables hold them all
EFFECT_LABELS = {
    OBSERVED: "One more buyer so far",
    FUTURE: "One more buyer expected to come",
    PRICE: "A price 20% higher",
}
CHECKS = {
    "sales per lead": ("Buyers of a lead", "Share of leads"),
    "rate by count": ("Buyers so far", "Purchases per view"),
    "rate by age": ("Age of the lead, in hours", "Purchases per view"),
}
_BY_MERIT = {1: GOOD, -1: BAD, 0: COLOURS[4]}


def _intervals(rows: Sequence[tuple[str, Change]], colours: Sequence[str], x_label: str) -> Figure:
    """Labels sit above their intervals, where long ones fit on a phone."""
    figure, axes = new_chart(x_label, height=0.75 + 0.52 * len(rows), left=0.03)
    axes.set_yticks([])
    axes.grid(axis="x", color=RULE, linewidth=0.8)
    axes.axvline(0, color=MUTED, linewidth=1)
    backing = {"facecolor": "white", "linewidth": 0, "alpha": 0.85, "pad": 1}
    for y, ((label, change), colour) in enumerate(zip(rows, colours, strict=True)):
        axes.plot(
            [change.low, change.high], [y, y], color=colour, linewidth=7, alpha=0.3, solid_capstyle="butt"
        )
        axes.plot(change.estimate, y, "o", color=colour, markersize=7)
        place: dict[str, Any] = {
            "transform": axes.get_yaxis_transform(),
            "fontsize": FONT_SIZE,
            "bbox": backing,
        }
        axes.text(0, y - 0.27, plain(label, 38), color=INK, **place)
        axes.text(
            1, y - 0.27, change.amount(change.estimate), color=colour, ha="right", weight="bold", **place
        )
        text = f"{label}\n{change.amount(change.estimate)}\n95% interval {change.interval or 'not available'}"
        add_tooltips(axes, change.estimate, y, [text])
    axes.set_ylim(len(rows) - 0.6, -0.7)
    if not rows[0][1].in_units:
        as_percent(axes.xaxis, sign=True, unit="" if rows[0][1].metric in SHARES else "%")
    return figure


def _change_label(metric: str) -> str:
    return f"Change in {outcome_label(metric).lower()}" + " (pts)" * (metric in SHARES)


def policy_changes(findings: Findings, metric: str) -> Figure:
    rows = [(policy_label(name), changes[metric]) for name, changes in findings.changes.items()][:MOST_ROWS]
    return _intervals(rows, [_BY_MERIT[change.merit] for _, change in rows], _change_label(metric))


def effects(findings: Findings) -> Figure:
    rows = [
        (label, Change("purchases", np.nan, np.nan, estimate, low, high))
        for label, (estimate, low, high) in zip(
            EFFECT_LABELS.values(), findings.effects.loc[list(EFFECT_LABELS)].to_numpy(), strict=True
        )
    ]
    colours = [COLOURS[0] if change.sign else COLOURS[4] for _, change in rows]
    return _intervals(rows, colours, "Change in the chance of a purchase")


def _against_revenue(reach: str) -> tuple[Figure, Axes]:
    figure, axes = new_chart(_change_label("revenue"), _change_label(reach))
    axes.axhline(0, color=MUTED, linewidth=1)
    axes.axvline(0, color=MUTED, linewidth=1)
    axes.margins(0.08)
    as_percent(axes.xaxis, sign=True)
    as_percent(axes.yaxis, sign=True, unit="" if reach in SHARES else "%")
    return figure, axes


def trade_off(points: Mapping[str, Mapping[str, Change]], reach: str) -> Figure:
    """Revenue against `reach`, with intervals, for each labelled policy or market."""
    figure, axes = _against_revenue(reach)
    named = len(points) <= len(COLOURS)
    x, y = ([changes[metric] for changes in points.values()] for metric in ("revenue", reach))
    if named:
        for across, up, colour in zip(x, y, COLOURS, strict=False):
            ends = [across.low, across.high, np.nan, across.estimate, across.estimate]
            axes.plot(ends, [up.estimate, up.estimate, np.nan, up.low, up.high], color=colour, alpha=0.45)
            axes.plot(across.estimate, up.estimate, "o", color=colour, markersize=7)
        add_legend(axes, list(zip(points, COLOURS, strict=False)))
    centres = [each.estimate for each in x], [each.estimate for each in y]
    if not named:
        axes.plot(*centres, "o", color=COLOURS[0], markersize=5, alpha=0.55, markeredgewidth=0)
    texts = [
        "\n".join(
            [label, *(f"{outcome_label(c.metric)} {c.amount(c.estimate)} ({c.interval})" for c in pair)]
        )
        for label, *pair in zip(points, x, y, strict=True)
    ]
    add_tooltips(axes, *centres, texts)
    return figure


def policy_trade_off(findings: Findings) -> Figure:
    points = {policy_label(name): changes for name, changes in findings.changes.items()}
    return trade_off(points, findings.reach)


def frontier(findings: Findings, search: Search) -> Figure:
    reach = findings.reach
    figure, axes = _against_revenue(reach)
    scale = findings.today[reach]["value"] if reach in SHARES else 1.0

    def place(rows: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
        return rows["revenue"] - 1, (rows[reach] - 1) * scale

    tried = search.candidates
    axes.plot(
        *place(tried), "o", color=MUTED, markersize=4.5, alpha=0.45, markeredgewidth=0, label="Searched"
    )
    axes.plot(*place(search.frontier), "o-", color=COLOURS[0], markersize=5, label="Frontier")
    best = tried[tried["scenario"] == search.best.name]
    axes.plot(*place(best), "D", color=COLOURS[1], markersize=8, label="Chosen")
    add_legend(axes)
    texts = [
        f"{policy_label(name)}\nRevenue {percent(revenue - 1, sign=True)}\n"
        f"{outcome_label(reach)} {percent(served - 1, sign=True)} of today's"
        for name, revenue, served in tried[["scenario", "revenue", reach]].itertuples(index=False)
    ]
    add_tooltips(axes, *place(tried), texts)
    return figure


def sales_per_lead(findings: Findings) -> Figure:
    figure, axes = new_chart(*CHECKS["sales per lead"])
    groups = list(findings.comparison.sales.groupby("scenario", sort=False))[:MOST_SERIES]
    width, colours = 0.8 / len(groups), (COLOURS[4], *COLOURS)
    for k, (name, rows) in enumerate(groups):
        x = np.arange(len(rows)) + (k + 0.5) * width - 0.4
        axes.bar(x, rows["share"], 0.9 * width, color=colours[k], label=policy_label(str(name)))
        texts = [
            f"{policy_label(str(name))}\n{sales} buyers: {percent(share)} of leads"
            for sales, share in zip(rows["sales"], rows["share"], strict=True)
        ]
        add_tooltips(axes, x, rows["share"], texts)
    axes.set_xticks(range(len(groups[0][1])), groups[0][1]["sales"])
    as_percent(axes.yaxis)
    add_legend(axes)
    return figure


def views_to_come(findings: Findings) -> Figure:
    figure, axes = new_chart("Age of the lead, in hours", "Views still to come")
    ages = findings.ages.dropna(subset="later_views")
    age, seen = ages["age"].to_numpy(), ages["later_views"].to_numpy()
    smooth = np.linspace(0, findings.ages["age"].max(), 40)
    axes.plot(smooth, findings.beliefs.views_to_come(smooth), color=COLOURS[0], linewidth=2, label="Fitted")
    axes.plot(age, seen, "o", color=INK, markersize=4.5, label="In the log")
    texts = [
        f"At {hours:.0f} hours\n{number(views)} more views in the log\n{number(fitted)} fitted"
        for hours, views, fitted in zip(age, seen, findings.beliefs.views_to_come(age), strict=True)
    ]
    add_tooltips(axes, age, seen, texts)
    axes.set_ylim(bottom=0)
    add_legend(axes)
    return figure


def replay_check(findings: Findings, check: str) -> Figure:
    figure, axes = new_chart(*CHECKS[check], height=2.6)
    rows = findings.comparison.check[findings.comparison.check["check"] == check]
    x = np.arange(len(rows))
    axes.bar(x, rows["replayed"], 0.62, color=COLOURS[0], alpha=0.3, label="Replayed")
    ends = np.column_stack([rows["low"], rows["high"], np.full(len(x), np.nan)])
    axes.plot(np.repeat(x, 3), ends.ravel(), color=COLOURS[0], linewidth=1.5)
    axes.plot(x, rows["observed"], "o", color=INK, markersize=5, label="In the log")
    labels = [str(level).removesuffix(" h") for level in rows["level"]]
    step = 1 if max(map(len, labels)) * len(labels) < 30 else 2
    axes.set_xticks(x[::step], labels[::step])
    texts = [
        f"{CHECKS[check][0]}: {label}\nIn the log {percent(observed, 2)}\nReplayed {percent(replayed, 2)} "
        f"({span(percent(low, 2), percent(high, 2)) or 'one run'})"
        for label, (observed, replayed, low, high) in zip(
            labels, rows[["observed", "replayed", "low", "high"]].to_numpy(), strict=True
        )
    ]
    add_tooltips(axes, x, rows["observed"], texts)
    as_percent(axes.yaxis)
    add_legend(axes)
    return figure


def tatonnement(findings: Findings) -> Figure:
    """The belief in the last pricing regime. The start from above, at 100%, is off the chart."""
    figure, axes = new_chart("Replay", "Believed purchases per view", height=2.6)
    paths = findings.comparison.paths
    paths = paths[paths["regime"] == paths["regime"].max()]
    names = list(dict.fromkeys([STATUS_QUO, *paths["scenario"]]))[:MOST_SERIES]
    paths, colours = (
        paths[paths["scenario"].isin(names)],
        dict(zip(names, (COLOURS[4], *COLOURS), strict=False)),
    )
    for (name, start), rows in paths.groupby(["scenario", "start"], sort=False):
        style = "o-" if start == "below" else "o--"
        axes.plot(rows["step"], rows["belief"], style, color=colours[name], markersize=4, linewidth=1.4)
    texts = [
        f"{policy_label(row['scenario'])}, from {row['start']}\nReplay {row['step']}: believed "
        f"{percent(row['belief'], 2)}, bought {percent(row['realised'], 2)}"
        for row in paths.to_dict("records")
    ]
    add_tooltips(axes, paths["step"], paths["belief"], texts)
    top = max(paths["realised"].max(), 1e-4)
    axes.set_ylim(-0.04 * top, 1.2 * top)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    as_percent(axes.yaxis)
    add_legend(axes, [(policy_label(name), colour) for name, colour in colours.items()])
    return figure


def figures(findings: Findings) -> dict[str, Figure]:
    """Every figure of one market, by name."""
    makers: dict[str, Callable[[Findings], Figure]] = {
        f"change_in_{metric}": partial(policy_changes, metric=metric)
        for metric in findings.today
        if findings.changes
    }
    makers |= {"trade_off": policy_trade_off} if findings.changes else {}
    makers |= {"frontier": partial(frontier, search=findings.search)} if findings.search else {}
    makers |= {"sales_per_lead": sales_per_lead, "partial_effects": effects, "views_to_come": views_to_come}
    makers |= {f"replayed_{check.replace(' ', '_')}": partial(replay_check, check=check) for check in CHECKS}
    return {name: make(findings) for name, make in (makers | {"tatonnement": tatonnement}).items()}
