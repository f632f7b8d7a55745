"""Tasks with coupled, mixed and continuous actions. Each rule is optimal, or nearly."""

from typing import Any

import numpy as np
from gymnasium import spaces

from .base import Task, vector


class WithOwnActions(Task):
    def __init__(self) -> None:
        """Keeps the class's `action_space`."""


class SharedBudget(WithOwnActions):
    """Order up to 4 units of ten products. Each pays its price times the root of its units, if 12 cover them all."""

    observation_space, action_space, length, budget = vector(10), spaces.MultiDiscrete([5] * 10), 20, 60_000

    def start(self) -> None:
        self.prices = self.rng.uniform(0, 2, 10)

    def observe(self) -> np.ndarray:
        return self.prices.astype(np.float32)

    def move(self, action: np.ndarray) -> float:
        reward = self.prices @ np.sqrt(action) - 2 * max(action.sum() - 12, 0)
        self.start()
        return reward

    def rule(self) -> np.ndarray:
        gains = np.outer(self.prices, np.diff(np.sqrt(np.arange(5))))
        return (gains >= np.sort(gains.ravel())[-12]).sum(1)


class SetPoint(WithOwnActions):
    """Hold a tank at a wanted level with a valve of 0 to 50 litres a step. Only a small error pays."""

    observation_space, action_space, length = vector(2), spaces.Box(0, 50, (1,)), 50

    def start(self) -> None:
        self.level, self.wanted = self.rng.uniform(20, 80, 2)

    def observe(self) -> np.ndarray:
        return np.float32([self.level, self.wanted])

    def move(self, action: np.ndarray) -> float:
        self.level = 0.6 * self.level + action[0]
        return 1 / (1 + abs(self.level - self.wanted) / 2)

    def rule(self) -> np.ndarray:
        return np.clip([self.wanted - 0.6 * self.level], 0, 50)


class Workshop(WithOwnActions):
    """Choose one of three machines and its speed. Each has a best speed of its own, which its heat lowers."""

    observation_space, length = vector(3), 50
    action_space = spaces.Dict(machine=spaces.Discrete(3), speed=spaces.Box(0, 1_000, (1,)))

    def start(self) -> None:
        self.heat = self.rng.random(3)

    def observe(self) -> np.ndarray:
        return self.heat.astype(np.float32)

    def best_speed(self, machine: int) -> float:
        return (300, 600, 900)[machine] * (1 - 0.5 * self.heat[machine])

    def move(self, action: dict[str, Any]) -> float:
        machine = action["machine"]
        reward = (2 - self.heat[machine]) * np.exp(-(((action["speed"][0] - self.best_speed(machine)) / 120) ** 2))
        self.heat = np.clip(0.9 * self.heat + 0.2 * (np.arange(3) == machine) + self.rng.normal(0, 0.05, 3), 0, 1)
        return reward

    def rule(self) -> dict[str, Any]:
        machine = int(self.heat.argmin())
        return {"machine": machine, "speed": np.float32([self.best_speed(machine)])}


class Blend(WithOwnActions):
    """Three pumps must fill an order exactly, and the cheapest should do most of it."""

    observation_space, action_space, length, budget = vector(4), spaces.Box(0, 10, (3,)), 20, 60_000

    def start(self) -> None:
        self.order, self.prices = self.rng.uniform(5, 20), self.rng.uniform(0, 0.6, 3)

    def observe(self) -> np.ndarray:
        return np.float32([self.order, *self.prices])

    def move(self, action: np.ndarray) -> float:
        reward = -abs(action.sum() - self.order) - self.prices @ action
        self.start()
        return reward

    def rule(self) -> np.ndarray:
        return np.clip(self.order - 10 * self.prices.argsort().argsort(), 0, 10)


TUNING, HELD_OUT = [SharedBudget, SetPoint], [Workshop, Blend]
