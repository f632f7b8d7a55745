"""The key `sweep` of a study file: settings with several values, of which every combination is run."""

import itertools
import math

from sb3_double.validation import InputError, Values
from sb3_double.zoo.blocks import decides, listed, replaces

MAX_COMBINATIONS = 1000

Sweep = dict[str, list[object]]


def read_sweep(content: object, prefix: str = "") -> Sweep:
    """A list holds the values to try, and a mapping leads further in, as a dot does."""
    if not isinstance(content, dict | None):
        raise InputError(f"sweep must consist of `setting: [values]` lines, not {content!r:.60}.")
    sweep: Sweep = {}
    for key, values in (content or {}).items():
        name = f"{prefix}{key}".removeprefix("hyperparams.")
        if not (name.isprintable() and all(name.split("."))):
            raise InputError(f"{name!r} in sweep is no name of a setting.")
        if values in (None, [], {}):
            raise InputError(f"The sweep of {name} has no values. To try null, write [null].")
        found = read_sweep(values, f"{name}.") if isinstance(values, dict) else {name: listed(values)}
        for twice in found.keys() & sweep.keys():
            raise InputError(f"{twice} is in sweep twice.")
        sweep |= found
    return sweep


def joined(layers: list[Values]) -> Sweep:
    """A later layer overrides an earlier one's sweep of a setting, with values of its own or with a fixed one."""
    sweep: Sweep = {}
    for layer in layers:
        others = {key: layer[key] for key in ("n_timesteps", "env_kwargs", "evaluation") if layer.get(key)}
        fixed = layer["hyperparams"] | others
        swept = [{name: value} for name, values in layer["sweep"].items() for value in values]
        lost = [name for name in sweep if decides(fixed, name) or any(replaces(each, name) for each in swept)]
        sweep = {name: values for name, values in sweep.items() if name not in lost} | layer["sweep"]
    return sweep


def count_combinations(sweep: Sweep) -> int:
    if (count := math.prod(map(len, sweep.values()))) > MAX_COMBINATIONS:
        size = f"{count:,}" if count < 10**15 else "too many"
        raise InputError(f"The sweep has {size} combinations for one agent, and the limit is {MAX_COMBINATIONS:,}.")
    return count


def combinations(sweep: Sweep) -> list[dict[str, object]]:
    return [dict(zip(sweep, values, strict=True)) for values in itertools.product(*sweep.values())]
