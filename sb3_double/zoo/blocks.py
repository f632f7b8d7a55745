"""Finds a task's block of settings in a Zoo hyperparameter file."""

import copy
import functools
import importlib
import itertools
import runpy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym

from sb3_double.validation import InputError, Values, nearest_hint
from sb3_double.zoo.nesting import flattened, with_setting
from sb3_double.zoo.yaml_input import parse_yaml, read_limited

_PACKAGE = Path(__file__).parents[1]
# The files are inside the package in a wheel, and beside it in a checkout.
HYPERPARAMS = _PACKAGE / "hyperparams" if (_PACKAGE / "hyperparams").is_dir() else _PACKAGE.parent / "hyperparams"

_HORIZONS = {"exploration_steps", "exploration_fraction"}

Block = Values

_parse_once = functools.lru_cache(maxsize=32)(parse_yaml)  # a study asks for each of its agents and tasks


def listed(value: object) -> list[Any]:
    """A single value stands for a list of one."""
    return value if isinstance(value, list) else [] if value is None else [value]


def _own_blocks(config: str) -> Values:
    if config.endswith(".py"):
        return runpy.run_path(config)["hyperparams"]
    if not config.lower().endswith((".yml", ".yaml")):
        return importlib.import_module(config).hyperparams
    if not isinstance(blocks := _parse_once(read_limited(Path(config)), config), dict):
        raise InputError(f"{config} must consist of blocks, each under the name of a task.")
    return copy.deepcopy(blocks)


def read_blocks(config: str, wanted: Sequence[str] = ()) -> Values:
    """
    :param config: a YAML file, a Python file or a module, as after the Zoo's `-conf`
    :param wanted: names of blocks, best first. A mistyped one is refused, since a later one would take its place.
    """
    blocks = dict(_own_blocks(config))
    strangers = [name for name in blocks if name not in (*gym.registry, "atari", "minatar", "default")]
    for name in itertools.takewhile(lambda name: name not in blocks, wanted):
        for stranger in strangers:
            if hint := nearest_hint(stranger, [name], cutoff=0.8):
                raise InputError(f"{config} has a block {stranger!r}, which is no registered task.{hint}")
    if "extends" not in blocks:
        return blocks
    base, shipped = blocks.pop("extends"), [path.stem for path in HYPERPARAMS.glob("*.yml")]
    if base not in shipped:
        raise InputError(f"{config} extends {base!r}, which is no shipped file.{nearest_hint(base, shipped, 0)}")
    merged = read_blocks(str(HYPERPARAMS / f"{base}.yml"))
    for name, own in blocks.items():
        is_addition = name in merged and isinstance(own, dict)
        merged[name] = _extended(merged[name], own) if is_addition else own
    return merged


def _extended(base: Block, own: Block) -> Block:
    block = overridden(base, own)
    if own.get("env_kwargs"):
        block["env_kwargs"] = base.get("env_kwargs", {}) | own["env_kwargs"]
    return {name: value for name, value in block.items() if value is not None}


def overridden(block: Block, overrides: Block, preset: Block | None = None) -> Block:
    """A dotted name changes one value within a setting. Either way to say how long ε falls replaces the other.

    :param preset: the agent's defaults, for a dotted name whose setting the block lacks
    """
    replaced = _HORIZONS if overrides.keys() & _HORIZONS else set()
    block = {name: value for name, value in block.items() if name not in replaced}
    for name in sorted(overrides, key=lambda name: str(name).count(".")):
        outer, is_nested, _ = str(name).partition(".")
        if is_nested and preset and outer in preset:
            block.setdefault(outer, preset[outer])
        block = with_setting(block, str(name), overrides[name])
    return block


def decides(settings: Block, name: str) -> bool:
    """Whether these settings give `name` a value, under whichever spelling."""
    # An empty mapping has no innermost value, and still decides all that is within it.
    given = [*flattened(settings), *(key for key in settings if settings[key] == {})]
    is_horizon = name in _HORIZONS and not _HORIZONS.isdisjoint(given)
    return is_horizon or any(f"{name}.".startswith(f"{other}.") or other.startswith(f"{name}.") for other in given)


def replaces(settings: Block, name: str) -> bool:
    """Whether nothing is left of an earlier value of `name`. A dotted name changes only a part of it."""
    return decides({key: settings[key] for key in settings if not str(key).startswith(f"{name}.")}, name)


def find_block(config: str, names: list[str]) -> Block:
    blocks = read_blocks(config, names)
    name = next((name for name in names if name in blocks), None)
    if name is None:
        raise InputError(f"{config} has no block named {' or '.join(names)}.")
    if not isinstance(blocks[name], dict) or not all(isinstance(key, str) for key in blocks[name]):
        raise InputError(f"In {config}, the block {name} must consist of indented `key: value` lines.")
    return dict(blocks[name])
