"""From a study file to the settings of each agent on each task."""

import copy
import json
import re
from argparse import Namespace
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import gymnasium as gym
from huggingface_sb3 import EnvironmentName
from pydantic import BeforeValidator, Field
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.utils import ALGOS

from sb3_double.presets import AGENTS
from sb3_double.study.errors import StudyError, one_line, read_whole, require_known
from sb3_double.study.plan.imports import Imports
from sb3_double.study.plan.runs import Cell
from sb3_double.validation import Real, Whole, read
from sb3_double.zoo.blocks import listed
from sb3_double.zoo.lineage import EDITION
from sb3_double.zoo.manager import Manager
from sb3_double.zoo.yaml_input import read_yaml

MAX_RUNS = 100_000
MAX_TIMESTEPS = 10**12
_MAX_SEED = 2**31 - 1
_ATARI_EPSILON = 0.001
_LAYER_KEYS = ("n_timesteps", "conf", "hyperparams", "env_kwargs", "env_wrapper", "evaluation")
_Count = Annotated[Whole, Field(ge=1, le=10_000)]
_EVALUATION: dict[str, tuple[Any, Any]] = {  # each key's type and default
    "points": (_Count, 20),
    "episodes": (_Count, 10),
    "final_episodes": (_Count, 30),
    "epsilon": (Annotated[Real, Field(ge=0, le=1)], 0.0),
    "max_episode_steps": (Annotated[Whole, Field(ge=1, le=10**9)], 108_000),
    "overestimation": (bool, True),
    "env_kwargs": (Annotated[dict, BeforeValidator(lambda value: value or {})], None),
}

Layer = dict[str, Any]


@dataclass(frozen=True)
class Plan:
    cells: list[Cell]
    imports: Imports
    slurm: dict[str, Any]


def read_plan(path: Path) -> Plan:
    content = read_yaml(path)
    try:
        return make_plan(content, path.parent)
    except StudyError as error:
        raise StudyError(f"{path}: {error}") from error


def make_plan(content: Any, home: Path) -> Plan:
    """:param home: where relative paths start, and where packages are looked for"""
    study = _layer("A study", content, ("algos", "envs", "seeds", "gym_packages", "slurm"))
    for key in ("algos", "envs", "seeds"):
        if study.get(key) in (None, []):
            raise StudyError(f"The key {key!r} is missing or empty.")
    agents, tasks = _entries(study["algos"], "algo"), _entries(study["envs"], "env")
    seeds = _seeds(study["seeds"], len(agents) * len(tasks))
    packages = [_text("A package", name) for name in listed(study.get("gym_packages"))]
    imports = Imports(packages, [str(home.resolve()), str(Path.cwd())])
    imports.load()
    for agent in agents:
        require_known("agent", agent["algo"], ALGOS)
    for task in tasks:
        require_known("task", task["env"], gym.registry)
    cells = []
    for task in tasks:
        column = [_cell(study, task, agent, seeds, home) for agent in agents]
        _require_equal_budgets([cell for cell, agent in zip(column, agents, strict=True) if not _has_budget(agent)])
        cells += column
    for folder, count in Counter(cell.folder.lower() for cell in cells).items():
        if count > 1:
            raise StudyError(f"Two names lead to the same folder, {folder}. Let them differ in a letter or digit.")
    return Plan(cells, imports, _mapping("slurm", study.get("slurm")))


def _text(what: str, value: Any) -> str:
    if not isinstance(value, str) or not value.strip() or not value.isprintable():
        raise StudyError(f"{what} must be one line of text, not {value!r}. Quotes make a number text.")
    return value


def _mapping(what: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise StudyError(f"{what} must consist of `key: value` lines, not {value!r:.60}.")
    return value or {}


def _layer(what: str, value: Any, own_keys: tuple[str, ...]) -> Layer:
    layer = _mapping(what, value)
    for key in layer:
        require_known("key", key, (*own_keys, *_LAYER_KEYS))
    return layer


def _entries(value: Any, kind: str) -> list[Layer]:
    entries = []
    for item in listed(value):
        if isinstance(item, dict) and kind not in item and len(item) == 1 and "name" not in item:
            raise StudyError(
                f"Write {next(iter(item))!r} in {kind}s as `{{name: ..., {kind}: ..., hyperparams: ...}}`."
            )
        entry = _layer(kind, item if isinstance(item, dict) else {kind: item}, (kind, "name"))
        _text(f"The {kind} of an entry of {kind}s", entry.get(kind))
        entries.append(entry | {"name": _text("A name", entry.get("name", entry[kind]))})
    for name, count in Counter(entry["name"] for entry in entries).items():
        if count > 1:
            raise StudyError(f"{name!r} is in {kind}s twice. Give each variant its own name.")
    return entries


def _seeds(value: Any, n_cells: int) -> list[int]:
    count = len(value) if isinstance(value, list) else read_whole("seeds", value, 1, _MAX_SEED)
    if count * n_cells > MAX_RUNS:
        raise StudyError(f"The study has {count * n_cells:,} runs, and the limit is {MAX_RUNS:,}.")
    if not isinstance(value, list):
        return list(range(count))
    seeds = [read_whole("A seed", seed, 0, _MAX_SEED) for seed in value]
    if len(set(seeds)) < count:
        raise StudyError(f"The seed {Counter(seeds).most_common(1)[0][0]} is listed twice.")
    return sorted(seeds)


def _cell(study: Layer, task: Layer, agent: Layer, seeds: list[int], home: Path) -> Cell:
    algo, env = agent["algo"], task["env"]
    merged: dict[str, dict[str, Any]] = {"hyperparams": {}, "env_kwargs": {}, "evaluation": {}}
    conf, wrappers = None, []
    for layer in (study, task, agent):
        for key, values in merged.items():
            values |= _mapping(key, layer.get(key))
        if "n_timesteps" in layer:
            merged["hyperparams"]["n_timesteps"] = read_whole("n_timesteps", layer["n_timesteps"], 1, MAX_TIMESTEPS)
        if "conf" in layer:
            conf = home / _text("conf", layer["conf"])
        wrappers += listed(layer.get("env_wrapper"))
    if "evaluation_eps" in merged["hyperparams"]:
        raise StudyError("A study evaluates with the `epsilon` under `evaluation`, so evaluation_eps has no effect.")
    try:
        settings = _block(algo, env, conf, merged, wrappers)
        evaluation = _evaluation(merged["evaluation"], env, settings["n_timesteps"])
        if json.loads(json.dumps([settings, evaluation])) != [settings, evaluation]:
            raise StudyError("Settings must be plain values under keys that are text. Put other keys in quotes.")
    except Exception as error:
        raise StudyError(f"{agent['name']} on {task['name']}: {one_line(error)}") from error
    folder = f"{algo}/{EnvironmentName(env)}"
    if agent["name"] != algo or task["name"] != env:
        names = [agent["name"], *([task["name"]] if task["name"] != env else [])]
        folder = f"variants/{'@'.join(map(slug, names))}/{folder}"
    # A stock algorithm with one environment trains as it always did.
    edition = EDITION if algo in AGENTS or settings.get("n_envs", 1) > 1 else 1
    given = None if conf else sorted({*merged["hyperparams"], "env_kwargs", "env_wrapper"})
    return Cell(agent["name"], task["name"], algo, env, folder, settings, evaluation, seeds, edition, given)


def _block(algo: str, env: str, conf: Path | None, merged: Layer, wrappers: list[Any]) -> dict[str, Any]:
    """The settings that the Zoo would train with. Stock algorithms get our manager's mended lookup too."""
    if conf is not None and conf.suffix.lower() not in (".yml", ".yaml"):
        raise StudyError(f"conf must be a .yml or .yaml file, not {conf}.")
    config = str(conf or ExperimentManager(Namespace(), algo, env, "").config)
    changes = {key: merged[key] for key in ("hyperparams", "env_kwargs")}
    block = Manager(Namespace(), algo, env, "", config=config, **changes).block(wrappers)
    if "n_timesteps" not in block:
        raise StudyError("Set n_timesteps.")
    return copy.deepcopy(block)


def slug(name: str) -> str:
    """A file name that every system accepts."""
    text = re.sub(r"[^\w.+=-]+", "_", name)[:60].strip("._") or "_"
    return f"_{text}" if re.match(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\.|$)", text) else text


def _evaluation(given: dict[str, Any], env: str, n_timesteps: int) -> dict[str, Any]:
    for key in given:
        require_known("key of evaluation", key, _EVALUATION)
    given = ({"epsilon": _ATARI_EPSILON} if ExperimentManager.is_atari(env) else {}) | given
    evaluation = {key: read(key, given.get(key, default), kind) for key, (kind, default) in _EVALUATION.items()}
    return evaluation | {"points": min(evaluation["points"], n_timesteps)}


def _has_budget(agent: Layer) -> bool:
    return "n_timesteps" in agent or "n_timesteps" in (agent.get("hyperparams") or {})


def _require_equal_budgets(cells: list[Cell]) -> None:
    if len({cell.n_timesteps for cell in cells}) > 1:
        budgets = ", ".join(f"{cell.agent} {cell.n_timesteps:,}" for cell in cells)
        raise StudyError(f"On {cells[0].task} the agents' own budgets differ ({budgets}). Set n_timesteps.")
