"""Small tasks as users write them: in natural units, with tiny or huge rewards, on grids and in pictures.

Each has a rule, which is a good policy but not always the best. The defaults were tuned on `TUNING` alone.
"""

from typing import Any

import numpy as np
from gymnasium import spaces

from .base import MOVES, Task, vector


def towards(offset: np.ndarray) -> int:
    return int((MOVES @ offset).argmax())


class Thermostat(Task):
    """Heat a room, measured in kelvins, to 294 at little cost."""

    observation_space, n_actions = vector(3), 4

    def start(self) -> None:
        self.room, self.outside, self.radiator = self.rng.uniform(287, 297), self.rng.uniform(268, 285), 0.0

    def observe(self) -> np.ndarray:
        return np.float32([self.room, self.outside, self.radiator])

    def move(self, action: int) -> float:
        self.radiator += 0.3 * (1000 * action - self.radiator)  # watts
        self.outside += self.rng.normal(0, 0.1)
        self.room += self.radiator / 2500 + 0.03 * (self.outside - self.room)
        return -40 * (self.room - 294) ** 2 - 15 * action

    def rule(self) -> int:
        holding = 75 * (294 - self.outside)
        return int(np.clip(round((holding + 2500 * (294 - self.room) + 1.5 * (holding - self.radiator)) / 1000), 0, 3))


class Trader(Task):
    """Be short, flat or long in a rate that reverts to 1.1. A step earns about 0.0001."""

    observation_space = vector(2)

    def start(self) -> None:
        self.gap, self.position = self.rng.normal(0, 4e-4), 0

    def observe(self) -> np.ndarray:
        return np.float32([1.1 + self.gap, self.position])

    def move(self, action: int) -> float:
        change, fee = -0.15 * self.gap + self.rng.normal(0, 2e-4), 3e-5 * abs(action - 1 - self.position)
        self.gap, self.position = self.gap + change, action - 1
        return self.position * change - fee

    def rule(self) -> int:
        return 1 + (self.position if abs(self.gap) < 1.2e-4 else -int(np.sign(self.gap)))


class Maze(Task):
    """Go round two walls to the only reward. The observation is the cell's number."""

    observation_space, n_actions, length = spaces.Discrete(49), 4, 60
    walls = frozenset({(2, column) for column in range(5)} | {(4, column) for column in range(2, 7)})

    def start(self) -> None:
        self.cell = np.array([self.rng.choice([0, 1, 3, 5]), self.rng.integers(7)])

    def observe(self) -> int:
        return int(7 * self.cell[0] + self.cell[1])

    def move(self, action: int) -> float:
        if tuple(cell := (self.cell + MOVES[action]).clip(0, 6)) not in self.walls:
            self.cell = cell
        self.is_over = self.observe() == 48
        return 50.0 * self.is_over

    def rule(self) -> int:
        row, column = self.cell
        return 3 if (row < 2 and column < 5) or row == 6 else 2 if row == 3 and column > 1 else 1


class Catch(Task):
    """Catch a falling ball on a grid."""

    policy, observation_space = "CnnPolicy", spaces.Box(0, 1, (9, 7, 2), np.float32)

    def start(self) -> None:
        self.ball, self.paddle = self.rng.integers(7, size=2)

    def observe(self) -> np.ndarray:
        grid = np.zeros((9, 7, 2), np.float32)
        grid[self.t, self.ball, 0] = grid[8, self.paddle, 1] = 1
        return grid

    def move(self, action: int) -> float:
        self.paddle, self.is_over = min(max(self.paddle + action - 1, 0), 6), self.t == 7
        return 0.01 * (self.is_over and self.paddle == self.ball)

    def rule(self) -> int:
        return 1 + int(np.sign(self.ball - self.paddle))


class FindSquare(Task):
    """Steer a dark square on to a bright one, in a grey and grainy picture."""

    policy, budget, length, n_actions = "CnnPolicy", 40_000, 25, 4
    observation_space = spaces.Box(0, 255, (42, 42, 1), np.uint8)

    def start(self) -> None:
        self.own, self.goal = np.stack(np.divmod(self.rng.choice(49, 2, replace=False), 7), 1)

    def observe(self) -> np.ndarray:
        picture = self.rng.integers(124, 133, (42, 42, 1), np.uint8)
        for (row, column), shade in ((6 * self.goal, 170), (6 * self.own, 90)):
            picture[row : row + 6, column : column + 6] = shade
        return picture

    def move(self, action: int) -> float:
        self.own = (self.own + MOVES[action]).clip(0, 6)
        self.is_over = (self.own == self.goal).all()
        return float(self.is_over)

    def rule(self) -> int:
        return towards(self.goal - self.own)


class Docking(Task):
    """Stop a craft at a station that is kilometres away, or crash into it."""

    observation_space, length = vector(2), 120

    def start(self) -> None:
        self.distance, self.speed = self.rng.uniform(2000, 6000), 0.0

    def observe(self) -> np.ndarray:
        return np.float32([self.distance, self.speed])

    def move(self, action: int) -> float:
        self.speed += action - 1
        self.distance -= 10 * self.speed
        self.is_over = self.distance < 100
        return (0 if not self.is_over else 3000 if self.speed <= 5 else -3000) - abs(self.distance) / 100

    def rule(self) -> int:
        return 2 if (self.speed + 1) ** 2 < (self.distance - 100) / 5 - self.speed else 0 if self.speed > 3 else 1


class Reservoir(Task):
    """Hold a reservoir at two million litres, with a valve that moves by steps."""

    observation_space, length = vector(3), 150

    def start(self) -> None:
        self.litres, self.inflow, self.valve = self.rng.uniform(1.6e6, 2.4e6), self.rng.uniform(2e4, 6e4), 0.5

    def observe(self) -> np.ndarray:
        return np.float32([self.litres, self.inflow, self.valve])

    def move(self, action: int) -> float:
        self.valve = min(max(self.valve + 0.1 * (action - 1), 0), 1)
        self.inflow += 0.05 * (4e4 - self.inflow) + self.rng.normal(0, 2500)
        self.litres = min(max(self.litres + self.inflow - 8e4 * self.valve, 0), 4e6)
        return -abs(self.litres - 2e6)

    def rule(self) -> int:
        wanted = (self.inflow + 0.3 * (self.litres - 2e6)) / 8e4
        return 1 + int(np.clip(round(10 * (wanted - self.valve)), -1, 1))


class Servers(Task):
    """Rent up to seven servers for a daily wave of requests. The costs are in millions."""

    observation_space, length, n_actions = vector(3), 96, 8

    def start(self) -> None:
        self.queue, self.running = 0.0, 3

    def load(self) -> float:
        return 3500 + 2500 * np.sin(self.t * np.pi / 24)

    def observe(self) -> np.ndarray:
        return np.float32([self.queue, self.load(), self.running])

    def move(self, action: int) -> float:
        self.queue = min(max(self.queue + self.rng.normal(self.load(), 300) - 1000 * self.running, 0), 20_000)
        self.running = action
        return -1e-6 * (10 * action + 0.01 * self.queue)

    def rule(self) -> int:
        return min(round((self.load() + 0.5 * self.queue + 200) / 1000), 7)


class Battery(Task):
    """Buy and sell power as its price swings. The observation is a Dict."""

    policy, length = "MultiInputPolicy", 96
    observation_space = spaces.Dict(price=vector(1), joules=vector(1), hour=spaces.Discrete(24))

    def start(self) -> None:
        self.units, self.price = 0, 80.0

    def observe(self) -> dict[str, Any]:
        return {"price": np.float32([self.price]), "joules": np.float32([3.6e9 * self.units]), "hour": self.t % 24}

    def move(self, action: int) -> float:
        bought = min(max(self.units + action - 1, 0), 6) - self.units
        cost, self.units = bought * self.price + 3 * abs(bought), self.units + bought
        self.price = 80 - 40 * np.sin((self.t + 1) * np.pi / 12) + self.rng.normal(0, 5)
        return -cost

    def rule(self) -> int:
        return 2 if 3 <= self.t % 24 <= 9 else 0 if 15 <= self.t % 24 <= 21 else 1


class Coins(Task):
    """Collect coins on a board whose cells hold small codes, as bytes."""

    policy, length, n_actions = "CnnPolicy", 40, 4
    observation_space = spaces.Box(0, 255, (6, 6, 3), np.uint8)

    def start(self) -> None:
        self.own, self.coin = self.rng.integers(6, size=(2, 2))

    def observe(self) -> np.ndarray:
        board = np.ones((6, 6, 3), np.uint8)
        board[(*self.own, 0)], board[(*self.coin, 1)] = 10, 4
        return board

    def move(self, action: int) -> float:
        self.own = (self.own + MOVES[action]).clip(0, 5)
        if is_found := (self.own == self.coin).all():
            self.coin = self.rng.integers(6, size=2)
        return 250.0 * is_found

    def rule(self) -> int:
        return towards(self.coin - self.own)


class Lanes(Task):
    """Keep a car out of the two blocked lanes ahead, seen as a colour picture in floats."""

    policy, budget, length = "CnnPolicy", 40_000, 60
    observation_space = spaces.Box(0, 1, (48, 40, 3), np.float32)

    def start(self) -> None:
        self.lane, self.blocked = 2, self.rng.choice(5, 2, replace=False)

    def observe(self) -> np.ndarray:
        picture, row = np.full((48, 40, 3), [0.45, 0.5, 0.45], np.float32), 8 * (self.t % 5)
        for lane in self.blocked:
            picture[row : row + 6, 8 * lane + 1 : 8 * lane + 7] = 0.6, 0.45, 0.4
        picture[41:47, 8 * self.lane + 2 : 8 * self.lane + 6] = 0.4, 0.45, 0.65
        return picture

    def move(self, action: int) -> float:
        self.lane = min(max(self.lane + action - 1, 0), 4)
        if self.t % 5 == 4:
            self.is_over, self.blocked = self.lane in self.blocked, self.rng.choice(5, 2, replace=False)
        return 0.0 if self.is_over else 8.0

    def rule(self) -> int:
        free = min({*range(5)} - {*self.blocked}, key=lambda lane: abs(lane - self.lane))
        return 1 + int(np.sign(free - self.lane))


class Machine(Task):
    """Service a machine before it breaks, by two noisy sensors among constant and useless ones."""

    observation_space, length, n_actions = vector(6), 200, 2

    def start(self) -> None:
        self.wear = 0.0

    def observe(self) -> np.ndarray:
        pascals, vibration, *useless = self.rng.normal(
            [4e5 - 2e4 * self.wear, 2e-3 * self.wear, 50, 0], [1e3, 1e-4, 1, 1e6]
        )
        return np.float32([pascals, vibration, *useless, 230, 0])

    def move(self, action: int) -> float:
        self.wear += self.rng.exponential(0.05)
        is_broken = not action and self.wear > 1
        self.wear *= not (action or is_broken)
        return -20_000 if is_broken else -3_000 if action else 500

    def rule(self) -> int:
        return int(self.wear > 0.75)


TUNING = [Thermostat, Trader, Maze, Catch, FindSquare, Docking]
HELD_OUT = [Reservoir, Servers, Battery, Machine, Coins, Lanes]
