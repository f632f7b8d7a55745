"""What an agent remembers of its episode, as one row of floats. A row of zeros stands before an episode's first step.

A *step* is an observation and the action that led to it. `see` takes in the observation, the network then reads the
row, and `after` notes what it chose. The buffer keeps each row as the network read it.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from torch import Tensor

from sb3_double.learning.dials import Dials, dials
from sb3_double.learning.tables import Array, Table, Tables, library_of

_N_RECENT = 4
_RATES = 1 / 4, 1 / 16, 1 / 64
_SUMMARY_GAIN = 0.25
"""A summary has nine times as many inputs as a step. At full strength, a network learns their noise by heart."""
_LARGEST_READING = 1e28
"""The sum over any episode is still finite."""


class Recalled(NamedTuple):
    """Rows of memory as the network's layers read them. What the agent does not have is None."""

    summary: Tensor | None = None
    """`[rows, features]`"""
    last_action: Tensor | None = None
    """`[rows, features]`"""
    hidden: Tensor | None = None
    """`[cores, rows, width]`, before the observation"""


class OneHot(Tables):
    """Spreads the columns that hold a class over one column for each class, and passes the others on.

    :param n_classes: for each column, or 0 if it holds a quantity
    :param starts: each column's first class
    """

    def __init__(self, n_classes: np.ndarray, starts: np.ndarray) -> None:
        widths = np.maximum(n_classes, 1)
        self.size = int(widths.sum())
        self.sources: Table = np.repeat(np.arange(len(widths)), widths)
        self.is_class: Table = n_classes[self.sources] > 0
        self.classes: Table = (np.arange(self.size) + (starts + widths - widths.cumsum())[self.sources]).astype("f4")
        super().__init__()

    def __call__(self, rows: Array) -> Array:
        spread = rows[:, self.sources]
        return library_of(rows).where(self.is_class, spread == self.classes, spread)


def _in_float32(array: Array) -> Array:
    return array.float() if isinstance(array, Tensor) else array.astype(np.float32, copy=False)


def _columns_of(space: spaces.Space) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return dials(space)
    return (zeros := np.zeros(math.prod(space.shape or ()), np.int64)), zeros


def summary_width(parts: Mapping[str, spaces.Space]) -> int:
    """The numbers that one step of these parts of an observation comes to."""
    return sum(int(np.maximum(_columns_of(part)[0], 1).sum()) for part in parts.values())


class Memory(Tables):
    """A row holds the number of steps so far, the last action, the summary, and the recurrent cores' hidden state.

    The summary has the last steps and the first one, and then running means of the steps and their sum.

    :param parts: those of the observation that the summary covers, by key. A single array has the key "".
    :param n_hidden: of all cores together
    """

    def __init__(self, parts: Mapping[str, spaces.Space] | None, actions: Dials, n_hidden: int) -> None:
        self.keys, self.has_summary, self.n_hidden = list(parts or ()), parts is not None, n_hidden
        # A position is stored plus 1, so that 0 is no action.
        of_action = np.where(actions.is_ordered, 0, actions.sizes), np.ones(len(actions.sizes), np.int64)
        of_step = np.hstack([*map(_columns_of, (parts or {}).values()), of_action])
        self.read_action, self.read_step = OneHot(*of_action), OneHot(*of_step)
        gains = np.where(actions.is_ordered, 1 / actions.sizes, 1).astype("f4")
        self.action_gains: Table = gains[self.read_action.sources]
        self.step_size, width = of_step.shape[1] * self.has_summary, self.read_step.size * self.has_summary

        n_kept, n_running = _N_RECENT + 1, len(_RATES) + 1
        ends = np.cumsum([1, len(actions.sizes), n_kept * self.step_size, n_running * width, n_hidden]).tolist()
        self.action, self.kept, self.running, self.hidden = map(slice, ends, ends[1:])
        self.size = ends[-1]
        self.rates: Table = np.array([*_RATES, 1], np.float32)[:, None]
        self.decays: Table = 1 - np.array([*_RATES, 0], np.float32)[:, None]
        of_running = np.zeros((2, n_running * width), np.int64)
        self.read_summary = OneHot(*np.hstack([np.tile(of_step, n_kept), of_running]))
        self.is_quantity: Table = (~self.read_step.is_class).astype(np.float32)
        # All classes of a dial together count as one number, or many actions would drown the observations.
        n_classes = np.hstack([np.ones(of_step.shape[1] - len(actions.sizes)), of_action[0].clip(1)])
        step_gains = _SUMMARY_GAIN / np.sqrt(n_classes[self.read_step.sources])
        self.summary_gains: Table = np.tile(step_gains, n_kept + n_running).astype(np.float32)
        super().__init__()

    def blank(self, n_rows: int) -> np.ndarray:
        return np.zeros((n_rows, self.size), np.float32)

    def see(self, rows: Array, obs: Array | Mapping[str, Array]) -> Array:
        """New rows, which have taken in these observations."""
        library, count, action = library_of(rows), rows[:, :1], rows[:, self.action]
        if not self.has_summary:
            return library.concatenate([count + 1, rows[:, 1:]], 1)
        arrays: list[Array] = [obs[key] for key in self.keys] if isinstance(obs, Mapping) else [obs]
        step = library.concatenate([*(_in_float32(array).reshape(rows.shape[0], -1) for array in arrays), action], 1)
        step = step.clip(-_LARGEST_READING, _LARGEST_READING)
        is_first, spread, size = count == 0, self.read_step(step), self.step_size
        kept, rates = rows[:, self.kept], self.rates
        if library is not np or is_first.any():  # before an episode, all is taken to have been as at its first step
            kept = library.where(is_first, library.tile(step, (1, _N_RECENT + 1)), kept)
            rates = library.where(is_first[:, None], 1.0, rates)
        running = rows[:, self.running].reshape(-1, len(self.rates), spread.shape[1]) * self.decays
        running += rates * spread[:, None]
        summary: tuple[Array, ...] = step, kept[:, : -2 * size], kept[:, -size:], running.reshape(rows.shape[0], -1)
        return library.concatenate([count + 1, action, *summary, rows[:, self.hidden]], 1)

    def after(self, rows: Array, positions: Array, hidden: Array | None = None) -> Array:
        """New rows, which know the positions of the action taken, and the cores' new state."""
        library, action = library_of(rows), _in_float32(positions + 1)
        others: list[Array] = (
            [rows[:, self.action.stop :]] if hidden is None else [rows[:, self.action.stop : self.hidden.start], hidden]
        )
        return library.concatenate([rows[:, :1], action, *others], 1)

    def last_action(self, rows: Tensor) -> Tensor:
        return self.read_action(rows[:, self.action]) * self.action_gains

    def summary_features(self, rows: Tensor, usual: Tensor) -> Tensor:
        """:param usual: the features' means. A sum counts from there, or it would tell little more than the time."""
        features = self.read_summary(rows[:, self.kept.start : self.running.stop])
        blocks = features.unflatten(1, (-1, self.read_step.size))
        # A quantity changes little from step to step, and its changes are what the observation lacks.
        changes = blocks[:, 1:_N_RECENT] - blocks[:, : _N_RECENT - 1] * self.is_quantity
        sums = blocks[:, -1:] - rows[:, :1, None] * (usual[:, : self.read_step.size] * self.is_quantity)
        return th.cat([blocks[:, :1], changes, blocks[:, _N_RECENT:-1], sums], 1).flatten(1)
