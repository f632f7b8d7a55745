"""ε-greedy choice among the legal actions."""

from collections.abc import Callable
from typing import Any

import numpy as np


def epsilon_greedy(
    score: Callable[[], np.ndarray], shape: tuple[int, int], epsilon: float, rng: np.random.Generator | None, masks: Any
) -> np.ndarray:
    """An action for each row, counted from 0. Each row has its own coin. Without a generator, all are greedy.

    :param score: gives `[rows, actions]`, and is not called if every row explores
    :param masks: true for each legal action, or None
    """
    n_rows, n_actions = shape
    explorers = (rng.random(n_rows) < epsilon).nonzero()[0] if rng else ()
    scores = score() if len(explorers) < n_rows else np.empty(shape)
    if rng and len(explorers):
        scores[explorers] = rng.random((len(explorers), n_actions))
    if masks is not None:
        scores = np.where(_checked(masks, n_rows, n_actions), scores, -np.inf)
    return scores.argmax(1)


def _checked(masks: Any, n_rows: int, n_actions: int) -> np.ndarray:
    masks = np.asarray(masks, bool)
    if masks.size != n_rows * n_actions:
        raise ValueError(f"action_masks has shape {masks.shape}, but there are {n_rows} × {n_actions} actions.")
    masks = masks.reshape(n_rows, n_actions)
    if not masks.any(1).all():
        raise ValueError(f"action_masks allows no action in environment {masks.any(1).argmin()}.")
    return masks
