"""Any table as LaTeX, Markdown, CSV or HTML, in which users' text stays text."""

import re
from collections.abc import Callable, Sequence
from html import escape

import pandas as pd

from leadlab.errors import unknown
from leadlab.estimation.results.estimates import Summary
from leadlab.files import csv_text
from leadlab.reports.formats import MINUS, MISSING, shown

_LATEX = str.maketrans(
    {
        **{character: "\\" + character for character in "&%$#_{}"},
        # After the line break that ends a row, [ and * would be read as its options.
        **{character: f"{{{character}}}" for character in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        MINUS: "$-$",
        MISSING: "--",
        "∞": r"$\infty$",
    }
)
# Inline markup, maths, and what would become a link. An underscore inside a word is none of them.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|~$&@#{}]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.IGNORECASE)

Rows = Sequence[Sequence[str]]


def _one_line(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def _latex(header: Sequence[str], groups: Sequence[Rows], note: str) -> str:
    def line(cells: Sequence[str]) -> str:
        return " & ".join(_one_line(cell).translate(_LATEX) for cell in cells) + r" \\"

    lines = [rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}", r"\toprule", line(header)]
    for rows in groups:
        lines += [r"\midrule", *map(line, rows)]
    lines += [r"\bottomrule", r"\end{tabular}"]
    if note:
        lines.append(rf"\par{{\footnotesize {_one_line(note).translate(_LATEX)}\par}}")
    return "\n".join(lines) + "\n"


def _markdown(header: Sequence[str], groups: Sequence[Rows], note: str) -> str:
    def inert(text: str) -> str:
        return _MARKDOWN.sub(r"\\\g<0>", _one_line(text))

    rows = [[inert(cell) for cell in row] for row in (header, *(row for rows in groups for row in rows))]
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, [":".ljust(widths[0], "-"), *(":".rjust(width, "-") for width in widths[1:])])
    lines = [" | ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
    return "".join(f"| {line} |\n" for line in lines) + (f"\nNote: {inert(note)}\n" if note else "")


def _html(header: Sequence[str], groups: Sequence[Rows], note: str) -> str:
    def line(cells: Sequence[str], tag: str) -> str:
        sides = ["left", *["right"] * len(cells)]
        pairs = zip(sides, map(escape, cells), strict=False)
        return "<tr>" + "".join(f'<{tag} style="text-align:{a}">{c}</{tag}>' for a, c in pairs) + "</tr>"

    lines = ['<table style="border-collapse:collapse">']
    if note:
        lines.append(f'<caption style="caption-side:bottom;text-align:left">{escape(note)}</caption>')
    lines.append(f"<thead>{line(header, 'th')}</thead>")
    for rows in groups:
        lines += ['<tbody style="border-top:1px solid">', *(line(row, "td") for row in rows), "</tbody>"]
    return "\n".join([*lines, "</table>\n"])


_WRITERS: dict[str, Callable[[Sequence[str], Sequence[Rows], str], str]] = {
    "latex": _latex,
    "markdown": _markdown,
    "html": _html,
}
SUFFIXES = {"latex": ".tex", "markdown": ".md", "html": ".html", "csv": ".csv"}


class Table(Summary):
    """A table's text. A notebook shows it typeset, whatever its format."""

    html = ""

    def _repr_html_(self) -> str:
        return self.html


def typeset(
    header: Sequence[str], groups: Sequence[Rows], format: str, *, note: str, values: pd.DataFrame
) -> Table:
    """`groups` of text rows, ruled apart. CSV is for further work, so it holds the unrounded `values`."""
    if format not in SUFFIXES:
        raise unknown("table format", format, SUFFIXES)
    table = Table(csv_text(values) if format == "csv" else _WRITERS[format](header, groups, note))
    table.html = _html(header, groups, note)
    return table


def format_table(frame: pd.DataFrame, format: str = "markdown", *, note: str = "") -> Table:
    """A frame's columns, without its index, as "latex" (booktabs), "markdown", "csv" or "html"."""
    rows = [[shown(value) for value in row] for row in frame.itertuples(index=False)]
    return typeset([str(name) for name in frame.columns], [rows], format, note=note, values=frame)
