"""Tasks with a rule, and the logs that it writes when it takes a random action with some chance."""

from collections.abc import Callable
from pathlib import Path
from runpy import run_path
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np
import own_tasks
from defaults import Problem, mean_return
from gymnasium.envs.box2d.lunar_lander import heuristic

WAREHOUSE = SimpleNamespace(**run_path(str(Path(__file__).parents[1] / "examples" / "warehouse.py")))
Rule = Callable[[Any, Any], Any]
"""From the environment and its observation to an action."""


class Offers(own_tasks.Task):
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
} | {task.__name__: (task, lambda env, _: env.rule()) for task in [*own_tasks.TUNING, *own_tasks.HELD_OUT, Offers]}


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


def true_return(task: str, act: Callable[[Any], Any]) -> float:
    """:param act: from a batch of observations to their actions"""

    def act_on(_: object, rows: list[Any]) -> Any:
        is_dict = isinstance(rows[0], dict)
        return act({key: np.array([row[key] for row in rows]) for key in rows[0]} if is_dict else np.array(rows))

    return mean_return(Problem(TASKS[task][0], 0), act_on)
