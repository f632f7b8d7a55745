"""The kinds of plot in a report. They know nothing of studies."""

import math
import textwrap
from collections.abc import Iterable
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sb3_double.study.report.statistics import Estimate, Line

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

Styles = dict[str, dict[str, Any]]


def styles_for(names: Iterable[str]) -> Styles:
    return {
        name: {"color": COLOURS[index % len(COLOURS)], "linestyle": _DASHES[index // len(COLOURS) % len(_DASHES)]}
        for index, name in enumerate(names)
    }


def line_panels(panels: dict[str, dict[str, Line]], styles: Styles, legend: Styles, x: str, y: str) -> Figure:
    """A panel for each title, with a line and its band for each name."""
    size = (5.5, 3.2) if len(panels) == 1 else (4.4, 3.0) if len(panels) <= 4 else (2.6, 1.9)
    figure = _grid(list(panels), size, x, y, legend=legend)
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


def intervals(panels: dict[str, dict[str, Estimate]], styles: Styles, label: str) -> Figure:
    names = [_wrapped(name, _LABEL_LETTERS) for name in next(iter(panels.values()))]
    row_inches = 0.3 if len(names) <= len(COLOURS) or any("\n" in name for name in names) else _ROW_INCHES
    size = _inches(names) + 0.5 + max(2.4 * len(panels), 4), 0.9 + row_inches * len(names)
    figure = Figure(size, layout="constrained")
    axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for ax, (title, estimates) in zip(axes, panels.items(), strict=True):
        rows, (value, low, high) = np.arange(len(names)), np.array(list(estimates.values())).T
        ax.barh(rows, high - low, 0.6, left=low, color=[styles[name]["color"] for name in estimates], alpha=0.75)
        ax.vlines(value, rows - 0.3, rows + 0.3, color="black", linewidth=1.4)
        ax.use_sticky_edges = False
        ax.set_title(_wrapped(title, 36 if len(panels) > 1 else 60))
        ax.grid(axis="x")
    axes[0].set_yticks(range(len(names)), names)
    axes[0].set_ylim(len(names) - 0.4, -0.6)
    figure.supxlabel(label, fontsize=9)
    return figure


def sorted_bars(panels: dict[str, list[tuple[str, Any, Estimate]]], label: str, shares_x: bool) -> Figure:
    """:param panels: for each title, the name, colour and length of each bar"""
    names = [_wrapped(name, _LABEL_LETTERS) for bars in panels.values() for name, _, _ in bars]
    rows, margin = max(map(len, panels.values())), _inches(names) + 0.3
    is_tight = rows >= 20 and not any("\n" in name for name in names)
    size = margin + 3, 0.9 + (0.135 if is_tight else 0.3 if any("\n" in name for name in names) else _ROW_INCHES) * rows
    figure = _grid(list(panels), size, label, "", margin, max(1, min(3, int(14 / size[0]))))
    for ax, bars in zip(figure.axes, panels.values(), strict=True):
        labels, colours, estimates = zip(*sorted(bars, key=lambda bar: bar[2].value), strict=True)
        value, low, high = zip(*estimates, strict=True)
        ax.barh(range(len(bars)), value, color=colours)
        ax.hlines(range(len(bars)), low, high, color="black", linewidth=0.8)
        ax.axvline(0, color="0.4", linewidth=0.8)
        ax.set(yticks=[], ylim=(-0.7, len(bars) - 0.3))
        for row, name in enumerate(labels):  # as ticks, they would take several times as long
            place: dict[str, Any] = {"transform": ax.get_yaxis_transform(), "ha": "right", "va": "center"}
            ax.text(-0.02, row, _wrapped(name, _LABEL_LETTERS), fontsize=7.5 if is_tight else 9, **place)
        ax.grid(axis="x")
        if shares_x:
            ax.sharex(figure.axes[0])
    figure.axes[0].autoscale(axis="x")
    return figure


def _grid(
    titles: list[str],
    size: tuple[float, float],
    x_label: str,
    y_label: str,
    margin: float = 0.6,
    max_columns: int = 5,
    legend: Styles | None = None,
) -> Figure:
    """Laid out in inches, since Matplotlib's own layout takes longer than the drawing on many panels.

    :param size: of a panel, with its title and the `margin` on its left
    """
    columns = min(len(titles), max_columns, max(2, math.ceil(math.sqrt(len(titles)))))
    rows, titles = math.ceil(len(titles) / columns), [_wrapped(title, int(13 * (size[0] - 0.2))) for title in titles]
    above, below = 0.4 if any("\n" in title for title in titles) else 0.25, 0.3
    left, bottom, width = 0.3 if y_label else 0, 0.25, size[0] * columns + 0.5
    labels = [_wrapped(name, min(_LABEL_LETTERS, int((width - 0.8) / _LETTER_INCHES))) for name in legend or ()]
    legend_columns = max(1, int(width / (0.7 + _inches(labels))))
    legend_lines = math.ceil(len(labels) / legend_columns) * max([label.count("\n") + 1 for label in labels], default=0)
    height = bottom + size[1] * rows + 0.1 + _ROW_INCHES * legend_lines
    figure = Figure((width, height))
    for index, title in enumerate(titles):
        row, column = divmod(index, columns)
        corner = (left + column * size[0] + margin) / width, (bottom + (rows - 1 - row) * size[1] + below) / height
        ax: Axes = figure.add_axes((*corner, (size[0] - margin) / width, (size[1] - above - below) / height))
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
