"""Copy a running VecEnv. Rebuilding it is not possible: SB3's wrappers keep no record of their arguments."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import partial

import gymnasium as gym
from gymnasium.utils import EzPickle
from gymnasium.wrappers import HumanRendering, NormalizeObservation, NormalizeReward, RecordVideo
from stable_baselines3.common.atari_wrappers import EpisodicLifeEnv
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnv,
    VecEnvWrapper,
    VecMonitor,
    VecVideoRecorder,
)

from sb3_double.adapters.workers import map_envs


@contextmanager
def copy_of(env: VecEnv) -> Iterator[VecEnv]:
    """Lend a copy that runs in this process and writes no logs or videos. Reset it before use."""
    try:
        copy = _copy_vec_env(env, memo={})
    except Exception as error:
        raise ValueError(f"the training environment cannot be copied ({error}): pass a separate one") from error
    try:
        yield copy
    finally:
        # An EzPickle task is built anew. A plain copy may share a path or handle that closing would take from training.
        for single in getattr(copy.unwrapped, "envs", []):
            if isinstance(single.unwrapped, EzPickle):
                single.close()


def _copy_vec_env(env: VecEnv, memo: dict[int, object]) -> VecEnv:
    copy: VecEnv
    if isinstance(env, VecMonitor | VecVideoRecorder):
        copy = _copy_vec_env(env.venv, memo)
    elif isinstance(env, VecEnvWrapper):
        _copy_vec_env(env.venv, memo)
        # deepcopy(env) would recurse for ever in VecEnvWrapper.__getattr__.
        copy = memo[id(env)] = object.__new__(type(env))
        if (methods := vars(env).get("class_attributes")) is not None:  # some projects skip SB3's constructor
            memo[id(methods)] = methods
        vars(copy).update(deepcopy(vars(env), memo))
    elif isinstance(env, DummyVecEnv | SubprocVecEnv):
        copy = DummyVecEnv([partial(lambda single: single, single) for single in map_envs(_copy_env, env)])
    else:
        copy = deepcopy(env)
    memo[id(env)] = copy
    return copy


def _copy_env(env: gym.Env, memo: dict[int, object] | None = None) -> gym.Env:
    """Copy from the task outwards. ``memo`` makes each wrapper's copy wrap the copy made before it."""
    memo = {} if memo is None else memo
    if not isinstance(env, gym.Wrapper):
        # A task that has rendered holds pygame objects, which cannot be copied and are rebuilt on demand.
        memo.update({id(value): None for value in vars(env).values() if type(value).__module__.startswith("pygame")})
        copy = deepcopy(env, memo)
        if copy.render_mode == "human":
            copy.render_mode = None
        return copy

    inner = _copy_env(env.env, memo)
    if isinstance(env, RecordVideo | HumanRendering):
        copy = inner
    elif isinstance(env, Monitor):
        copy = Monitor(inner)
    else:
        copy = deepcopy(env, memo)
        if isinstance(copy, EpisodicLifeEnv):
            copy.was_real_done = True  # or its reset would carry on the training game, unseeded
        if isinstance(copy, NormalizeObservation | NormalizeReward):
            copy.update_running_mean = False
    memo[id(env)] = copy
    return copy
