"""Which figures a report has. An agent has the same colour in all that show the same agents."""

import math
import textwrap
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from sb3_double.statistics import BANDS, Estimate, Line
from sb3_double.study.plan.study_file import slug
from sb3_double.study.report.analysis import Analysis, Pool
from sb3_double.study.report.drawing import COLOURS, Row, interval_panels, line_panels, styles_for
from sb3_double.study.report.results import BIAS, SCORE
from sb3_double.study.report.sweeps import MAX_LINES, sensitivity

_MAX_PANELS = 60
_LARGE_DIFFERENCE = 3
_BIAS = "Overestimation (predicted − actual)"
_FAINT = {"linewidth": 0.8, "alpha": 0.7}

Panels = dict[str, dict[str, Line]]
Panel = TypeVar("Panel")
Finish = Callable[[Axes], None]


class Drawing(NamedTuple):
    """:param is_detail: whether it shows a part of an earlier figure, and starts folded"""

    name: str
    title: str
    caption: str
    figure: Figure
    is_detail: bool = False


class Painter:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._groups = analysis, _groups(analysis)
        self._metric = "Score" if analysis.metric == SCORE else analysis.metric
        self._band, meaning = BANDS[analysis.choices.band]
        self._caption = f"The mean over finished seeds{meaning}."
        self._entry_styles = styles_for(analysis.variants)
        by_entry = {agent: self._entry_styles[entry] for entry, each in analysis.variants.items() for agent in each}
        self._styles = by_entry if len(self._groups) > 1 else styles_for(analysis.agents)

    def per_task(self) -> Iterator[Drawing]:
        analysis, metric, caption = self._analysis, self._metric, self._caption
        panels: Panels = {task: {} for task in analysis.tasks} if analysis.summaries else {}
        panels |= analysis.curves(analysis.metric)
        yield from self._lines("learning_curves", "Learning curves", caption, panels, "Steps", metric, _count)

        note = f"{caption} Each point lies at the seeds' mean time. Evaluation is not counted."
        panels, label = analysis.curves(analysis.metric, by_time=True), "Seconds of training"
        yield from self._lines("wall_time", f"{metric} against wall time", note, panels, label, metric, _count)

        note = f"The predicted value minus the discounted return that followed, in greedy play. {caption}"
        panels = analysis.curves(BIAS)
        yield from self._lines("overestimation_curves", "Overestimation", note, panels, "Steps", _BIAS, _mark_zero)

        note = "In the units of each task's rewards, so tasks do not compare with each other. With 95% t intervals."
        finals = {pair: summary.bias for pair, summary in analysis.summaries.items() if summary.bias}
        yield from self._ranked("final_overestimation", "Final overestimation", note, finals, _BIAS)

    def pooled(self, pool: Pool) -> Iterator[Drawing]:
        prefix, baseline = pool.kind.partition("-")[0], self._analysis.baseline
        score, band = f"{pool.kind.capitalize()} {self._analysis.metric}", "with 95% intervals"
        figure = interval_panels({name: self._rows(row) for name, row in pool.aggregates.items()}, score)
        yield Drawing(f"{prefix}_aggregates", "Final scores", f"Over all tasks and seeds, {band}.", figure)

        labels = "Share of training", f"{score}, interquartile mean"
        caption = f"The interquartile mean, {band}."
        yield from self._lines(f"{prefix}_training", "Throughout training", caption, {"": pool.curves}, *labels, _share)

        labels, caption = (f"{score} τ", "Share of runs above τ"), f"Higher is better; {band}."
        yield from self._lines(f"{prefix}_profiles", "Performance profiles", caption, {"": pool.profiles}, *labels)

        if not pool.differences:
            return
        chances = {agent: pool.improvement[agent, baseline] for agent in pool.agents if agent != baseline}
        figure = interval_panels({f"Against {baseline}": self._rows(chances)}, "Probability of improvement")
        figure.axes[0].axvline(0.5, color="0.4", linewidth=0.8)
        figure.axes[0].set_xlim(-0.02, 1.02)
        caption = f"That a run beats a run of {baseline} on a random task, {band}. A tie counts half."
        yield Drawing(f"{prefix}_improvement", "Probability of improvement", caption, figure)

        caption = f"The mean minus that of {baseline}, with Welch's 95% interval."
        if is_wide := max(abs(each.value) for each in pool.differences.values()) > _LARGE_DIFFERENCE:
            caption += " The axis is logarithmic beyond ±0.1."  # a few games would flatten the rest
        label = f"{score} minus the baseline's"
        for drawing in self._ranked(f"{prefix}_differences", "Differences per task", caption, pool.differences, label):
            for ax in drawing.figure.axes if is_wide else ():
                ax.set_xscale("symlog", linthresh=0.1)
                ax.xaxis.set_major_formatter("{x:g}")
            yield drawing

    def sensitivities(self) -> Iterator[Drawing]:
        for setting in self._analysis.swept:
            values, lines, levels, is_averaged = sensitivity(self._analysis, setting)
            styles = styles_for(dict.fromkeys(agent for task in lines for agent in (*lines[task], *levels[task])))
            panels: Panels = {task: {} for task in lines}
            for task in lines:
                for agent, points in lines[task].items():
                    places = sorted(map(values.index, points))
                    estimates = np.array([self._band(points[values[place]]) for place in places]).T
                    panels[task][agent] = np.array(places), Estimate(*estimates)
                    styles[agent]["marker"] = "o"
                for agent, scores in levels[task].items():
                    panels[task][agent] = np.array([0, len(values) - 1]), self._band(np.array([scores, scores]))
                    styles[agent]["linestyle"] = "--"
            caption = self._caption + (" Each seed is averaged over the other swept settings." if is_averaged else "")
            caption += " A dashed level is an agent without a sweep." if any(levels[task] for task in lines) else ""
            for number, page in _pages(panels):
                figure = line_panels(page, styles, styles, setting, f"Final {self._analysis.metric}")
                for ax in figure.axes:
                    _mark_values(ax, values)
                yield Drawing(f"sensitivity_{slug(setting)}{number}", f"Against {setting}", caption, figure)

    def _lines(
        self, name: str, title: str, caption: str, panels: Panels, x: str, y: str, finish: Finish | None = None
    ) -> Iterator[Drawing]:
        """More agents than colours get an overview without bands, and then a figure for each group of them."""
        for number, page in _pages(panels):
            drawings, is_detail = [], len(self._groups) > 1
            if is_detail:
                bare = {key: {agent: _bare(line) for agent, line in lines.items()} for key, lines in page.items()}
                thin = {agent: style | _FAINT for agent, style in self._styles.items()}
                legend = self._entry_styles if len(self._entry_styles) <= len(COLOURS) else {}
                note = "A line for each variant, without bands. The figures below show them in groups."
                drawings.append(Drawing(f"{name}{number}", title, note, line_panels(bare, thin, legend, x, y)))
            for index, agents in enumerate(self._groups, 1):
                part = {key: {a: lines[a] for a in agents if a in lines} for key, lines in page.items()}
                styles = styles_for(agents)
                if legend := {agent: styles[agent] for agent in agents if any(agent in each for each in part.values())}:
                    suffix, heading = (f"_group{index}", f"Group {index}") if is_detail else ("", title)
                    figure = line_panels(part, styles, legend, x, y)
                    drawings.append(Drawing(f"{name}{number}{suffix}", heading, caption, figure, is_detail))
            for drawing in drawings:
                for ax, whole, lines in zip(drawing.figure.axes, drawings[0].figure.axes, page.values(), strict=True):
                    if drawing.is_detail and lines:  # so that the groups compare by eye
                        ax.update_datalim(whole.dataLim.get_points())
                        ax.autoscale_view()
                    if finish and lines:
                        finish(ax)
            yield from drawings

    def _rows(self, estimates: dict[str, Estimate]) -> list[Row]:
        return [(agent, self._styles[agent]["color"], estimate) for agent, estimate in estimates.items()]

    def _ranked(
        self, name: str, title: str, caption: str, values: dict[tuple[str, str], Estimate], label: str
    ) -> Iterator[Drawing]:
        """A panel for each agent with a row for each task, or the other way round if agents are the more."""
        by_agent = len({agent for agent, _ in values}) < len({task for _, task in values})
        for number, tasks in _pages({task: None for _, task in values}):
            panels: dict[str, list[Row]] = {key: [] for key in (self._analysis.agents if by_agent else tasks)}
            for (agent, task), estimate in sorted(values.items(), key=lambda item: -item[1].value):
                if task in tasks:
                    panel, row = (agent, task) if by_agent else (task, agent)
                    panels[panel].append((row, self._styles[agent]["color"], estimate))
            figure = interval_panels({key: rows for key, rows in panels.items() if rows}, label, shares_x=by_agent)
            for ax in figure.axes:
                ax.axvline(0, color="0.4", linewidth=0.8)
            yield Drawing(f"{name}{number}", title, caption, figure)


def _groups(analysis: Analysis) -> list[list[str]]:
    """Agents that share a figure. The baseline is in each."""
    if len(analysis.agents) <= len(COLOURS):
        return [analysis.agents]
    others, size = [agent for agent in analysis.agents if agent != analysis.baseline], MAX_LINES - 1
    return [[analysis.baseline, *others[first : first + size]] for first in range(0, len(others), size)]


def _pages(panels: dict[str, Panel]) -> Iterator[tuple[str, dict[str, Panel]]]:
    """What a page adds to the figure's name, and its panels."""
    items = list(panels.items())
    for page, first in enumerate(range(0, len(items), _MAX_PANELS), 1):
        yield f"_{page}" if first else "", dict(items[first : first + _MAX_PANELS])


def _bare(line: Line) -> Line:
    x, (value, _, _) = line
    return x, Estimate(value, value * np.nan, value * np.nan)


def _mark_values(ax: Axes, values: list[str]) -> None:
    letters = int(16 * ax.get_position().width * ax.figure.get_figwidth())  # type: ignore[union-attr]
    step = math.ceil(len(values) * min(max(map(len, values)) + 1, 8) / letters)  # every value, if there is room
    places = range(0, len(values), step)
    labels = [textwrap.fill(values[place], letters // len(places), max_lines=2, placeholder="…") for place in places]
    ax.set_xticks(places, labels, fontsize=8)


def _count(ax: Axes) -> None:
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    ax.xaxis.set_major_locator(MaxNLocator(4))


def _mark_zero(ax: Axes) -> None:
    _count(ax)
    ax.axhline(0, color="0.4", linewidth=0.8)


def _share(ax: Axes) -> None:
    ax.xaxis.set_major_formatter(PercentFormatter(1))
