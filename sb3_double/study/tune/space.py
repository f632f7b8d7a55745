"""The Zoo's search space for an algorithm, with the user's changes."""

import json
from dataclasses import dataclass, replace
from typing import Any

import optuna
from rl_zoo3.hyperparams_opt import HYPERPARAMS_SAMPLER

from sb3_double.options import is_real_option
from sb3_double.study.plan.runs import Cell
from sb3_double.study.run.preflight import setting_names
from sb3_double.validation import InputError, Values, require_known
from sb3_double.zoo.agents import own_keywords, own_preset
from sb3_double.zoo.blocks import overridden
from sb3_double.zoo.yaml_input import parse_yaml

LR_SCHEDULE = "lr_schedule"
_LOG_SCALE_RATIO = 10


def read_range(name: str, text: str) -> Values:
    """`LOW..HIGH` or `[A, B, C]`"""
    if text.lstrip().startswith("["):
        if choices := parse_yaml(text, f"--search {name}", name):
            return {"choices": choices}
    elif len(ends := [parse_yaml(end, f"--search {name}", name) for end in text.split("..")]) == 2:
        low, high = ends
        if {type(low), type(high)} <= {int, float} and low < high:
            return {"low": low, "high": high}
    raise InputError(f"--search {name} needs LOW..HIGH, with LOW below HIGH, or [A, B, C], not {text!r}.")


@dataclass(frozen=True)
class SearchSpace:
    """:param base: has what the search leaves alone"""

    base: Cell
    fixed: dict[str, object]
    ranges: dict[str, Values]

    def check_names(self) -> None:
        require_known("agent with a search space", self.base.algo, HYPERPARAMS_SAMPLER)
        asked = _Asking(scratch_trial(), {}, {})
        self._sample(asked)
        for name in (*self.fixed, *self.ranges):
            require_known(
                "parameter", name.partition(".")[0], {*asked.params, LR_SCHEDULE, *setting_names(self.base.algo)}
            )
        for name in self.fixed.keys() & self.ranges.keys():
            raise InputError(f"{name} is given to both --set and --search.")
        for name in self.ranges.keys() & {"n_timesteps"}:
            raise InputError(f"{name} cannot be searched: trials compare only at equal steps.")

    def cell(self, trial: optuna.Trial) -> Cell:
        given = self.fixed.keys() | self.ranges.keys()
        has_steps = "exploration_steps" in given
        fixed = self.fixed | ({"exploration_fraction": None} if has_steps else {})
        asking, defaults = _Asking(trial, fixed, self.ranges), own_keywords(self.base.algo)
        sampled = self._sample(asking)
        for name in sorted(given - asking.params.keys()):
            sampled[name] = asking.given(name, is_real=isinstance(defaults.get(name), float))
        settings = self.base.settings | {name: _plain(value) for name, value in sampled.items() if "." not in name}
        nested = {name: value for name, value in sampled.items() if "." in name}
        settings = overridden(settings, nested, own_preset(self.base.algo))
        if "exploration_fraction" in sampled:
            settings.pop("exploration_fraction" if has_steps else "exploration_steps", None)
        was_linear = str(self.base.settings.get("learning_rate")).startswith("lin_")
        schedule = settings.pop(LR_SCHEDULE, "linear" if was_linear else "constant")
        require_known(LR_SCHEDULE, schedule, ("constant", "linear"))
        if schedule == "linear" and isinstance(rate := settings.get("learning_rate"), int | float):
            settings["learning_rate"] = f"lin_{rate}"
        return replace(self.base, agent=f"trial {trial.number}", settings=settings)

    def _sample(self, asking: "_Asking") -> Values:
        settings = self.base.settings
        her = {
            "using_her_replay_buffer": "HerReplayBuffer" in str(settings.get("replay_buffer_class")),
            "her_kwargs": {},
        }
        trial: Any = asking
        return HYPERPARAMS_SAMPLER[self.base.algo](trial, 1, settings.get("n_envs", 1), her)


def scratch_trial() -> optuna.Trial:
    return optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0)).ask()


class _Asking:
    """Stands in for the trial, and answers a sampler with the user's value or range where there is one."""

    def __init__(self, trial: optuna.Trial, fixed: dict[str, object], ranges: dict[str, Values]) -> None:
        self._trial, self._fixed, self._ranges = trial, fixed, ranges
        self.params: dict[str, object] = {}

    def __getattr__(self, method: str) -> object:
        if not method.startswith("suggest_"):
            return getattr(self._trial, method)

        def suggest(name: str, *args: object, **kwargs: object) -> object:
            if name in self._fixed or name in self._ranges:
                self.params[name] = self.given(name, is_real=method == "suggest_float")
            else:
                self.params[name] = getattr(self._trial, method)(name, *args, **kwargs)
            return self.params[name]

        return suggest

    def given(self, name: str, is_real: bool = False) -> object:
        if name in self._fixed:
            return self._fixed[name]
        if choices := self._ranges[name].get("choices"):
            # Optuna stores scalars only.
            labels = [json.dumps(choice) if isinstance(choice, list | dict) else choice for choice in choices]
            return choices[labels.index(self._trial.suggest_categorical(name, labels))]
        low, high = self._ranges[name]["low"], self._ranges[name]["high"]
        is_real = is_real or is_real_option(name) or ("." in name and (low, high) == (0, 1))
        is_whole = isinstance(low + high, int) and not is_real
        suggest = self._trial.suggest_int if is_whole else self._trial.suggest_float
        return suggest(name, low, high, log=low > 0 and high >= _LOG_SCALE_RATIO * low)


def _plain(value: object) -> object:
    """The stock samplers put torch's classes into `policy_kwargs`, which YAML can hold only as the Zoo's code."""
    if not (isinstance(value, dict) and any(isinstance(item, type) for item in value.values())):
        return value
    items = (
        f"{key}=nn.{item.__name__}" if isinstance(item, type) else f"{key}={item!r}" for key, item in value.items()
    )
    return f"dict({', '.join(items)})"
