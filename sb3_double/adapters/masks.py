"""Reads action masks from an environment's method `action_masks()`, from its observation, or from its `info`."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, unwrap_vec_normalize

from sb3_double.adapters.workers import map_envs
from sb3_double.learning.actions import ActionLayout, dials
from sb3_double.replay.buffer import MASKS_KEY, NEXT_MASKS_KEY

KEY = "action_mask"
_NO_MASK = (
    "action_masking=True needs an environment with an action_masks() method, or with an 'action_mask' in each Dict "
    "observation or each info."
)


def has_mask_key(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Dict) and KEY in space.spaces


def mask_in(obs: Any, width: int) -> Any:
    """From a batch of Dict observations. In a stack of frames, the newest mask comes last."""
    return obs[KEY].reshape(obs[KEY].shape[0], -1)[:, -width:]


def as_mask(given: Any) -> np.ndarray:
    """Gymnasium gives a tuple with a mask for each dial, and sb3-contrib lays them end to end."""
    is_by_dial = isinstance(given, tuple | list) and len(given) and np.ndim(given[0])
    return np.array(np.concatenate(given) if is_by_dial else given, bool).ravel()


class _MaskKeeper:
    """Stands in for an environment's `step`, `reset` and `action_masks`, also inside a worker process.

    A target bootstraps from the last state before a time limit, and a vector environment has reset by the time that the
    agent could ask for that state's mask. So each step's `info` gets the mask that follows it.
    """

    def __init__(self, env: Any) -> None:
        self.env, self.own = env, {name: vars(env).get(name) for name in ("step", "reset")}
        self.method = env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
        self.width, self.latest = int(dials(env.action_space)[0].sum()), None
        env.step, env.reset, env.action_masks = self.step, self.reset, self.action_masks

    def _call(self, name: str, *args: Any, **kwargs: Any) -> Any:
        own = self.own[name]
        result = own(*args, **kwargs) if own else getattr(type(self.env), name)(self.env, *args, **kwargs)
        obs, info = result[0], result[-1]
        self.latest = obs[KEY] if isinstance(obs, dict) and KEY in obs else info.get(KEY)
        return result

    def reset(self, **kwargs: Any) -> Any:
        return self._call("reset", **kwargs)

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self._call("step", action)
        masks = np.ones(self.width, bool) if terminated else self.action_masks()
        return obs, reward, terminated, truncated, {**info, NEXT_MASKS_KEY: masks}

    def action_masks(self) -> np.ndarray | None:
        """None if there is no mask, since an error would end a worker process."""
        given = self.method() if self.method else self.latest
        return None if given is None else as_mask(given)


def _keep_masks(env: gym.Env) -> None:
    keeper = env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
    if getattr(getattr(keeper, "__self__", None), "env", None) is not env:
        _MaskKeeper(env)


class RecordActionMasks(gym.Wrapper):
    """Offers `action_masks()` whichever way the environment gives its masks, and puts them into each step's `info`.

    Agents see to this themselves in a `DummyVecEnv` or a `SubprocVecEnv`. Any other VecEnv needs this wrapper.
    """

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        _MaskKeeper(self)


def prepare_for_masks(env: VecEnv) -> None:
    if isinstance(base := env.unwrapped, DummyVecEnv | SubprocVecEnv):
        map_envs(_keep_masks, base)
    elif not has_mask_key(env.observation_space) and not all(env.env_is_wrapped(RecordActionMasks)):
        raise ValueError(
            f"With action_masking=True, wrap each environment of a {type(base).__name__} in "
            "sb3_double.RecordActionMasks. Otherwise the mask of the last state before a time limit is lost."
        )
    normalizer = unwrap_vec_normalize(env)
    if normalizer and normalizer.norm_obs and KEY in (normalizer.norm_obs_keys or ()):
        raise ValueError(f"VecNormalize would blur the observation's {KEY!r}. Leave it out of norm_obs_keys.")


def current_masks(env: VecEnv, obs: Any) -> np.ndarray:
    """Of the states that a prepared environment is in, of which `obs` are the observations."""
    if has_mask_key(env.observation_space) and not isinstance(env.unwrapped, DummyVecEnv | SubprocVecEnv):
        return mask_in(obs, int(dials(env.action_space)[0].sum()))
    masks = env.env_method("action_masks")
    if any(mask is None for mask in masks):
        raise ValueError(f"{_NO_MASK} It must also be reset after the agent gets it.")
    return np.array(masks)


def with_masks(
    infos: list[dict[str, Any]], masks: np.ndarray, next_obs: Any, dones: np.ndarray, layout: ActionLayout
) -> list[dict[str, Any]]:
    """A step's infos as the buffer wants them: with the masks before and after it."""
    if NEXT_MASKS_KEY in infos[0]:
        after = [info[NEXT_MASKS_KEY] for info in infos]
    else:
        has_ended = dones & ~np.array([info.get("TimeLimit.truncated", False) for info in infos])
        after = list(np.logical_or(mask_in(next_obs, layout.mask_width), has_ended[:, None]))
    if any(mask is None for mask in after):
        raise ValueError(_NO_MASK)
    rows = zip(infos, masks, layout.checked_masks(after, len(infos)), strict=True)
    return [info | {MASKS_KEY: before, NEXT_MASKS_KEY: later} for info, before, later in rows]
