"""The attributes of SB3's `ReplayBuffer`, over a timeline. A write to one takes effect or is an error."""

from abc import abstractmethod
from collections.abc import Callable
from types import EllipsisType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_double.replay.storage import FrameStore
from sb3_double.replay.timeline import Observations, Timeline

Index = ArrayLike | slice | EllipsisType | tuple[Any, ...] | None


class _Pictures:
    """Reads like an array `[rows, n_envs, ...]`, but puts together only the observations that are asked for."""

    def __init__(self, store: FrameStore, frames: np.ndarray) -> None:
        self._store, self._frames = store, frames
        self.shape, self.dtype = (*frames.shape[:2], *store.shape), store.dtype
        self.nbytes = frames.shape[0] * frames.shape[1] * store.n_bytes

    def __len__(self) -> int:
        return len(self._frames)

    def __getitem__(self, index: Index) -> np.ndarray:
        index = index if isinstance(index, tuple) else (index,)
        if any(part is Ellipsis or part is None or np.ndim(part) > 1 for part in index[:2]):
            return self[:][index]
        frames = self._frames[index[:2]]
        pictures = self._store.decode(frames).reshape(*frames.shape[:-1], *self._store.shape)
        return _read_only(pictures)[(slice(None),) * (frames.ndim - 1) + index[2:]]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self[:], dtype, copy=copy)


class _Parts(dict):
    """The arrays of a Dict observation. Assigning to a key writes into its array."""

    def __setitem__(self, key: str, values: ArrayLike) -> None:
        self[key][...] = values

    def __reduce__(self) -> tuple[object, ...]:
        return dict, (dict(self),)


def _read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


def _array_attribute(get: Callable[["StockAttributes"], Any]) -> property:
    def write(buffer: "StockAttributes", values: Observations) -> None:
        if isinstance(arrays := get(buffer), dict):
            for key in arrays:
                arrays[key] = values[key]
        else:
            arrays[...] = values

    return property(get, write)


class StockAttributes(ReplayBuffer):
    timeline: Timeline

    @abstractmethod
    def forget_priorities(self) -> None: ...

    def size(self) -> int:
        return self.timeline.size // self.n_envs

    @property
    def pos(self) -> int:
        return self.timeline.cursor // self.timeline.n_envs

    @pos.setter
    def pos(self, row: int) -> None:
        self._rewind(row, self.full)

    @property
    def full(self) -> bool:
        return self.timeline.size == self.timeline.capacity

    @full.setter
    def full(self, is_full: bool) -> None:
        self._rewind(self.pos, is_full)

    def _rewind(self, row: int, is_full: bool) -> None:
        if (row, is_full) == (self.pos, self.full):
            return
        n_rows = self.buffer_size if is_full else row
        if not 0 <= row < self.buffer_size or n_rows > self.size():
            raise ValueError(f"pos and full must stay within the {self.size()} stored rows. Store more with add.")
        self.timeline.rewind(row * self.n_envs, n_rows * self.n_envs)
        self.forget_priorities()

    def _rows(self, owner: object, column: str, *shape: int) -> np.ndarray:
        self.timeline.reserve()
        return getattr(owner, column)[: self.timeline.capacity].reshape(-1, self.n_envs, *shape)

    def _observations(self, side: str) -> _Parts | _Pictures | np.ndarray:
        parts = {
            key: _Pictures(store, self._rows(store, side, store.n_frames))
            if isinstance(store, FrameStore)
            else self._rows(store, side, *store.shape or (1,))
            for key, store in self.timeline.stores.items()
        }
        return _Parts(parts) if self.timeline.is_dict else parts[""]

    def _dones(self, terminations: bool) -> np.ndarray:
        terminated = self._rows(self.timeline, "terminated")
        dones = self._rows(self.timeline, "ends").copy()
        dones[self.pos - 1], dones[self.size() :] = self.timeline.stopped, False
        return _read_only((dones if terminations else dones & ~terminated).astype(np.float32))

    observations = _array_attribute(lambda self: self._observations("before"))
    next_observations = _array_attribute(lambda self: self._observations("after"))
    actions = _array_attribute(lambda self: self._rows(self.timeline, "actions", self.action_dim))
    rewards = _array_attribute(lambda self: self._rows(self.timeline, "rewards"))
    dones = _array_attribute(lambda self: self._dones(terminations=True))
    timeouts = _array_attribute(lambda self: self._dones(terminations=False))
