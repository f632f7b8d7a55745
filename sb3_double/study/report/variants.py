"""Runs of one name but different settings are different agents, and each has one name on all tasks."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from sb3_double.study.plan.values import comparable

if TYPE_CHECKING:
    from sb3_double.study.report.results import Result


def name_variants(results: list["Result"]) -> None:
    readable = [result for result in results if result.settings is not None]
    for runs in _grouped(readable, lambda run: run.agent):
        editions = sorted({run.edition for run in runs})
        for run in runs:
            run.agent += ("", " (new defaults)", " (newer defaults)")[editions.index(run.edition)]
    for runs in _grouped(readable, lambda run: run.agent):
        _number_variants(runs)


def _number_variants(runs: list["Result"]) -> None:
    """Settings differ by task even within a variant, so variants are matched by what the user chose."""
    pools = _grouped(runs, lambda run: [run.task, run.settings])
    # Several commands can lead to the same settings. The shortest speaks for them.
    speakers = [min(pool, key=lambda run: len(run.choices)) for pool in pools]
    tasks = _grouped(speakers, lambda run: run.task)
    varied = sorted({name for task in tasks for name in _differing([run.choices for run in task])})

    def chosen(run: "Result") -> list[object]:
        return [run.choices.get(name) for name in varied]

    same_command = {
        id(run): group for group in _grouped(speakers, lambda run: [run.task, chosen(run)]) for run in group
    }
    variants: list[str] = []
    for pool, speaker in zip(pools, speakers, strict=True):
        # The same command gives other settings once its file has been edited.
        rivals = [run.settings for run in same_command[id(speaker)]]
        own = {name: speaker.settings[name] for name in _differing(rivals) & speaker.settings.keys()}
        variant = _text([chosen(speaker), own])
        if variant not in variants:
            variants.append(variant)
        for run in pool:
            run.agent += f" (settings {index + 1})" if (index := variants.index(variant)) else ""


def _differing(mappings: list[dict[str, object]]) -> set[str]:
    names = {name for mapping in mappings for name in mapping}
    return {name for name in names if len({_text(each.get(name, "unset")) for each in mappings}) > 1}


def _grouped(runs: Iterable["Result"], key: Callable[["Result"], object]) -> list[list["Result"]]:
    groups = defaultdict(list)
    for run in runs:
        groups[_text(key(run))].append(run)
    return list(groups.values())


def _text(value: object) -> str:
    return json.dumps(comparable(value), sort_keys=True)
