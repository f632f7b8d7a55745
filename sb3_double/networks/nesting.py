"""Tuples and nested Dicts become one flat Dict, whose keys are paths such as `"arm/joints"` or `"0"`."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_double.learning import trees
from sb3_double.validation import Values

_ARRAY_SPACES = spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary


def _children(whole: Any, path: str | None) -> Iterator[tuple[str, object]]:
    for key, part in whole.items() if isinstance(whole, Mapping) else enumerate(whole):
        yield str(key) if path is None else f"{path}/{key}", part


def is_nested(space: spaces.Space) -> bool:
    parts = space.values() if isinstance(space, spaces.Dict) else ()
    return isinstance(space, spaces.Tuple) or any(isinstance(part, spaces.Dict | spaces.Tuple) for part in parts)


def _leaves(space: spaces.Space) -> list[tuple[str, spaces.Space]]:
    return [(trees.name_of(path), leaf) for path, leaf in trees.leaves(space)]


def require_arrays(space: spaces.Space) -> None:
    for path, leaf in _leaves(space):
        if not isinstance(leaf, _ARRAY_SPACES):
            name = f"The observation's part {path!r}" if path else "The observation"
            raise ValueError(f"{name} is a {type(leaf).__name__}, which is no array of numbers. {_remedy(space)}")


def _remedy(space: spaces.Space) -> str:
    parts = space.items() if isinstance(space, spaces.Dict) else enumerate(getattr(space, "spaces", ()))
    has_arrays = {key: {isinstance(leaf, _ARRAY_SPACES) for _, leaf in _leaves(part)} for key, part in parts}
    kept = [key for key, found in has_arrays.items() if False not in found]
    # FilterObservation removes whole parts at the top only, so it would take their arrays along.
    if isinstance(space, spaces.Dict | spaces.Tuple) and kept and {True, False} not in has_arrays.values():
        remedy = f"Remove it with gymnasium.wrappers.FilterObservation(env, {kept})."
    else:
        remedy = "Remove it, or turn it into an array, with gymnasium.wrappers.TransformObservation(env, func, space)."
    return f"{remedy} For a log, build the agent on SpacesOnly with the parts that it is to read."


def flat_space(space: spaces.Space) -> spaces.Dict:
    require_arrays(space)
    leaves = _leaves(space)
    if len(flat := spaces.Dict(leaves)) < len(leaves):
        raise ValueError(f"Two parts of the observation have the same path: {[path for path, _ in leaves]}.")
    return flat


def flattened(obs: object, keys: Collection[str], path: str | None = None) -> Values:
    """One observation, or one whose arrays are batches, under the `keys` of its flat space. Other parts stay whole."""
    has_parts = isinstance(obs, Mapping | tuple | list | np.ndarray)
    if path is not None and (path in keys or not has_parts or not any(key.startswith(f"{path}/") for key in keys)):
        return {path: obs}
    return {key: leaf for child, part in _children(obs, path) for key, leaf in flattened(part, keys, child).items()}


def as_flat_observation(obs: object, space: spaces.Dict) -> Values:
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
