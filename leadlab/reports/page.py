"""One offline HTML page, built from blocks. A plain string given to any block is escaped."""

from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import TYPE_CHECKING, Literal

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from leadlab.reports.formats import shown

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Tone = Literal["neutral", "good", "bad", "warning"]


@dataclass(frozen=True)
class Cell:
    """A figure with a smaller line, such as its interval, under it."""

    text: str
    detail: str = ""
    tone: Tone = "neutral"


@dataclass(frozen=True)
class Section:
    title: str
    body: Markup


@cache
def _environment() -> Environment:
    loader = PackageLoader("leadlab.reports")
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)


def _block(name: str, *arguments: object) -> Markup:
    return Markup(getattr(_environment().get_template("blocks.html").module, name)(*arguments))


def join(*blocks: str) -> Markup:
    return Markup("\n").join(block for block in blocks if block)


def section(title: str, *blocks: str) -> Section:
    """A titled part of the page, listed in its contents. One without blocks is left out."""
    return Section(title, join(*blocks))


def heading(text: str) -> Markup:
    return Markup("<h3>{}</h3>").format(text)


def anchor(number: int) -> Markup:
    """A place for `link` to lead to. A fold that holds it opens."""
    return Markup('<div id="place-{}"></div>').format(number)


def link(text: str, number: int) -> Markup:
    return Markup('<a href="#place-{}">{}</a>').format(number, text)


def paragraph(text: str, *, small: bool = False) -> Markup:
    return _block("paragraph", text, small) if text else Markup()


def bullets(items: Iterable[str]) -> Markup:
    return _block("bullets", listed) if (listed := list(items)) else Markup()


def callout(title: str, *blocks: str, tone: Tone = "warning") -> Markup:
    return _block("callout", title, join(*blocks), tone)


def answer(headline: str, *blocks: str, tone: Tone = "neutral") -> Markup:
    """The page's conclusion, set large."""
    return _block("answer", headline, join(*blocks), tone)


def cards(figures: Mapping[str, Cell]) -> Markup:
    return _block("cards", figures)


def facts(pairs: Mapping[str, object], *, large: bool = False) -> Markup:
    return _block("facts", pairs, large)


def details(summary: str, *blocks: str) -> Markup:
    """Closed on screen until it is clicked, and open in print."""
    return _block("details", summary, body) if (body := join(*blocks)) else Markup()


def grid(*blocks: str) -> Markup:
    """Side by side on a wide screen, stacked on a phone."""
    return Markup('<div class="grid">{}</div>').format(body) if (body := join(*blocks)) else Markup()


def scrolling(block: str) -> Markup:
    """For what may be wider than a phone, such as a table from `markup`."""
    return Markup('<div class="table scroll">{}</div>').format(block)


def chart(figure: "Figure", title: str, caption: str = "") -> Markup:
    from leadlab.reports.svg import inline_svg

    return _block("chart", inline_svg(figure, title), title, caption)


def table(
    frame: pd.DataFrame, caption: str = "", *, text: Sequence[str] = (), search: bool = False
) -> Markup:
    """A frame's columns, without its index. Values are numbers, strings or `Cell`s.

    The first column and those named in `text` are set left. `search` adds a box that filters the rows.
    """
    left = [position == 0 or name in text for position, name in enumerate(frame.columns)]
    rows = [
        [v if isinstance(v, Cell) else Cell(shown(v)) for v in row] for row in frame.itertuples(index=False)
    ]
    return _block("table", list(frame.columns), left, rows, caption, search)


def render_page(title: str, parts: Sequence[Section | str], *, subtitle: str = "", badge: str = "") -> str:
    """The whole file: loose blocks first, then the contents and the sections.

    Its content policy lets it load nothing and run only its own script.
    """
    folder = files("leadlab.reports") / "templates"
    style, script = (Markup((folder / name).read_text(encoding="utf-8")) for name in ("page.css", "page.js"))
    return (
        _environment()
        .get_template("page.html")
        .render(
            title=title,
            subtitle=subtitle,
            badge=badge,
            opening=join(*(part for part in parts if isinstance(part, str))),
            sections=[part for part in parts if isinstance(part, Section) and part.body],
            style=style,
            script=script,
            script_hash=Markup(b64encode(sha256(script.encode()).digest()).decode()),
        )
    )
