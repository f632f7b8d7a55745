"""How a task's actions map to a network's outputs.

A dial is one dimension of an action. Either each combination of the dials' positions has an output, or each dial has a
branch: an output for each of its positions. The value of an action is then the mean of its positions' outputs.
"""

import math
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_double.learning.masks import read_masks
from sb3_double.learning.tables import Tables

ACTION_SPACES = spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary


def dials(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each dial's number of positions, and its first position."""
    if isinstance(space, spaces.MultiBinary):
        return np.full(n_dials := math.prod(space.shape), 2), np.zeros(n_dials, np.int64)
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.ravel(sizes).astype(np.int64), np.ravel(space.start).astype(np.int64)


def count_actions(space: Any) -> int:
    return math.prod(dials(space)[0].tolist())


class ActionLayout(Tables):
    """A *choice* is `[..., branches]`: one output from each. Without branching, all outputs are one branch."""

    def __init__(self, space: Any, branching: bool = False) -> None:
        sizes, starts = dials(space)
        self.space, self.shape, self.dtype, self.mask_width = space, space.shape, space.dtype, int(sizes.sum())
        self.sizes, self.starts, self.is_ordered = sizes, starts, np.zeros(len(sizes), bool)
        self.n_dials, self.n_branches = len(sizes), len(sizes) if branching else 1
        self.n_outputs = self.mask_width if branching else count_actions(space)
        # All dials' positions, laid end to end as in a mask, are the columns.
        self.offsets: Any = sizes.cumsum() - sizes
        self.position_of_column: Any = np.arange(self.mask_width) + np.repeat(starts - self.offsets, sizes)
        self.dial_of_column: Any = np.repeat(np.arange(len(sizes)), sizes)
        self.columns_of_dial: Any = self.offsets[:, None] + np.minimum(np.arange(sizes.max()), sizes[:, None] - 1)
        """A short dial repeats its last column."""
        self.is_joint = self.n_dials > self.n_branches
        if self.is_joint:
            self.strides: Any = self.n_outputs // sizes.cumprod()
            self.columns_of_output: Any = np.arange(self.n_outputs)[:, None] // self.strides % sizes + self.offsets
        super().__init__()

    def legal_outputs(self, masks: Any) -> Any:
        """From masks that have each dial's positions end to end, as in sb3-contrib."""
        return masks[..., self.columns_of_output].all(-1) if self.is_joint else masks

    def best(self, values: Any) -> Any:
        """The choice with the highest of these `[..., outputs]`."""
        if self.n_branches == 1:
            return values.argmax(-1)[..., None]
        return values[..., self.columns_of_dial].argmax(-1) + self.offsets

    def choice_of(self, positions: Any) -> Any:
        """:param positions: `[..., dials]`, each counted from 0"""
        return (positions * self.strides).sum(-1)[..., None] if self.is_joint else positions + self.offsets

    def positions_of(self, choice: Any) -> Any:
        return (self.columns_of_output[choice[:, 0]] if self.is_joint else choice) - self.offsets

    def action_of(self, choice: Any) -> Any:
        """`[rows, branches]` as the task's own actions."""
        columns = self.columns_of_output[choice[:, 0]] if self.is_joint else choice
        return self.position_of_column[columns].reshape(-1, *self.shape)

    def as_action_values(self, values: th.Tensor) -> th.Tensor:
        """Give each output of a branch the value of the action that takes it, with the other dials at their best."""
        if self.n_branches == 1:
            return values
        highest = values[..., self.columns_of_dial].amax(-1)
        return highest.mean(-1, keepdim=True) + (values - highest[..., self.dial_of_column]) / self.n_branches

    def checked_masks(self, given: object, n_rows: int) -> np.ndarray:
        """As `read_masks`, for states in which the agent must act."""
        masks = read_masks(given, self.space, n_rows)
        if not (is_open := np.logical_or.reduceat(masks, self.offsets, axis=1)).all():
            row, dial = np.argwhere(~is_open)[0]
            where = f" for dimension {dial}" if self.n_dials > 1 else ""
            raise ValueError(f"action_masks allows no action{where} in environment {row}.")
        return masks
