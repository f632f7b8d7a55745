"""The kinds of plot in a report. They know nothing of studies."""

import math
import textwrap
from collections.abc import Iterable
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.typing import ColorType

from sb3_double.statistics import Estimate, Line
from sb3_double.validation import Values

STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a $ in a name is a dollar sign
    "text.usetex": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.titley": 1.0,  # finding a free place for each title takes a third of the time
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "0.92",
}
COLOURS = matplotlib.color_sequences["tab10"]
_DASHES = ("-", "--", ":", "-.")
_ROW_INCHES, _LETTER_INCHES = 0.19, 0.068
_LABEL_LETTERS = 90
_LEFT_OF_AXIS: Values = {"ha": "right", "va": "center"}

Styles = dict[str, Values]
Size = tuple[float, float]
Row = tuple[str, ColorType, Estimate]


def styles_for(names: Iterable[str]) -> Styles:
    return {
        name: {"color": COLOURS[index % len(COLOURS)], "linestyle": _DASHES[index // len(COLOURS) % len(_DASHES)]}
        for index, name in enumerate(names)
    }


def line_panels(panels: dict[str, dict[str, Line]], styles: Styles, legend: Styles, x: str, y: str) -> Figure:
    """A panel for each title, with a line and its band for each name."""
    size = (5.5, 3.2) if len(panels) == 1 else (4.4, 3.0) if len(panels) <= 4 else (2.6, 1.9)
    figure = _grid(list(panels), size, min(5, math.ceil(math.sqrt(len(panels)))), x, y, 0.6, legend)
    for ax, lines in zip(figure.axes, panels.values(), strict=True):
        ax.grid()
        for name, (steps, (value, low, high)) in lines.items():
            style, is_point = styles[name], steps[0] == steps[-1]
            ax.plot(steps, value, linewidth=1.4, marker="o" if is_point else "")[0].update(style)
            if is_point:
                ax.vlines(steps, low, high, color=style["color"])
            elif np.isfinite(low).any():
                ax.fill_between(steps, low, high, color=style["color"], alpha=0.15, linewidth=0)
        if not lines:
            ax.text(0.5, 0.5, "No finished run", ha="center", transform=ax.transAxes)
            ax.set(xticks=[], yticks=[])
    return figure


def interval_panels(panels: dict[str, list[Row]], label: str, shares_x: bool = False) -> Figure:
    """A panel for each title, with an estimate and its interval in each row."""
    names = [_wrapped(name, _LABEL_LETTERS) for rows in panels.values() for name, _, _ in rows]
    row_inches, margin = 0.3 if any("\n" in name for name in names) else _ROW_INCHES, _inches(names) + 0.3
    size = margin + 2.8, 0.9 + row_inches * max(map(len, panels.values()))
    figure = _grid(list(panels), size, max(1, min(3, int(14 / size[0]))), label, "", margin, {})
    for ax, rows in zip(figure.axes, panels.values(), strict=True):
        labels, colours, estimates = map(list, zip(*rows, strict=True))
        value, low, high = zip(*estimates, strict=True)
        ax.hlines(range(len(rows)), low, high, color=colours, linewidth=7, alpha=0.5)
        ax.scatter(value, range(len(rows)), 16, colours, edgecolors="black", linewidths=0.5, zorder=3)
        ax.set(yticks=[], ylim=(len(rows) - 0.3, -0.7))
        for row, name in enumerate(labels):  # as ticks, they would take several times as long
            ax.text(-0.02, row, _wrapped(name, _LABEL_LETTERS), transform=ax.get_yaxis_transform(), **_LEFT_OF_AXIS)
        ax.grid(axis="x")
        if shares_x:
            ax.sharex(figure.axes[0])
    figure.axes[0].autoscale(axis="x")
    return figure


def _grid(
    titles: list[str], size: Size, columns: int, x_label: str, y_label: str, margin: float, legend: Styles
) -> Figure:
    """Laid out in inches, since Matplotlib's own layout takes longer than the drawing on many panels.

    :param size: of a panel, with its title and the `margin` on its left
    """
    columns = min(len(titles), columns)
    rows, titles = math.ceil(len(titles) / columns), [_wrapped(title, int(13 * (size[0] - 0.2))) for title in titles]
    above, below = 0.4 if any("\n" in title for title in titles) else 0.25, 0.3
    left, bottom, width = 0.3 if y_label else 0, 0.25, size[0] * columns + 0.5
    labels = [_wrapped(name, min(_LABEL_LETTERS, int((width - 0.8) / _LETTER_INCHES))) for name in legend]
    legend_columns = max(1, int(width / (0.7 + _inches(labels))))
    legend_lines = math.ceil(len(labels) / legend_columns) * max([label.count("\n") + 1 for label in labels], default=0)
    height = bottom + size[1] * rows + 0.1 + _ROW_INCHES * legend_lines
    figure = Figure((width, height))
    for index, title in enumerate(titles):
        row, column = divmod(index, columns)
        corner = (left + column * size[0] + margin) / width, (bottom + (rows - 1 - row) * size[1] + below) / height
        ax = figure.add_axes((*corner, (size[0] - margin) / width, (size[1] - above - below) / height))
        ax.set_title(title)
        ax.xaxis.set_label_coords(0.5, 0)  # spares the search for a place for the empty labels
        ax.yaxis.set_label_coords(0, 0.5)
    figure.supxlabel(x_label, x=(left + margin + width - 0.2) / 2 / width, y=0.08 / height, fontsize=9)
    figure.supylabel(y_label, x=0.08 / width, y=(bottom + size[1] * rows / 2) / height, fontsize=9)
    if legend:
        handles = [Line2D([], [], linewidth=2, **style) for style in legend.values()]
        figure.legend(handles, labels, loc="upper center", ncols=legend_columns, frameon=False)
    return figure


def _inches(labels: list[str]) -> float:
    return _LETTER_INCHES * max((len(line) for label in labels for line in label.splitlines()), default=0)


def _wrapped(name: str, width: int) -> str:
    return textwrap.fill(name, width, max_lines=2, placeholder="…")
