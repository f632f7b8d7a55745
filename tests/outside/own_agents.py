"""A user's own agents, and a wrapper that reports numbers."""

import gymnasium as gym
from stable_baselines3 import DQN

from sb3_double import DNDDQL


class Deep(DNDDQL):
    preset = DNDDQL.preset | {"n_steps": 2, "optimizer_kwargs": {"amsgrad": True}}

    def __init__(self, policy, env, own=0.5, **kwargs):
        self.own = own
        super().__init__(policy, env, **kwargs)


class Demanding(DNDDQL):
    def __init__(self, *args, needed, **kwargs):
        super().__init__(*args, **kwargs)


class Stock(DQN):
    pass


class Informs(gym.Wrapper):
    def step(self, action):
        obs, reward, terminated, truncated, info = super().step(action)
        return obs, reward, terminated, truncated, info | {"is_success": terminated, "at": {"step": obs[0]}, "text": ""}
