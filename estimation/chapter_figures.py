"""The analogue of each figure of the chapter, with one colour for each of the largest markets."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from leadlab.estimation.beliefs import later_views
from leadlab.estimation.descriptive.summary import age_profile, daily_rhythm
from leadlab.estimation.marketplace import MarketFit
from leadlab.reports.charts import COLOURS, MUTED, add_legend, add_tooltips, as_percent, new_chart
from leadlab.reports.formats import number, percent

Fits = Mapping[str, MarketFit]
SAMPLE = 100


def _coloured(fits: Fits) -> Iterator[tuple[str, MarketFit, str]]:
    largest = sorted(fits, key=lambda name: -fits[name].market.n_rows)
    return ((name, fits[name], colour) for name, colour in zip(largest, COLOURS, strict=False))


def _shares(fits: Fits, x_label: str, y_label: str, line: Callable[[MarketFit], pd.Series]) -> Figure:
    figure, axes = new_chart(x_label, y_label)
    for name, fit, colour in _coloured(fits):
        shares = line(fit)
        axes.plot(shares.index, shares, "o-", color=colour, markersize=3, label=name)
        add_tooltips(
            axes, shares.index, shares, [f"{name}\nHour {x:.0f}: {percent(y)}" for x, y in shares.items()]
        )
    axes.set_ylim(bottom=0)
    as_percent(axes.yaxis)
    add_legend(axes)
    return figure


def rhythm(fits: Fits, events: str) -> Figure:
    return _shares(
        fits, "Hour of the day", f"Share of {events}", lambda fit: daily_rhythm(fit.market)[events]
    )


def demand_by_age(fits: Fits) -> Figure:
    labels = "Age of the lead, in hours", "Purchases per view"
    return _shares(fits, *labels, lambda fit: age_profile(fit.market).set_index("age")["rate"])


def later_views_sample(fits: Fits, against_fitted: bool) -> Figure:
    """A fixed sample of views, of leads whose end is in the log."""
    figure, axes = new_chart(
        "Predicted views to come" if against_fitted else "Age of the lead, in hours", "Later views"
    )
    for name, fit, colour in _coloured(fits):
        market, curve = fit.market, fit.beliefs.views_to_come
        rows = np.random.default_rng(0).permutation(np.flatnonzero(market.ends_in_log[market.lead]))[:SAMPLE]
        x, later = curve(market.age[rows]) if against_fitted else market.age[rows], later_views(market)[rows]
        axes.plot(x, later, "o", color=colour, markersize=3, alpha=0.6, markeredgewidth=0, label=name)
        add_tooltips(
            axes, x, later, [f"{name}\n{number(a)}: {b} later views" for a, b in zip(x, later, strict=True)]
        )
        if not against_fitted:
            ages = np.linspace(0, market.lifetime, 40)
            axes.plot(ages, curve(ages), color=colour)
    if against_fitted:
        axes.axline((0, 0), slope=1, color=MUTED, linestyle=":")
    add_legend(axes)
    return figure


FIGURES: dict[str, tuple[str, Callable[[Fits], Figure]]] = {
    "figure_1_1a": ("When agents view leads", partial(rhythm, events="views")),
    "figure_1_1b": ("When customers post leads", partial(rhythm, events="leads")),
    "figure_1_2a": ("Views to come, and the fitted curve", partial(later_views_sample, against_fitted=False)),
    "figure_1_2b": ("Realised against predicted views", partial(later_views_sample, against_fitted=True)),
    "figure_a_1": ("Demand over a lead's life", demand_by_age),
}
