"""Small tasks whose observations have glitches or heavy tails, or whose rewards have disasters or jackpots.

Each has a rule, which is a good policy but not always the best. The scales were tuned on `TUNING` alone.
"""

import numpy as np

from .base import Task, vector


class Oven(Task):
    """Hold an oven at 180 degrees. Each of its two sensors reports -9999 about once in 100 steps."""

    observation_space, budget = vector(2), 20_000

    def start(self) -> None:
        self.degrees, self.element = self.rng.uniform(150, 210), 0.5

    def observe(self) -> np.ndarray:
        return np.float32(np.where(self.rng.random(2) < 0.01, -9999, [self.degrees, self.element]))

    def move(self, action: int) -> float:
        self.element += 0.3 * (action / 2 - self.element)
        self.degrees += 8 * self.element - 0.025 * (self.degrees - 20) + self.rng.normal(0, 0.5)
        return -abs(self.degrees - 180)

    def rule(self) -> int:
        coming = self.degrees + 20 * (self.element - 0.5)
        return 2 if coming < 179 else 0 if coming > 181 else 1


class Router(Task):
    """Send each file by the quick line if it is small, and else by the wide one. Sizes have a Pareto tail."""

    observation_space, budget, length, n_actions = vector(2), 20_000, 50, 2

    def start(self) -> None:
        self.size, self.limit = 1000 * (1 + self.rng.pareto(0.7)), self.rng.uniform(1500, 6000)

    def observe(self) -> np.ndarray:
        return np.float32([self.size, self.limit])

    def move(self, action: int) -> float:
        is_right = action == self.rule()
        self.start()
        return float(is_right)

    def rule(self) -> int:
        return int(self.size > self.limit)


class Ledge(Task):
    """Park a cart at the best view, which is near a ledge. Going over it costs a million."""

    observation_space, budget, length = vector(2), 20_000, 50

    def start(self) -> None:
        self.place, self.speed = self.rng.uniform(-0.5, 0.5), 0.0

    def observe(self) -> np.ndarray:
        return np.float32([self.place, self.speed])

    def move(self, action: int) -> float:
        self.speed = 0.8 * self.speed + 0.03 * (action - 1)
        self.place = max(self.place + self.speed + self.rng.normal(0, 0.005), -1)
        self.is_over = self.place > 1
        return -1e6 if self.is_over else 1 - abs(self.place - 0.6)

    def rule(self) -> int:
        return 1 + int(np.sign(round((0.6 - self.place - 4 * self.speed) / 0.15)))


class Courier(Task):
    """Take the quicker of two roads, by their traffic. A shortcut pays best, but one trip in 50 on it costs 100,000."""

    observation_space, budget, length = vector(2), 20_000, 30

    def start(self) -> None:
        self.traffic = self.rng.uniform(0, 10, 2)

    def observe(self) -> np.ndarray:
        return np.float32(self.traffic)

    def move(self, action: int) -> float:
        self.is_over = action == 2 and self.rng.random() < 0.02
        reward = -1e5 if self.is_over else 15 if action == 2 else 10 - self.traffic[action]
        self.start()
        return reward

    def rule(self) -> int:
        return int(self.traffic.argmin())


TUNING = [Oven, Ledge]
HELD_OUT = [Router, Courier]
