"""Reads each argument on its own: as YAML users type it, or with an error that names it."""

import difflib
import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.type_aliases import TrainFreq

from sb3_double.learning.targets import RULES
from sb3_double.settings.defaults import COMMON, SMALL_TASK

Reader = Callable[[str, Any], Any]

NAMES = (*COMMON, *(name for name in SMALL_TASK if name not in COMMON))
OPTIMIZERS = {
    name.lower(): kind
    for name, kind in vars(th.optim).items()
    # These three need a closure, sparse gradients or matrices only, or are abstract.
    if isinstance(kind, type) and name not in ("Optimizer", "LBFGS", "SparseAdam", "Muon")
}


def _refuse(name: str, wanted: str, value: Any) -> ValueError:
    return ValueError(f"{name} must be {wanted}, not {value!r}.")


def _to_float(value: Any) -> float:
    """YAML reads `1e5` as text. NaN stands for anything that is no number."""
    try:
        return float(value) if isinstance(value, str | numbers.Real) and not isinstance(value, bool) else math.nan
    except ValueError:
        return math.nan


def whole(low: int, high: float = math.inf) -> Reader:
    def read(name: str, value: Any) -> int:
        number = _to_float(value)
        if not (low <= number <= high and number.is_integer()):
            raise _refuse(name, f"a whole number from {low} " + (f"to {high}" if high < math.inf else "up"), value)
        return int(number)

    return read


def _real(wanted: str, is_valid: Callable[[float], bool]) -> Reader:
    def read(name: str, value: Any) -> float:
        if not is_valid(number := _to_float(value)):
            raise _refuse(name, wanted, value)
        return number

    return read


def _choice(*allowed: str | None) -> Reader:
    def read(name: str, value: Any) -> Any:
        if value not in allowed:
            raise _refuse(name, "one of " + ", ".join(map(repr, allowed)), value)
        return value

    return read


def _flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise _refuse(name, "True or False", value)
    return bool(value)


def _switch(*kinds: str) -> Reader:
    """Off, or one of several kinds, of which True means the first."""

    def read(name: str, value: Any) -> str | bool:
        if value not in (None, False, True, *kinds):
            raise _refuse(name, "False, True, " + " or ".join(map(repr, kinds)), value)
        return value if value in kinds else kinds[0] if value else False

    return read


def _optional(read: Reader) -> Reader:
    return lambda name, value: None if value is None or value is False else read(name, value)


def _mapping(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise _refuse(name, "a dict", value)
    return dict(value or {})


def _learning_rate(name: str, value: Any) -> Any:
    return value if callable(value) else _real("a schedule or a number >= 0", lambda x: 0 <= x < math.inf)(name, value)


def _train_freq(name: str, value: Any) -> int | tuple[int, str]:
    if isinstance(value, TrainFreq):
        value = value.frequency, value.unit.value
    if not isinstance(value, tuple | list) or len(value) != 2:
        return whole(1)(name, value)
    return whole(1)(name, value[0]), _choice("step", "episode")("The unit of the `train_freq`", value[1])


def _target_rule(name: str, value: Any) -> Any:
    if value in RULES.values():
        return value.__name__
    if callable(value) or (isinstance(value, str) and (value in RULES or "." in value)):
        return value
    raise _refuse(name, f"one of {', '.join(map(repr, RULES))}, a function, or a function's dotted name", value)


def _shared_layers(name: str, value: Any) -> int | str:
    if value in ("extractor", "all"):
        return value
    if type(value) is bool or not isinstance(value, int | np.integer) or value < 0:
        raise _refuse(name, "a number of hidden layers, 'extractor' or 'all'", value)
    return int(value)


def _optimizer(name: str, value: Any) -> Any:
    return value if callable(value) else _choice(*OPTIMIZERS)(name, value.lower() if isinstance(value, str) else value)


def _optimizer_kwargs(name: str, value: Any) -> dict[str, Any]:
    numbers_in_text = {
        key: number
        for key, text in _mapping(name, value).items()
        if isinstance(text, str) and not math.isnan(number := _to_float(text))
    }
    return value | numbers_in_text


def _buffer_class(name: str, value: Any) -> type:
    if not isinstance(value, type):
        raise _refuse(name, "a class", value)
    return value


_fraction = _real("a number from 0 to 1", lambda x: 0 <= x <= 1)
_finite = _real("a finite number", math.isfinite)
_network = _choice("online", "target")

_READERS: dict[str, Reader] = {
    **dict.fromkeys(
        ("buffer_size", "batch_size", "n_steps", "target_update_interval", "stats_window_size", "n_estimators"),
        whole(1),
    ),
    **dict.fromkeys(
        ("tau", "gamma", "exploration_fraction", "exploration_initial_eps", "exploration_final_eps"), _fraction
    ),
    **dict.fromkeys(("evaluation_eps", "priority_alpha", "priority_beta"), _optional(_fraction)),
    **dict.fromkeys(("exploration_steps", "priority_beta_steps", "n_quantiles"), _optional(whole(1))),
    **dict.fromkeys(
        ("optimize_memory_usage", "identical_init", "shared_batch", "shared_bias", "noisy", "action_masking"), _flag
    ),
    "learning_rate": _learning_rate,
    "learning_starts": whole(0),
    "train_freq": _train_freq,
    "gradient_steps": whole(-1),
    "replay_buffer_class": _optional(_buffer_class),
    "replay_buffer_kwargs": _mapping,
    "max_grad_norm": _real("a number above 0", lambda x: x > 0),
    "policy_kwargs": _mapping,
    "seed": _optional(whole(0, 2**32 - 1)),
    "selector": _network,
    "evaluator": _network,
    "target_rule": _target_rule,
    "shared_layers": _shared_layers,
    "partition": _optional(_choice("transition", "episode")),
    "loss": _optional(_choice("mse", "huber")),
    "optimizer": _optional(_optimizer),
    "optimizer_kwargs": _optional(_optimizer_kwargs),
    "dueling": _switch("mean", "max"),
    "prioritized": _switch("proportional", "rank"),
    "n_atoms": _optional(whole(2)),
    "v_min": _optional(_finite),
    "v_max": _optional(_finite),
    "noisy_sigma": _optional(_real("a finite number above 0", lambda x: 0 < x < math.inf)),
    "compile": _flag,
    "eager": _flag,
    "precision": _choice("float32", "bfloat16"),
    "compress_frames": _flag,
}


def read_values(arguments: dict[str, Any]) -> dict[str, Any]:
    for name in arguments:
        if name not in NAMES:
            nearest = difflib.get_close_matches(name, NAMES, 1)
            raise TypeError(f"Unknown argument {name!r}." + (f" Did you mean {nearest[0]!r}?" if nearest else ""))
    return {name: _READERS[name](name, value) if name in _READERS else value for name, value in arguments.items()}
