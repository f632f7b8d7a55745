"""Many independent runs of one task, stepped together. States and actions are numbered from 0."""

from copy import deepcopy
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit
from numpy.typing import ArrayLike

from sb3_double.envs import FiniteMDP, FiniteMDPEnv


class Transition(NamedTuple):
    """One step of every run. ``next_legal`` is ``[runs, actions]``; the rest are ``[runs]``."""

    states: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_states: np.ndarray
    next_legal: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray


class TableSimulator:
    """Samples all runs at once from the task's transition table."""

    def __init__(self, mdp: FiniteMDP, time_limit: float, n_runs: int, rng: np.random.Generator) -> None:
        self.mdp, self.time_limit, self.rng = mdp, time_limit, rng
        self.n_states, self.n_actions = mdp.n_states, mdp.n_actions
        self.states = mdp.sample_start(n_runs, rng)
        self.elapsed = np.zeros(n_runs, dtype=int)

    def legal(self) -> np.ndarray:
        return self.mdp.legal[self.states]

    def step(self, actions: np.ndarray) -> Transition:
        states = self.states
        next_states, rewards, terminated = self.mdp.sample(states, actions, self.rng)
        self.elapsed += 1
        truncated = self.elapsed >= self.time_limit
        ended = terminated | truncated
        self.states = np.where(ended, self.mdp.sample_start(len(states), self.rng), next_states)
        self.elapsed[ended] = 0
        return Transition(states, actions, rewards, next_states, self.mdp.legal[next_states], terminated, truncated)


class CopySimulator:
    """Steps a copy of the environment for each run: slower, but right for any wrappers and dynamics."""

    def __init__(self, env: gym.Env, n_runs: int, rng: np.random.Generator) -> None:
        if not isinstance(env.action_space, spaces.Discrete):
            raise TypeError(f"tabular learning needs Discrete actions, got {env.action_space}")
        self.first_action, self.n_actions = int(env.action_space.start), int(env.action_space.n)
        self.starts, self.sizes = _coordinates(env.observation_space)
        self.n_states = int(self.sizes.prod())
        self.masked = env.has_wrapper_attr("action_masks")
        self.envs = [deepcopy(env) for _ in range(n_runs)]
        self.states = np.array([self._number(copy.reset(seed=int(rng.integers(2**63)))[0]) for copy in self.envs])

    def legal(self) -> np.ndarray:
        if not self.masked:
            return np.ones((len(self.envs), self.n_actions), dtype=bool)
        return np.array([env.get_wrapper_attr("action_masks")() for env in self.envs], dtype=bool)

    def step(self, actions: np.ndarray) -> Transition:
        results = [env.step(int(action) + self.first_action) for env, action in zip(self.envs, actions, strict=True)]
        observations, rewards, terminated, truncated, _ = zip(*results, strict=True)
        step = Transition(
            self.states,
            actions,
            np.array(rewards, dtype=float),
            np.array([self._number(observation) for observation in observations]),
            self.legal(),
            np.array(terminated, dtype=bool),
            np.array(truncated, dtype=bool),
        )
        self.states = step.next_states.copy()
        for run in np.flatnonzero(step.terminated | step.truncated):
            self.states[run] = self._number(self.envs[run].reset()[0])
        return step

    def _number(self, observation: ArrayLike) -> int:
        return int(np.ravel_multi_index(tuple(np.ravel(observation) - self.starts), tuple(self.sizes)))


def _coordinates(space: gym.Space) -> tuple[np.ndarray, np.ndarray]:
    """The first value and the number of values of each coordinate of an observation."""
    if isinstance(space, spaces.MultiDiscrete):
        return space.start.ravel(), space.nvec.ravel()
    parts = space.spaces if isinstance(space, spaces.Tuple) else [space]
    if len(discrete := [part for part in parts if isinstance(part, spaces.Discrete)]) < len(parts):
        raise TypeError(f"tabular learning needs Discrete, MultiDiscrete or Tuple-of-Discrete states, got {space}")
    return np.array([part.start for part in discrete]), np.array([part.n for part in discrete])


def make_simulator(env: gym.Env, n_runs: int, rng: np.random.Generator) -> TableSimulator | CopySimulator:
    """Use the transition table only where it is known to tell the whole story."""
    task, time_limit = env, np.inf
    while isinstance(task, gym.Wrapper) and type(task) in (TimeLimit, OrderEnforcing, PassiveEnvChecker):
        if isinstance(task, TimeLimit):
            time_limit = min(time_limit, task._max_episode_steps)  # noqa: SLF001
        task = task.env
    dynamics = type(task).reset, type(task).step
    if any(dynamics == (known.reset, known.step) for known in (FiniteMDPEnv, FrozenLakeEnv, CliffWalkingEnv)):
        return TableSimulator(FiniteMDP.from_env(task), time_limit, n_runs, rng)
    return CopySimulator(env, n_runs, rng)
