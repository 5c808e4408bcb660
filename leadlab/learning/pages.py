"""The reports of `leadlab learn`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from leadlab.arrays import Bools
from leadlab.learning.costs.offline import CostFit
from leadlab.reports import page
from leadlab.reports.charts import COLOURS, add_legend, add_tooltips, new_chart, plain
from leadlab.reports.formats import number, percent

if TYPE_CHECKING:
    from leadlab.learning.bandits.trial import Trial
    from leadlab.learning.curves.tables import CurveFit


def line_chart(
    lines: Mapping[str, tuple[ArrayLike, ArrayLike]], x_label: str, y_label: str, *, log: bool = False
) -> Figure:
    figure, axes = new_chart(x_label, y_label, height=2.8 + 0.15 * len(lines))
    if log:
        axes.set(xscale="log", yscale="log")
        axes.minorticks_off()
    for (name, (x, y)), colour in zip(lines.items(), COLOURS, strict=False):
        axes.plot(x, y, color=colour, label=name)
        points = np.column_stack([x, y])[:: max(1, np.size(x) // 50)]
        texts = [f"{name}: {number(up)} at {number(across)}" for across, up in points]
        add_tooltips(axes, points[:, 0], points[:, 1], texts)
    if len(lines) > 1:
        add_legend(axes)
    return figure


def bar_chart(values: pd.Series, label: str) -> Figure:
    figure, axes = new_chart(label, height=1.0 + 0.32 * len(values))
    places = -np.arange(len(values))
    axes.barh(places, values, color=COLOURS[0], height=0.6)
    axes.set_yticks(places, [plain(name, 24) for name in values.index])
    axes.grid(False)
    add_tooltips(axes, values, places, [f"{name}: {number(value)}" for name, value in values.items()])
    return figure


def _report(title: str, verdict: Sequence[str], notes: Sequence[str], *sections: page.Section) -> str:
    answer = page.answer(verdict[0], *map(page.paragraph, verdict[1:]))
    cautions = page.callout("Notes", page.bullets(notes), tone="neutral") if notes else ""
    return page.render_page(title, [answer, cautions, *sections])


def _listed(table: pd.DataFrame) -> str:
    return page.table(table.reset_index().rename(columns=lambda name: str(name).replace("_", " ")))


def costs_page(fit: CostFit, agreed: Bools, chance: float, learner: str) -> str:
    weights = fit.table["weight"].sort_values(key=np.abs, ascending=False).head(20)
    worst = fit.slack[fit.slack > 0].nlargest(20)
    menus = np.unique(np.linspace(1, len(agreed), 200).astype(int))
    lines = {
        learner: (menus, np.cumsum(agreed)[menus - 1] / menus),
        "Random pick": (menus, np.full(len(menus), chance)),
    }
    meaning = (
        "A positive weight counts against an option and a negative one for it. Only ratios matter. "
        "A feature's scale is its typical difference between two options, and its cost is per unit."
    )
    return _report(
        "What the choices value",
        fit.verdict(),
        fit.notes,
        page.section(
            "Costs",
            page.paragraph(meaning),
            page.chart(bar_chart(weights, "Weight"), "The largest weights"),
            _listed(fit.table),
        ),
        page.section(
            "Choices least well explained",
            page.paragraph("Slack is how much more the choice costs than the cheapest option passed over."),
            _listed(worst.to_frame()),
        )
        if len(worst)
        else page.section(""),
        page.section(
            "Learning as choices arrive",
            page.paragraph(
                f"Seeing only earlier menus, the learner matched {percent(agreed.mean())} of the choices. "
                f"A random pick would match {percent(chance)}."
            ),
            page.chart(line_chart(lines, "Menus seen", "Share matched"), "Agreement so far"),
        ),
    )


def curves_verdict(fit: "CurveFit", target: str) -> tuple[str, str]:
    gain, low, high = fit.gain
    return (
        f"The fitted function predicts {target} better than a constant."
        if low > 0
        else f"The data cannot tell that the fitted function helps to predict {target}.",
        f"On held-out rows it removes {percent(gain)} of a constant's squared error "
        f"(95% interval {percent(low)} to {percent(high)}; {fit.rows:,} rows).",
    )


def curves_page(fit: "CurveFit", target: str, notes: Sequence[str]) -> str:
    model = fit.model
    outcome = f"The log odds of {target} = {model.classes_[1]}" if model.loss == "logistic" else target
    weighted = "the curve" if model.kernel is None else "the kernel"
    figure = line_chart({"Effect": (model.grid_, model.coef_)}, "Position", "Effect")
    return _report(
        f"A function fitted to {target}",
        curves_verdict(fit, target),
        notes,
        page.section(
            "The function",
            page.paragraph(
                f"{outcome} is modelled as {number(model.intercept_)} plus the integral of {weighted} times "
                "this function. "
                "Good predictions do not prove its shape: the data say little about fine detail."
            ),
            page.chart(figure, "Effect by position"),
        ),
        page.section("Five-fold cross-validation", _listed(fit.held_out)),
    )


def trial_verdict(trial: "Trial") -> tuple[str, ...]:
    aware, naive, flat = trial.values.iloc[0], trial.values.iloc[1], trial.values.iloc[2:]
    best = flat.iloc[int(flat["reward"].argmax())]

    def against(rival: pd.Series, name: str) -> str:
        low, high = -rival["ci_high"], -rival["ci_low"]
        doubt = " The data cannot tell them apart." if low <= 0 <= high else ""
        return (
            f"Against {name}, the difference is {number(-rival['difference'], sign=True)} "
            f"(95% interval {number(low)} to {number(high)}).{doubt}"
        )

    return (
        f"The strategy-aware rule earns about {number(aware['reward'])} per agent.",
        against(naive, "a rule that ignores gaming"),
        against(best, f"the best single action ({best.name})"),
    )


def policy_page(trial: "Trial") -> str:
    learner = trial.learner
    reach = dict(zip(learner.names["features"], map(number, learner.budget), strict=True))
    return _report(
        "A policy for agents who game it",
        trial_verdict(trial),
        trial.notes,
        page.section(
            "Rules compared",
            page.paragraph(
                "Each logged agent responds to each rule within the budget. Differences are from the "
                "strategy-aware rule. It was fitted on these same rows, which flatters it in a small trial."
            ),
            page.chart(bar_chart(trial.values["reward"].head(20), "Reward per agent"), "Reward per agent"),
            _listed(trial.values),
        ),
        page.section(
            "The rule",
            page.paragraph(
                "Each action's expected reward is linear in the context. An agent gets the least liked "
                "action that is best for some type within the budget of the context that they show."
            ),
            page.table(trial.coefficients.T.rename_axis(" ").reset_index()),
            page.heading("How far an agent is assumed able to move each feature"),
            page.facts(reach),
        ),
    )
