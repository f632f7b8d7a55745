"""Tasks whose horizon is short, or whose best path is one on which exploring costs dearly. Each has a rule."""

import numpy as np
from gymnasium import spaces

from .base import MOVES, Task, vector


class Pricing(Task):
    """Name a price for each customer. A sale says nothing about the next one."""

    observation_space, length, n_actions = vector(4), 60, 8

    def start(self) -> None:
        self.customer = self.rng.normal(size=4)

    def observe(self) -> np.ndarray:
        return np.float32(self.customer)

    def chances(self) -> np.ndarray:
        worth = 45 + self.customer @ [14, -9, 6, 0] + 6 * self.customer[0] * self.customer[1]
        return 1 / (1 + np.exp((10 * np.arange(1, 9) - worth) / 5))

    def move(self, action: int) -> float:
        is_sold = self.rng.random() < self.chances()[action]
        self.start()
        return 10 * (action + 1) * is_sold

    def rule(self) -> int:
        return int((np.arange(1, 9) * self.chances()).argmax())


class Depot(Task):
    """Give each parcel to one of five couriers. A far one is slow, and so is one who has just had a parcel."""

    observation_space, length, n_actions = vector(10), 120, 5

    def start(self) -> None:
        self.backlog, self.distances = np.zeros(5), self.rng.uniform(0, 30, 5)

    def observe(self) -> np.ndarray:
        return np.float32([*self.distances, *self.backlog])

    def move(self, action: int) -> float:
        minutes = self.distances[action] + self.backlog[action] + self.rng.exponential(10)
        self.backlog[action] += 15
        self.backlog, self.distances = 0.6 * self.backlog, self.rng.uniform(0, 30, 5)
        return -minutes

    def rule(self) -> int:
        return int((self.distances + self.backlog).argmin())


class Ridge(Task):
    """Walk along a winding ridge to a prize, or step back for a small one. A step off the ridge costs dearly."""

    observation_space, length, n_actions = spaces.Discrete(7), 30, 4

    def start(self) -> None:
        self.place = 0

    def observe(self) -> int:
        return self.place

    def move(self, action: int) -> float:
        if action == self.rule():
            self.place += 1
            self.is_over = self.place == 6
            return 10.0 * self.is_over
        self.is_over = True
        return -300.0 if self.place else 2.0

    def rule(self) -> int:
        return 3 - self.place % 2


class Canal(Task):
    """Steer a barge through a bent canal to the harbour, or moor at once for a small fee. The banks wreck it."""

    observation_space, length, n_actions = vector(2), 40, 5
    route = (3, 3, 1, 1, 2)

    def start(self) -> None:
        self.leg, self.cell = 0, np.zeros(2)

    def observe(self) -> np.ndarray:
        return np.float32(25 * self.cell + self.rng.normal(0, 1, 2))

    def move(self, action: int) -> float:
        if action != self.route[self.leg]:
            self.is_over = True
            return 15.0 if action == 4 and not self.leg else -2_000.0
        self.leg, self.cell = self.leg + 1, self.cell + MOVES[action]
        self.is_over = self.leg == len(self.route)
        return 100.0 * self.is_over

    def rule(self) -> int:
        return self.route[self.leg]


TUNING = [Pricing, Ridge]
HELD_OUT = [Depot, Canal]
