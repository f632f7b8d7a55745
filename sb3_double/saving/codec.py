"""Python values to JSON and back, without running code from a file.

What JSON lacks becomes a record `{"$": kind, ...}`. What no record covers is pickled, and is opened only on trust.
"""

import base64
import contextlib
import os
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import cloudpickle
import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.utils import ConstantSchedule, FloatSchedule, LinearSchedule
from stable_baselines3.her import GoalSelectionStrategy

from sb3_double.learning.objective import Sizes
from sb3_double.saving.classes import LIBRARIES, NAMEABLE, find_class, public_module
from sb3_double.schedules import ScaledProgress, StepSchedule
from sb3_double.validation import Values

Value = TypeVar("Value")


@dataclass
class Withheld:
    """Stands for code in a file that was not trusted."""

    record: dict[str, str]
    is_kept: bool = False
    """Whether saving passes the code on. Only code that the user gets to hear of may enter the user's own files."""

    def error(self, setting: str) -> ValueError:
        is_findable = self.record["$"] == "class" and setting != "objective"
        remedy = "Import it before loading" if is_findable else f"Pass {setting} to load again"
        return ValueError(
            f"The file's {setting} needs {self.record['name']!r}, and loading runs no code from a file. "
            f"{remedy}, or load with trusted=True if you trust the file."
        )


def all_withheld(value: object) -> Iterator[Withheld]:
    if isinstance(value, Withheld):
        yield value
    elif isinstance(value, dict | list | tuple | deque | set) or (type(value) is np.ndarray and value.dtype == object):
        for item in value.values() if isinstance(value, dict) else value:
            yield from all_withheld(item)


def keep_withheld(value: Value) -> Value:
    for withheld in all_withheld(value):
        withheld.is_kept = True
    return value


def refuse_withheld(name: str, value: object) -> None:
    for withheld in all_withheld(value):
        raise withheld.error(name)


def _discrete(n: int, start: int, dtype: str) -> spaces.Discrete:
    return spaces.Discrete(n, start=start) if dtype == "int64" else spaces.Discrete(n, start=start, dtype=dtype)


def _generator(state: Values) -> np.random.Generator:
    generator = np.random.Generator(np.random.PCG64())
    generator.bit_generator.state = state
    return generator


def _objects(items: list[object], shape: list[int]) -> np.ndarray:
    return np.fromiter(items, object, len(items)).reshape(shape)


# Kind: the exact type, its fields, and what builds it from them.
_RECORDS: dict[str, tuple[type, Callable[[Any], Values], Callable[..., object]]] = {
    "tuple": (tuple, lambda x: {"items": list(x)}, lambda items: tuple(items)),
    "set": (set, lambda x: {"items": list(x)}, lambda items: set(items)),
    "deque": (deque, lambda x: {"iterable": list(x), "maxlen": x.maxlen}, deque),
    "dict": (dict, lambda x: {"items": [list(item) for item in x.items()]}, lambda items: dict(items)),
    "objects": (np.ndarray, lambda x: {"items": list(x.flat), "shape": list(x.shape)}, _objects),
    "tensor": (th.Tensor, lambda x: {"data": x.numpy(force=True)}, th.as_tensor),
    "Sizes": (Sizes, Sizes._asdict, Sizes),
    "Size": (th.Size, lambda x: {"sides": list(x)}, lambda sides: th.Size(sides)),
    "generator": (np.random.Generator, lambda x: {"state": x.bit_generator.state}, _generator),
    "Box": (spaces.Box, lambda x: {"low": x.low, "high": x.high, "dtype": x.dtype.name}, spaces.Box),
    "Discrete": (spaces.Discrete, lambda x: {"n": x.n, "start": x.start, "dtype": x.dtype.name}, _discrete),
    "MultiDiscrete": (
        spaces.MultiDiscrete,
        lambda x: {"nvec": x.nvec, "start": x.start, "dtype": x.dtype.name},
        spaces.MultiDiscrete,
    ),
    "MultiBinary": (spaces.MultiBinary, lambda x: {"n": x.n}, spaces.MultiBinary),
    "Dict": (spaces.Dict, lambda x: {"spaces": list(x.spaces.items())}, spaces.Dict),
    "Tuple": (spaces.Tuple, lambda x: {"spaces": list(x.spaces)}, spaces.Tuple),
    "ConstantSchedule": (ConstantSchedule, vars, ConstantSchedule),
    "FloatSchedule": (FloatSchedule, vars, FloatSchedule),
    "LinearSchedule": (LinearSchedule, vars, LinearSchedule),
    "StepSchedule": (StepSchedule, lambda x: {"start": x.start, "end": x.end, "steps": x.steps}, StepSchedule),
    "SimpleLinearSchedule": (ScaledProgress, vars, ScaledProgress),
    "GoalSelectionStrategy": (
        GoalSelectionStrategy,
        lambda x: {"name": x.name},
        lambda name: GoalSelectionStrategy[name],
    ),
}
_KINDS = {python_type: kind for kind, (python_type, _, _) in _RECORDS.items()}


def encode(value: Any, write_array: Callable[[np.ndarray], str]) -> Any:
    def each(item: object) -> Any:
        return encode(item, write_array)

    if isinstance(value, np.number | np.bool_):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Withheld):
        record = {key: item for key, item in value.record.items() if key != "pickle" or value.is_kept}
        return record["name"] if record["$"] == "import" else record
    if type(value) is OrderedDict:  # as SB3's observations are
        value = dict(value)
    if type(value) is list:
        return [each(item) for item in value]
    if type(value) is dict and all(isinstance(key, str) and key != "$" for key in value):
        return {key: each(item) for key, item in value.items()}
    if isinstance(value, np.ndarray) and value.dtype != object:
        return {"$": "array", "member": write_array(value)}
    if isinstance(value, type) and issubclass(value, NAMEABLE):
        return class_record(value)
    if (type(value).__module__, type(value).__name__) == ("rl_zoo3.utils", "SimpleLinearSchedule"):
        value = ScaledProgress(value.initial_value)
    is_other_generator = isinstance(value, np.random.Generator) and type(value.bit_generator) is not np.random.PCG64
    if (kind := _KINDS.get(type(value))) and not is_other_generator:
        return {"$": kind} | each(_RECORDS[kind][1](value))
    return {"$": "pickle", "name": getattr(value, "__name__", type(value).__name__), "pickle": _pickle(value)}


def _pickle(value: object) -> str:
    return base64.b64encode(cloudpickle.dumps(value)).decode()


def class_record(kind: type) -> dict[str, str]:
    record = {"$": "class", "module": public_module(kind), "name": kind.__name__}
    if kind.__module__.partition(".")[0] not in LIBRARIES:
        with contextlib.suppress(TypeError, cloudpickle.pickle.PicklingError):  # its name still serves
            record["pickle"] = _pickle(kind)
    return record


def decode(stored: Any, read_array: Callable[[str], np.ndarray], trusted: bool) -> Any:
    if isinstance(stored, list):
        return [decode(item, read_array, trusted) for item in stored]
    if not isinstance(stored, dict):
        return stored
    kind = stored.get("$")
    if kind == "array":
        return read_array(stored["member"])
    if kind == "class" and (found := find_class(stored["module"], stored["name"])):
        return found
    if kind in ("class", "pickle"):
        may_open = trusted and "pickle" in stored
        return cloudpickle.loads(base64.b64decode(stored["pickle"])) if may_open else Withheld(stored)
    fields = {key: decode(item, read_array, trusted) for key, item in stored.items() if key != "$"}
    if kind is None:
        return fields
    if kind == "FloatSchedule" and isinstance(fields["value_schedule"], Withheld):
        return fields["value_schedule"]
    return _RECORDS[kind][2](**fields)
