"""Deep Sea, the test of exploration in bsuite (Osband et al. 2020)."""

from typing import Any

import gymnasium as gym
import numpy as np


class DeepSea(gym.Env):
    """A diver sinks one row in each step. Going right costs a little, and only going right every time pays 1.

    Which action goes right is drawn for each cell.
    """

    action_space = gym.spaces.Discrete(2)

    def __init__(self, size: int, seed: int) -> None:
        self.size, self.observation_space = size, gym.spaces.Box(0, 1, (size, size))
        self.goes_right = np.random.default_rng(seed).integers(2, size=(size, size))
        self.n_episodes, self.finds = 0, list[int]()

    def observe(self) -> np.ndarray:
        cells = np.zeros((self.size + 1, self.size), np.float32)
        cells[self.row, self.column] = 1
        return cells[:-1]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        self.row = self.column = 0
        return self.observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        is_right = action == self.goes_right[self.row, self.column]
        has_found = is_right and self.column == self.size - 1
        self.row, self.column = self.row + 1, min(max(self.column + (1 if is_right else -1), 0), self.size - 1)
        self.n_episodes += self.row == self.size
        self.finds += [self.n_episodes] * int(has_found)
        return self.observe(), has_found - is_right * 0.01 / self.size, self.row == self.size, False, {}

    @property
    def is_solved(self) -> bool:
        return len(self.finds) > 0.1 * self.n_episodes
