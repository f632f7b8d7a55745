"""A task that an agent solves in a few hundred steps, if it can read its observation and feel its reward."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Sign(gym.Env):
    """It shows `(x + 1) * gain + origin`. Action 1 pays 1 if x is above 0, and action 0 pays 1 otherwise."""

    action_space = spaces.Discrete(2)

    def __init__(self, gain=1.0, origin=0, dtype=np.float32):
        self.gain, self.origin, self.total = gain, np.array(origin, dtype), 0
        limits = np.finfo(dtype) if self.origin.dtype.kind == "f" else np.iinfo(dtype)
        self.observation_space = spaces.Box(limits.min, limits.max, (1,), dtype)

    def shown(self, x):
        return ((np.asarray(x)[..., None] + 1) * self.gain).astype(self.origin.dtype) + self.origin

    def look(self):
        self.x = self.np_random.uniform(-1, 1)
        return self.shown(self.x)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.look(), {}

    def step(self, action):
        self.total += 1
        reward = float(action == (self.x > 0))
        return self.look(), reward, self.total % 20 == 0, False, {}

    def share_right(self, model):
        x = np.linspace(-1, 1, 200)
        return (model.predict(self.shown(x), deterministic=True)[0] == (x > 0)).mean()
