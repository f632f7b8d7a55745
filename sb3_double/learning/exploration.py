"""ε-greedy choice among the legal actions, in which a random action may be held for several steps."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sb3_double.learning.actions import ActionLayout
from sb3_double.learning.trees import Rows

_NO_ROWS = np.zeros(0, np.int64)
_NUDGES_PER_EPSILON = 8
_NUDGE = 0.03
"""Its standard deviation, as a share of a dial's range."""


class Decision(NamedTuple):
    choices: np.ndarray
    explorers: np.ndarray
    """The rows whose choice is not the greedy one."""
    hidden: np.ndarray | None = None


def epsilon_greedy(
    score: Callable[[np.ndarray | None], np.ndarray],
    layout: ActionLayout,
    n_rows: int,
    epsilon: float,
    rng: np.random.Generator | None,
    legal: np.ndarray | None,
    has_core: bool = False,
) -> Decision:
    """Each row has its own coin. Without a generator, all are greedy.

    :param score: gives `[rows, outputs]` for the outputs that are allowed, and then any core's hidden state
    :param legal: true for each legal output
    :param has_core: so `score` is called even if every row explores
    """
    explorers = (rng.random(n_rows) < epsilon).nonzero()[0] if rng else _NO_ROWS
    if rng and len(explorers) and layout.is_chained and epsilon < 1:
        scores = score(_with_random_dials(layout, n_rows, explorers, rng, legal))
    else:
        scores = score(legal) if len(explorers) < n_rows or has_core else np.empty((n_rows, layout.n_outputs))
        if rng and len(explorers):
            scores[explorers, : layout.n_outputs] = rng.random((len(explorers), layout.n_outputs))
    scores, hidden = np.hsplit(scores, [layout.n_outputs]) if has_core else (scores, None)
    return Decision(layout.best(scores if legal is None else np.where(legal, scores, -np.inf)), explorers, hidden)


def _with_random_dials(
    layout: ActionLayout, n_rows: int, explorers: np.ndarray, rng: np.random.Generator, legal: np.ndarray | None
) -> np.ndarray:
    """The outputs that are allowed, once each explorer has set one, all or any number of its dials at random.

    The other dials respond to those, which is what a position's value in a chain stands for.
    """
    allowed = np.ones((n_rows, layout.n_outputs), bool) if legal is None else legal.copy()
    random = layout.best(rng.random((len(explorers), layout.n_outputs)) + allowed[explorers])
    coins, by_column = rng.random(random.shape), layout.dial_of_column
    is_random = coins <= coins[np.arange(len(coins)), rng.integers(layout.n_dials, size=len(coins)), None]
    allowed[explorers] &= ~is_random[:, by_column] | (random[:, by_column] == np.arange(layout.n_outputs))
    return allowed


def nudged(layout: ActionLayout, choices: np.ndarray, epsilon: float, rng: np.random.Generator) -> np.ndarray:
    """Move the ordered dials of some rows a little. Random positions seldom tell on which side of a peak one is.

    Such a row does not count as exploring: it costs little, and would cut nearly every n-step window.
    """
    rows = (rng.random(len(choices)) < _NUDGES_PER_EPSILON * epsilon).nonzero()[0]
    if len(rows):
        moves = rng.normal(size=(len(rows), layout.n_dials)) * (_NUDGE * layout.sizes * layout.dials.is_ordered)
        positions = layout.positions_of(choices[rows]) + np.rint(moves).astype(np.int64)
        choices[rows] = layout.choice_of(positions.clip(0, layout.sizes - 1))
    return choices


class Holds:
    """The random choices that environments are repeating: εz-greedy (Dabney, Ostrovski and Barreto 2021)."""

    def __init__(self, n_envs: int, n_branches: int) -> None:
        self.choices = np.zeros((n_envs, n_branches), np.int64)
        self.steps_left = np.zeros(n_envs, np.int64)
        self.has_seen_change = False

    def apply(
        self,
        choices: np.ndarray,
        explorers: np.ndarray,
        legal: np.ndarray | None,
        longest: int,
        rng: np.random.Generator,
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

    def end_stuck(self, obs: Rows, next_obs: Rows) -> None:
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
