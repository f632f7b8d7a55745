"""Scores any agent on episodes that depend only on the run's seed, and leaves its training as it was."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
import torch as th
from sb3_contrib import QRDQN
from stable_baselines3 import DQN
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_double.agent.algorithm import ComposedDQN
from sb3_double.learning.actions import ActionLayout
from sb3_double.learning.trees import Info
from sb3_double.overestimation import measure_overestimation
from sb3_double.overestimation.environment import evaluation_env, global_generators_kept
from sb3_double.playing import Explore, Turn, play
from sb3_double.study.run.builder import RunBuilder
from sb3_double.study.run.training_log import as_number
from sb3_double.validation import Values
from sb3_double.zoo.nesting import flattened
from sb3_double.zoo.seeds import FIRST_EVALUATION_SEED, spread

_ENVS_AT_ONCE = 10
_MAX_INFO_NUMBERS = 100
_ADDED_BY_SB3 = ("episode", "terminal_observation", "TimeLimit.truncated")


class Scorekeeper(gym.Wrapper):
    """Adds up each game beneath the wrappers that clip rewards or end an episode at a lost life."""

    def __init__(self, env: gym.Env, max_steps: int) -> None:
        super().__init__(env)
        self.game_scores: list[float] = []
        self._max_steps, self._steps = max_steps, 0

    def reset(self, **kwargs: Any) -> tuple[object, Info]:
        self.game_scores.append(0.0)
        self._steps = 0
        return self.env.reset(**kwargs)

    def step(self, action: object) -> tuple[object, SupportsFloat, bool, bool, Info]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        self.game_scores[-1] += float(reward)
        self._steps += 1
        return obs, reward, terminated, truncated or self._steps >= self._max_steps, info


class _InfoNumbers:
    """The last value and the sum of each number in the `info` of one game."""

    def __init__(self) -> None:
        self.last: dict[str, float] = {}
        self.sums: dict[str, float] = {}

    def add(self, info: Info) -> None:
        for name, value in flattened({key: info[key] for key in info if key not in _ADDED_BY_SB3}).items():
            if (number := as_number(value)) is not None and (name in self.last or len(self.last) < _MAX_INFO_NUMBERS):
                self.last[name], self.sums[name] = number, self.sums.get(name, 0) + number


def _summarize_infos(games: list[_InfoNumbers]) -> Values:
    """Some tasks set a flag only when it is true, so a game without it counts as false."""
    means, flags = {}, []
    for name in sorted({name for game in games for name in game.last})[:_MAX_INFO_NUMBERS]:
        values = [game.last[name] for game in games if name in game.last]
        if is_flag := all(isinstance(value, bool) for value in values):
            flags.append(name)
        means[f"info/{name}"] = sum(values) / len(games if is_flag else values)
        means[f"info_sum/{name}"] = sum(game.sums.get(name, 0) for game in games) / len(games)
    return {"info": means, "flags": flags}


def evaluate(model: BaseAlgorithm, builder: RunBuilder, point: int, n_episodes: int) -> Values:
    """:param point: the number of this evaluation within its run"""
    protocol = builder.run.cell.evaluation
    is_dqn = isinstance(model, DQN | QRDQN)

    @contextlib.contextmanager
    def environments(count: int, seed: int) -> Iterator[VecEnv]:
        # Policies and tasks may use the global generators, a task even in its constructor.
        with global_generators_kept():
            random.seed(seed)
            np.random.seed(seed)
            th.default_generator.manual_seed(seed)
            envs = builder.create_evaluation_envs(
                min(count, _ENVS_AT_ONCE), lambda env: Scorekeeper(env, protocol["max_episode_steps"])
            )
            with contextlib.closing(envs):
                yield envs

    seed = FIRST_EVALUATION_SEED + spread(builder.run.seed * protocol["points"] + point)
    epsilon = protocol["epsilon"] if is_dqn else None
    games: list[tuple[float, _InfoNumbers]] = []
    while (missing := n_episodes - len(games)) > 0:
        first_seed = seed + len(games)
        explore = _exploration(model, epsilon, first_seed) if epsilon else None
        with environments(missing, first_seed) as fresh, evaluation_env(model, fresh, first_seed) as env:
            games += _play_games(play(model, env, is_dqn or builder.deterministic_eval, explore), env)
    scores = [score for score, _ in games]
    if not np.isfinite(scores).all():
        raise ValueError("The task paid a reward that is not finite during evaluation.")
    result = {"scores": scores, "epsilon": epsilon} | _summarize_infos([numbers for _, numbers in games])
    if is_dqn and protocol["overestimation"]:
        with environments(n_episodes, seed) as fresh:
            measured = measure_overestimation(model, fresh, n_episodes, seed=seed)
        values = {"bias": measured.bias, "predicted": measured.predicted, "actual": measured.actual}
        result |= {name: value for name, value in values.items() if np.isfinite(value)}
    return result


def _play_games(turns: Iterator[Turn], env: VecEnv) -> list[tuple[float, _InfoNumbers]]:
    """One whole game in each environment. It is over once its `Scorekeeper` has started another."""
    games = [(scores, len(scores), _InfoNumbers()) for scores in env.get_attr("game_scores")]
    while playing := {index: numbers for index, (scores, count, numbers) in enumerate(games) if len(scores) == count}:
        infos = next(turns).infos
        for index, numbers in playing.items():
            numbers.add(infos[index])
    return [(scores[count - 1], numbers) for scores, count, numbers in games]


def _exploration(model: BaseAlgorithm, epsilon: float, seed: int) -> Explore:
    """Replaces each action by a random legal one, with the chance `epsilon`."""
    layout = model.q_net.layout if isinstance(model, ComposedDQN) else ActionLayout(model.action_space)
    rng = np.random.default_rng([seed, 1])  # not the stream that Gymnasium makes of the same seed

    def explore(actions: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        legal = None if masks is None else layout.legal_outputs(layout.checked_masks(masks, len(actions)))
        scores = np.zeros((len(actions), layout.n_outputs))
        explorers = (rng.random(len(actions)) < epsilon).nonzero()[0]
        scores[explorers] = rng.random((len(explorers), layout.n_outputs))
        choices = layout.best(scores if legal is None else np.where(legal, scores, -np.inf))
        actions[explorers] = layout.action_of(choices)[explorers]
        return actions

    return explore
