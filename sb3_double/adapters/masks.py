"""Gets action masks from an environment's method `action_masks()`, from its observation, or from its `info`."""

import contextlib
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecEnvWrapper, unwrap_vec_normalize

from sb3_double.adapters.gymnasium_vector import IDLE_KEY, GymnasiumVecEnv
from sb3_double.adapters.taps import Tap
from sb3_double.adapters.workers import map_envs
from sb3_double.learning.actions import ActionLayout
from sb3_double.learning.masks import KEY, mask_keys, mask_width, masks_in, read_masks
from sb3_double.learning.trees import Info, Rows
from sb3_double.replay.buffer import MASKS_KEY, NEXT_MASKS_KEY
from sb3_double.settings import Settings

_METHOD, _KEEPER, _IN_INFOS = "action_masks", "_sb3_double_masks", "_sb3_double_masks_in_infos"
_NO_MASK = (
    "A model with action_masking needs an environment with an action_masks() method, or with an 'action_mask' in each "
    "Dict observation or each info."
)


class _MaskKeeper:
    """Sees the results of an environment's `step` and `reset`, also inside a worker process.

    A target bootstraps from the last state before a time limit, and a vector environment has reset by the time that the
    agent could ask for that state's mask. So each step's `info` gets the mask that follows it.
    """

    def __init__(self, env: gym.Env) -> None:
        self.env, self.has_method, self.latest = env, _has_method(env), None

    def __call__(self, method: str, result: tuple[Any, ...]) -> tuple[Any, ...]:
        obs, info = result[0], result[-1]
        self.latest = obs[KEY] if isinstance(obs, dict) and KEY in obs else info.get(KEY)
        if method == "reset":
            return result
        is_terminated = result[2]
        mask = np.ones(mask_width(self.env.action_space), bool) if is_terminated else self.mask_or_error()
        return *result[:-1], {**info, NEXT_MASKS_KEY: mask}

    def mask(self) -> np.ndarray:
        given = self.env.get_wrapper_attr(_METHOD) if self.has_method else self.latest
        if given is None:
            raise ValueError(f"{_NO_MASK} It must also be reset after the agent gets it.")
        return read_masks(given() if callable(given) else given, self.env.action_space, 1)[0]

    def mask_or_error(self) -> np.ndarray | ValueError:
        """Raised here, an error would end a worker process."""
        try:
            return self.mask()
        except ValueError as error:
            return error


class RecordActionMasks(gym.Wrapper):
    """Offers `action_masks()` whichever way the environment gives its masks, and puts them into each step's `info`.

    Agents see to this themselves in a `DummyVecEnv` or a `SubprocVecEnv`.
    """

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._keeper = _MaskKeeper(env)

    def reset(self, **kwargs: Any) -> tuple[Any, ...]:
        return self._keeper("reset", self.env.reset(**kwargs))

    def step(self, action: object) -> tuple[Any, ...]:
        return self._keeper("step", self.env.step(action))

    def action_masks(self) -> np.ndarray:
        return self._keeper.mask()


def _has_method(env: gym.Env) -> bool:
    return env.has_wrapper_attr(_METHOD)


def _keep_masks(env: gym.Env) -> None:
    if "masks" not in (tap := Tap.on(env)).filters:
        keeper = tap.filters["masks"] = _MaskKeeper(env)
        tap.offer(_KEEPER, keeper.mask_or_error)


def _gathered(masks: list[np.ndarray | ValueError]) -> np.ndarray:
    for mask in masks:
        if isinstance(mask, ValueError):
            raise mask
    return np.array(masks)


def _batch_method(env: VecEnv) -> Callable[[], object] | None:
    """The outermost `action_masks` that a vector environment has itself."""
    while isinstance(env, VecEnvWrapper) and not hasattr(type(env), _METHOD) and _METHOD not in vars(env):
        env = env.venv
    return getattr(env, _METHOD, None)


def has_mask_method(env: VecEnv) -> bool:
    if _batch_method(env):
        return True
    if isinstance(base := env.unwrapped, DummyVecEnv | SubprocVecEnv):
        return not getattr(base, "closed", False) and any(map_envs(_has_method, base))
    # Simulators that hold no single environments stub `get_attr`: it fails, or it answers to any name.
    with contextlib.suppress(Exception):
        return env.has_attr(_METHOD) and not env.has_attr("no_such_attribute")
    return False


def warn_of_ignored_masks(settings: Settings, env: VecEnv) -> None:
    """A model keeps the setting that it was built with, whichever environment comes later."""
    if settings.action_masking or settings.is_given("action_masking"):
        return
    if mask_keys(env.observation_space) or has_mask_method(env):
        warnings.warn(
            "This environment has masks, but the model was built without them, so it may take illegal actions. Pass "
            "action_masking=True to the constructor or to load, or set action_masking=False to ignore them.",
            stacklevel=4,
        )


def prepare_for_masks(env: VecEnv) -> None:
    keys, base, normalizer = mask_keys(env.observation_space), env.unwrapped, unwrap_vec_normalize(env)
    if normalizer and normalizer.norm_obs and set(keys) & set(normalizer.norm_obs_keys or ()):
        raise ValueError(f"VecNormalize would blur the observation's {KEY!r}. Leave it out of norm_obs_keys.")
    if _batch_method(env) or (keys and not has_mask_method(env)):
        return
    if isinstance(base, DummyVecEnv | SubprocVecEnv):
        map_envs(_keep_masks, base)
        vars(base)[_KEEPER] = True
    elif isinstance(base, GymnasiumVecEnv) and not has_mask_method(env):
        vars(base)[_IN_INFOS] = True
    elif not has_mask_method(env):
        raise ValueError(f"{_NO_MASK} For info, wrap those of a {type(base).__name__} in sb3_double.RecordActionMasks.")


def current_masks(env: VecEnv, obs: Rows) -> np.ndarray:
    """Of the states that a prepared environment is in, of which `obs` are the observations."""
    base: Any = env.unwrapped
    if method := _batch_method(env):
        given = method()
    elif _KEEPER in vars(base):
        return _gathered(env.env_method(_KEEPER))
    elif mask_keys(env.observation_space):
        given = masks_in(obs, env.observation_space, env.action_space)
    elif _IN_INFOS in vars(base):
        given = _masks_in_infos(base)
    else:
        given = env.env_method(_METHOD)
    masks = read_masks(given, env.action_space, env.num_envs)
    if isinstance(base, GymnasiumVecEnv):
        masks[base.has_terminated] = True  # a last state may allow nothing, and the idle step from it takes any action
    return masks


def _masks_in_infos(env: GymnasiumVecEnv) -> list[object]:
    anything = np.ones(mask_width(env.action_space), bool)
    if not all(KEY in info or is_over for info, is_over in zip(env.present_infos, env.has_terminated, strict=True)):
        raise ValueError(_NO_MASK)
    return [info.get(KEY, anything) for info in env.present_infos]


def with_masks(
    env: VecEnv, infos: list[Info], masks: np.ndarray, next_obs: Rows, dones: np.ndarray, layout: ActionLayout
) -> list[Info]:
    """A step's infos as the buffer wants them: with the masks before and after it."""
    if NEXT_MASKS_KEY in infos[0] and not _batch_method(env):
        after = _gathered([info[NEXT_MASKS_KEY] for info in infos])
    else:
        after = current_masks(env, next_obs)
        for index in np.flatnonzero(dones):
            after[index] = _last_mask(env, infos[index], masks[index])
    rows = zip(infos, masks, layout.checked_masks(after, len(infos)), strict=True)
    return [info | {MASKS_KEY: before, NEXT_MASKS_KEY: later} for info, before, later in rows]


def _last_mask(env: VecEnv, info: Info, mask_before: np.ndarray) -> np.ndarray:
    """Of an episode's last state, which the environment has already left."""
    if not info.get("TimeLimit.truncated") or IDLE_KEY in info:
        return np.ones_like(mask_before)
    if keys := mask_keys(env.observation_space):
        last_obs = {key: np.asarray(info["terminal_observation"][key])[None] for key in keys}
        return masks_in(last_obs, env.observation_space, env.action_space)[0]
    if KEY in info:
        return read_masks(info[KEY], env.action_space, 1)[0]
    warnings.warn(
        "This VecEnv does not tell the mask of the last state before a time limit, so that of the state before stands "
        f"in. Put it into that step's info[{KEY!r}], or wrap each environment in sb3_double.RecordActionMasks.",
        stacklevel=1,
    )
    return mask_before
