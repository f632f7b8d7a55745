"""ε-greedy choice among the legal actions, in which a random action may be held for several steps."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from sb3_double.learning.actions import ActionLayout


def epsilon_greedy(
    score: Callable[[], np.ndarray],
    layout: ActionLayout,
    n_rows: int,
    epsilon: float,
    rng: np.random.Generator | None,
    legal: np.ndarray | None,
) -> tuple[np.ndarray, Any]:
    """Each row's choice, and the rows that explored. Each has its own coin. Without a generator, all are greedy.

    :param score: gives `[rows, outputs]`, and is not called if every row explores
    :param legal: true for each legal output
    """
    explorers = (rng.random(n_rows) < epsilon).nonzero()[0] if rng else ()
    scores = score() if len(explorers) < n_rows else np.empty((n_rows, layout.n_outputs))
    if rng and len(explorers):
        scores[explorers] = rng.random((len(explorers), layout.n_outputs))
    return layout.best(scores if legal is None else np.where(legal, scores, -np.inf)), explorers


class Holds:
    """The random choices that environments are repeating: εz-greedy (Dabney, Ostrovski and Barreto 2021)."""

    def __init__(self, n_envs: int, n_branches: int) -> None:
        self.choices = np.zeros((n_envs, n_branches), np.int64)
        self.steps_left = np.zeros(n_envs, np.int64)
        self.has_seen_change = False

    def apply(
        self, choices: np.ndarray, explorers: Any, legal: np.ndarray | None, longest: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Go on with the holds that are still legal, and start one for each other row that explored.

        Returns the choices, and the rows that explore either way.
        """
        if not len(explorers) and not self.steps_left.any():
            return choices, explorers
        if legal is not None:
            self.steps_left *= np.take_along_axis(legal, self.choices, 1).all(1)
        is_held = self.steps_left > 0
        self.steps_left -= is_held
        starters = explorers[~is_held[explorers]]
        self.choices[starters] = choices[starters]
        self.steps_left[starters] = _chance_of_at_most(longest).searchsorted(rng.random(len(starters)))
        return np.where(is_held[:, None], self.choices, choices), np.concatenate([is_held.nonzero()[0], starters])

    def end_stuck(self, obs: Any, next_obs: Any) -> None:
        """End the holds that changed nothing in this step, such as a walk into a wall."""
        if not len(held := self.steps_left.nonzero()[0]):
            return
        parts = [(obs[key], next_obs[key]) for key in obs] if isinstance(obs, dict) else [(obs, next_obs)]
        changed = np.zeros(len(held), bool)
        for before, after in parts:
            changed |= (before[held] != after[held]).reshape(len(held), -1).any(1)
        self.has_seen_change |= bool(changed.any())
        if self.has_seen_change:  # an observation that never changes gives no sign of being stuck
            self.steps_left[held[~changed]] = 0


@functools.lru_cache(maxsize=4)
def _chance_of_at_most(longest: int) -> np.ndarray:
    """For each length from 1. The chance of a length falls with its square."""
    sums = (1 / np.arange(1, longest + 1) ** 2).cumsum()
    return sums / sums[-1]
