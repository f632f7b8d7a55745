"""Reads study folders and plain Zoo log folders into one list of results. Nothing in them is executed."""

import functools
import zipfile
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from sb3_double.overestimation.callback import FILE_NAME as OVERESTIMATION_FILE
from sb3_double.presets import AGENTS
from sb3_double.study.plan.folder import MANIFEST, read_cells
from sb3_double.study.plan.runs import RECORD, Run
from sb3_double.study.plan.values import suffixes
from sb3_double.study.report.differences import in_effect
from sb3_double.study.report.variants import name_variants
from sb3_double.validation import InputError, Values, one_line
from sb3_double.zoo.agents import is_dotted

_ZOO_CHOICES = ("conf_file", "n_timesteps", "env_kwargs", "eval_env_kwargs")

SCORE, BIAS, SECONDS = "score", "overestimation", "seconds"

Curve = dict[int, float]


@dataclass
class Result:
    """One run. Only those in the state "finished" enter the statistics.

    :param curves: each number that was recorded at the evaluation points, by its name
    :param flags: for each point at which `info` was recorded, which of its values were flags
    :param metric: the curve that the report takes for the score
    :param in_effect: the settings with the defaults filled in
    :param settings: equal for runs that may be pooled
    :param choices: what the user asked for, which tells the same variant of an agent on another task
    :param is_stale: whether training went on after the last evaluation
    :param n_shared_seeds: how many environments were seeded by counting up from the run's seed
    """

    agent: str
    task: str
    env: str
    seed: str
    folder: Path
    state: str = "unreadable"
    remark: str = ""
    timesteps: int = 0
    seconds: float = np.nan
    curves: dict[str, Curve] = field(default_factory=dict)
    flags: dict[int, list[str]] = field(default_factory=dict)
    metric: str = SCORE
    swept: dict[str, object] = field(default_factory=dict)
    in_effect: dict[str, object] = field(default_factory=dict)
    settings: Any = None
    choices: dict[str, object] = field(default_factory=dict)
    edition: int = 1
    """Of our agents' defaults."""
    is_stale: bool = False
    n_shared_seeds: int = 1
    protocol: str = ""
    versions: list[dict[str, str]] = field(default_factory=list)

    @functools.cached_property
    def agent_entry(self) -> str:
        """The name without the swept values."""
        return self.agent.replace(suffixes(self.swept)[0], "", 1)

    @functools.cached_property
    def task_entry(self) -> str:
        return self.task.removesuffix(suffixes(self.swept)[1])

    @property
    def scores(self) -> Curve:
        return self.curves.get(self.metric, {})

    @property
    def final_score(self) -> float:
        return self.final(self.metric)

    def final(self, name: str) -> float:
        curve = self.curves.get(name)
        return curve[max(curve)] if self.state == "finished" and curve else np.nan


def read_results(folders: list[Path]) -> list[Result]:
    results = []
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder.")
        studies = sorted(path.parent for path in folder.rglob(MANIFEST))
        found = [_from_study(run, root) for root in studies for cell in read_cells(root) for run in cell.runs(root)]
        # By length first, so that run 10 comes after run 9.
        logs = sorted(folder.rglob("args.yml"), key=lambda path: (len(str(path)), path))
        found += [_from_zoo(path) for path in logs if not (path.parents[1] / RECORD).exists()]
        if not found:
            raise InputError(f"{folder} holds neither a study nor RL Zoo runs.")
        results += found
    name_variants(results)
    _mark_repeats(results)
    _fill_in_flags(results)
    return results


def _from_study(run: Run, root: Path) -> Result:
    cell = run.cell
    result = Result(cell.agent, cell.task, cell.env, str(run.seed), run.folder, settings=cell.identity)
    result.swept = cell.swept
    result.choices = (
        {"study": str(root)} if cell.given is None else {name: cell.settings.get(name) for name in cell.given}
    )
    _note_edition(result, cell.algo, cell.edition, cell.settings)
    try:
        record = run.read()
    except InputError as error:
        result.remark = str(error)
        return result
    result.state, result.timesteps, result.seconds = record.state, record.timesteps, record.seconds
    resumed = f"Resumed at step {', '.join(map(str, record.resumed_at))}." if record.resumed_at else ""
    result.remark, result.versions = record.error or resumed, record.versions
    points = [
        {"timesteps": item["timesteps"], SCORE: float(np.mean(item["scores"])), BIAS: item.get("bias")}
        | item.get("info", {})
        for item in record.evaluations
    ]
    for point in (*points, *record.training):
        for name, value in point.items():
            if name != "timesteps" and value is not None:
                result.curves.setdefault(name, {})[point["timesteps"]] = value
    result.flags = {item["timesteps"]: item["flags"] for item in record.evaluations if "flags" in item}
    result.in_effect = in_effect(cell.algo, record.arguments, cell.settings, {"evaluation": cell.evaluation})
    if record.state == "finished":
        last = record.evaluations[-1]
        acting = "by its policy, with no ε" if last["epsilon"] is None else f"at ε = {last['epsilon']:g}"
        result.protocol = f"the final model over {len(last['scores'])} episodes, {acting}"
    return result


def _from_zoo(args_file: Path) -> Result:
    folder, env_name = args_file.parents[1], args_file.parent.name
    result = Result(folder.parent.name, env_name, env_name, "", folder)
    try:
        args, config = _read_zoo_yaml(args_file), _read_zoo_yaml(args_file.with_name("config.yml"))
        result.agent, result.task, result.env, result.seed = args["algo"], args["env"], args["env"], args["seed"]
        if args.get("optimize_hyperparameters") == "true":
            result.state, result.remark = "search", "A search leaves no model."
            return result
        budget = int(args["n_timesteps"]) if int(args["n_timesteps"]) > 0 else int(float(config["n_timesteps"]))
        env_kwargs = _mapping(args.get("env_kwargs")) or _mapping(config.get("env_kwargs"))
        result.settings = config | _mapping(args.get("arguments")) | {"n_timesteps": budget, "env_kwargs": env_kwargs}
        result.settings |= {
            "eval_env_kwargs": _mapping(args.get("eval_env_kwargs")),
            "history": args.get("history", args.get("trained_agent")),
            "edition": args.get("edition", "1"),
        }
        result.choices = _mapping(args.get("hyperparams")) | {f"--{name}": args.get(name) for name in _ZOO_CHOICES}
        result.choices["--continued"] = bool(result.settings["history"])
        _note_edition(result, args["algo"], int(args.get("edition", 1)), config)
        result.in_effect = in_effect(args["algo"], _mapping(args.get("arguments")), config, {"n_timesteps": budget})
        budget = int(args.get("total_timesteps", budget))
        if (folder / "evaluations.npz").exists():
            with np.load(folder / "evaluations.npz") as saved:
                steps = saved["timesteps"].clip(max=budget).tolist()  # the last rollout may overshoot
                for name, key in (SCORE, "results"), ("info/is_success", "successes"):
                    if key in saved:
                        result.curves[name] = dict(zip(steps, saved[key].mean(1).tolist(), strict=name == SCORE))
        if (folder / OVERESTIMATION_FILE).exists():
            biases = pd.read_csv(folder / OVERESTIMATION_FILE, index_col="timesteps")["bias"]
            result.curves[BIAS] = biases.dropna().to_dict()
    except (OSError, ValueError, LookupError, TypeError, EOFError, yaml.YAMLError, zipfile.BadZipFile) as error:
        result.remark = one_line(error)
        return result
    result.timesteps = max(result.scores, default=0)
    # The Zoo also saves a model after Ctrl-C, so the model alone does not show that the run has ended.
    is_cut_off = bool(result.scores) and result.timesteps + int(args.get("eval_freq", 0)) <= budget
    if is_cut_off or not (folder / f"{env_name}.zip").exists():
        result.state = "unfinished"
    elif not result.scores or not np.isfinite(list(result.scores.values())).all():
        result.state, result.remark = "unevaluated", "It has no evaluation. Train with a lower --eval-freq."
        result.curves = {}
    else:
        result.state = "finished"
        result.is_stale = result.timesteps < budget
        result.remark = f"The score is of step {result.timesteps:,} of {budget:,}." if result.is_stale else ""
        result.protocol = f"the Zoo's last evaluation, over {args.get('eval_episodes')} episodes"
    return result


def _mapping(value: object) -> Values:
    return value if isinstance(value, dict) else {}


def _note_edition(result: Result, algo: str, edition: int, settings: Values) -> None:
    result.edition = edition if algo in AGENTS or is_dotted(algo) else 1
    result.n_shared_seeds = int(float(settings.get("n_envs", 1))) if edition == 1 else 1


class _TextLoader(yaml.BaseLoader):
    """The Zoo dumps an `OrderedDict` with Python tags. This loader runs none, and gives every value as text."""


_TextLoader.add_multi_constructor("tag:yaml.org,2002:python/name:", lambda loader, name, node: name)


def _read_zoo_yaml(path: Path) -> Values:
    content = yaml.load(path.read_bytes(), _TextLoader)
    return content if isinstance(content, dict) else dict(content[0])


def _fill_in_flags(results: list[Result]) -> None:
    """If a task reports only its successes, a run that never had one must count as 0, and not drop out."""
    flags: dict[str, set[str]] = defaultdict(set)
    for run in results:
        flags[run.task].update(*run.flags.values())
    for run in results:
        for name in (f"{kind}/{flag}" for flag in sorted(flags[run.task]) for kind in ("info", "info_sum")):
            run.curves[name] = dict.fromkeys(run.flags, 0.0) | run.curves.get(name, {})


def _mark_repeats(results: list[Result]) -> None:
    """A seed that ran twice is one sample."""
    first: dict[tuple[str, str, str], Result] = {}
    for result in [result for result in results if result.state == "finished"]:
        if (earlier := first.setdefault((result.agent, result.task, result.seed), result)) is not result:
            result.state, result.remark = "repeat", f"The same settings and seed as {earlier.folder.name}."
