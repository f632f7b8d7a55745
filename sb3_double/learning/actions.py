"""How a task's dials map to a network's outputs.

Either each combination of the dials' positions has an output, or each dial has a branch: an output for each of its
positions. Branches are in a chain, where each depends on those before it, or independent, where the value of an action
is the mean of its positions' outputs.
"""

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_double.learning.dials import Bins, Dials, dials
from sb3_double.learning.masks import read_masks
from sb3_double.learning.tables import Array, Table, Tables


class ActionLayout(Tables):
    """A *choice* is `[..., branches]`: one output from each. Without branching, all outputs are one branch."""

    def __init__(self, space: spaces.Space, branching: bool = False, bins: Bins = None, coupled: bool = False) -> None:
        self.space, self.dials = space, Dials(space, bins)
        sizes, self.starts = dials(stored := self.dials.stored_space)
        self.sizes, self.shape, self.dtype = sizes, stored.shape or (), stored.dtype
        self.n_dials, self.n_branches, n_columns = len(sizes), len(sizes) if branching else 1, int(sizes.sum())
        self.n_outputs = n_columns if branching else self.dials.n_joint
        self.is_joint, self.is_chained = self.n_dials > self.n_branches, coupled and self.n_branches > 1
        # All dials' positions, laid end to end, are the columns.
        self.offsets: Table = sizes.cumsum() - sizes
        self.dial_of_column: Table = np.repeat(np.arange(len(sizes)), sizes)
        positions = np.arange(n_columns) - self.offsets[self.dial_of_column]
        self.stored_of_column: Table = positions + self.starts[self.dial_of_column]
        self.columns_of_dial: Table = self.offsets[:, None] + np.minimum(np.arange(sizes.max()), sizes[:, None] - 1)
        """A short dial repeats its last column."""
        self.padded_place_of_column: Table = self.dial_of_column * sizes.max() + positions
        self.is_always_legal: Table = self.dials.is_ordered[self.dial_of_column]
        self.mask_entry_of_column: Table = np.maximum((~self.is_always_legal).cumsum() - 1, 0)
        self.mask_width = int((~self.is_always_legal).sum())
        if self.is_joint:
            self.strides: Table = self.n_outputs // sizes.cumprod()
            self.columns_of_output: Table = np.arange(self.n_outputs)[:, None] // self.strides % sizes + self.offsets
        super().__init__()

    @property
    def position_of_column(self) -> np.ndarray:
        """In the user's own units."""
        return np.concatenate([part.values for part in self.dials.parts])

    def legal_columns(self, masks: Array) -> Array:
        """From masks that have each discrete dial's positions end to end, as in sb3-contrib."""
        is_whole = self.mask_width == len(self.is_always_legal)
        return masks if is_whole else masks[..., self.mask_entry_of_column] | self.is_always_legal

    def legal_outputs(self, masks: Array) -> Array:
        legal = self.legal_columns(masks)
        return legal[..., self.columns_of_output].all(-1) if self.is_joint else legal  # type: ignore[return-value]  # never a scalar

    def open_dials(self, masks: Array) -> Array:
        """`[rows, dials]`: true where a dial has a legal position."""
        return self.legal_columns(masks)[:, self.columns_of_dial].sum(-1) > 0

    def best(self, values: Array) -> Array:
        """The choice with the highest of these `[..., outputs]`."""
        if self.n_branches == 1:
            return values.argmax(-1)[..., None]
        return values[..., self.columns_of_dial].argmax(-1) + self.offsets

    def choice_of(self, positions: Array) -> Array:
        """:param positions: `[..., dials]`"""
        return (positions * self.strides).sum(-1)[..., None] if self.is_joint else positions + self.offsets

    def _columns_of(self, choice: Array) -> Array:
        return self.columns_of_output[choice[:, 0]] if self.is_joint else choice

    def positions_of(self, choice: Array) -> Array:
        return self._columns_of(choice) - self.offsets

    def stored_of(self, choice: np.ndarray) -> np.ndarray:
        """`[rows, branches]` as the buffer keeps it."""
        return self.stored_of_column[self._columns_of(choice)].reshape(-1, *self.shape).astype(self.dtype, copy=False)

    def action_of(self, choice: np.ndarray) -> np.ndarray:
        """`[rows, branches]` as the task's own actions."""
        is_stored_as_it_is = self.dials.stored_space is self.space
        return self.stored_of(choice) if is_stored_as_it_is else self.dials.actions_of(self.positions_of(choice))

    def as_action_values(self, values: th.Tensor) -> th.Tensor:
        """Give each output of a branch the value of the action that takes it, with the other dials at their best."""
        if self.n_branches == 1 or self.is_chained:
            return values
        highest = values[..., self.columns_of_dial].amax(-1)
        return highest.mean(-1, keepdim=True) + (values - highest[..., self.dial_of_column]) / self.n_branches

    def as_branch_values(self, values: th.Tensor, legal: th.Tensor | None) -> th.Tensor:
        """Stretch a chain's advantages, so that an action's value is the mean of its outputs here too."""
        if not self.is_chained:
            return values
        highest = (values if legal is None else values.where(legal, -th.inf)).amax(-1, keepdim=True)
        return highest + (values - highest) * self.n_branches

    def checked_masks(self, given: object, n_rows: int) -> np.ndarray:
        """As `read_masks`, for states in which the agent must act."""
        masks = read_masks(given, self.space, n_rows)
        if not (is_open := np.logical_or.reduceat(self.legal_columns(masks), self.offsets, axis=1)).all():
            row, dial = np.argwhere(~is_open)[0]
            where = f" for dimension {dial}" if self.n_dials > 1 else ""
            raise ValueError(f"action_masks allows no action{where} in environment {row}.")
        return masks
