"""Every number in a report, and the caveats that go with them."""

import functools
import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sb3_double import statistics
from sb3_double.statistics import MIN_SEEDS, Estimate, Line, mean_interval
from sb3_double.study.report.differences import Differences, find_differences
from sb3_double.study.report.results import BIAS, SCORE, SECONDS, Result, read_results
from sb3_double.study.report.scales import ATARI_SCORES, HUMAN, RANGE, Scale, read_reference, scale_of
from sb3_double.study.report.selection import Choices, in_order, selected
from sb3_double.validation import InputError, require_known

_PROFILE_POINTS = 81
_WEIGHTY = ("env_", "vec_env_", "evaluation.", "n_timesteps", "n_steps")  # a note names these settings first
_MAX_AGGREGATE_POINTS = 20
MAX_PAIRED = 12
"""More agents than this are compared only with the baseline, since their pairs grow as the square."""


@dataclass(frozen=True)
class Summary:
    """The finished runs of one agent on one task."""

    runs: list[Result]

    @functools.cached_property
    def scores(self) -> np.ndarray:
        return np.array([run.final_score for run in self.runs])

    @functools.cached_property
    def mean(self) -> Estimate:
        return mean_interval(self.scores)

    @functools.cached_property
    def interquartile_mean(self) -> Estimate:
        return statistics.interquartile_mean([self.scores])

    @functools.cached_property
    def bias(self) -> Estimate | None:
        biases = np.array([run.final(BIAS) for run in self.runs])
        return mean_interval(biases) if np.isfinite(biases).all() else None


class Pool:
    """Tasks that share a kind of scale, and on which each of the agents has a finished run."""

    def __init__(self, analysis: "Analysis", kind: str, tasks: list[str]) -> None:
        self.kind, self.tasks, self.agents = kind, tasks, analysis.scored
        scales, baseline = [analysis.scales[task] for task in tasks], analysis.baseline
        runs = {agent: [analysis.runs_of(agent, task) for task in tasks] for agent in self.agents}
        strata = {agent: [analysis.normalised(agent, task) for task in tasks] for agent in self.agents}
        self.aggregates = {
            name: {agent: statistic(strata[agent]) for agent in self.agents}
            for name, statistic in statistics.AGGREGATES.items()
        }
        self.curves = {agent: _aggregate_curve(runs[agent], scales) for agent in self.agents}

        everything = np.concatenate([scores for agent in self.agents for scores in strata[agent]])
        # A few Atari games score hundreds of times a human's, and would flatten the rest.
        lowest, highest = np.quantile(everything, [0.02, 0.9])
        levels = np.linspace(min(0, lowest), max(1, highest), _PROFILE_POINTS)
        self.profiles = {agent: (levels, statistics.performance_profile(strata[agent], levels)) for agent in strata}

        self.improvement: dict[tuple[str, str], Estimate] = {}
        for first, second in itertools.combinations(self.agents, 2):
            if len(self.agents) <= MAX_PAIRED or baseline in (first, second):
                chance = statistics.probability_of_improvement(strata[first], strata[second])
                self.improvement[first, second] = chance
                self.improvement[second, first] = Estimate(1 - chance.value, 1 - chance.high, 1 - chance.low)
        self.differences = {
            (agent, task): statistics.difference_interval(own, baselines)
            for agent in self.agents
            for task, own, baselines in zip(tasks, strata[agent], strata[baseline], strict=True)
            if agent != baseline
        }


def _aggregate_curve(tasks: list[list[Result]], scales: list[Scale]) -> Line:
    """By the share of training, since tasks can have different budgets. Nothing is extrapolated."""
    curves = [run.scores for runs in tasks for run in runs]
    n_points = min(max(map(len, curves)), _MAX_AGGREGATE_POINTS)
    shares = np.linspace(1, max(min(curve) / max(curve) for curve in curves), n_points)[::-1]
    strata = [
        scale(np.array([np.interp(shares * max(run.scores), [*run.scores], [*run.scores.values()]) for run in runs]))
        for runs, scale in zip(tasks, scales, strict=True)
    ]
    points = [statistics.interquartile_mean([task[:, point] for task in strata]) for point in range(n_points)]
    return shares, Estimate(*np.array(points).T)


def analyse(folders: list[Path], choices: Choices | None = None) -> "Analysis":
    choices = choices or Choices()
    if choices.reference and (choices.metric != SCORE or choices.minimize):
        raise InputError("--reference holds scores to maximize, so it goes with neither --metric nor --minimize.")
    is_score = choices.metric == SCORE and not choices.minimize
    results = selected(read_results(folders), choices)
    analysis = Analysis(results, read_reference(choices.reference or ATARI_SCORES) if is_score else {}, choices)
    if choices.reference and all(scale.kind != HUMAN for scale in analysis.scales.values()):
        raise InputError(f"{choices.reference} names none of the tasks that have a finished run.")
    return analysis


class Analysis:
    def __init__(self, results: list[Result], reference: dict[str, Scale], choices: Choices) -> None:
        self.results, self.choices, self.metric = results, choices, results[0].metric
        entries = {result.agent: result.agent_entry for result in results}
        self.agents = in_order(entries, self.choices.agents)
        self.tasks = list(dict.fromkeys(result.task for result in results))
        self.swept = list(dict.fromkeys(name for result in results for name in result.swept))
        self.variants: dict[str, list[str]] = {}
        """The agents by their entry in the study file."""
        for agent in self.agents:
            self.variants.setdefault(entries[agent], []).append(agent)
        finished = defaultdict(list)
        for result in results:
            if result.state == "finished":
                finished[result.agent, result.task].append(result)
        self.planned = Counter((result.agent, result.task) for result in results)
        self.summaries = {pair: Summary(runs) for pair, runs in finished.items()}
        self.scored = [agent for agent in self.agents if any((agent, task) in finished for task in self.tasks)]
        if (baseline := self.choices.baseline) is not None:
            require_known("baseline with a finished run", baseline, self.scored)
        self.baseline = baseline or (self.scored or self.agents)[0]
        self.scales = {
            task: scale
            for task in self.tasks
            if (runs := self._runs_on(task)) and (scale := scale_of(runs, reference, self.choices.minimize))
        }

    @functools.cached_property
    def pools(self) -> list[Pool]:
        complete = [task for task in self.scales if all(self.runs_of(agent, task) for agent in self.scored)]
        kinds = {kind: [task for task in complete if self.scales[task].kind == kind] for kind in (HUMAN, RANGE)}
        return [Pool(self, kind, tasks) for kind, tasks in kinds.items() if tasks]

    @functools.cached_property
    def differences(self) -> list[Differences]:
        settings: dict[str, dict[str, list[dict]]] = {task: {} for task in self.tasks}
        for task, agent in itertools.product(self.tasks, self.scored):
            for run in self.runs_of(agent, task)[:1]:
                settings[task].setdefault(run.agent_entry, []).append(run.in_effect)
        return find_differences(settings)

    def runs_of(self, agent: str, task: str) -> list[Result]:
        """The finished ones."""
        return self.summaries[agent, task].runs if (agent, task) in self.summaries else []

    def normalised(self, agent: str, task: str) -> np.ndarray:
        return self.scales[task](self.summaries[agent, task].scores)

    def _runs_on(self, task: str) -> list[Result]:
        return [run for agent in self.scored for run in self.runs_of(agent, task)]

    def curves(self, name: str, by_time: bool = False) -> dict[str, dict[str, Line]]:
        """By task and agent, the mean and its band at the steps that every seed has measured."""
        band, _ = statistics.BANDS[self.choices.band]
        lines: dict[str, dict[str, Line]] = {}
        for (agent, task), summary in self.summaries.items():
            curves = [run.curves.get(name, {}) for run in summary.runs]
            times = [run.curves.get(SECONDS, {}) for run in summary.runs] if by_time else []
            if steps := sorted(set.intersection(*map(set, curves + times))):
                x = np.mean([[seconds[step] for step in steps] for seconds in times], axis=0) if by_time else steps
                values = np.array([[curve[step] for curve in curves] for step in steps])
                lines.setdefault(task, {})[agent] = np.array(x), band(values)
        return lines

    def wins(self, agent: str, other: str) -> tuple[int, int, int]:
        """The tasks on which `agent` has the better, the same and the worse mean."""
        signs = Counter(
            np.sign(self.summaries[agent, task].mean.value - self.summaries[other, task].mean.value)
            for task in self.tasks
            if (agent, task) in self.summaries and (other, task) in self.summaries
        )
        better = -1 if self.choices.minimize else 1
        return signs[better], signs[0], signs[-better]

    def caveats(self) -> list[str]:
        notes = []
        states = Counter(result.state for result in self.results if result.state != "finished")
        if states:
            counts = ", ".join(f"{count} {state}" for state, count in states.items())
            notes.append(
                f"{states.total()} of {len(self.results)} runs have no final score ({counts}). They are listed under "
                "Runs, and left out of every number. If they were worse than the rest, that flatters their agents."
            )
        if few := [f"{a} on {t}" for (a, t), summary in self.summaries.items() if len(summary.runs) < MIN_SEEDS]:
            which = "all agents on all tasks" if len(few) == len(self.summaries) > 3 else _some(few)
            notes.append(f"Too few seeds for an interval, which takes {MIN_SEEDS}: {which}.")
        if len({len(summary.runs) for summary in self.summaries.values()}) > 1:
            notes.append(
                "The numbers of finished seeds differ. In an interquartile mean, a task with more weighs more."
            )
        if stale := [str(run.folder) for run in self.results if run.state == "finished" and run.is_stale]:
            notes.append(f"The Zoo never evaluated the final model of {_some(stale)}. A study always does.")
        if tied := [f"{a} on {t}" for (a, t), summary in self.summaries.items() if _share_seeds(summary.runs)]:
            notes.append(
                f"These runs share environment seeds, so their intervals may be too narrow: {_some(tied)}. "
                "SB3 counts them up from a run's seed. A new study gives each run its own."
            )
        if unscored := [agent for agent in self.agents if agent not in self.scored]:
            notes.append(f"Left out of the aggregates, for lack of a finished run with this metric: {_some(unscored)}.")
        pooled = {task for pool in self.pools for task in pool.tasks}
        if left_out := [task for task in self.tasks if task not in pooled]:
            notes.append(
                "Left out of the aggregates, since an agent has no finished run there or all scores are the same: "
                f"{_some(left_out)}."
            )
        if unequal := [task for task in self.tasks if len({max(run.scores) for run in self._runs_on(task)}) > 1]:
            notes.append(f"The final scores were taken after different numbers of steps on {_some(unequal)}.")
        unlike = sorted({name for each in self.differences for name in each.values})
        unlike.sort(key=lambda name: not name.startswith(_WEIGHTY))
        if unlike := [name for name in unlike if not name.startswith(tuple(self.swept))]:
            notes.append(f"The agents differ in {_some(unlike)}. The values are listed under Settings.")
        if mixed := [name for name, versions in self.versions().items() if len(versions) > 1]:
            notes.append(f"The runs used different versions of {_some(mixed)}.")
        return notes

    def versions(self) -> dict[str, list[str]]:
        found = defaultdict(set)
        for versions in itertools.chain.from_iterable(result.versions for result in self.results):
            for name, version in versions.items():
                found[name].add(version)
        return {name: sorted(versions) for name, versions in found.items()}


def _share_seeds(runs: list[Result]) -> bool:
    seeds = sorted(int(run.seed) for run in runs if run.seed.isdigit())
    return any(second - first < runs[0].n_shared_seeds for first, second in itertools.pairwise(seeds))


def _some(names: list[str], limit: int = 8) -> str:
    return "; ".join(names[:limit]) + (f"; and {len(names) - limit} more" if len(names) > limit else "")
