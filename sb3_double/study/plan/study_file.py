"""From a study file to the settings of each agent on each task."""

import copy
import hashlib
import json
import re
from argparse import Namespace
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import gymnasium as gym
from huggingface_sb3 import EnvironmentName
from pydantic import BeforeValidator, Field
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.utils import ALGOS

from sb3_double.study.plan.imports import Imports
from sb3_double.study.plan.runs import Cell
from sb3_double.study.plan.sweep import combinations, count_combinations, joined, read_sweep
from sb3_double.study.plan.values import label, shown, suffixes
from sb3_double.validation import InputError, Real, Values, Whole, nearest_hint, one_line, read, require_known, whole
from sb3_double.zoo.agents import is_dotted, is_ours
from sb3_double.zoo.blocks import decides, listed, replaces
from sb3_double.zoo.lineage import EDITION
from sb3_double.zoo.manager import Manager
from sb3_double.zoo.nesting import with_setting
from sb3_double.zoo.yaml_input import parse_yaml, read_limited

MAX_RUNS = 100_000
MAX_TIMESTEPS = 10**12
_MAX_SEED = 2**31 - 1
_ATARI_EPSILON = 0.001
_LAYER_KEYS = ("n_timesteps", "conf", "hyperparams", "env_kwargs", "env_wrapper", "evaluation", "sweep")
_Count = Annotated[Whole, Field(ge=1, le=10_000)]
_EVALUATION: dict[str, tuple[object, object]] = {  # each key's type and default
    "points": (_Count, 20),
    "episodes": (_Count, 10),
    "final_episodes": (_Count, 30),
    "epsilon": (Annotated[Real, Field(ge=0, le=1)], 0.0),
    "max_episode_steps": (Annotated[Whole, Field(ge=1, le=10**9)], 108_000),
    "overestimation": (bool, True),
    "env_kwargs": (Annotated[dict, BeforeValidator(lambda value: value or {})], None),
}

Layer = Values


@dataclass(frozen=True)
class Plan:
    cells: list[Cell]
    imports: Imports
    slurm: Values
    tensorboard: bool


def read_plan(path: Path) -> Plan:
    content = parse_yaml(read_limited(path), path)
    try:
        return make_plan(content, path.parent)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def make_plan(content: object, home: Path) -> Plan:
    """:param home: where relative paths start, and where packages are looked for"""
    study = _layer("A study", content, ("algos", "envs", "seeds", "gym_packages", "slurm", "tensorboard"))
    for key in ("algos", "envs", "seeds"):
        if study.get(key) in (None, []):
            raise InputError(f"The key {key!r} is missing or empty.")
    agents, tasks = _entries(study["algos"], "algo"), _entries(study["envs"], "env")
    n_cells = _count_cells(study, tasks, agents)
    seeds = {task["name"]: _seeds(task.get("seeds") or study["seeds"], n_cells) for task in tasks}
    tensorboard = read("tensorboard", study.get("tensorboard", False), bool)
    packages = [_text("A package", name) for name in listed(study.get("gym_packages"))]
    algos = [agent["algo"] for agent in agents]
    imports = Imports(packages, [str(home.resolve()), str(Path.cwd())], list(filter(is_dotted, algos)))
    imports.load()
    for algo in algos:
        if algo not in ALGOS:
            raise InputError(f"Unknown agent {algo!r}.{nearest_hint(algo, ALGOS, 0)} Name your own as module.Class.")
    for task in tasks:
        require_known("task", task["env"], gym.registry)
    cells = []
    for task in tasks:
        with_shipped_budget = []
        for agent in agents:
            layers = [study, task, agent]
            sweep = joined(layers)
            cells += [_cell(layers, swept, seeds[task["name"]], home) for swept in combinations(sweep)]
            if "n_timesteps" not in (*agent, *agent["hyperparams"], *sweep):
                with_shipped_budget.append(cells[-1])
        _require_equal_budgets(with_shipped_budget)
    variants: dict[object, Cell] = {}
    for cell in cells:
        if (twin := variants.setdefault((cell.entries, shown(cell.identity)), cell)) is not cell:
            raise InputError(
                f"Two values of the sweep lead to the same settings, those of {twin.agent} on {twin.task}. "
                "A list as one value needs its own brackets."
            )
    for folder, count in Counter(cell.folder.lower() for cell in cells).items():
        if count > 1:
            raise InputError(f"Two names lead to the same folder, {folder}. Let them differ in a letter or digit.")
    return Plan(cells, imports, _mapping("slurm", study.get("slurm")), tensorboard)


def _count_cells(study: Layer, tasks: list[Layer], agents: list[Layer]) -> int:
    """Without making them, so that a study beyond the limits is refused quickly."""
    if len(tasks) * len(agents) > MAX_RUNS:
        return len(tasks) * len(agents)
    sweeps = [joined([study, task, agent]) for task in tasks for agent in agents]
    for name in {name for layer in (study, *tasks) for name in layer["sweep"]}.difference(*sweeps):
        raise InputError(f"The sweep of {name} has no effect, since the entries of algos or envs fix its value.")
    return sum(map(count_combinations, sweeps))


def _text(what: str, value: object) -> str:
    if not isinstance(value, str) or not value.strip() or not value.isprintable():
        raise InputError(f"{what} must be one line of text, not {value!r}. Quotes make a number text.")
    return value


def _mapping(what: str, value: object) -> Values:
    if not isinstance(value, dict | None):
        raise InputError(f"{what} must consist of `key: value` lines, not {value!r:.60}.")
    return value or {}


def _layer(what: str, value: object, own_keys: tuple[str, ...]) -> Layer:
    layer = _mapping(what, value)
    for key in layer:
        require_known("key", key, (*own_keys, *_LAYER_KEYS))
    mappings = {key: _mapping(key, layer.get(key)) for key in ("hyperparams", "env_kwargs", "evaluation")}
    return layer | mappings | {"sweep": read_sweep(layer.get("sweep"))}


def _entries(value: object, kind: str) -> list[Layer]:
    entries, own_keys = [], (kind, "name", "seeds") if kind == "env" else (kind, "name")
    for item in listed(value):
        if isinstance(item, dict) and kind not in item and len(item) == 1 and "name" not in item:
            raise InputError(
                f"Write {next(iter(item))!r} in {kind}s as `{{name: ..., {kind}: ..., hyperparams: ...}}`."
            )
        entry = _layer(kind, item if isinstance(item, dict) else {kind: item}, own_keys)
        _text(f"The {kind} of an entry of {kind}s", entry.get(kind))
        entries.append(entry | {"name": _text("A name", entry.get("name", entry[kind]))})
    for name, count in Counter(entry["name"] for entry in entries).items():
        if count > 1:
            raise InputError(f"{name!r} is in {kind}s twice. Give each variant its own name.")
    return entries


def _seeds(value: object, n_cells: int) -> list[int]:
    count = len(value) if isinstance(value, list) else whole("seeds", value, 1, _MAX_SEED)
    if count * n_cells > MAX_RUNS:
        raise InputError(f"The study has {count * n_cells:,} runs, and the limit is {MAX_RUNS:,}.")
    if not isinstance(value, list):
        return list(range(count))
    seeds = [whole("A seed", seed, 0, _MAX_SEED) for seed in value]
    if len(set(seeds)) < count:
        raise InputError(f"The seed {Counter(seeds).most_common(1)[0][0]} is listed twice.")
    return sorted(seeds)


def _cell(layers: list[Layer], swept: dict[str, object], seeds: list[int], home: Path) -> Cell:
    """:param layers: the top level of the file, the task's entry and the agent's"""
    _, task, agent = layers
    algo, env = agent["algo"], task["env"]
    names = [entry["name"] + suffix for entry, suffix in zip((agent, task), suffixes(swept), strict=True)]
    try:
        merged = _merged([*layers, _as_layer(swept)], home)
        for name, value in swept.items():
            if name.startswith(("env_kwargs.", "evaluation.")):
                merged = with_setting(merged, name, value)
        settings = _block(algo, env, merged)
        evaluation = _evaluation(merged["evaluation"], env, settings["n_timesteps"])
        if json.loads(json.dumps([settings, evaluation], default=repr)) != [settings, evaluation]:
            raise InputError("Settings must be plain values under keys that are text. Put other keys in quotes.")
    except Exception as error:
        raise InputError(f"{' on '.join(names)}: {one_line(error)}") from error
    # A stock algorithm has only ever changed in the seeds of several environments.
    edition = EDITION if is_ours(algo) else 2 if settings.get("n_envs", 1) > 1 else 1
    chosen = {name.partition(".")[0] for name in merged["hyperparams"]}
    given = None if merged["conf"] else sorted({*chosen, "env_kwargs", "env_wrapper"})
    folder = _folder(agent, task, swept)
    return Cell(names[0], names[1], algo, env, folder, settings, evaluation, seeds, edition, given, swept)


def _as_layer(swept: dict[str, object]) -> Layer:
    own = {name: swept[name] for name in swept.keys() & {"n_timesteps", "env_kwargs", "env_wrapper", "evaluation"}}
    rest = {
        name: swept[name] for name in swept if name not in own and not name.startswith(("env_kwargs.", "evaluation."))
    }
    return _layer("sweep", own | {"hyperparams": rest}, ())


def _merged(layers: list[Layer], home: Path) -> Layer:
    merged: Layer = {"hyperparams": {}, "env_kwargs": {}, "evaluation": {}, "env_wrapper": [], "conf": None}
    for layer in layers:
        own, earlier, arguments = layer["hyperparams"], merged["hyperparams"], merged["env_kwargs"]
        merged["hyperparams"] = {name: earlier[name] for name in earlier if not replaces(own, name)}
        merged["env_kwargs"] = {key: arguments[key] for key in arguments if not decides(own, f"env_kwargs.{key}")}
        for key in ("hyperparams", "env_kwargs", "evaluation"):
            merged[key] |= layer[key]
        if "n_timesteps" in layer:
            merged["hyperparams"]["n_timesteps"] = whole("n_timesteps", layer["n_timesteps"], 1, MAX_TIMESTEPS)
        if "conf" in layer:
            merged["conf"] = home / _text("conf", layer["conf"])
        merged["env_wrapper"] += listed(layer.get("env_wrapper"))
    if "evaluation_eps" in merged["hyperparams"]:
        raise InputError("A study evaluates with the `epsilon` under `evaluation`, so evaluation_eps has no effect.")
    return merged


def _folder(agent: Layer, task: Layer, swept: dict[str, object]) -> str:
    folder = f"{agent['algo']}/{EnvironmentName(task['env'])}"
    names = [slug(agent["name"]), *([slug(task["name"])] if task["name"] != task["env"] else [])]
    if swept:  # the checksum tells apart values that a short file name cannot
        names.append(f"{slug(label(swept))}-{hashlib.sha256(label(swept).encode()).hexdigest()[:8]}")
    return folder if len(names) == 1 and agent["name"] == agent["algo"] else f"variants/{'@'.join(names)}/{folder}"


def _block(algo: str, env: str, merged: Layer) -> Values:
    """The settings that the Zoo would train with. Stock algorithms get our manager's mended lookup too."""
    if (conf := merged["conf"]) and conf.suffix.lower() not in (".yml", ".yaml"):
        raise InputError(f"conf must be a .yml or .yaml file, not {conf}.")
    changes = {key: merged[key] for key in ("hyperparams", "env_kwargs")}
    block = Manager(Namespace(), algo, env, "", config=conf and str(conf), **changes).block(merged["env_wrapper"])
    if "n_timesteps" not in block:
        raise InputError("Set n_timesteps.")
    return copy.deepcopy(block)


def slug(name: str) -> str:
    """A file name that every system accepts."""
    text = re.sub(r"[^\w.+=-]+", "_", name)[:60].strip("._") or "_"
    return f"_{text}" if re.match(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\.|$)", text) else text


def _evaluation(given: Values, env: str, n_timesteps: int) -> Values:
    for key in given:
        require_known("key of evaluation", key, _EVALUATION)
    given = ({"epsilon": _ATARI_EPSILON} if ExperimentManager.is_atari(env) else {}) | given
    evaluation = {key: read(key, given.get(key, default), kind) for key, (kind, default) in _EVALUATION.items()}
    return evaluation | {"points": min(evaluation["points"], n_timesteps)}


def _require_equal_budgets(cells: list[Cell]) -> None:
    if len({cell.n_timesteps for cell in cells}) > 1:
        budgets = ", ".join(f"{cell.agent} {cell.n_timesteps:,}" for cell in cells)
        raise InputError(f"On {cells[0].task} the agents' own budgets differ ({budgets}). Set n_timesteps.")
