"""What a sweep shows: how the score follows each setting, and which values are best."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sb3_double.statistics import Estimate, mean, mean_interval
from sb3_double.study.plan.values import changes_the_task, label, shown, suffixes
from sb3_double.study.report.analysis import Analysis
from sb3_double.study.report.results import Result
from sb3_double.validation import to_number

MAX_LINES = 8

BySeed = dict[str, float]


class Sensitivity(NamedTuple):
    """
    :param values: of the setting, with numbers in rising order
    :param lines: by task, agent and shown value of the setting, the final score of each seed
    :param levels: by task and agent, the final scores of the agents without a sweep
    """

    values: list[str]
    lines: dict[str, dict[str, dict[str, np.ndarray]]]
    levels: dict[str, dict[str, np.ndarray]]
    is_averaged: bool


def sensitivity(analysis: Analysis, setting: str) -> Sensitivity:
    runs = [run for summary in analysis.summaries.values() for run in summary.runs]
    swept = [run for run in runs if setting in run.swept]

    def others(run: Result) -> tuple[str, str]:
        return suffixes({name: value for name, value in run.swept.items() if name != setting})

    is_averaged = len({(run.agent_entry, others(run)[0]) for run in swept}) > MAX_LINES
    grids: dict[tuple[str, str], dict[str, dict[str, BySeed]]] = {}
    for run in swept:
        agent, task = others(run)
        grid = grids.setdefault((run.task_entry + task, run.agent_entry + ("" if is_averaged else agent)), {})
        grid.setdefault(shown(run.swept[setting]), {}).setdefault(agent, {})[run.seed] = run.final_score
    lines: dict[str, dict[str, dict[str, np.ndarray]]] = defaultdict(dict)
    for (task, agent), grid in grids.items():
        # Every value is averaged over the same combinations of the other settings.
        common = sorted(set.intersection(*map(set, grid.values())))
        points = {value: _seed_means([row[name] for name in common]) for value, row in grid.items() if common}
        if points := {value: scores for value, scores in points.items() if len(scores)}:
            lines[task][agent] = points
    levels: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for (agent, task), summary in analysis.summaries.items():
        if all(map(changes_the_task, summary.runs[0].swept)):
            levels[task][agent] = summary.scores
    values = sorted(dict.fromkeys(shown(run.swept[setting]) for run in swept), key=_size)
    return Sensitivity(values, lines, levels, is_averaged and any(others(run)[0] for run in swept))


def _size(value: str) -> float:
    """What is no number comes first, and keeps its order."""
    number = to_number(value.removeprefix("lin_"))
    return number if isinstance(number, float) else -np.inf


def _seed_means(variants: list[BySeed]) -> np.ndarray:
    seeds = [seed for seed in variants[0] if all(seed in scores for scores in variants)]
    return np.array([np.mean([scores[seed] for scores in variants]) for seed in seeds])


class Best(NamedTuple):
    """An agent's variant that did best on `picked_on`, and its score on `scored_on`, which had no say in that."""

    task: str
    agent: str
    variant: str
    swept: dict[str, object]
    picked_on: list[str]
    scored_on: list[str]
    estimate: Estimate

    @property
    def setting(self) -> str:
        return label(self.swept) or "not swept"


def best_settings(analysis: Analysis) -> Iterator[Best]:
    """For each task, and for each pool of tasks. Agents without a sweep are scored on the same seeds."""
    if all(len(variants) == 1 for variants in analysis.variants.values()):
        return
    for task in analysis.tasks:
        yield from _best_on(analysis, task, [task])
    for pool in analysis.pools:
        if len(pool.tasks) > 1:
            yield from _best_on(analysis, f"all {pool.kind}", pool.tasks)


def _best_on(analysis: Analysis, name: str, tasks: list[str]) -> Iterator[Best]:
    runs = {agent: [analysis.runs_of(agent, task) for task in tasks] for agent in analysis.scored}
    scores = {agent: [{run.seed: run.final_score for run in task} for task in runs[agent]] for agent in runs}
    seeds = {seed for by_task in scores.values() for by_seed in by_task for seed in by_seed}
    picked_on = sorted(seeds, key=lambda seed: (len(seed), seed))[: len(seeds) // 2]
    for entry, variants in analysis.variants.items():
        # A variant that failed on a seed is not judged by its other seeds.
        candidates = [v for v in variants if v in scores and all(s.keys() >= set(picked_on) for s in scores[v])]
        if not (candidates and picked_on):
            continue
        means = np.array([[np.mean([task[seed] for seed in picked_on]) for task in scores[v]] for v in candidates])
        # Each task weighs the same. The report's own scales would let the other seeds into the choice.
        merits = ((means - means.min(axis=0)) / np.where(np.ptp(means, axis=0), np.ptp(means, axis=0), 1)).mean(axis=1)
        winner = candidates[np.argmin(merits) if analysis.choices.minimize else np.argmax(merits)]
        held_out = [{seed: task[seed] for seed in task if seed not in picked_on} for task in scores[winner]]
        if not all(held_out):
            continue
        strata = [np.array(list(task.values())) for task in held_out]
        if len(tasks) > 1:
            estimate = mean([analysis.scales[t](stratum) for t, stratum in zip(tasks, strata, strict=True)])
        else:
            estimate = mean_interval(strata[0])
        swept = {key: value for key, value in runs[winner][0][0].swept.items() if not changes_the_task(key)}
        scored_on = list(dict.fromkeys(seed for task in held_out for seed in task))
        yield Best(name, entry, winner, swept, picked_on, scored_on, estimate)
