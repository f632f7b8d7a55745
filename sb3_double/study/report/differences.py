"""The settings in which the compared agents differ, with the defaults that they ran with filled in."""

import functools
import inspect
from collections import defaultdict
from typing import NamedTuple

from rl_zoo3.utils import ALGOS

from sb3_double.options import OPTIONS
from sb3_double.presets import AGENTS
from sb3_double.study.plan.values import shown
from sb3_double.zoo.agents import is_dotted
from sb3_double.zoo.nesting import flattened

_UNSET = "unset"
_ZOO_DEFAULTS = {"n_envs": 1, "frame_stack": 1, "normalize": False}
_WITHOUT_EFFECT = ("verbose", "tensorboard_log", "stats_window_size", "seed", "device", "_init_setup_model")


class Differences(NamedTuple):
    """:param values: by setting and agent"""

    tasks: list[str]
    values: dict[str, dict[str, str]]


def in_effect(algo: str, *layers: dict[str, object]) -> dict[str, object]:
    """Each setting under its dotted name. A later layer wins, unless it leaves the setting to the agent."""
    settings = _ZOO_DEFAULTS | _stock_defaults(algo)
    for layer in layers:
        settings |= {name: value for name, value in layer.items() if value is not None}
    if str(settings.get("replay_buffer_class")).startswith("<class 'stable_baselines3."):  # filled in by SB3
        del settings["replay_buffer_class"]
    if isinstance(frequency := settings.get("train_freq"), list):
        settings["train_freq"] = frequency[0] if "step" in str(frequency[1]) else f"{frequency[0]} episodes"
    return flattened({name: value for name, value in settings.items() if name not in _WITHOUT_EFFECT})


@functools.cache
def _stock_defaults(algo: str) -> dict[str, object]:
    if algo in AGENTS or is_dotted(algo) or algo not in ALGOS:
        return {}
    parameters = inspect.signature(ALGOS[algo]).parameters.values()
    return {each.name: each.default for each in parameters if isinstance(each.default, int | float | str)}


def find_differences(settings: dict[str, dict[str, list[dict[str, object]]]]) -> list[Differences]:
    """:param settings: by task and agent, those of each of its variants. Tasks with equal differences are joined."""
    tasks, tables = defaultdict(list), {}
    for task, agents in settings.items():
        table = {}
        for name in sorted({name for variants in agents.values() for each in variants for name in each}):
            row = {agent: dict.fromkeys(_cell(each, name) for each in variants) for agent, variants in agents.items()}
            # One of our options that is switched off equals an agent's lack of it.
            if len(values := set().union(*row.values())) > 1 and values != {_UNSET, _switched_off(name)}:
                table[name] = {agent: " / ".join(texts) for agent, texts in row.items()}
        if table:
            tasks[key := repr(table)].append(task)
            tables[key] = table
    return [Differences(tasks[key], table) for key, table in tables.items()]


def _switched_off(name: str) -> str:
    option = OPTIONS.get(name)
    return "false" if option is None or option.default is True else shown(option.default)


def _cell(settings: dict[str, object], name: str) -> str:
    return _UNSET if settings.get(name) in (None, "null") else shown(settings[name])
