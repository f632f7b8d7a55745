"""Tuples and nested Dicts become one flat Dict, whose keys are paths such as `"arm/joints"` or `"0"`."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

_ARRAY_SPACES = spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary


def _children(whole: Any, path: str | None) -> Iterator[tuple[str, Any]]:
    for key, part in whole.items() if isinstance(whole, Mapping) else enumerate(whole):
        yield str(key) if path is None else f"{path}/{key}", part


def is_nested(space: spaces.Space) -> bool:
    parts = space.values() if isinstance(space, spaces.Dict) else ()
    return isinstance(space, spaces.Tuple) or any(isinstance(part, spaces.Dict | spaces.Tuple) for part in parts)


def _leaves(space: spaces.Space, path: str | None = None) -> list[tuple[str, spaces.Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return [leaf for key, part in _children(space, path) for leaf in _leaves(part, key)]
    if not isinstance(space, _ARRAY_SPACES):
        raise ValueError(f"The observation's part {path!r} is a {type(space).__name__}, which is no array of numbers.")
    return [(str(path), space)]


def flat_space(space: spaces.Space) -> spaces.Dict:
    leaves = _leaves(space)
    if len(flat := spaces.Dict(leaves)) < len(leaves):
        raise ValueError(f"Two parts of the observation have the same path: {[path for path, _ in leaves]}.")
    return flat


def flattened(obs: Any, keys: Collection[str], path: str | None = None) -> dict[str, Any]:
    """One observation, or one whose arrays are batches, under the `keys` of its flat space."""
    if path is not None and (path in keys or not isinstance(obs, Mapping | tuple | list | np.ndarray)):
        return {path: obs}
    return {key: leaf for child, part in _children(obs, path) for key, leaf in flattened(part, keys, child).items()}


def as_flat_observation(obs: Any, space: spaces.Dict) -> dict[str, Any]:
    """Also takes a list of observations."""
    if isinstance(obs, dict) and obs.keys() == space.keys():
        return obs
    if isinstance(obs, list) and obs and all(isinstance(row, tuple | dict) for row in obs):
        rows = [as_flat_observation(row, space) for row in obs]
        return {key: np.array([row[key] for row in rows]) for key in space}
    has_parts = isinstance(obs, Mapping | tuple) or (isinstance(obs, list | np.ndarray) and all(map(np.isscalar, obs)))
    if not has_parts:
        raise ValueError(f"An observation with the parts {list(space)} must be a dict or a tuple, or a list of those.")
    flat = flattened(obs, space.keys())
    if flat.keys() != space.keys():
        is_reset = isinstance(obs, tuple) and len(obs) == 2 and isinstance(obs[1], dict)
        hint = " Gymnasium's reset() returns (obs, info): pass obs alone." if is_reset else ""
        raise ValueError(f"The observation has the parts {list(flat)}, but must have {list(space)}.{hint}")
    return flat
