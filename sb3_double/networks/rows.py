"""Checks observations against their space, and gives a single one the axis of a batch."""

from collections.abc import Mapping

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike
from stable_baselines3.common.preprocessing import maybe_transpose
from stable_baselines3.common.utils import is_vectorized_box_observation, is_vectorized_observation

Arrays = np.ndarray | dict[str, np.ndarray]


def as_rows(obs: ArrayLike | Mapping[str, ArrayLike], space: spaces.Space) -> tuple[Arrays, bool]:
    """A copy with the axis of a batch, and whether it had that axis already."""
    if isinstance(obs, Mapping) != isinstance(space, spaces.Dict):
        raise ValueError(f"An observation of {space} cannot be a {type(obs).__name__}.")
    if isinstance(obs, Mapping) and isinstance(space, spaces.Dict):
        parts = {key: _array_as_rows(obs[key], part) for key, part in space.items()}
        return {key: rows for key, (rows, _) in parts.items()}, any(is_batch for _, is_batch in parts.values())
    return _array_as_rows(np.asarray(obs), space)


def _array_as_rows(obs: ArrayLike, space: spaces.Space) -> tuple[np.ndarray, bool]:
    assert space.shape is not None
    array = maybe_transpose(np.array(obs), space)
    # SB3's own test takes a MultiDiscrete to have one axis.
    test = is_vectorized_box_observation if len(space.shape) > 1 else is_vectorized_observation
    is_batch = test(array, space)  # type: ignore[arg-type]
    return array.reshape(-1, *space.shape), is_batch


def require_known_classes(obs: Arrays, space: spaces.Space, name: str = "The observation") -> None:
    """One-hot, a discrete value outside its range would be read as a value of its neighbour."""
    if isinstance(space, (spaces.Discrete, spaces.MultiDiscrete)):
        sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
        rows = np.asarray(obs).reshape(-1, *np.shape(sizes))
        positions = rows.astype(np.int64) - np.asarray(space.start, np.int64)
        if (is_outside := (positions < 0) | (positions >= sizes)).any():
            raise ValueError(f"{name} is {rows[is_outside.nonzero()[0][0]]}, which is outside its space, {space}.")
    elif isinstance(obs, dict) and isinstance(space, spaces.Dict):
        for key, part in space.items():
            require_known_classes(obs[key], part, f"{name}'s part {key!r}")
