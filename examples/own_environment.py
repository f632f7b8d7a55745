"""Train on an environment of your own: a lock that opens after the right sequence of four digits."""

from typing import Any

import gymnasium as gym
from stable_baselines3.common.env_checker import check_env

from sb3_double import DHDDQL

CODE = (2, 0, 1, 1)


class Lock(gym.Env):
    """The observation is the number of digits that are right so far. A wrong one starts over."""

    observation_space = gym.spaces.Discrete(len(CODE) + 1)
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.n_right = 0
        return self.n_right, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        self.n_right = self.n_right + 1 if action == CODE[self.n_right] else 0
        is_open = self.n_right == len(CODE)
        return self.n_right, float(is_open), is_open, False, {}


env = gym.wrappers.TimeLimit(Lock(), 50)
check_env(env)
model = DHDDQL("MlpPolicy", env, gamma=0.9, seed=0).learn(10_000)
guess = [int(model.predict(n_right, deterministic=True)[0]) for n_right in range(len(CODE))]
print(f"The code is {list(CODE)}, and the agent dials {guess}.")
