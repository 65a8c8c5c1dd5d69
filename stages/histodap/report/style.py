"""The look that all figures share: vector files, safe for colour-blind readers."""

import io
from collections.abc import Callable, Mapping
from itertools import cycle, product
from typing import Any
from warnings import catch_warnings

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's palette. With the markers it tells 35 classes apart.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222"]
Drawings = Mapping[str, Callable[[], Figure | None]]
GREY = "#777777"
_MARKERS = "os^Dv"
_LONGEST_NAME = 38
_SETTINGS: Any = {
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "font.size": 8.5,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.markersize": 5,
    "svg.fonttype": "none",
    "svg.hashsalt": "histodap",
    "text.parse_math": False,
}


def marker_styles(names: list[str]) -> dict[str, dict[str, Any]]:
    """A colour and a marker for each name. Neighbours differ in both."""
    pairs = [(COLOURS[c], _MARKERS[(c + m) % 5]) for m, c in product(range(5), range(7))]
    return {name: {"color": c, "marker": m} for name, (c, m) in zip(names, cycle(pairs))}


def short(name: object) -> str:
    text = str(name).replace("_", " ", 1) if str(name).startswith("_") else str(name)
    return text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 1] + "…"


def panels(count: int, width: float, height: float, **sharing: Any) -> tuple[Figure, list[Axes]]:
    """`width` is the whole figure's, in inches, and `height` that of a row of up to four."""
    rows = -(-count // 4)
    figure = Figure((width, height * rows), layout="constrained")
    axes = list(figure.subplots(rows, min(count, 4), squeeze=False, **sharing).flat)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def errors(rows: Any, column: str) -> Any:
    return [
        (rows[column] - rows[f"{column}_low"]).fillna(0).clip(0),
        (rows[f"{column}_high"] - rows[column]).fillna(0).clip(0),
    ]


def render(drawings: Drawings) -> dict[str, str]:
    """SVG text by name. A drawing with nothing to show returns None."""
    rendered = {}
    # The user's own style would make figures that nobody else can derive again.
    # Glyphs that matplotlib's font lacks are drawn by the viewer's fonts.
    with (
        style.context(["default", _SETTINGS]),
        catch_warnings(action="ignore", category=UserWarning),
    ):
        for name, draw in drawings.items():
            if figure := draw():
                text = io.StringIO()
                figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
                rendered[name] = text.getvalue()
    return rendered
