"""What the tasks share. A task defines `start`, `observe` and `move`, and a good policy as its `rule`."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

MOVES = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]])


def vector(size: int) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, (size,), np.float32)


class Task(gym.Env):
    policy, budget, length, n_actions = "MlpPolicy", 30_000, 100, 3

    def __init__(self) -> None:
        self.action_space = spaces.Discrete(self.n_actions)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.t, self.rng, self.is_over = 0, self.np_random, False
        self.start()
        return self.observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        reward = self.move(int(action) if isinstance(self.action_space, spaces.Discrete) else action)
        self.t += 1
        return self.observe(), float(reward), bool(self.is_over), self.t >= self.length, {}
