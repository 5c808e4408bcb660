"""Matplotlib figures in the house style, made without pyplot or any change to `rcParams`."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator
from numpy.typing import ArrayLike

from leadlab.reports.formats import MINUS

INK, MUTED, RULE = "#1c2430", "#5b6675", "#e3e7ec"
# Told apart under the common kinds of colour blindness.
COLOURS = ("#1f66b3", "#d9730d", "#12876f", "#a8499b", "#6b7280", "#b3362b")
GOOD, BAD = COLOURS[2], COLOURS[5]
# One point is about one pixel on a phone, so a chart's text stays legible there.
WIDTH, FONT_SIZE = 4.6, 11


class Tooltips(Artist):
    """Text to show at points of an axes. It draws nothing; `svg.inline_svg` reads it."""

    def __init__(self, x: ArrayLike, y: ArrayLike, texts: Iterable[str]) -> None:
        super().__init__()
        self.points = np.column_stack([np.atleast_1d(x), np.atleast_1d(y)]).astype(float)
        self.texts = list(texts)
        self.set_in_layout(False)


def add_tooltips(axes: Axes, x: ArrayLike, y: ArrayLike, texts: Iterable[str]) -> None:
    axes.add_artist(Tooltips(x, y, texts))


def plain(text: object, limit: int = 60) -> str:
    """Users' text for a label: one line, shortened, and with no dollar sign that could start mathtext."""
    line = " ".join(str(text).split())
    return (line if len(line) <= limit else line[: limit - 1] + "…").replace("$", r"\$")


def new_chart(
    x_label: str = "", y_label: str = "", *, height: float = 2.9, left: float = 0.15
) -> tuple[Figure, Axes]:
    """A figure with one axes. Pages place several side by side, which a phone can then stack."""
    figure = Figure(figsize=(WIDTH, height), facecolor="white", layout="constrained")
    bottom = (0.55 if x_label else 0.32) / height
    figure.subplotpars.update(left=left, right=0.97, bottom=bottom, top=1 - 0.1 / height)
    axes = figure.add_subplot(facecolor="none", axisbelow=True)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(MUTED)
    axes.tick_params(which="both", length=0, pad=5, labelsize=FONT_SIZE, labelcolor=MUTED)
    axes.grid(axis="y", color=RULE, linewidth=0.8)
    for axis, label in ((axes.xaxis, x_label), (axes.yaxis, y_label)):
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axis.set_label_text(plain(label), color=MUTED, fontsize=FONT_SIZE)
    return figure, axes


def as_percent(axis: Axis, *, sign: bool = False, unit: str = "%") -> None:
    def label(value: float, _: object) -> str:
        value = round(100 * float(value), 6)
        return f"{MINUS if value < 0 else '+' * (sign and value > 0)}{abs(value):,g}{unit}"

    axis.set_major_formatter(FuncFormatter(label))


def add_legend(axes: Axes, entries: Sequence[tuple[object, str]] | None = None) -> None:
    """A legend above the axes: of (label, colour) pairs, or else of the labelled artists."""
    handles: list[Any]
    if entries is None:
        handles, labels = axes.get_legend_handles_labels()
    else:
        handles = [Line2D([], [], color=colour, linewidth=3) for _, colour in entries]
        labels = [str(label) for label, _ in entries]
    labels = [plain(label, 36) for label in labels]
    axes.legend(
        handles,
        labels,
        loc="lower left",
        bbox_to_anchor=(-0.06, 1),
        ncols=max(1, min(len(labels), 50 // (max(map(len, labels), default=0) + 4))),
        frameon=False,
        fontsize=FONT_SIZE,
        labelcolor=INK,
        borderaxespad=0.45,
        borderpad=0,
        handlelength=1.1,
        handletextpad=0.5,
        columnspacing=1.1,
        labelspacing=0.25,
    )
