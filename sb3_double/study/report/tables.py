"""The report's tables, in which a name is never read as a formula or a command."""

import csv
import io
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from pylatexenc.latexencode import unicode_to_latex

from sb3_double.study.report.analysis import Analysis
from sb3_double.study.report.statistics import Estimate

Row = dict[str, Any]
_NONE = Estimate(math.nan, math.nan, math.nan)


def with_interval(estimate: Estimate, decimals: int | None = None) -> str:
    """By default to three figures of the largest number, and no fewer than its whole part has."""
    if decimals is None:
        size = np.nanmax(np.abs(estimate))
        decimals = min(max(2 - math.floor(math.log10(size)), 0), 4) if size else 0
    value, low, high = (f"{number:z.{decimals}f}" for number in estimate)
    return f"{value} (too few seeds)" if math.isnan(estimate.low) else f"{value} [{low}, {high}]"


def run_rows(analysis: Analysis) -> Iterator[Row]:
    for run in analysis.results:
        scale = analysis.scales.get(run.task)
        yield {
            "agent": run.agent,
            "task": run.task,
            "seed": run.seed,
            "state": run.state,
            "timesteps": run.timesteps,
            "score": run.final_score,
            "normalised_score": float(scale(np.array(run.final_score))) if scale else math.nan,
            "overestimation": run.final_bias,
            "seconds": run.seconds,
            "folder": run.folder.as_posix(),
            "remark": run.remark,
        }


def summary_rows(analysis: Analysis) -> Iterator[Row]:
    """One estimate to a row."""

    def row(agent: str, task: str, statistic: str, estimate: Estimate, tasks: list[str], against: str = "") -> Row:
        finished = sum(len(analysis.summaries[agent, t].runs) for t in tasks if (agent, t) in analysis.summaries)
        return {
            "agent": agent,
            "task": task,
            "statistic": statistic,
            "against": against,
            **{name: float(number) for name, number in estimate._asdict().items()},
            "finished": finished,
            "runs": sum(analysis.planned[agent, name] for name in tasks),
        }

    for agent, task in analysis.planned:
        summary = analysis.summaries.get((agent, task))
        yield row(agent, task, "mean", summary.mean if summary else _NONE, [task])
        if summary:
            yield row(agent, task, "interquartile mean", summary.interquartile_mean, [task])
        if summary and summary.bias:
            yield row(agent, task, "overestimation", summary.bias, [task])
    for pool in analysis.pools:
        for name, estimates in pool.aggregates.items():
            for agent, estimate in estimates.items():
                yield row(agent, f"all {pool.kind}", name.lower(), estimate, pool.tasks)
        for (agent, other), estimate in pool.improvement.items():
            yield row(agent, f"all {pool.kind}", "probability of improvement", estimate, pool.tasks, other)


def as_csv(rows: list[Row]) -> bytes:
    def cell(value: Any) -> Any:
        if isinstance(value, str):
            return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
        return "" if math.isnan(value) else value

    text = io.StringIO()
    csv.writer(text).writerows([list(rows[0]), *([cell(value) for value in row.values()] for row in rows)])
    return text.getvalue().encode("utf-8-sig")  # without the mark, Excel garbles what is not ASCII


def per_task(analysis: Analysis, statistic: str) -> list[list[str]]:
    """A row for each task and a column for each agent. `statistic` is a field of `Summary`."""

    def cell(agent: str, task: str) -> str:
        planned, summary = analysis.planned[agent, task], analysis.summaries.get((agent, task))
        if summary is None:
            return f"0 of {planned} runs" if planned else "not run"
        if (estimate := getattr(summary, statistic)) is None:
            return "not measured"
        return with_interval(estimate) + (
            f" ({len(summary.runs)} of {planned} runs)" if len(summary.runs) < planned else ""
        )

    return [[task, *(cell(agent, task) for agent in analysis.agents)] for task in analysis.tasks]


def as_latex(analysis: Analysis) -> str:
    def line(cells: list[str]) -> str:
        # The braces keep a leading [ or * from being read as an option of the \\ before it.
        texts = (unicode_to_latex(cell, unknown_char_policy="keep", unknown_char_warning=False) for cell in cells)
        return " & ".join(f"{{{text}}}" for text in texts) + r" \\"

    def numbers(row: list[str]) -> str:
        return line([row[0], *(cell.replace("-", "\N{MINUS SIGN}") for cell in row[1:])])

    lines = [
        r"% Mean final score with its 95% t interval; aggregates with 95% stratified bootstrap intervals.",
        r"% Needs \usepackage{booktabs} and \usepackage[T1]{fontenc}.",
        rf"\begin{{tabular}}{{l{'r' * len(analysis.agents)}}}",
        r"\toprule",
        line(["Task", *analysis.agents]),
        r"\midrule",
        *map(numbers, per_task(analysis, "mean")),
    ]
    for pool in analysis.pools:
        lines.append(r"\midrule")
        for name, estimates in pool.aggregates.items():
            cells = (with_interval(estimates[agent], 2) if agent in estimates else "" for agent in analysis.agents)
            lines.append(numbers([f"{name}, {pool.kind}", *cells]))
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])
