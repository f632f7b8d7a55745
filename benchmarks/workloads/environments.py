"""Environments whose cost is known, and contestants that only step one."""

import time
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecTransposeImage
from timing import Run

from sb3_double.native_atari import NativeAtariVecEnv

GAME, N_GAMES = "PongNoFrameskip-v4", 8


class Free(VecEnv):
    """Environments that cost next to nothing, and whose episodes never end."""

    def __init__(self, n_envs: int, n_keys: int = 0, n_actions: int = 4, n_dials: int = 1) -> None:
        rows = np.random.default_rng(0).random((n_envs, 4 if n_keys else 8), np.float32)
        space: Any = spaces.Box(0, 1, rows.shape[1:])
        self.obs: Any = rows
        if n_keys:
            keys = [f"key{index}" for index in range(n_keys)]
            space, self.obs = spaces.Dict(dict.fromkeys(keys, space)), dict.fromkeys(keys, rows)
        actions = spaces.Discrete(n_actions) if n_dials == 1 else spaces.MultiDiscrete([n_actions] * n_dials)
        super().__init__(n_envs, space, actions)
        self.rest = np.ones(n_envs, np.float32), np.zeros(n_envs, bool), [{}] * n_envs

    def reset(self) -> Any:
        return self.obs

    def step_wait(self) -> Any:
        return self.obs, *self.rest

    def get_attr(self, *args: Any) -> list[None]:
        return [None] * self.num_envs

    def step_async(self, *args: Any) -> None:
        pass

    close = set_attr = env_method = env_is_wrapped = step_async


class Busy(gym.Wrapper):
    """Each step keeps a core busy for so many seconds."""

    seconds = 0.0

    def step(self, action: Any) -> Any:
        end = time.process_time() + self.seconds
        while time.process_time() < end:
            pass
        return self.env.step(action)


def _playing(env: VecEnv) -> Run:
    env.reset()

    def play(steps: int) -> None:
        for actions in np.random.default_rng(0).integers(env.action_space.n, size=(steps, env.num_envs)):
            env.step(actions)

    return play


def native_pong() -> Run:
    return _playing(NativeAtariVecEnv(GAME, N_GAMES, num_threads=1))


def wrapped_pong() -> Run:
    return _playing(VecTransposeImage(VecFrameStack(make_atari_env(GAME, N_GAMES), 4)))
