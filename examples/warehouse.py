"""A warehouse that orders several products each week, and the rule that has run it so far."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

CASE, SHELF, WEEKS = 10, 100, 52  # units in a case, and the most units of a product


class Warehouse(gym.Env):
    """An action orders 0 to 4 cases of each product. They share trucks, which couples the orders."""

    def __init__(self, n_products: int = 2) -> None:
        self.demand = np.linspace(8, 14, n_products)
        self.observation_space = spaces.Box(0, SHELF, (n_products,), np.float32)
        self.action_space = spaces.MultiDiscrete([5] * n_products)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.stock, self.week = self.np_random.integers(40, size=len(self.demand)), 0
        return np.float32(self.stock), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        available = np.minimum(self.stock + CASE * action, SHELF)
        sold = np.minimum(available, self.np_random.poisson(self.demand))
        self.stock, self.week = available - sold, self.week + 1
        trucks = np.ceil(action.sum() / 6)
        profit = 10 * sold.sum() - 4 * CASE * action.sum() - 0.4 * self.stock.sum() - 60 * trucks
        return np.float32(self.stock), float(profit), False, self.week == WEEKS, {}


def old_rule(stock: np.ndarray) -> np.ndarray:
    """Fill each product up to at least 20 units."""
    return np.ceil((20 - stock) / CASE).clip(0, 4).astype(int)


def play(policy: Callable[[np.ndarray], np.ndarray], seed: int, n_products: int = 2) -> dict[str, np.ndarray]:
    """One year, with the fields of a Minari episode."""
    env = Warehouse(n_products)
    observations, steps = [env.reset(seed=seed)[0]], []
    for _ in range(WEEKS):
        action = policy(observations[-1])
        stock, *outcome, _ = env.step(action)
        observations.append(stock)
        steps.append((action, *outcome))
    columns = map(np.array, (observations, *zip(*steps, strict=True)))
    return dict(zip(("observations", "actions", "rewards", "terminations", "truncations"), columns, strict=True))


def yearly_profit(policy: Callable[[np.ndarray], np.ndarray], n_products: int = 2) -> float:
    """Over 50 years that no log has."""
    return float(np.mean([play(policy, 10_000 + year, n_products)["rewards"].sum() for year in range(50)]))
