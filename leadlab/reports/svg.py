"""A matplotlib figure as SVG to put inside a page.

Matplotlib's own SVG backend keeps text as text, and its ids repeatable, only through global settings, and its
ids collide when figures share a page. This renderer needs no settings and writes no ids.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from markupsafe import Markup, escape
from matplotlib.backend_bases import GraphicsContextBase, RendererBase
from matplotlib.colors import to_hex, to_rgba
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.path import Path
from matplotlib.transforms import Affine2D, Bbox, Transform

from leadlab.reports.charts import Tooltips

_COMMANDS = {Path.MOVETO: "M", Path.LINETO: "L", Path.CURVE3: "Q", Path.CURVE4: "C"}
_ANCHORS = {"left": ("start", 0.0), "center": ("middle", 0.5), "right": ("end", 1.0)}


class _Renderer(RendererBase):
    """Writes matplotlib's (x, y) as (x, -y), since SVG's y runs downwards."""

    def __init__(self, figure: Figure) -> None:
        super().__init__()
        self.size = (figure.bbox.width, figure.bbox.height)
        self.parts: list[str] = []
        self.corners = [(0.0, 0.0), self.size]
        self._measured: dict[tuple[str, int, object], tuple[float, float, float]] = {}

    def flipy(self) -> bool:
        return False

    def get_canvas_width_height(self) -> tuple[float, float]:
        return self.size

    def get_text_width_height_descent(
        self, s: str, prop: FontProperties, ismath: Any
    ) -> tuple[float, float, float]:
        key = (s, hash(prop), ismath)
        if key not in self._measured:
            self._measured[key] = super().get_text_width_height_descent(s, prop, ismath)
        return self._measured[key]

    def draw_path(
        self, gc: GraphicsContextBase, path: Path, transform: Transform, rgbFace: Any = None
    ) -> None:
        stroked = gc.get_linewidth() > 0 and gc.get_rgb()[3] > 0
        opacity = 0 if rgbFace is None else gc.get_alpha() if gc.get_forced_alpha() else (*rgbFace, 1)[3]
        if not (stroked or opacity):
            return
        outline = "".join(
            "Z" if code == Path.CLOSEPOLY else _COMMANDS[code] + " ".join(f"{v:.1f}" for v in points)
            for points, code in path.iter_segments(transform + Affine2D().scale(1, -1))
        )
        paint = f'fill="{to_hex(to_rgba(rgbFace, opacity), keep_alpha=True) if opacity else "none"}"'
        if stroked:
            paint += (
                f' stroke="{to_hex(gc.get_rgb(), keep_alpha=True)}" stroke-width="{gc.get_linewidth():g}"'
            )
            if (dashes := gc.get_dashes()[1]) is not None:
                paint += f' stroke-dasharray="{" ".join(f"{dash:.1f}" for dash in np.asarray(dashes))}"'
        element = f'<path d="{outline}" {paint}/>'
        if (clip := gc.get_clip_rectangle()) is not None:  # a nested svg clips what it holds
            x, y, width, height = (f"{v:.1f}" for v in (clip.x0, -clip.y1, clip.width, clip.height))
            box = f'x="{x}" y="{y}" width="{width}" height="{height}" viewBox="{x} {y} {width} {height}"'
            element = f"<svg {box}>{element}</svg>"
        self.parts.append(element)

    def draw_text(
        self,
        gc: GraphicsContextBase,
        x: float,
        y: float,
        s: str,
        prop: FontProperties,
        angle: float,
        ismath: Any = False,
        mtext: Any = None,
    ) -> None:
        width, height, descent = self.get_text_width_height_descent(s, prop, ismath)
        place = Affine2D().rotate_deg(angle).translate(x, y)
        self.corners += map(tuple, place.transform([(0, -descent - 1), (width, height + 2)]))
        if ismath:  # such as the powers of ten on a log axis, drawn as outlines
            super().draw_text(gc, x, y, s, prop, angle, ismath, mtext)
            return
        # The browser's font differs from the one measured, so hold the edge that the text is aligned by.
        anchor, share = _ANCHORS[mtext.get_horizontalalignment() if mtext else "left"]
        x, y = place.transform((share * width, 0))
        turn = f' transform="rotate({-angle:g} {x:.1f} {-y:.1f})"' if angle else ""
        bold = ' font-weight="600"' if prop.get_weight() == "bold" else ""
        self.parts.append(
            f'<text x="{x:.1f}" y="{-y:.1f}" text-anchor="{anchor}" font-size="{prop.get_size_in_points():g}"'
            f' fill="{to_hex(gc.get_rgb())}"{bold}{turn}>{escape(s)}</text>'
        )


@contextmanager
def _in_points_without_layout(figure: Figure) -> Iterator[None]:
    """A layout engine would measure everything twice more. Widening the view box to the text does as well."""
    dpi, engine = figure.dpi, figure.get_layout_engine()
    figure.set_dpi(72)
    if len(figure.axes) == 1:
        figure.set_layout_engine("none")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser has its own fonts
            yield
    finally:
        figure.set_dpi(dpi)
        figure.set_layout_engine(engine)


def _tooltips(figure: Figure) -> Iterator[str]:
    for axes in figure.axes:
        for tips in axes.artists:
            if isinstance(tips, Tooltips):
                for (x, y), text in zip(axes.transData.transform(tips.points), tips.texts, strict=True):
                    if axes.bbox.padded(1).contains(x, y):
                        circle = f'<circle class="tip" cx="{x:.1f}" cy="{-y:.1f}" r="7" fill="transparent">'
                        yield f"{circle}<title>{escape(text)}</title></circle>"


def inline_svg(figure: Figure, description: str) -> Markup:
    """The same figure always gives the same text. `description` is what a screen reader says."""
    with _in_points_without_layout(figure):
        renderer = _Renderer(figure)
        figure.draw(renderer)
        body = "".join([*renderer.parts, *_tooltips(figure)])
    box = Bbox([np.min(renderer.corners, axis=0), np.max(renderer.corners, axis=0)])
    return Markup(
        f'<svg class="chart" role="img" aria-label="{escape(description)}" stroke-linejoin="round"'
        f' viewBox="{box.x0:.1f} {-box.y1:.1f} {box.width:.1f} {box.height:.1f}">{body}</svg>'
    )
