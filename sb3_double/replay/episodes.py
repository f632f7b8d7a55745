"""Reads logged episodes into one set of checked arrays. An error names the episode and the field."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
import pandas as pd
from gymnasium import spaces
from numpy.typing import ArrayLike
from stable_baselines3.common.preprocessing import is_image_space

from sb3_double.learning.dials import Dials, dials
from sb3_double.learning.trees import name_of

FIELDS = "observations", "actions", "rewards", "terminations", "truncations"
_MARGIN = 0.05
_FLAG = spaces.Discrete(2)
_REWARD = spaces.Box(-np.inf, np.inf, (), np.float32)

Column = list[Any]
"""One field of each episode, in the form that the user logged it in."""


class EntryError(ValueError):
    """One entry of a log is wrong."""

    def __init__(self, episode: int, field: str, step: int, fault: str) -> None:
        super().__init__(episode, field, step, fault)

    def __str__(self) -> str:
        return "Episode {}: {}[{}] {}.".format(*self.args)


@dataclass
class Log:
    """All episodes, one after the other. Each has one more observation and mask than it has steps."""

    lengths: np.ndarray
    observations: dict[str, np.ndarray]
    """A single array has the key ""."""
    actions: np.ndarray
    rewards: np.ndarray
    terminations: np.ndarray
    masks: np.ndarray | None = None

    def last_steps(self) -> np.ndarray:
        """True where an episode ends, whether or not the log says why."""
        is_last = np.zeros(len(self.rewards), bool)
        is_last[self.lengths.cumsum()[self.lengths > 0] - 1] = True
        return is_last

    def states(self) -> np.ndarray:
        """For each step, the row of `observations` that it starts from."""
        return np.arange(len(self.rewards)) + np.repeat(np.arange(len(self.lengths)), self.lengths)


def listed_episodes(episodes: object) -> list[object]:
    if isinstance(episodes, Mapping | pd.DataFrame) or hasattr(episodes, "rewards"):
        return [episodes]
    if isinstance(episodes, str | bytes) or not isinstance(episodes, Iterable):
        raise TypeError(f"add_episodes takes a Minari dataset, a list of episodes or a pandas table, not {episodes!r}.")
    if not (listed := list(episodes)):
        raise ValueError("There is no episode to add.")
    return listed


def column(episodes: Sequence[Any], field: str) -> Column:
    """One field of each episode, which is an object or a dict."""
    try:
        return list(map((itemgetter if isinstance(episodes[0], Mapping) else attrgetter)(field), episodes))
    except (KeyError, AttributeError, TypeError):
        found = [each.get(field) if isinstance(each, Mapping) else getattr(each, field, None) for each in episodes]
    for index, value in enumerate(found):
        if value is None:
            raise ValueError(f"Episode {index} has no {field}.")
    return found


def read_log(
    episodes: Sequence[object],
    observations: dict[str, Column],
    parts: dict[str, spaces.Space],
    actions: Dials,
) -> Log:
    """:param observations: for each of the observation's `parts`, each episode's array"""
    rewards = column(episodes, "rewards")
    lengths = _lengths(rewards, "rewards")
    if not lengths.any():
        raise ValueError("The episodes have no steps.")
    terminations, truncations = (
        joined(column(episodes, field), field, _FLAG, lengths).astype(bool) for field in FIELDS[3:]
    )
    log = Log(
        lengths,
        {
            key: joined(observations[key], f"observations[{key!r}]" if key else "observations", part, lengths + 1)
            for key, part in parts.items()
        },
        _stored_actions(column(episodes, "actions"), actions, lengths),
        joined(rewards, "rewards", _REWARD, lengths),
        terminations,
    )
    for field, flags in (("terminations", terminations), ("truncations", truncations)):
        refuse_rows(flags & ~log.last_steps(), lengths, field, "is true, but the episode goes on")
    return log


def _stored_actions(given: Column, actions: Dials, lengths: np.ndarray) -> np.ndarray:
    """As the buffer keeps them. A continuous one counts as its nearest position."""
    if actions.stored_space is actions.space:
        return joined(given, "actions", actions.space, lengths)
    by_episode = []
    for index, own in enumerate(given):
        try:
            by_episode.append(actions.arrays_of(_as_steps_or_parts(own, actions)))
        except (LookupError, TypeError):
            raise ValueError(f"Episode {index}: actions must have the parts of {actions.space}.") from None
    found = []
    for part, arrays in zip(actions.parts, zip(*by_episode, strict=True), strict=True):
        field = f"actions[{name_of(part.path)!r}]" if part.path else "actions"
        rows = joined(list(arrays), field, _with_margin(part.space) if part.is_continuous else part.space, lengths)
        found.append(part.positions_of(rows.clip(part.space.low, part.space.high) if part.is_continuous else rows))
    return np.hstack(found)


def _as_steps_or_parts(given: object, actions: Dials) -> object:
    """A tuple holds an episode's steps, unless the action is a Tuple and it holds the parts."""
    if isinstance(given, pd.Series) or (isinstance(given, tuple) and not isinstance(actions.space, spaces.Tuple)):
        return list(given)
    return given


def _with_margin(space: spaces.Box) -> spaces.Box:
    """Rounding or noise may take an action just past its bounds. Further out, it is probably in other units."""
    margin = _MARGIN * (space.high - space.low)
    return spaces.Box(space.low - margin, space.high + margin, space.shape, space.dtype.type)


def _lengths(arrays: Column, field: str) -> np.ndarray:
    try:
        return np.fromiter(map(len, arrays), np.int64, len(arrays))
    except TypeError:
        index = next(index for index, array in enumerate(arrays) if np.ndim(array) == 0)
        raise ValueError(f"Episode {index}: {field} must have an entry for each step.") from None


def joined(arrays: Column, field: str, space: spaces.Space, lengths: np.ndarray) -> np.ndarray:
    """The episodes' arrays as one, in the space's shape and type."""
    for index in np.flatnonzero(_lengths(arrays, field) != lengths)[:1]:
        hint = " The last observation, after the last action, counts too." if field.startswith("obs") else ""
        raise ValueError(f"Episode {index}: {field} has {len(arrays[index])} entries, not {lengths[index]}.{hint}")
    try:
        rows = _fitted(np.concatenate(arrays), space)
    except (ValueError, TypeError):  # then the episodes differ, or one is wrong
        rows = np.concatenate([_fitted(array, space, f"Episode {i}: {field} ") for i, array in enumerate(arrays)])
    with np.errstate(all="ignore"):
        cast = rows.astype(space.dtype, copy=False)
    if (is_outside := _outside(rows, cast, space)) is not None:
        refuse_rows(is_outside, lengths, field, f"is not in {space}", rows)
    return cast


def _fitted(array: ArrayLike, space: spaces.Space, where: str = "") -> np.ndarray:
    try:
        rows = np.asarray(array)
        if rows.dtype == object:  # as from pandas, for columns of several types or for a column of arrays
            rows = np.array(np.where(pd.isna(rows), np.nan, rows).tolist())
    except ValueError:
        raise ValueError(f"{where}has entries of different shapes.") from None
    if rows.dtype.kind not in "biuf":
        raise ValueError(f"{where}must hold numbers, not {rows.dtype}.")
    shape = space.shape or ()
    if is_image_space(space) and rows.shape[1:] != shape and rows.shape[1:] == (*shape[1:], shape[0]):
        rows = rows.transpose(0, 3, 1, 2)  # as SB3 turns an environment's pictures
    if len(rows) and [size for size in rows.shape[1:] if size != 1] != [size for size in shape if size != 1]:
        raise ValueError(f"{where}has entries of shape {rows.shape[1:]}, not {space.shape}.")
    return rows.reshape(len(rows), *shape)


def _outside(rows: np.ndarray, cast: np.ndarray, space: spaces.Space) -> np.ndarray | None:
    """True for each row that is not in the space, or None if all are."""
    if isinstance(space, spaces.Box):
        low, high = space.low, space.high
    else:
        sizes, starts = dials(space)
        low, high = starts.reshape(cast.shape[1:]), (starts + sizes - 1).reshape(cast.shape[1:])
    # The extremes are far quicker to find than the culprit.
    in_lines = cast[: len(cast) // 64 * 64].reshape(-1, 64, *cast.shape[1:])
    extremes = [in_lines.min(0), in_lines.max(0)] if len(in_lines) else []
    is_exact = cast is rows or cast.dtype.kind == "f" or np.array_equal(cast, rows)

    def is_inside(values: np.ndarray) -> np.ndarray:
        return (np.isfinite(values) & (values >= low) & (values <= high)).reshape(len(values), -1).all(1)

    if is_exact and is_inside(np.concatenate([*extremes, cast[-64:]])).all():
        return None
    return ~is_inside(cast if cast.dtype.kind == "f" else np.where(cast == rows, rows, np.nan))


def refuse_rows(
    is_bad: np.ndarray, lengths: np.ndarray, field: str, fault: str, rows: np.ndarray | None = None
) -> None:
    if is_bad.any():
        row, ends = int(is_bad.argmax()), lengths.cumsum()
        episode = int(ends.searchsorted(row, "right"))
        fault += "" if rows is None else f": it is {np.array2string(np.asarray(rows[row]), threshold=20)}"
        raise EntryError(episode, field, row - ends[episode] + lengths[episode], fault)
