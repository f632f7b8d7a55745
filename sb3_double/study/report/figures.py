"""Which figures a report has. An agent has the same colour in all that show the same agents."""

import textwrap
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from sb3_double.study.plan.study_file import slug
from sb3_double.study.plan.values import comparable, shown
from sb3_double.study.report.analysis import Analysis, Pool
from sb3_double.study.report.drawing import COLOURS, intervals, line_panels, sorted_bars, styles_for
from sb3_double.study.report.results import BIAS, SCORE
from sb3_double.study.report.statistics import BANDS, Estimate, Line
from sb3_double.study.report.sweeps import MAX_LINES, sensitivity

_MAX_PANELS = 60
_LARGE_DIFFERENCE = 3
_BIAS = "Overestimation (predicted − actual)"
_FAINT = {"linewidth": 0.8, "alpha": 0.7}
_BASELINES = [{"color": "black", "linestyle": dashes, "zorder": 3} for dashes in ("--", ":")]

Panels = dict[str, dict[str, Line]]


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
        everywhere = [agent for agent in analysis.agents if all(agent in group for group in self._groups.values())]
        self._baselines = dict(zip(everywhere, _BASELINES, strict=False)) if len(self._groups) > 1 else {}

    def per_task(self) -> Iterator[Drawing]:
        analysis, metric, caption = self._analysis, self._metric, self._caption
        panels: Panels = {task: {} for task in analysis.tasks} if analysis.summaries else {}
        panels |= analysis.curves(analysis.metric)
        yield from self._lines("learning_curves", "Learning curves", caption, panels, "Steps", metric, _count_steps)

        note = f"{caption} Each point lies at the seeds' mean time. Evaluation is not counted."
        panels, label = analysis.curves(analysis.metric, by_time=True), "Seconds of training"
        yield from self._lines("wall_time", f"{metric} against wall time", note, panels, label, metric, _count_seconds)

        note = f"The predicted value minus the discounted return that followed, in greedy play. {caption}"
        panels = analysis.curves(BIAS)
        yield from self._lines("overestimation_curves", "Overestimation", note, panels, "Steps", _BIAS, _mark_zero)

        note = "In the units of each task's rewards, so tasks do not compare with each other. With 95% t intervals."
        finals = {pair: summary.bias for pair, summary in analysis.summaries.items() if summary.bias}
        yield from self._bars("final_overestimation", "Final overestimation", note, finals, _BIAS)

    def pooled(self, pool: Pool) -> Iterator[Drawing]:
        prefix, baseline = pool.kind.partition("-")[0], self._analysis.baseline
        score, band = f"{pool.kind.capitalize()} {self._analysis.metric}", "with 95% stratified bootstrap intervals"
        figure = intervals(pool.aggregates, self._styles, score)
        yield Drawing(f"{prefix}_aggregates", "Final scores", f"Over all tasks and seeds, {band}.", figure)

        labels = "Share of training", f"{score}, interquartile mean"
        caption = f"The interquartile mean, {band}."
        yield from self._lines(f"{prefix}_training", "Throughout training", caption, {"": pool.curves}, *labels, _share)

        labels, caption = (f"{score} τ", "Share of runs above τ"), f"Higher is better; {band}."
        yield from self._lines(f"{prefix}_profiles", "Performance profiles", caption, {"": pool.profiles}, *labels)

        if not pool.differences:
            return
        chances = {agent: pool.improvement[agent, baseline] for agent in pool.differences}
        figure = intervals({f"Against {baseline}": chances}, self._styles, "Probability of improvement")
        figure.axes[0].axvline(0.5, color="0.4", linewidth=0.8)
        figure.axes[0].set_xlim(-0.02, 1.02)
        caption = f"That a run beats a run of {baseline} on a random task, {band}. A tie counts half."
        yield Drawing(f"{prefix}_improvement", "Probability of improvement", caption, figure)

        bars = {(agent, task): value for agent, row in pool.differences.items() for task, value in row.items()}
        caption = f"The mean minus that of {baseline}, with Welch's 95% interval."
        if is_wide := max(abs(bar.value) for bar in bars.values()) > _LARGE_DIFFERENCE:
            caption += " The axis is logarithmic beyond ±0.1."  # a few games would flatten the rest
        label = f"{score} minus the baseline's"
        for drawing in self._bars(f"{prefix}_differences", "Differences per task", caption, bars, label):
            for ax in drawing.figure.axes if is_wide else ():
                ax.set_xscale("symlog", linthresh=0.1)
                ax.xaxis.set_major_formatter("{x:g}")
            yield drawing

    def sensitivities(self) -> Iterator[Drawing]:
        for setting in self._analysis.swept:
            values, lines, levels, is_averaged = sensitivity(self._analysis, setting)
            if not values:
                continue
            places, is_logarithmic = _places(values)
            ends = np.array([min(places.values()), max(places.values())])
            panels: Panels = {task: {} for task in lines}
            for task, agents in lines.items():
                for agent, points in agents.items():
                    if known := [value for value in places if value in points]:
                        estimates = np.array([self._band(points[value]) for value in known]).T
                        panels[task][agent] = np.array([places[value] for value in known]), Estimate(*estimates)
            styles = styles_for(dict.fromkeys(agent for task in lines for agent in (*lines[task], *levels[task])))
            for task in lines:
                for agent in lines[task]:
                    styles[agent]["marker"] = "o"
                for agent, scores in levels[task].items():
                    panels[task][agent] = ends, self._band(np.array([scores, scores]))
                    styles[agent]["linestyle"] = "--"
            caption = self._caption + (" Each seed is averaged over the other swept settings." if is_averaged else "")
            caption += " A dashed level is an agent without a sweep." if any(levels[task] for task in lines) else ""
            for number, page in _pages(panels):
                figure = line_panels(page, styles, styles, setting, f"Final {self._analysis.metric}")
                for ax in figure.axes:
                    _mark_values(ax, places, is_logarithmic)
                yield Drawing(f"sensitivity_{slug(setting)}{number}", f"Against {setting}", caption, figure)

    def _lines(
        self,
        name: str,
        title: str,
        caption: str,
        panels: Panels,
        x: str,
        y: str,
        finish: Callable[[Axes], None] | None = None,
    ) -> Iterator[Drawing]:
        """More agents than colours get an overview without bands, and then a figure for each group of them."""
        for number, page in _pages(panels):
            drawings = []
            if len(self._groups) > 1:
                bare = {key: {agent: _bare(line) for agent, line in lines.items()} for key, lines in page.items()}
                thin = {agent: style | _FAINT for agent, style in self._styles.items()} | self._baselines
                legend = self._entry_styles | self._baselines if len(self._entry_styles) <= len(COLOURS) else {}
                note = "A line for each variant, without bands. The figures below show them in groups."
                drawings.append(Drawing(f"{name}{number}", title, note, line_panels(bare, thin, legend, x, y)))
            for index, (group, agents) in enumerate(self._groups.items(), 1):
                part = {key: {a: lines[a] for a in agents if a in lines} for key, lines in page.items()}
                styles = styles_for(agents) | self._baselines
                legend = {agent: styles[agent] for agent in agents if any(agent in lines for lines in part.values())}
                if legend:
                    figure, is_detail = line_panels(part, styles, legend, x, y), len(self._groups) > 1
                    words = (f"{name}{number}_group{index}", group) if is_detail else (f"{name}{number}", title)
                    drawings.append(Drawing(*words, caption, figure, is_detail))
            for drawing in drawings:
                for ax, whole, lines in zip(drawing.figure.axes, drawings[0].figure.axes, page.values(), strict=True):
                    if drawing.is_detail and lines:  # so that the groups compare by eye
                        ax.update_datalim(whole.dataLim.get_points())
                        ax.autoscale_view()
                    if finish and lines:
                        finish(ax)
            yield from drawings

    def _bars(
        self, name: str, title: str, caption: str, values: dict[tuple[str, str], Estimate], label: str
    ) -> Iterator[Drawing]:
        """A panel for each agent with a bar for each task, or the other way round if agents are the more."""
        by_agent = len({agent for agent, _ in values}) < len({task for _, task in values})
        tasks = dict.fromkeys(self._analysis.tasks)
        for number, shown_tasks in _pages(tasks):
            panels: dict[str, list[tuple[str, Any, Estimate]]] = {}
            for task in shown_tasks:
                for agent in self._analysis.agents:
                    if (agent, task) in values:
                        bar = task if by_agent else agent, self._styles[agent]["color"], values[agent, task]
                        panels.setdefault(agent if by_agent else task, []).append(bar)
            if panels:
                yield Drawing(f"{name}{number}", title, caption, sorted_bars(panels, label, shares_x=by_agent))


def _groups(analysis: Analysis) -> dict[str, list[str]]:
    """Agents that share a figure, under its title: the variants of an entry, split by their first swept settings."""
    if len(analysis.agents) <= len(COLOURS):
        return {"": analysis.agents}
    swept = {run.agent: run.swept for run in analysis.results}

    def split(title: str, agents: list[str], settings: list[str]) -> dict[str, list[str]]:
        if len(agents) <= MAX_LINES:
            return {title: agents}
        if len(settings) < 2:
            starts = range(0, len(agents), MAX_LINES)
            return {f"{title}, part {part}": agents[i : i + MAX_LINES] for part, i in enumerate(starts, 1)}
        parts: dict[str, list[str]] = {}
        for agent in agents:
            parts.setdefault(f"{title}, {settings[0]}={shown(swept[agent].get(settings[0]))}", []).append(agent)
        return {key: group for name, part in parts.items() for key, group in split(name, part, settings[1:]).items()}

    groups: dict[str, list[str]] = {}
    for entry, agents in analysis.variants.items():
        counts = {name: len({shown(swept[agent].get(name)) for agent in agents}) for name in analysis.swept}
        if len(agents) > 1:
            groups |= split(
                entry, agents, sorted((name for name in counts if counts[name] > 1), key=counts.__getitem__)
            )
    single = [agents[0] for agents in analysis.variants.values() if len(agents) == 1]
    if groups and len(single) <= len(COLOURS) - MAX_LINES:  # baselines, which belong in every figure
        return {title: agents + single for title, agents in groups.items()}
    return groups | split("Agents without a sweep", single, [])


def _pages(panels: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """What a page adds to the figure's name, and its panels."""
    items = list(panels.items())
    for page, first in enumerate(range(0, len(items), _MAX_PANELS), 1):
        yield f"_{page}" if first else "", dict(items[first : first + _MAX_PANELS])


def _bare(line: Line) -> Line:
    x, (value, _, _) = line
    return x, Estimate(value, value * np.nan, value * np.nan)


def _places(values: list[Any]) -> tuple[dict[str, float], bool]:
    """Where each value lies on the axis, from left to right, and whether the axis is logarithmic."""
    texts = [shown(value) for value in values]
    is_schedule = all(text.startswith("lin_") for text in texts)
    numbers = [comparable(text.removeprefix("lin_") if is_schedule else text) for text in texts]
    if not all(type(number) in (int, float) for number in numbers):
        return {text: index for index, text in enumerate(texts)}, False
    places = dict(sorted(zip(texts, numbers, strict=True), key=lambda pair: pair[1]))
    is_logarithmic = min(numbers) > 0 and max(numbers) >= 9.9 * min(numbers)
    gaps = np.diff(np.log(sorted(numbers)) if is_logarithmic else sorted(numbers))
    if len(gaps) and gaps.min() < gaps.sum() / 12:  # as in 0, 0.001, 0.1, whose marks would overlap
        return {text: index for index, text in enumerate(places)}, False
    return places, is_logarithmic


def _mark_values(ax: Axes, places: dict[str, float], is_logarithmic: bool) -> None:
    ax.set_xscale("log" if is_logarithmic else "linear")
    ax.minorticks_off()
    letters = int(16 * ax.get_position().width * ax.figure.get_figwidth())  # type: ignore[union-attr]
    step = -(-len(places) * min(max(map(len, places)) + 1, 8) // letters)  # every value, if there is room
    marked = list(places)[::step]
    labels = [textwrap.fill(text, letters // len(marked), max_lines=2, placeholder="…") for text in marked]
    ax.set_xticks([places[text] for text in marked], labels, fontsize=8)


def _count_steps(ax: Axes) -> None:
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    ax.xaxis.set_major_locator(MaxNLocator(4))


def _count_seconds(ax: Axes) -> None:
    ax.xaxis.set_major_locator(MaxNLocator(4))


def _mark_zero(ax: Axes) -> None:
    _count_steps(ax)
    ax.axhline(0, color="0.4", linewidth=0.8)


def _share(ax: Axes) -> None:
    ax.xaxis.set_major_formatter(PercentFormatter(1))
