"""A finite task as arrays: sample it in batches, solve it exactly, or run it as a Gymnasium environment."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, RecordEpisodeStatistics, RecordVideo, TimeLimit
from numpy.typing import ArrayLike
from stable_baselines3.common.monitor import Monitor

from sb3_double.learning.trees import Info

_KEEPING_THE_VALUES: tuple[type[gym.Wrapper], ...] = (
    *(gym.Wrapper, gym.ObservationWrapper, OrderEnforcing, PassiveEnvChecker),
    *(Monitor, RecordEpisodeStatistics, RecordVideo),
)


class Outcome(NamedTuple):
    """One thing that an action can lead to, in the order of Gymnasium's toy-text ``P`` tables."""

    probability: float
    next_state: int
    reward: float
    terminated: bool


class FiniteMDP:
    """
    The dynamics of a task with numbered states and actions.

    :param outcomes: ``outcomes[state][action]`` lists that action's :class:`Outcome` tuples.
    :param start: The first state, or a probability for each state.
    :param reward_std: Gaussian noise added to the reward, broadcast to ``[states, actions]``.
    :param legal: Which actions a masking agent may take, broadcast to ``[states, actions]``.
    """

    def __init__(
        self,
        outcomes: Sequence[Sequence[Sequence[Outcome]]] | Mapping[int, Mapping[int, Sequence[Outcome]]],
        start: ArrayLike = 0,
        reward_std: ArrayLike = 0.0,
        legal: ArrayLike = True,
    ) -> None:
        self.n_states, self.n_actions = shape = len(outcomes), len(outcomes[0])
        if any(len(outcomes[state]) != self.n_actions for state in range(self.n_states)):
            raise ValueError("outcomes must list the same number of actions for every state")
        n_outcomes = max(len(outcomes[state][action]) for state, action in np.ndindex(shape))
        table = np.zeros((*shape, n_outcomes, len(Outcome._fields)))
        for state, action in np.ndindex(shape):
            table[state, action, : len(outcomes[state][action])] = outcomes[state][action]
        self.probabilities, next_states, self.rewards, terminated = np.moveaxis(table, -1, 0)
        self.next_states, self.terminated = next_states.astype(int), terminated.astype(bool)
        self.start = np.asarray(start if np.ndim(start) else np.arange(self.n_states) == start, dtype=float)
        self.reward_std = np.broadcast_to(np.asarray(reward_std, dtype=float), shape)
        self.legal = np.broadcast_to(np.asarray(legal, dtype=bool), shape)

        if not _is_distribution(self.probabilities):
            raise ValueError("the probabilities of each action's outcomes must be non-negative and sum to 1")
        if self.start.shape != (self.n_states,) or not _is_distribution(self.start):
            raise ValueError(f"start must be one of the {self.n_states} states, or a probability for each")
        if self.next_states.min() < 0 or self.next_states.max() >= self.n_states:
            raise ValueError(f"every next_state must lie between 0 and {self.n_states - 1}")
        if not self.legal.any(axis=-1).all():
            raise ValueError("legal must allow an action in every state")
        self._cumulative = self.probabilities.cumsum(axis=-1)
        # Ending on exactly 1 keeps rounding from drawing the padding.
        self._cumulative /= self._cumulative[..., -1:]

    @classmethod
    def from_env(cls, env: gym.Env) -> "FiniteMDP":
        """Read the dynamics of one of our tasks, or of a toy-text task such as FrozenLake."""
        task = env
        while isinstance(task, gym.Wrapper):
            is_time_limit = isinstance(task, TimeLimit)  # importing the Zoo swaps it for a subclass
            if not is_time_limit and type(task).step not in [wrapper.step for wrapper in _KEEPING_THE_VALUES]:
                raise ValueError(
                    f"{type(task).__name__} may change the rewards or the dynamics, which the task's table would not "
                    "show. Pass env.unwrapped for the values of the task without its wrappers."
                )
            task = task.env
        if isinstance(task, FiniteMDPEnv):
            return task.mdp
        if not hasattr(task, "P") or not hasattr(task, "initial_state_distrib"):
            raise TypeError(f"{type(task).__name__} has no transition table: `P` and `initial_state_distrib`")
        return cls(task.P, task.initial_state_distrib)

    def sample_start(self, n: int, rng: np.random.Generator) -> np.ndarray:
        cumulative = self.start.cumsum()
        return np.searchsorted(cumulative, rng.random(n) * cumulative[-1], side="right")

    def sample(
        self, states: np.ndarray, actions: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Draw the next state, reward and termination for each state and action."""
        outcomes = (self._cumulative[states, actions] > rng.random((len(states), 1))).argmax(axis=-1)
        drawn = states, actions, outcomes
        noise = self.reward_std[states, actions] * rng.standard_normal(len(states))
        return self.next_states[drawn], self.rewards[drawn] + noise, self.terminated[drawn]


def _is_distribution(probabilities: np.ndarray) -> bool:
    return bool((probabilities >= 0).all() and np.allclose(probabilities.sum(axis=-1), 1))


def value_iteration(
    task: FiniteMDP | gym.Env, gamma: float, tolerance: float = 1e-12, max_sweeps: int = 100_000
) -> np.ndarray:
    """Return the optimal action values Q*, ``[states, actions]``, of the task without its time limit."""
    if not 0 <= gamma <= 1:
        raise ValueError(f"gamma must lie between 0 and 1, got {gamma}")
    mdp = task if isinstance(task, FiniteMDP) else FiniteMDP.from_env(task)
    q = np.zeros((mdp.n_states, mdp.n_actions))
    for _ in range(max_sweeps):
        values = q.max(axis=-1, where=mdp.legal, initial=-np.inf)
        returns = mdp.rewards + gamma * ~mdp.terminated * values[mdp.next_states]
        q, previous = (mdp.probabilities * returns).sum(axis=-1), q
        if np.abs(q - previous).max() <= tolerance:
            return q
    raise ValueError(f"value iteration did not converge in {max_sweeps} sweeps: are returns finite at gamma={gamma}?")


class FiniteMDPEnv(gym.Env):
    """
    Runs a :class:`FiniteMDP`. The observation is the state's number.

    :param gamma: The discount that the task is customarily studied with.
    """

    def __init__(self, mdp: FiniteMDP, gamma: float) -> None:
        self.mdp, self.gamma = mdp, gamma
        self.observation_space = spaces.Discrete(mdp.n_states)
        self.action_space = spaces.Discrete(mdp.n_actions)
        self.state = 0
        if not mdp.legal.all():  # agents switch their masks on wherever they find this method
            self.action_masks = self._legal_actions

    def reset(self, *, seed: int | None = None, options: dict[str, object] | None = None) -> tuple[int, Info]:
        super().reset(seed=seed)
        self.state = self.mdp.sample_start(1, self.np_random).item()
        return self.state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, Info]:
        if not self.action_space.contains(action):
            raise ValueError(f"action {action!r} is not in {self.action_space}")
        state, reward, terminated = self.mdp.sample(np.array([self.state]), np.array([action]), self.np_random)
        self.state = state.item()
        return self.state, reward.item(), terminated.item(), False, {}

    def _legal_actions(self) -> np.ndarray:
        return self.mdp.legal[self.state].copy()

    def optimal_q(self, gamma: float | None = None) -> np.ndarray:
        """Return Q*, ``[states, actions]``, at ``gamma`` or at the task's own discount."""
        return value_iteration(self.mdp, self.gamma if gamma is None else gamma)
