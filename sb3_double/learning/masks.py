"""Reads a mask in any library's form as booleans, with each dial's positions end to end, as sb3-contrib has them."""

import math
import re
from collections.abc import Iterable, Mapping

import numpy as np
from gymnasium import spaces

from sb3_double.learning.dials import DISCRETE_SPACES, dials
from sb3_double.learning.tables import Array, library_of
from sb3_double.learning.trees import Path, at, leaves, name_of

KEY = "action_mask"
_EITHER = 2
"""Gymnasium's mask of a `MultiBinary` has one entry for each bit: the value that it must take, or this."""


def _masked_parts(space: spaces.Space) -> list[tuple[Path, spaces.Space]]:
    return [(path, leaf) for path, leaf in leaves(space) if isinstance(leaf, DISCRETE_SPACES)]


def mask_width(space: spaces.Space) -> int:
    if isinstance(space, spaces.Discrete):
        return int(space.n)
    return sum(int(dials(leaf)[0].sum()) for _, leaf in _masked_parts(space))


def _is_by_part(given: object) -> bool:
    return isinstance(given, Mapping) or (isinstance(given, tuple) and not all(map(np.isscalar, given)))


def _read_parts(given: object, space: spaces.Space, n_rows: int) -> np.ndarray:
    """As Gymnasium masks a Dict or a Tuple. A part whose mask is None, or whose key is absent, allows all."""
    if given is None or isinstance(space, spaces.Box):
        return np.ones((n_rows, mask_width(space)), bool)
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return read_masks(given, space, n_rows)
    if isinstance(space, spaces.Dict) and isinstance(given, Mapping) and given.keys() <= space.keys():
        return np.hstack([_read_parts(given.get(key), part, n_rows) for key, part in space.items()])
    if isinstance(space, spaces.Tuple) and isinstance(given, Mapping | tuple | list) and len(given) == len(space):
        return np.hstack([_read_parts(at(given, (index,)), part, n_rows) for index, part in enumerate(space)])
    raise ValueError(f"The mask {given!r:.200} must have the parts of {space}, with None for a part that is free.")


def read_masks(given: object, space: spaces.Space, n_rows: int) -> np.ndarray:
    """`[n_rows, mask_width]`, from the mask of one state or the masks of several."""
    width = mask_width(space)
    if type(given) is np.ndarray and given.dtype == bool and given.shape in ((n_rows, width), (n_rows * width,)):
        return given.reshape(n_rows, width).copy()  # the usual form, which is read several times in each step
    if isinstance(space, spaces.Dict | spaces.Tuple):
        if _is_by_part(given):
            return _read_parts(given, space, n_rows)
        if isinstance(given, list | np.ndarray) and len(given) == n_rows and _is_by_part(given[0]):
            return np.vstack([_read_parts(row, space, 1) for row in given])
    try:
        rows = _rows(given, n_rows)
    except (ValueError, TypeError):
        rows = np.zeros((0, 0))
    if isinstance(space, spaces.MultiBinary) and 2 * rows.shape[1] == width and rows.dtype.kind in "iu":
        rows = np.stack([(rows == bit) | (rows == _EITHER) for bit in (0, 1)], -1).reshape(n_rows, width)
    if rows.shape != (n_rows, width) or rows.dtype.kind not in "biuf":
        raise ValueError(f"The masks of {space} must have the shape ({n_rows}, {width}), but they are {given!r:.200}.")
    if rows.dtype != bool and not (rows >= 0).all():  # as in a mask that is meant to be added to logits
        raise ValueError(f"A mask must be 1 for a legal action and 0 for an illegal one, not {rows.min()}.")
    return rows.astype(bool)


def _rows(given: object, n_rows: int) -> np.ndarray:
    if isinstance(given, Mapping):  # Minari's form of a tuple in an info
        given = tuple(given[key] for key in _in_order(given))
    if not isinstance(given, tuple | list) or all(map(np.isscalar, given)):
        array = np.asarray(given)
        if array.dtype == object:
            return _rows(list(array), n_rows)
        return array.reshape(n_rows if n_rows == 1 or array.ndim < 2 else len(array), -1)
    if n_rows == 1 or _is_batch_by_dial(given):
        return np.hstack([_rows(dial, n_rows) for dial in given])
    return np.vstack([_rows(row, 1) for row in given])


def _is_batch_by_dial(given: object) -> bool:
    """A tuple with a table for each dial, and not with a mask for each state."""
    return isinstance(given, tuple) and all(
        _is_batch_by_dial(part) if isinstance(part, tuple) else isinstance(part, Mapping) or np.ndim(part) == 2
        for part in given
    )


def _in_order(keys: Iterable[str]) -> list[str]:
    return sorted(keys, key=lambda key: [int(number) for number in re.findall(r"\d+", key)])


def mask_keys(space: spaces.Space) -> list[str]:
    """The parts of a flat observation that hold its mask. A Tuple of masks has become several."""
    keys = space.keys() if isinstance(space, spaces.Dict) else ()
    return _in_order(key for key in keys if str(key).partition("/")[0] == KEY)


def masks_in(obs: Mapping[str, Array], space: spaces.Space, action_space: spaces.Space) -> Array:
    """From a batch of flat observations of this space. They keep their type of number."""
    assert isinstance(space, spaces.Dict)
    keys, width = mask_keys(space), mask_width(action_space)
    by_part = [f"{KEY}/{name_of(path)}" for path, _ in _masked_parts(action_space)]
    keys = by_part if set(by_part) == set(keys) else keys  # in the action's order
    part = space[keys[0]]
    highest = part.high if isinstance(part, spaces.Box) else getattr(part, "nvec", 2) - 1
    has_bits = isinstance(action_space, spaces.MultiBinary) and np.all(highest == _EITHER)
    n_entries = sum(math.prod(space[key].shape or ()) for key in keys)
    n_frames, rest = divmod(n_entries, width // 2 if has_bits else width)
    if rest:
        raise ValueError(
            f"The observation's {KEY!r} has {n_entries} entries, but a mask of {action_space} has {width}. "
            "If it is no mask, pass action_masking=False."
        )
    library = library_of(obs[keys[0]])
    rows = library.hstack([_newest(obs[key], n_frames) for key in keys])
    if has_bits:
        rows = library.stack([(rows == bit) | (rows == _EITHER) for bit in (0, 1)], -1).reshape(-1, width)
    return rows


def _newest(rows: Array, n_frames: int) -> Array:
    """Gymnasium stacks frames on a new first axis, and SB3 along the last one."""
    width = math.prod(rows.shape[1:]) // n_frames
    if n_frames > 1:
        rows = rows[:, -1] if math.prod(rows.shape[2:]) == width else rows[..., -(rows.shape[-1] // n_frames) :]
    return rows.reshape(-1, width)
