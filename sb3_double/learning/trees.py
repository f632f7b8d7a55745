"""Spaces that nest Dicts and Tuples, and the values in them."""

from collections.abc import Iterator, Mapping
from typing import Any

from gymnasium import spaces

Path = tuple[str | int, ...]
Rows = Any
"""Observations as an array or a tensor, or a dict of them. Only the observation space tells which."""
Info = dict[str, Any]


def leaves(space: spaces.Space, path: Path = ()) -> list[tuple[Path, spaces.Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        return [leaf for key, part in children for leaf in leaves(part, (*path, key))]
    return [(path, space)]


def name_of(path: Path) -> str:
    return "/".join(map(str, path))


def at(value: Any, path: Path) -> Any:
    """Minari keeps a tuple in an `info` as a dict."""
    for key in path:
        value = value[f"_index_{key}" if isinstance(value, Mapping) and f"_index_{key}" in value else key]
    return value


def nested(space: spaces.Space, parts: Iterator[object]) -> object:
    """A value of the space, from those of its leaves."""
    if isinstance(space, spaces.Dict):
        return {key: nested(part, parts) for key, part in space.items()}
    return tuple(nested(part, parts) for part in space) if isinstance(space, spaces.Tuple) else next(parts)
