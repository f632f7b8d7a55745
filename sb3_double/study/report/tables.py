"""The report's tables of estimates, in which a name is never read as a command."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pandas as pd
from pylatexenc.latexencode import unicode_to_latex

from sb3_double.statistics import AGGREGATES, Estimate, with_interval
from sb3_double.study.plan.values import changes_the_task, shown
from sb3_double.study.report.analysis import Analysis
from sb3_double.study.report.differences import Differences
from sb3_double.study.report.frames import Row, naming_columns
from sb3_double.study.report.sweeps import Best

Table = list[list[str]]
"""The first row is the header."""

_NONE = Estimate(math.nan, math.nan, math.nan)
_MAX_COLUMNS = 6


def summary_rows(analysis: Analysis, best: Sequence[Best] = ()) -> Iterator[Row]:
    """One estimate to a row."""
    examples = {(run.agent, run.task): run for run in analysis.results}

    def row(agent: str, task: str, statistic: str, estimate: Estimate, tasks: list[str], against: str = "") -> Row:
        finished, run = sum(len(analysis.runs_of(agent, name)) for name in tasks), examples[agent, tasks[0]]
        if task != tasks[0]:  # a pool has only the agent's swept values
            swept = {name: value for name, value in run.swept.items() if not changes_the_task(name)}
            run = replace(run, task=task, swept=swept, in_effect={})
        return naming_columns(run, analysis.swept) | {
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
    pools = {f"all {pool.kind}": pool.tasks for pool in analysis.pools}
    for each in best:
        tasks = pools.get(each.task, [each.task])
        counts = dict.fromkeys(("finished", "runs"), len(each.scored_on) * len(tasks))
        yield row(each.variant, each.task, "best setting, on held-out seeds", each.estimate, tasks) | counts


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


def upright(corner: str, columns: list[str], rows: Table) -> Table:
    """With the agents as columns, unless they are too many for a page and more than the rows."""
    if len(columns) <= max(_MAX_COLUMNS, len(rows)):
        return [[corner, *columns], *rows]
    return [list(column) for column in zip(["Agent", *columns], *rows, strict=True)]


def scores_as_text(analysis: Analysis) -> str:
    table = upright("Task", analysis.agents, per_task(analysis, "mean"))
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    return "\n".join([f"Mean final {shown(analysis.metric)}, with its 95% interval:", *lines])


def settings_table(differences: Differences) -> Table:
    agents = list(next(iter(differences.values.values())))
    return upright("Setting", agents, [[name, *row.values()] for name, row in differences.values.items()])


def _setting_columns(analysis: Analysis, agents: list[str]) -> Table:
    """Each agent's entry and swept values. In columns of their own, they take less room than in its name."""
    runs = {run.agent: run for run in analysis.results}
    names = [name for name in analysis.swept if not changes_the_task(name)]
    short = [name.rpartition(".")[2] for name in names]
    rows = [
        [run.agent_entry, *(shown(run.swept[name]) if name in run.swept else "" for name in names)]
        for run in map(runs.__getitem__, agents)
    ]
    return [["Agent", *(short if len(set(short)) == len(short) else names)], *rows]


def best_as_latex(analysis: Analysis, best: list[Best]) -> bytes:
    header, *settings = _setting_columns(analysis, [each.variant for each in best])
    rows = [[each.task, *row, with_interval(each.estimate)] for each, row in zip(best, settings, strict=True)]
    comment = "Each agent's best setting on the first half of the seeds, and its mean on the others (95% interval)."
    return as_latex([["Task", *header, "Held-out score"], *rows], comment, n_names=1 + len(header))


def scores_as_latex(analysis: Analysis) -> bytes:
    def aggregates(wanted: dict[str, str]) -> Table:
        return [
            [f"{title}, {pool.kind}", *(with_interval(row[a]) if a in row else "" for a in analysis.agents)]
            for pool in analysis.pools
            for title, row in ((title, pool.aggregates[name]) for name, title in wanted.items())
        ]

    rows = per_task(analysis, "mean")
    comment = f"Mean final {shown(analysis.metric)} on each task, and aggregates, with 95% intervals."
    is_swept = len(analysis.variants) < len(analysis.agents)
    if len(analysis.agents) <= max(len(rows), 0 if is_swept else _MAX_COLUMNS):
        table = [["Task", *analysis.agents], *rows, *aggregates({name: name for name in AGGREGATES})]
        return as_latex(table, comment)
    names = _setting_columns(analysis, analysis.agents)
    numbers = zip(*rows, *aggregates({"Interquartile mean": "IQM"} if len(rows) > 1 else {}), strict=True)
    return as_latex([[*left, *right] for left, right in zip(names, numbers, strict=True)], comment, len(names[0]))


def as_latex(table: Table, comment: str, n_names: int = 1) -> bytes:
    """:param n_names: how many columns hold names. The others hold numbers."""

    def escaped(text: str) -> str:
        text = re.sub(r"(?<![^ \[])-(?=\d)", "\N{MINUS SIGN}", text)
        # The braces keep a leading [ or * from being read as an option of the \\ before it.
        return f"{{{unicode_to_latex(text, unknown_char_policy='keep', unknown_char_warning=False)}}}"

    header, *rows = (list(map(escaped, row)) for row in table)
    alignments = "l" * n_names + "r" * (len(header) - n_names)
    tabular = pd.DataFrame(rows, columns=header).to_latex(index=False, column_format=alignments)
    return f"% {comment}\n% Needs \\usepackage{{booktabs}} and \\usepackage[T1]{{fontenc}}.\n{tabular}".encode()
