"""Any action space as a list of dials, and the two ways between their positions and the user's own actions.

A dial is one dimension of an action. Its positions are counted from 0.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_double.learning.tables import Array, Table, Tables
from sb3_double.learning.trees import Path, at, leaves, name_of, nested

DISCRETE_SPACES = spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary
MOST_POSITIONS = 1_001
Bins = int | Sequence[int] | None


def dials(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """For one of `DISCRETE_SPACES`, each dial's number of values, and its first value."""
    if isinstance(space, spaces.MultiBinary):
        return np.full(n_dials := math.prod(space.shape), 2), np.zeros(n_dials, np.int64)
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.ravel(sizes).astype(np.int64), np.ravel(space.start).astype(np.int64)


def _is_continuous(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and space.dtype.kind == "f"


def _usual_bins(n_dimensions: int) -> int:
    """Odd, so that the middle is a position. Their values form a smooth curve, so many cost time but no experience."""
    return 257 if n_dimensions <= 2 else 129 if n_dimensions <= 4 else 65


def _require_finite(space: spaces.Space, name: str) -> None:
    if not isinstance(space, (spaces.Box, *DISCRETE_SPACES)):
        raise ValueError(f"{name} is a {type(space).__name__}, but must be made of Box and discrete spaces.")
    if not isinstance(space, spaces.Box):
        return
    bounds = np.array([space.low, space.high], float)
    if not (np.abs(bounds) < 1e30).all() or not space.is_bounded():  # a bound such as `finfo.max` means none
        raise ValueError(
            f"{name} has infinite bounds, {space}, so it cannot be cut into positions. Declare the bounds that "
            "matter, as in gymnasium.wrappers.TransformAction(env, lambda action: action, Box(low, high))."
        )
    if not _is_continuous(space) and (bounds[1] - bounds[0] >= MOST_POSITIONS).any():
        raise ValueError(
            f"{name} has over {MOST_POSITIONS:,} whole numbers in one dimension, {space}. Declare it as floats and "
            "round them in the environment, or narrow its bounds."
        )


class Part(Tables):
    """One array of an action, whose positions are evenly spaced.

    :param bins: gives each continuous dimension's number of positions
    """

    def __init__(self, path: Path, space: Any, bins: Iterator[int], first_dial: int) -> None:
        self.path, self.space, self.is_continuous = path, space, _is_continuous(space)
        if isinstance(space, spaces.Box):
            self.low, self.high = (
                bound.ravel().astype(float if self.is_continuous else np.int64) for bound in (space.low, space.high)
            )
            self.sizes = self.high - self.low + 1
        else:
            self.sizes, self.low = dials(space)
            self.high = self.low + self.sizes - 1
        if self.is_continuous:
            self.sizes = np.where(self.high > self.low, [next(bins) for _ in self.low], 1)
        rows = zip(self.low, self.high, self.sizes, strict=True)
        grids = [
            np.linspace(*row).astype(space.dtype) if self.is_continuous else row[0] + np.arange(row[2]) for row in rows
        ]
        self.values: Table = np.concatenate(grids)
        self.offsets: Table = self.sizes.cumsum() - self.sizes
        self.dials = slice(first_dial, first_dial + len(self.sizes))
        super().__init__()

    def actions_of(self, positions: Array) -> Array:
        """:param positions: `[rows, dials]`, of the whole action"""
        return self.values[positions[:, self.dials] + self.offsets].reshape(-1, *self.space.shape)

    def positions_of(self, actions: object) -> np.ndarray:
        """The nearest ones, `[rows, own dials]`."""
        rows = np.asarray(actions).reshape(-1, len(self.sizes))
        typed = rows.astype(self.space.dtype) if self.is_continuous else rows
        if not ((typed >= self.low) & (typed <= self.high) & (self.is_continuous | (rows % 1 == 0))).all():
            raise ValueError(f"The actions {actions!s:.200} are not all in {self.space}.")
        spacing = np.where(self.sizes > 1, (self.high - self.low) / np.maximum(self.sizes - 1, 1), 1)
        return np.rint((typed - self.low) / spacing).astype(np.int64)


class Dials:
    def __init__(self, space: spaces.Space, bins: Bins = None) -> None:
        self.space, self.is_nested = space, isinstance(space, spaces.Dict | spaces.Tuple)
        for path, leaf in (found := leaves(space)):
            _require_finite(leaf, f"The action's part {name_of(path)!r}" if path else "The action")
        count = sum(math.prod(leaf.shape or ()) for _, leaf in found if _is_continuous(leaf))
        if bins is not None and (not count or np.size(bins) not in (1, count)):
            raise ValueError(f"bins={bins!r} does not fit {space}, which has {count} continuous dimensions.")
        each = iter(np.resize(bins or _usual_bins(count), count).tolist())
        self.parts: list[Part] = []
        for path, leaf in found:
            self.parts.append(Part(path, leaf, each, self.parts[-1].dials.stop if self.parts else 0))
        self.sizes = np.concatenate([part.sizes for part in self.parts])
        lengths = [len(part.sizes) for part in self.parts]
        self.is_ordered = np.repeat([isinstance(part.space, spaces.Box) for part in self.parts], lengths)
        """Neighbouring positions of these dials are alike, and no mask covers them."""
        self.is_smooth = np.repeat([part.is_continuous and bins is None for part in self.parts], lengths)
        """The positions of these have no values of their own."""
        self.stored_space = space if isinstance(space, DISCRETE_SPACES) else spaces.MultiDiscrete(self.sizes)
        """What the buffer keeps: the task's own actions if it can, and else their positions."""

    @property
    def n_joint(self) -> int:
        return math.prod(self.sizes.tolist())

    def actions_of(self, positions: np.ndarray) -> np.ndarray:
        """An action for each row. Nested ones are the objects of an array, which is how a `VecEnv` takes them."""
        arrays = [part.actions_of(positions).astype(part.space.dtype, copy=False) for part in self.parts]
        if not self.is_nested:
            return arrays[0]
        return np.fromiter((nested(self.space, iter(row)) for row in zip(*arrays, strict=True)), object, len(positions))

    def arrays_of(self, actions: object) -> list[Any]:
        """For each part, its rows. It takes one action, a list or an array of them, or a batch in each part."""
        if self.is_nested and isinstance(actions, list | np.ndarray) and not any(map(np.isscalar, actions)):
            return [[at(action, part.path) for action in actions] for part in self.parts]
        return [at(actions, part.path) for part in self.parts]

    def positions_of(self, actions: object) -> np.ndarray:
        try:
            arrays = self.arrays_of(actions)
        except (LookupError, TypeError):
            raise ValueError(f"The actions {actions!s:.200} lack a part of {self.space}.") from None
        return np.hstack([part.positions_of(rows) for part, rows in zip(self.parts, arrays, strict=True)])
