"""The report's figures. An agent has the same colour in all of them."""

import math
import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from sb3_double.study.report.analysis import Analysis, Line, Pool
from sb3_double.study.report.statistics import Estimate

STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a $ in a name is a dollar sign
    "text.usetex": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "0.92",
}
_COLOURS = matplotlib.color_sequences["tab10"]
_DASHES = ("-", "--", ":", "-.")
_ROW_INCHES = 0.19
_LARGE_DIFFERENCE = 3
_BIAS = "Overestimation (predicted − actual)"


class Drawing(NamedTuple):
    name: str
    title: str
    caption: str
    figure: Figure


class Painter:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._styles: dict[str, dict[str, Any]] = {
            agent: {
                "color": _COLOURS[index % len(_COLOURS)],
                "linestyle": _DASHES[index // len(_COLOURS) % len(_DASHES)],
            }
            for index, agent in enumerate(analysis.agents)
        }

    def per_task(self) -> Iterator[Drawing]:
        analysis = self._analysis
        scores: dict[str, dict[str, Line]] = {task: {} for task in analysis.tasks}
        biases: dict[str, dict[str, Line]] = {}
        finals = {}
        for (agent, task), summary in analysis.summaries.items():
            if summary.score_curve:
                scores[task][agent] = summary.score_curve
            if summary.bias_curve:
                biases.setdefault(task, {})[agent] = summary.bias_curve
            if summary.bias:
                finals[agent, task] = summary.bias
        band = "The mean over finished seeds, with its 95% t interval."
        if analysis.summaries:
            yield Drawing("learning_curves", "Learning curves", band, self._curves(scores, "Score"))
        if biases:
            caption = f"The predicted value minus the discounted return that followed, in greedy play. {band}"
            yield Drawing("overestimation_curves", "Overestimation", caption, self._curves(biases, _BIAS, True))
        if finals:
            caption = f"In the units of each task's rewards, so tasks do not compare with each other. {band}"
            yield Drawing("final_overestimation", "Final overestimation", caption, self._sorted_bars(finals, _BIAS))

    def pooled(self, pool: Pool) -> Iterator[Drawing]:
        prefix, score, baseline = (
            pool.kind.partition("-")[0],
            f"{pool.kind.capitalize()} score",
            self._analysis.baseline,
        )
        band = "with 95% stratified bootstrap intervals"
        figure = self._intervals(pool.aggregates, score)
        yield Drawing(f"{prefix}_aggregates", "Final scores", f"Over all tasks and seeds, {band}.", figure)

        figure = self._one_plot(pool.curves, "Share of training", f"{score}, interquartile mean")
        figure.axes[0].xaxis.set_major_formatter(PercentFormatter(1))
        yield Drawing(f"{prefix}_training", "Throughout training", f"The interquartile mean, {band}.", figure)

        figure = self._one_plot(pool.profiles, f"{score} τ", "Share of runs above τ")
        yield Drawing(f"{prefix}_profiles", "Performance profiles", f"Higher is better; {band}.", figure)

        if not pool.differences:
            return
        chances = {agent: pool.improvement[agent, baseline] for agent in pool.differences}
        figure = self._intervals({f"Against {baseline}": chances}, "Probability of improvement")
        figure.axes[0].axvline(0.5, color="0.4", linewidth=0.8)
        figure.axes[0].set_xlim(-0.02, 1.02)
        caption = f"That a run beats a run of {baseline} on a random task, {band}. A tie counts half."
        yield Drawing(f"{prefix}_improvement", "Probability of improvement", caption, figure)

        bars = {(agent, task): value for agent, row in pool.differences.items() for task, value in row.items()}
        figure = self._sorted_bars(bars, f"{score} minus that of {baseline}")
        caption = f"The mean minus that of {baseline}, with Welch's 95% interval."
        if max(abs(bar.value) for bar in bars.values()) > _LARGE_DIFFERENCE:  # a few games would flatten the rest
            caption += " The axis is logarithmic beyond ±0.1."
            for ax in figure.axes:
                ax.set_xscale("symlog", linthresh=0.1)
                ax.xaxis.set_major_formatter("{x:g}")
        yield Drawing(f"{prefix}_differences", "Differences per task", caption, figure)

    def _curves(self, panels: dict[str, dict[str, Line]], label: str, marks_zero: bool = False) -> Figure:
        figure, axes = _grid(list(panels), *((4.4, 3.0) if len(panels) <= 4 else (2.6, 1.9)))
        for ax, lines in zip(axes, panels.values(), strict=True):
            self._lines(ax, lines)
            ax.xaxis.set_major_formatter(EngFormatter(sep=""))
            ax.xaxis.set_major_locator(MaxNLocator(4))
            if marks_zero:
                ax.axhline(0, color="0.4", linewidth=0.8)
            if not lines:
                ax.text(0.5, 0.5, "No finished run", ha="center", transform=ax.transAxes)
                ax.set(xticks=[], yticks=[])
        figure.supxlabel("Steps", fontsize=9)
        figure.supylabel(label, fontsize=9)
        self._legend(figure, {agent for lines in panels.values() for agent in lines})
        return figure

    def _one_plot(self, lines: dict[str, Line], x_label: str, y_label: str) -> Figure:
        figure, (ax,) = _grid([""], 6.5, 3.6)
        self._lines(ax, lines)
        ax.set(xlabel=x_label, ylabel=y_label)
        self._legend(figure, set(lines))
        return figure

    def _lines(self, ax: Axes, lines: dict[str, Line]) -> None:
        ax.grid()
        for agent, (x, (value, low, high)) in lines.items():
            style = self._styles[agent]
            ax.plot(x, value, linewidth=1.4, marker="o" if x[0] == x[-1] else "", **style)
            ax.fill_between(x, low, high, color=style["color"], alpha=0.15, linewidth=0)

    def _legend(self, figure: Figure, shown: set[str]) -> None:
        agents = [agent for agent in self._styles if agent in shown]
        labels = [_wrapped(agent) for agent in agents]
        entry_inches = 0.65 + 0.075 * max(len(line) for label in labels for line in label.splitlines())
        columns = max(1, int(figure.get_figwidth() / entry_inches))
        figure.set_figheight(figure.get_figheight() + _ROW_INCHES * math.ceil(len(agents) / columns))
        handles = [Line2D([], [], linewidth=2, **self._styles[agent]) for agent in agents]
        figure.legend(handles, labels, loc="outside upper center", ncols=columns, frameon=False)

    def _intervals(self, panels: dict[str, dict[str, Estimate]], label: str) -> Figure:
        agents = list(next(iter(panels.values())))
        figure = Figure((2.6 + 2.4 * len(panels), 0.9 + 0.3 * len(agents)), layout="constrained")
        axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
        for ax, (title, estimates) in zip(axes, panels.items(), strict=True):
            for row, (agent, (value, low, high)) in enumerate(estimates.items()):
                ax.barh(row, high - low, 0.6, left=low, color=self._styles[agent]["color"], alpha=0.75)
                ax.vlines(value, row - 0.3, row + 0.3, color="black", linewidth=1.4)
            ax.use_sticky_edges = False
            ax.set_title(_wrapped(title))
            ax.grid(axis="x")
        axes[0].set_yticks(range(len(agents)), map(_wrapped, agents))
        axes[0].invert_yaxis()
        figure.supxlabel(label, fontsize=9)
        return figure

    def _sorted_bars(self, values: dict[tuple[str, str], Estimate], label: str) -> Figure:
        """A panel for each agent with a bar for each task, or the other way round if agents are the more."""
        by_agent = len({agent for agent, _ in values}) < len({task for _, task in values})
        panels: dict[str, list[tuple[str, str, Estimate]]] = {}
        for (agent, task), estimate in sorted(values.items(), key=lambda item: item[1].value):
            panels.setdefault(agent if by_agent else task, []).append((task if by_agent else agent, agent, estimate))
        titles = [name for name in (self._analysis.agents if by_agent else self._analysis.tasks) if name in panels]
        rows = max(map(len, panels.values()))
        figure, axes = _grid(titles, 4.4, 0.9 + (_ROW_INCHES if rows < 20 else 0.135) * rows, max_columns=3)
        for ax, title in zip(axes, titles, strict=True):
            names, agents, estimates = zip(*panels[title], strict=True)
            value, low, high = zip(*estimates, strict=True)
            ax.barh(range(len(names)), value, color=[self._styles[agent]["color"] for agent in agents])
            ax.hlines(range(len(names)), low, high, color="black", linewidth=0.8)
            ax.axvline(0, color="0.4", linewidth=0.8)
            ax.set_yticks(range(len(names)), map(_wrapped, names), fontsize=9 if rows < 20 else 7.5)
            ax.set_ylim(-0.7, len(names) - 0.3)
            ax.grid(axis="x")
            if by_agent:  # so that agents compare by eye
                ax.sharex(axes[0])
        axes[0].autoscale(axis="x")
        figure.supxlabel(label, fontsize=9)
        return figure


def _grid(titles: list[str], width: float, height: float, max_columns: int = 5) -> tuple[Figure, list[Axes]]:
    columns = min(len(titles), max_columns, max(2, math.ceil(math.sqrt(len(titles)))))
    rows = math.ceil(len(titles) / columns)
    figure = Figure((max(width * columns, 5.5), height * rows + 0.3), layout="constrained")
    grid = figure.add_gridspec(rows, columns)
    return figure, [figure.add_subplot(grid[index], title=_wrapped(title)) for index, title in enumerate(titles)]


def _wrapped(name: str) -> str:
    return textwrap.fill(name, 36, max_lines=2, placeholder="…")
