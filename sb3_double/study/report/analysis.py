"""Every number in a report, and the caveats that go with them."""

import functools
import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sb3_double.study.errors import StudyError, require_known
from sb3_double.study.report import statistics
from sb3_double.study.report.differences import Differences, find_differences
from sb3_double.study.report.results import BIAS, SCORE, SECONDS, Result, read_results
from sb3_double.study.report.scales import ATARI_SCORES, HUMAN, RANGE, Scale, read_reference, scale_of
from sb3_double.study.report.selection import Choices, in_order, selected
from sb3_double.study.report.statistics import MIN_SEEDS, Estimate, Line, bootstrap, mean_interval

_RELIABLE_SEEDS = 10
_PROFILE_POINTS = 81
_WEIGHTY = ("n_timesteps", "n_steps", "learning_rate", "gamma", "batch_size", "n_envs")  # a note names these first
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
        return bootstrap(statistics.interquartile_mean, [self.scores])

    @functools.cached_property
    def bias(self) -> Estimate | None:
        biases = np.array([run.final(BIAS) for run in self.runs])
        return mean_interval(biases) if np.isfinite(biases).all() else None


@dataclass(frozen=True)
class Pool:
    """Tasks that share a kind of scale, and on which each of the agents has a finished run."""

    kind: str
    agents: list[str]
    tasks: list[str]
    aggregates: dict[str, dict[str, Estimate]]
    curves: dict[str, Line]
    profiles: dict[str, Line]
    improvement: dict[tuple[str, str], Estimate]
    differences: dict[str, dict[str, Estimate]]


def analyse(folders: list[Path], choices: Choices | None = None) -> "Analysis":
    choices = choices or Choices()
    if choices.reference and (choices.metric != SCORE or choices.minimize):
        raise StudyError("--reference holds scores to maximize, so it goes with neither --metric nor --minimize.")
    is_score = choices.metric == SCORE and not choices.minimize
    results = selected(read_results(folders), choices)
    analysis = Analysis(results, read_reference(choices.reference or ATARI_SCORES) if is_score else {}, choices)
    if choices.reference and all(scale.kind != HUMAN for scale in analysis.scales.values()):
        raise StudyError(f"{choices.reference} names none of the tasks that have a finished run.")
    return analysis


class Analysis:
    def __init__(self, results: list[Result], reference: dict[str, Scale], choices: Choices | None) -> None:
        self.results, self.choices, self.metric = results, choices or Choices(), results[0].metric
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
        return [pool for kind in (HUMAN, RANGE) if (pool := self._pool(kind))]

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
        """The tasks on which `agent` has the higher, the same and the lower mean."""
        signs = Counter(
            np.sign(self.summaries[agent, task].mean.value - self.summaries[other, task].mean.value)
            for task in self.tasks
            if (agent, task) in self.summaries and (other, task) in self.summaries
        )
        return signs[1], signs[0], signs[-1]

    def _pool(self, kind: str) -> Pool | None:
        agents = self.scored
        tasks = [
            task
            for task, scale in self.scales.items()
            if scale.kind == kind and all((agent, task) in self.summaries for agent in agents)
        ]
        if not tasks:
            return None
        strata = {agent: [self.scales[task](self.summaries[agent, task].scores) for task in tasks] for agent in agents}
        everything = np.concatenate([scores for agent in agents for scores in strata[agent]])
        # A few Atari games score hundreds of times a human's, and would flatten the rest.
        highest = max(1, np.quantile(everything, 0.9))
        thresholds = np.linspace(min(0, np.quantile(everything, 0.02)), highest, _PROFILE_POINTS)
        improvement = {}
        for first, second in itertools.combinations(agents, 2):
            if len(agents) > MAX_PAIRED and self.baseline not in (first, second):
                continue
            value, low, high = improvement[first, second] = statistics.probability_of_improvement(
                strata[first], strata[second]
            )
            improvement[second, first] = Estimate(1 - value, 1 - high, 1 - low)
        return Pool(
            kind,
            agents,
            tasks,
            aggregates={
                name: {agent: bootstrap(statistic, strata[agent]) for agent in agents}
                for name, statistic in statistics.AGGREGATES.items()
            },
            curves={agent: self._aggregate_curve(agent, tasks) for agent in agents},
            profiles={
                agent: (thresholds, statistics.performance_profile(strata[agent], thresholds)) for agent in agents
            },
            improvement=improvement,
            differences={
                agent: dict(
                    zip(tasks, map(statistics.difference_interval, strata[agent], strata[self.baseline]), strict=True)
                )
                for agent in agents
                if agent != self.baseline
            },
        )

    def _aggregate_curve(self, agent: str, tasks: list[str]) -> Line:
        """By the share of training, since tasks can have different budgets. Nothing is extrapolated."""
        shares = {
            task: [
                (np.array([*run.scores]) / max(run.scores), [*run.scores.values()])
                for run in self.summaries[agent, task].runs
            ]
            for task in tasks
        }
        measured = [share for runs in shares.values() for share, _ in runs]
        n_points = min(max(map(len, measured)), _MAX_AGGREGATE_POINTS)
        grid = np.linspace(1, max(share[0] for share in measured), n_points)[::-1]
        strata = [
            self.scales[task](np.array([np.interp(grid, *run) for run in runs]).T) for task, runs in shares.items()
        ]
        # Point by point, or many tasks would be resampled in thousands of tiny batches.
        points = [
            bootstrap(statistics.interquartile_mean, [task[point] for task in strata]) for point in range(n_points)
        ]
        return grid, Estimate(*np.array(points).T)

    def caveats(self) -> list[str]:
        notes = []
        states = Counter(result.state for result in self.results if result.state != "finished")
        if states:
            counts = ", ".join(f"{count} {state}" for state, count in states.items())
            notes.append(
                f"{states.total()} of {len(self.results)} runs have no final score ({counts}). They are listed under "
                "Runs, and left out of every number. If they were worse than the rest, that flatters their agents."
            )
        counts_of_seeds = {len(summary.runs) for summary in self.summaries.values()}
        if few := [f"{a} on {t}" for (a, t), summary in self.summaries.items() if len(summary.runs) < MIN_SEEDS]:
            which = "all agents on all tasks" if len(few) == len(self.summaries) > 3 else _some(few)
            notes.append(f"Too few seeds for an interval, which takes {MIN_SEEDS}: {which}.")
        if any(MIN_SEEDS <= count < _RELIABLE_SEEDS for count in counts_of_seeds):
            notes.append(f"With fewer than {_RELIABLE_SEEDS} seeds, bootstrap intervals tend to be too narrow.")
        if len(counts_of_seeds) > 1:
            notes.append(
                "The numbers of finished seeds differ. In an interquartile mean, a task with more weighs more."
            )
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
        by_task = {task: self._runs_on(task) for task in self.tasks}
        if unequal := [task for task, runs in by_task.items() if len({max(run.scores) for run in runs}) > 1]:
            notes.append(f"The final scores were taken after different numbers of steps on {_some(unequal)}.")
        if unlike := [task for task, runs in by_task.items() if any(r.conditions != runs[0].conditions for r in runs)]:
            notes.append(f"The agents differ in environment arguments, wrappers or evaluation on {_some(unlike)}.")
        unlike_settings = {name for each in self.differences for name in each.values}
        if unlike_settings := {name for name in unlike_settings if not any(map(name.startswith, self.swept))}:
            notes.append(
                f"The agents differ in {_some(sorted(unlike_settings, key=_foremost))}. "
                "The values are listed under Settings."
            )
        if mixed := [name for name, versions in self.versions().items() if len(versions) > 1]:
            notes.append(f"The runs used different versions of {_some(mixed)}.")
        return notes

    def versions(self) -> dict[str, list[str]]:
        found = defaultdict(set)
        for versions in itertools.chain.from_iterable(result.versions for result in self.results):
            for name, version in versions.items():
                found[name].add(version)
        return {name: sorted(versions) for name, versions in found.items()}

    def protocols(self) -> dict[str, list[str]]:
        """Each way in which a final score was taken, and the agents that it applies to."""
        agents: dict[str, dict[str, None]] = defaultdict(dict)
        for summary in self.summaries.values():
            agents[summary.runs[0].protocol][summary.runs[0].agent] = None
        return {protocol: list(names) for protocol, names in agents.items()}


def _share_seeds(runs: list[Result]) -> bool:
    seeds = sorted(int(run.seed) for run in runs if run.seed.isdigit())
    return any(second - first < runs[0].n_shared_seeds for first, second in itertools.pairwise(seeds))


def _foremost(setting: str) -> tuple[int, str]:
    return (*_WEIGHTY, setting).index(setting), setting


def _some(names: list[str], limit: int = 8) -> str:
    return "; ".join(names[:limit]) + (f"; and {len(names) - limit} more" if len(names) > limit else "")
