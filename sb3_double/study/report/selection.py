"""What the user asks a report to show: which agents and tasks, in which order, and which number."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sb3_double.study.report.results import BIAS, SCORE, Result
from sb3_double.validation import InputError, require_known


@dataclass(frozen=True)
class Choices:
    """The options of `sb3-double report`."""

    baseline: str | None = None
    reference: Path | None = None
    agents: Sequence[str] = ()
    tasks: Sequence[str] = ()
    metric: str = SCORE
    minimize: bool = False
    band: str = "t"


def selected(results: list[Result], choices: Choices) -> list[Result]:
    agents = _ranks("agent", choices.agents, {run.agent: run.agent_entry for run in results})
    tasks = _ranks("task", choices.tasks, {run.task: run.task_entry for run in results})
    results = [run for run in results if run.agent in agents and run.task in tasks]
    if not results:
        raise InputError("None of these agents has a run on these tasks.")
    if choices.agents or choices.tasks:
        results.sort(key=lambda run: (tasks[run.task], agents[run.agent]))
    return results if choices.metric == SCORE else _measured_by(choices.metric, results)


def in_order(names: dict[str, str], wanted: Sequence[str]) -> list[str]:
    """:param names: for each full name, its entry in the study file"""
    found = []
    for text in wanted or ["*"]:
        pattern = ".*".join(map(re.escape, text.split("*")))
        found += [name for name, entry in names.items() if text == entry or re.fullmatch(pattern, name)]
    return list(dict.fromkeys(found))


def _ranks(kind: str, wanted: Sequence[str], names: dict[str, str]) -> dict[str, int]:
    for text in wanted:
        if not in_order(names, [text]):
            require_known(kind, text, [*names, *names.values()])
    return {name: rank for rank, name in enumerate(in_order(names, wanted))}


def _with_size_of_bias(run: Result) -> Result:
    """To minimise the bias itself would reward underestimation."""
    sizes = {step: abs(bias) for step, bias in run.curves[BIAS].items()}
    return replace(run, curves=run.curves | {f"absolute_{BIAS}": sizes})


def _measured_by(metric: str, results: list[Result]) -> list[Result]:
    results = [_with_size_of_bias(run) if BIAS in run.curves else run for run in results]
    # Each number of `info` and of the training log also goes by its short name.
    names = {name: name for run in results for name in run.curves}
    for prefix in ("info/", "train/"):
        names = {name.removeprefix(prefix): full for name, full in names.items()} | names
    require_known("metric", metric, names or [SCORE])
    results = [replace(run, metric=names[metric]) for run in results]
    for run in results:
        if run.state == "finished" and max(run.curves[SCORE]) not in run.scores:
            run.state, run.remark = "unmeasured", f"Its last evaluation has no {run.metric}."
    return results
