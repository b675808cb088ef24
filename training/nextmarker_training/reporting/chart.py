"""Matplotlib figures as inline SVG: deterministic output, with labels escaped as text."""

import io
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
BLUE, RED, GREEN, ORANGE, PURPLE, SKY = "#0072b2", "#d55e00", "#009e73", "#e69f00", "#cc79a7", "#56b4e9"
INK, GREY = "#1c2530", "#8a94a0"
COLOURS = (BLUE, RED, GREEN, ORANGE, PURPLE, SKY, INK, GREY)

WIDTH = 9.0  # All lengths are in inches.
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # Otherwise a label with two dollar signs is parsed as mathtext.
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.titley": 1.0,  # Placing a title automatically measures every tick label.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.formatter.useoffset": False,
    "axes.prop_cycle": cycler(color=COLOURS),
    "lines.linewidth": 1.5,
    "lines.markersize": 5,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), INK),
    **dict.fromkeys(("xtick.color", "ytick.color"), GREY),
}


@dataclass
class Chart:
    """The argument of the `parts.figure` macro. The legend is HTML, so the browser lays it out."""

    description: str
    svg: Markup = field(default_factory=Markup)
    legend: dict[str, tuple[str, str]] = field(default_factory=dict)

    def add_legend_entry(self, label: str, colour: str, symbol: str = "━━") -> None:
        self.legend[label] = (colour, symbol)


@contextmanager
def open_chart(
    description: str, panel_count: int = 1, *, columns: int = 3, height: float = 2.3, left: float = 0.7
) -> Iterator[tuple[Chart, list[Axes]]]:
    """Yields a chart and its axes. `chart.svg` is set when the block exits.

    `description` is the accessible name, `height` one panel's height, and `left` its left margin.
    Margins are fixed because automatic layout renders the figure twice.
    """
    columns = min(columns, panel_count)
    rows = math.ceil(panel_count / columns)
    top_margin, bottom_margin, right_margin = 0.35, 0.55, 0.2
    cell_width, cell_height = WIDTH / max(columns, 1.4), top_margin + height + bottom_margin
    full_width, full_height = columns * cell_width, rows * cell_height
    chart = Chart(description)
    with matplotlib.rc_context(STYLE | {"svg.hashsalt": description}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser's fonts draw the text.
        figure = Figure(figsize=(full_width, full_height))
        boxes = [
            (
                (column * cell_width + left) / full_width,
                ((rows - 1 - row) * cell_height + bottom_margin) / full_height,
                (cell_width - left - right_margin) / full_width,
                height / full_height,
            )
            for row, column in (divmod(panel, columns) for panel in range(panel_count))
        ]
        axes_list = [figure.add_axes(box) for box in boxes]
        for axes in axes_list:
            axes.locator_params(nbins=5)
        yield chart, axes_list
        document = io.StringIO()
        figure.savefig(document, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    chart.svg = _prepare_inline_svg(document.getvalue())


def truncate_label(label: str, length: int) -> str:
    """Elides the middle of `label` beyond `length` characters: long names often differ only at the end."""
    return label if len(label) <= length else f"{label[: length - 9]}…{label[-8:]}"


def _prepare_inline_svg(document: str) -> Markup:
    svg = document[document.index("<svg") :]
    # Group ids repeat between figures, and must be unique in an HTML document.
    svg = re.sub(r'<g id="[^"]*"', "<g", svg)
    # Coordinates are truncated to 0.01 pt to reduce the file size.
    svg = re.sub(r"<(?:path|use) [^>]*>", lambda tag: re.sub(r"(\.\d\d)\d+", r"\1", tag[0]), svg)
    return Markup(svg)  # Matplotlib has escaped the labels.
