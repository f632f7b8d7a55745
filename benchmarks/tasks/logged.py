"""Tasks with a rule, and the logs that it writes when it takes a random action with some chance."""

from collections.abc import Callable
from pathlib import Path
from runpy import run_path
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.box2d.lunar_lander import heuristic
from gymnasium.vector.utils import concatenate, create_empty_array

from sb3_double import ComposedDQN

from . import everyday
from .base import Task
from .problems import FIRST_EVALUATION_SEED

WAREHOUSE = SimpleNamespace(**run_path(str(Path(__file__).parents[2] / "examples" / "warehouse.py")))
Rule = Callable[[Any, Any], Any]
"""From the environment and its observation to an action."""


class Offers(Task):
    """One decision: which of three offers a customer gets. The rule looks at only two."""

    observation_space = gym.spaces.Box(0, 1, (3,))

    def start(self) -> None:
        self.interests = np.float32(self.rng.random(3))

    def observe(self) -> np.ndarray:
        return self.interests

    def move(self, action: int) -> float:
        self.is_over = True
        return self.rng.random() < 0.1 + 0.5 * self.interests[action]

    def rule(self) -> int:
        return int(self.interests[:2].argmax())


TASKS: dict[str, tuple[Callable[[], gym.Env], Rule]] = {
    "CartPole-v1": (lambda: gym.make("CartPole-v1"), lambda _, obs: int(obs @ [0.1, 0.5, 10, 2] > 0)),
    "LunarLander-v3": (lambda: gym.make("LunarLander-v3"), heuristic),
    "Acrobot-v1": (lambda: gym.make("Acrobot-v1"), lambda _, obs: 2 * int(obs[5] > 0)),
    "Warehouse": (WAREHOUSE.Warehouse, lambda _, obs: WAREHOUSE.old_rule(obs)),
} | {task.__name__: (task, lambda env, _: env.rule()) for task in [*everyday.TUNING, *everyday.HELD_OUT, Offers]}


def logged(task: str, chance: float, seed: int, n_steps: int = 20_000) -> list[dict[str, Any]]:
    (make, rule), rng, episodes = TASKS[task], np.random.default_rng(seed), []
    env = make()
    sizes = env.action_space.n if isinstance(env.action_space, gym.spaces.Discrete) else env.action_space.nvec
    while n_steps > 0:
        observations, steps = [env.reset(seed=int(rng.integers(2**16)))[0]], []
        while not steps or not any(steps[-1][2:]):
            action = rng.integers(sizes) if rng.random() < chance else rule(env, observations[-1])
            obs, *outcome, _ = env.step(action)
            observations.append(obs)
            steps.append((action, *outcome))
        n_steps -= len(steps)
        fields = zip(("actions", "rewards", "terminations", "truncations"), zip(*steps, strict=True), strict=True)
        episodes.append({"observations": observations} | {name: np.array(column) for name, column in fields})
    return episodes


def log_return(episodes: list[dict[str, Any]]) -> float:
    return float(np.mean([episode["rewards"].sum() for episode in episodes]))


def played(task: str, model: ComposedDQN, n_episodes: int = 30) -> np.ndarray:
    """The greedy returns, on seeds that no log has."""
    envs, returns = [TASKS[task][0]() for _ in range(n_episodes)], np.zeros(n_episodes)
    running = {index: env.reset(seed=FIRST_EVALUATION_SEED + index)[0] for index, env in enumerate(envs)}
    space = envs[0].observation_space
    while running:
        rows = concatenate(space, [*running.values()], create_empty_array(space, len(running)))
        for index, action in zip([*running], model.predict(rows, deterministic=True)[0], strict=True):
            running[index], reward, terminated, truncated, _ = envs[index].step(action)
            returns[index] += reward
            if terminated or truncated:
                del running[index]
    return returns
