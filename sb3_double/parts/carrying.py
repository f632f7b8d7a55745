"""The state that users carry from one call of `predict` to the next."""

import warnings

import numpy as np
from numpy.typing import ArrayLike

State = tuple[np.ndarray, ...] | None


def carried_rows(state: State, episode_start: ArrayLike | None, n_rows: int, size: int) -> np.ndarray:
    """A row for each observation, which is zero where an episode starts."""
    if state is None:
        return np.zeros((n_rows, size), np.float32)
    if not isinstance(state, tuple | list) or [np.shape(part) for part in state] != [(n_rows, size)]:
        found = [np.shape(part) for part in state] if isinstance(state, tuple | list) else type(state).__name__
        raise ValueError(
            f"state must be what this model's predict returned for these {n_rows} observations, or None at first: a "
            f"tuple with one array of the shape {(n_rows, size)}, not {found}. Pass deterministic by its name."
        )
    rows = np.array(state[0], np.float32)
    if episode_start is not None:
        if np.size(episode_start) not in (1, n_rows):
            raise ValueError(f"episode_start has {np.size(episode_start)} entries for {n_rows} observations.")
        rows[np.resize(episode_start, n_rows).astype(bool)] = 0
    return rows


class ForgettingAlarm:
    """One call without a state may start an episode. Two in a row mean that the caller drops it."""

    def __init__(self) -> None:
        self._was_blank = False

    def check(self, state: State, episode_start: ArrayLike | None) -> None:
        is_blank = state is None and (episode_start is None or not np.all(episode_start))
        if is_blank and self._was_blank:
            warnings.warn(
                "This agent has memory, but predict got no state again, so it takes each step for an episode's first. "
                "Write `action, state = model.predict(obs, state, episode_start)`. If each call does start an "
                "episode, pass episode_start=True.",
                stacklevel=4,
            )
        self._was_blank = is_blank
