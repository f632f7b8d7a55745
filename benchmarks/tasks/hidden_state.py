"""Tasks whose observations lack something that matters. Each rule knows only what the agent has seen and done."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from .base import Task, vector


class Cue(Task):
    """A signal flashes early on, beside three noisy readings. 40 to 50 steps later, a prompt asks for its sign."""

    observation_space, n_actions, budget = vector(5), 2, 100_000

    def start(self) -> None:
        self.sign, self.flash = self.rng.choice([-1, 1]), self.rng.integers(4)
        self.prompt = self.flash + self.rng.integers(40, 51)

    def observe(self) -> np.ndarray:
        return np.float32([self.sign * (self.t == self.flash), self.t == self.prompt, *self.rng.normal(size=3)])

    def move(self, action: int) -> float:
        self.is_over = self.t == self.prompt
        return self.is_over * (1 if action == self.rule() else -1)

    def rule(self) -> int:
        return int(self.sign > 0)


class Pipeline(Task):
    """Order up to 4 units a day. They arrive after 6 days, and only the shelf is in view."""

    observation_space, n_actions, budget = vector(1), 5, 100_000

    def start(self) -> None:
        self.stock, self.orders = self.rng.uniform(-5, 15), [0] * 6

    def observe(self) -> np.ndarray:
        return np.float32([self.stock])

    def move(self, action: int) -> float:
        self.orders.append(action)
        self.stock = np.clip(self.stock + self.orders.pop(0) - self.rng.poisson(1.5), -20, 40)
        return -max(self.stock, -4 * self.stock)

    def rule(self) -> int:
        return int(np.clip(round(13 - self.stock - sum(self.orders)), 0, 4))


class Wear(Task):
    """A machine earns less as it wears, which a very noisy sensor shows. A repair costs 10."""

    observation_space, n_actions, length, budget = vector(1), 2, 200, 100_000

    def start(self) -> None:
        self.is_worn, self.belief = False, 0.0

    def observe(self) -> np.ndarray:
        reading = self.is_worn + self.rng.normal()
        odds = self.belief / (1 - self.belief + 1e-9) * np.exp(reading - 0.5)
        self.belief = odds / (1 + odds)
        return np.float32([70 + 5 * reading])

    def move(self, action: int) -> float:
        reward = -10 if action else -1 if self.is_worn else 1
        self.is_worn = not action and (self.is_worn or self.rng.random() < 0.02)
        self.belief = 0.0 if action else self.belief + 0.02 * (1 - self.belief)
        return reward

    def rule(self) -> int:
        return int(self.belief > 0.7)


class Van(Task):
    """Drive along a line to an address that is shown once. The van has no gauge of its place."""

    observation_space, length, budget = spaces.Discrete(10), 25, 100_000

    def start(self) -> None:
        self.address, self.place = self.rng.integers(9), 4

    def observe(self) -> int:
        return 9 if self.t else int(self.address)

    def move(self, action: int) -> float:
        self.place += (action == 2) - (action == 0)
        self.is_over = action == 1
        return float(self.is_over and self.place == self.address) - 0.01

    def rule(self) -> int:
        return int(np.sign(self.address - self.place)) + 1


def blind_lander() -> gym.Env:
    """LunarLander without its three velocities."""
    return gym.wrappers.TransformObservation(gym.make("LunarLander-v3"), lambda obs: obs[[0, 1, 4, 6, 7]], vector(5))


def popgym(name: str) -> gym.Env:
    return gym.make(f"popgym:popgym-{name}-v0")


def memory_maze() -> gym.Env:
    from minigrid.wrappers import ImgObsWrapper

    return ImgObsWrapper(gym.make("MiniGrid-MemoryS7-v0", agent_view_size=3))


TUNING, HELD_OUT = [Cue, Pipeline], [Wear, Van]
