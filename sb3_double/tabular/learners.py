"""Q-learning and its double forms, with tables or linear features."""

from collections.abc import Callable
from typing import Self

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from sb3_double.tabular.simulators import Transition, make_simulator

Schedule = float | Callable[[np.ndarray, int], np.ndarray | float]


def visit_decay(power: float) -> Schedule:
    """The schedule ``1 / visits ** power``."""
    return lambda visits, step: 1 / visits**power


class QLearning:
    """
    Independent runs of ε-greedy Q-learning, advanced together. Ties are broken at random, and the
    environment's ``action_masks()`` is obeyed if it has one.

    :param env: A task with discrete states and actions, or its id. It is never stepped itself.
    :param gamma: The discount.
    :param step_size: A number, or a function of ``(visits, step)``. ``visits`` counts, for each run, this
        estimator's updates of this state and action. Both counts include the present one.
    :param epsilon: The same, with ``visits`` counting visits to this state.
    :param features: ``[states, actions, d]`` to learn ``d`` linear weights in place of a table.
    :param initial_weights: Broadcast to ``[runs, estimators, states, actions]``, or ``[runs, estimators, d]``.
    :param n_estimators: The size of an ensemble.
    """

    n_estimators, is_ensemble = 1, False

    def __init__(
        self,
        env: gym.Env | str,
        *,
        gamma: float,
        n_runs: int = 1,
        step_size: Schedule = 0.1,
        epsilon: Schedule = 0.1,
        features: ArrayLike | None = None,
        initial_weights: ArrayLike = 0.0,
        seed: int | None = None,
        n_estimators: int | None = None,
    ) -> None:
        if n_estimators not in (None, self.n_estimators):
            if not self.is_ensemble or n_estimators < 2:
                wanted = "at least 2" if self.is_ensemble else self.n_estimators
                raise ValueError(f"n_estimators must be {wanted} for {type(self).__name__}, got {n_estimators}")
            self.n_estimators = n_estimators
        for name, value in {"gamma": gamma, "step_size": step_size, "epsilon": epsilon}.items():
            if not callable(value) and not 0 <= value <= 1:
                raise ValueError(f"{name} must lie between 0 and 1, got {value}")
        if n_runs < 1:
            raise ValueError(f"n_runs must be at least 1, got {n_runs}")
        self.gamma, self.step_size, self.epsilon = gamma, step_size, epsilon
        self.rng = np.random.default_rng(seed)
        self.simulator = make_simulator(gym.make(env) if isinstance(env, str) else env, n_runs, self.rng)
        table = self.simulator.n_states, self.simulator.n_actions
        self.features = None if features is None else np.asarray(features, dtype=float)
        if self.features is not None and self.features.shape[:-1] != table:
            raise ValueError(f"features must be [{table[0]} states, {table[1]} actions, d], got {self.features.shape}")
        weights_shape = table if self.features is None else self.features.shape[-1:]
        self.weights = np.full((n_runs, self.n_estimators, *weights_shape), initial_weights, dtype=float)
        self.state_visits = np.zeros((n_runs, self.simulator.n_states), dtype=int)
        self.update_counts = np.zeros((n_runs, self.n_estimators, *table), dtype=int)
        self.episodes = np.zeros(n_runs, dtype=int)
        self.num_timesteps = 0
        self._runs = np.arange(n_runs)

    @property
    def q(self) -> np.ndarray:
        """A copy of the action values, ``[runs, estimators, states, actions]``."""
        if self.features is None:
            return self.weights.copy()
        return np.einsum("rkd,sad->rksa", self.weights, self.features)

    def learn(self, total_timesteps: int) -> Self:
        """Take this many more steps in every run."""
        for _ in range(total_timesteps):
            self.step()
        return self

    def step(self) -> Transition:
        """Act and learn once in every run. A run whose episode ends starts the next."""
        self.num_timesteps += 1
        step = self.simulator.step(self._act())
        self.update(step, estimators=self.rng.integers(self.n_estimators, size=len(self._runs)))
        self.episodes += step.terminated | step.truncated
        return step

    def update(self, step: Transition, estimators: np.ndarray) -> None:
        """In each run, move the given estimator towards its target."""
        # A last state may have no legal action, and -inf times a zero discount is NaN.
        next_legal = step.next_legal | step.terminated[:, None]
        next_q = np.where(next_legal[:, None], self._values(step.next_states), -np.inf)
        targets = step.rewards + self.gamma * ~step.terminated * self._bootstrap(next_q, estimators)

        entry = self._runs, estimators, step.states, step.actions
        self.update_counts[entry] += 1
        step_size = self._scheduled(self.step_size, self.update_counts[entry])
        if self.features is None:
            self.weights[entry] += step_size * (targets - self.weights[entry])
        else:
            features = self.features[step.states, step.actions]
            errors = targets - np.vecdot(self.weights[self._runs, estimators], features)
            self.weights[self._runs, estimators] += (step_size * errors)[:, None] * features

    def _bootstrap(self, next_q: np.ndarray, estimators: np.ndarray) -> np.ndarray:
        return next_q[:, 0].max(axis=-1)

    def _joint(self, values: np.ndarray) -> np.ndarray:
        """What the estimators act on."""
        return values.sum(axis=1)

    def _act(self) -> np.ndarray:
        states, legal = self.simulator.states, self.simulator.legal()
        self.state_visits[self._runs, states] += 1
        epsilon = self._scheduled(self.epsilon, self.state_visits[self._runs, states])
        exploring = self.rng.random(len(states)) < epsilon
        # To explore is to see all legal actions as tied.
        preferences = self._joint(self._values(states)) * ~exploring[:, None]
        return self._argmax(np.where(legal, preferences, -np.inf))

    def _values(self, states: np.ndarray) -> np.ndarray:
        """``[runs, estimators, actions]`` at each run's state."""
        if self.features is None:
            return self.weights[self._runs, :, states]
        return self.weights @ self.features[states].mT

    def _argmax(self, values: np.ndarray) -> np.ndarray:
        best = values == values.max(axis=-1, keepdims=True)
        return (best + self.rng.random(values.shape)).argmax(axis=-1)

    def _scheduled(self, schedule: Schedule, visits: np.ndarray) -> np.ndarray | float:
        return schedule(visits, self.num_timesteps) if callable(schedule) else schedule


class DoubleQLearning(QLearning):
    """
    Van Hasselt's (2010) Double Q-learning. It acts on the sum of two estimators. A fair coin picks the
    one to update, which chooses the next action; the other values that action.
    """

    n_estimators = 2

    def _bootstrap(self, next_q: np.ndarray, estimators: np.ndarray) -> np.ndarray:
        return next_q[self._runs, 1 - estimators, self._argmax(next_q[self._runs, estimators])]


class ClippedDoubleQLearning(QLearning):
    """
    Bootstraps from the lower of two estimators' maxima. A fair coin picks the one to update: two tables
    that start equal and learn from every step would stay equal, which is Q-learning.
    """

    n_estimators = 2

    def _bootstrap(self, next_q: np.ndarray, estimators: np.ndarray) -> np.ndarray:
        return next_q.max(axis=-1).min(axis=-1)


class MaxminQLearning(QLearning):
    """Lan et al.'s (2020) Maxmin Q-learning. It acts on, and bootstraps from, the lowest of its estimators."""

    n_estimators, is_ensemble = 2, True

    def _joint(self, values: np.ndarray) -> np.ndarray:
        return values.min(axis=1)

    def _bootstrap(self, next_q: np.ndarray, estimators: np.ndarray) -> np.ndarray:
        return self._joint(next_q).max(axis=-1)


class EnsembleBootstrappedQLearning(QLearning):
    """Peer et al.'s (2021) EBQL. A random estimator learns and chooses the next action; the others' mean values it."""

    n_estimators, is_ensemble = 5, True

    def _bootstrap(self, next_q: np.ndarray, estimators: np.ndarray) -> np.ndarray:
        values = next_q[self._runs, :, self._argmax(next_q[self._runs, estimators])]
        return values.mean(axis=1, where=np.arange(self.n_estimators) != estimators[:, None])
