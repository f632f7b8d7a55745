"""Reaches the single environments inside a VecEnv, in whichever process they live."""

import functools
import inspect
from collections.abc import Callable
from copy import deepcopy
from typing import Any, TypeVar

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from sb3_double.adapters.gymnasium_vector import GymnasiumVecEnv
from sb3_double.adapters.taps import Tap
from sb3_double.learning.trees import Info, Rows

_IMMUTABLE = {bool, int, float, str, type(None), np.bool_, np.int64, np.float32, np.float64}
Result = TypeVar("Result")


def map_envs(function: Callable[[gym.Env], Result], env: DummyVecEnv | SubprocVecEnv) -> list[Result]:
    """Call a module-level function on each environment."""
    if isinstance(env, DummyVecEnv):
        return [function(single) for single in env.envs]
    env.set_attr(_Visitor.NAME, _Visitor(function))
    results = [cloudpickle.loads(result) for result in env.env_method(_Visitor.NAME)]
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results


class _Visitor:
    """
    SubprocVecEnv can set and call an attribute, but cannot hand it the environment. So this attribute takes it
    from the worker that calls. Errors are returned, since a raised one would end the worker and with it the training.
    """

    NAME = "_sb3_double_visitor"

    def __init__(self, function: Callable[[gym.Env], object]) -> None:
        self.function = function

    def __call__(self) -> bytes:
        try:
            owner = inspect.stack(0)[1].frame.f_locals["env"]
            delattr(owner, self.NAME)
            return cloudpickle.dumps(self.function(owner))
        except Exception as error:
            return cloudpickle.dumps(RuntimeError(repr(error)))


def protect_last_observations(env: VecEnv) -> VecEnv:
    """SB3 resets a task before it hands on the episode's last observation, which the task may write into."""
    if isinstance(base := env.unwrapped, DummyVecEnv | SubprocVecEnv) and not getattr(base, "closed", False):
        map_envs(_protect, base)
    return env


def steps_elsewhere(env: VecEnv) -> bool:
    """Whether `step_async` may start the work of a step in other processes or threads."""
    base = env.unwrapped
    is_here = isinstance(base, DummyVecEnv) or (isinstance(base, GymnasiumVecEnv) and not base.halves_of_step)
    return not is_here and type(env).step is VecEnv.step  # a `step` of its own would be passed by


def quicken_copies(env: VecEnv) -> VecEnv:
    """`DummyVecEnv` deep-copies its observations and infos at every step, which takes as long as a small task."""
    if type(base := env.unwrapped) is DummyVecEnv:
        base.buf_infos = _Infos(base.buf_infos)
        if not isinstance(base.observation_space, spaces.Tuple):
            vars(base)["_obs_from_buf"] = functools.partial(_copied_buffers, base.buf_obs)
    return env


def _copied_buffers(arrays: dict[Any, np.ndarray]) -> Rows:
    return arrays[None].copy() if None in arrays else {key: array.copy() for key, array in arrays.items()}


class _Infos(list[Info]):
    def __deepcopy__(self, memo: dict[int, object]) -> list[Info]:
        return [
            info.copy() if type(info) is dict and _IMMUTABLE.issuperset(map(type, info.values())) else deepcopy(info)
            for info in self
        ]


def _protect(env: gym.Env) -> None:
    Tap.on(env).filters["last observation"] = _with_own_last_observation


def _with_own_last_observation(method: str, result: tuple[Any, ...]) -> tuple[Any, ...]:
    return (deepcopy(result[0]), *result[1:]) if method == "step" and (result[2] or result[3]) else result
