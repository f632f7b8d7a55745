"""One step of the environments: checked, and then stored as it really happened."""

import math

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_double.adapters.normalization import Statistics, get_statistics, raw_observation, set_statistics
from sb3_double.learning.trees import Info, Rows
from sb3_double.networks.rows import require_known_classes

Step = tuple[Rows, np.ndarray, np.ndarray, list[Info]]


def checked_reset(env: VecEnv, normalizer: VecNormalize | None, step: int) -> Rows:
    statistics, obs = get_statistics(normalizer) if normalizer else None, env.reset()
    _check((obs, np.zeros(0), np.zeros(0, bool), []), env, normalizer, statistics, step)
    return obs


def checked_step(env: VecEnv, actions: np.ndarray | None, normalizer: VecNormalize | None, step: int) -> Step:
    """:param actions: None if the environments have them already"""
    statistics = get_statistics(normalizer) if normalizer else None
    result = env.step_wait() if actions is None else env.step(actions)
    _check(result, env, normalizer, statistics, step)
    return result


def _check(
    result: Step, env: VecEnv, normalizer: VecNormalize | None, statistics: Statistics | None, step: int
) -> None:
    """Refuses a step that would spoil the buffer, and puts the normalisation back to its `statistics` before it."""
    new_obs, rewards, dones, infos = result
    try:
        # Normalisation would clip an infinity, and spread a NaN to every environment.
        require_finite("reward", normalizer.get_original_reward() if normalizer and infos else rewards, step)
        require_finite("observation", raw_observation(normalizer, new_obs) if normalizer else new_obs, step)
        if type(env.observation_space) is not spaces.Box:  # far quicker to ask than the check itself
            require_known_classes(new_obs, env.observation_space)
        for index, last_obs in last_observations(dones, infos):
            require_finite("observation", last_obs, step, index)
            require_known_classes(last_obs, env.observation_space)
    except ValueError:
        if normalizer and statistics:
            set_statistics(normalizer, statistics)
        raise


def require_finite(name: str, values: Rows, step: int, env_index: int | None = None) -> None:
    for part in values.values() if isinstance(values, dict) else (values,):
        part = np.asarray(part)
        # A sum is the quickest test, but it can also overflow.
        if part.dtype.kind != "f" or math.isfinite(np.vdot(part, part)) or np.isfinite(part).all():
            continue
        first = tuple(np.argwhere(~np.isfinite(part))[0])
        raise ValueError(
            f"Environment {first[0] if env_index is None else env_index} gave a non-finite {name} "
            f"({part[first]}) at step {step}. Nothing of that step was stored."
        )


def last_observations(dones: np.ndarray, infos: list[Info]) -> list[tuple[int, Rows]]:
    """Of the episodes that have just ended, each with its environment's index."""
    ended = dones.nonzero()[0].tolist()
    return [(i, obs) for i in ended if (obs := infos[i].get("terminal_observation")) is not None]


def true_next_observation(raw_obs: Rows, dones: np.ndarray, infos: list[Info], normalizer: VecNormalize | None) -> Rows:
    """An environment that is done has reset itself, so its row of `raw_obs` belongs to the next episode."""
    if ended := last_observations(dones, infos):
        raw_obs = copied(raw_obs)
    for index, last_obs in ended:
        _set_row(raw_obs, index, normalizer.unnormalize_obs(last_obs) if normalizer else last_obs)
    return raw_obs


def copied(obs: Rows) -> Rows:
    """Environments and wrappers may write their next observation into the same arrays, or the same dict."""
    return {key: np.array(part) for key, part in obs.items()} if isinstance(obs, dict) else np.array(obs)


def _set_row(rows: Rows, index: int, row: Rows) -> None:
    if isinstance(rows, dict):
        for key, part in rows.items():
            _set_row(part, index, row[key])
    else:  # undoing a normalisation leaves 254.9999 where there was 255
        rows[index] = np.rint(row) if rows.dtype.kind != "f" and np.asarray(row).dtype.kind == "f" else row
