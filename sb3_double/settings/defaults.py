"""The values of unset arguments. They follow the kind of observation and the run, never the environment's name."""

import math
from typing import Any

from gymnasium import spaces

from sb3_double.learning.actions import count_actions, dials
from sb3_double.networks.extractors import is_grid, is_picture
from sb3_double.networks.q_network import USUAL_WIDTH
from sb3_double.options import OPTIONS, read_options
from sb3_double.settings.resolved import Settings, Values

DEFAULT_TIMESTEPS = 100_000

_RATE_ON_GRIDS, _RATE_ON_PICTURES = 1e-3, 5e-4
_LONG_RUN_ON_GRIDS = 160_000
"""Longer runs get a lower rate. At the full one, they stall until it has nearly decayed."""
_STEPS_PER_UPDATE = 4
_MOST_JOINT_ACTIONS_BY_DEFAULT, _MOST_JOINT_ACTIONS = 64, 100_000
_LARGEST_BUFFER, _LARGEST_BUFFER_BYTES = 1_000_000, 8e9


def _parts(space: spaces.Space | None) -> list[Any]:
    return list(space.values()) if isinstance(space, spaces.Dict) else [] if space is None else [space]


def has_pictures(space: spaces.Space | None) -> bool:
    return any(map(is_picture, _parts(space)))


def has_only_grids(space: spaces.Space | None) -> bool:
    return any(map(is_grid, _parts(space))) and not has_pictures(space)


def defaults_for(space: spaces.Space | None, preset: Values, given: Values) -> Values:
    values = {name: option.default for name, option in OPTIONS.items()}
    if any(map(is_grid, _parts(space))):
        values["batch_size"] = 32
    elif all(isinstance(part, spaces.Box) for part in _parts(space)) and not (preset | given).get("n_atoms"):
        values["layer_norm"] = "inner"  # normalising the last layer too made the control of smooth systems unsteady
    return read_options(values | preset)


def defaults_for_actions(settings: Settings, space: spaces.Space) -> Values:
    n_actions, n_dials = count_actions(space), len(dials(space)[0])
    if settings.branching and n_dials == 1:
        raise ValueError(f"branching=True needs actions with several dimensions, not {space}.")
    if settings.branching is False and n_dials > 1 and n_actions > _MOST_JOINT_ACTIONS:
        raise ValueError(
            f"branching=False would need an output for each of over {_MOST_JOINT_ACTIONS:,} joint actions."
        )
    is_large = n_dials > 1 and n_actions > _MOST_JOINT_ACTIONS_BY_DEFAULT
    return {"branching": is_large} if settings.branching is None and n_dials > 1 else {}


def defaults_for_run(
    settings: Settings, space: spaces.Space, n_envs: int, steps: int, earlier: int = 0, has_log: bool = False
) -> Values:
    """For a run of `steps` more, after the agent has trained for `earlier` steps."""
    given, values, warm_up = settings.given, {}, steps // 30
    if settings.exploration_steps:  # then nothing may depend on how the run is divided into calls of `learn`
        steps, earlier = max(DEFAULT_TIMESTEPS, 5 * settings.exploration_steps), 0
        warm_up = settings.exploration_steps // 6
    if "learning_rate" not in given:
        rate = OPTIONS["learning_rate"].default * USUAL_WIDTH / max(settings.width or 0, USUAL_WIDTH)
        if has_only_grids(space):
            rate = _RATE_ON_GRIDS * math.sqrt(_LONG_RUN_ON_GRIDS / max(steps, _LONG_RUN_ON_GRIDS))
        rate = _RATE_ON_PICTURES if has_pictures(space) else rate
        values["learning_rate"] = rate * (2 if settings.n_atoms else 1)  # logits have further to go than values
        values["learning_rate_steps"] = max(steps, 500)  # or calls of a few steps would all be at the lowest rate
    if "train_freq" not in given:
        # More environments must not mean fewer updates for each step, nor long waits between them.
        frequency = _STEPS_PER_UPDATE // (1 if "gradient_steps" in given else math.gcd(n_envs, _STEPS_PER_UPDATE))
        values |= {"train_freq": frequency, "gradient_steps": frequency * n_envs // _STEPS_PER_UPDATE}
    total = earlier + steps
    step_bytes = sum(math.prod(part.shape) * part.dtype.itemsize for part in _parts(space))
    # Growing copies the buffer, so a run in many pieces doubles it.
    kept = max(total if has_log else round(total * settings.buffer_fraction), 10_000)  # a log would be the first to go
    wanted = 10_000 * 2 ** math.ceil(math.log2(kept / 10_000)) if earlier else kept
    capacity = min(wanted, _LARGEST_BUFFER, _LARGEST_BUFFER_BYTES // max(step_bytes, 1))
    return values | {
        "learning_starts": min(warm_up, 20_000),
        "buffer_size": max(capacity, 4 * settings.n_steps * n_envs),
        "target_update_interval": max(round(0.8 * total**0.5), 1),
    }
