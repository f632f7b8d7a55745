"""The two ways to store one array of an observation: as it is, or as frames that neighbouring steps share."""

import math

import lz4.block
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

# A frame costs about this much in headers, so smaller ones are not worth keeping apart.
_FRAME_OVERHEAD = 64
_SMALLEST_FRAME = 4 * _FRAME_OVERHEAD
_LARGEST_PLAIN_ARRAY = 4096


class ArrayStore:
    """Each slot's observation and next observation, written for all environments at once."""

    def __init__(self, space: spaces.Space, n_envs: int) -> None:
        assert space.shape is not None and space.dtype is not None
        self.shape, self.dtype = space.shape, space.dtype
        self.n_bytes = math.prod(self.shape) * self.dtype.itemsize
        self._step_shape = (n_envs, *self.shape)
        self.before, self.after = self.blank(0), self.blank(0)

    def blank(self, n_slots: int) -> np.ndarray:
        return np.zeros((n_slots, *self.shape), self.dtype)

    def encode(self, obs: ArrayLike, next_obs: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """One step of all environments, as rows for `before` and `after`."""
        obs, next_obs = np.asarray(obs, self.dtype), np.asarray(next_obs, self.dtype)
        if obs.shape == next_obs.shape == self._step_shape:
            return obs, next_obs
        for array in (obs, next_obs):  # like SB3, forgive missing or extra axes of length 1
            if array.squeeze().shape != tuple(length for length in self._step_shape if length != 1):
                raise ValueError(f"A step's observations have shape {array.shape}, but must have {self._step_shape}.")
        return obs.reshape(self._step_shape), next_obs.reshape(self._step_shape)

    def read(self, first_slots: np.ndarray, last_slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.before.take(first_slots, 0), self.after.take(last_slots, 0)

    def differ(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Which rows differ in any bit."""
        return rows.ravel().view(f"S{self.n_bytes}") != others.ravel().view(f"S{self.n_bytes}")

    def bytes_outside(self, before: np.ndarray, after: np.ndarray) -> int:
        """The memory that a transition like this one takes beside its two rows, in the middle of an episode."""
        return 0


class FrameStore(ArrayStore):
    """Cuts an observation along its stacking axis, and keeps each frame as an immutable `bytes` object.

    A row refers to its frames, and a frame equal to one of the step before is the same object. So sharing
    needs no knowledge of the wrappers, cannot change a byte, and a frame is freed with its last user.
    """

    def __init__(self, space: spaces.Space, n_envs: int, compress: bool) -> None:
        assert space.shape is not None and space.dtype is not None
        shape, n_bytes = space.shape, math.prod(space.shape) * space.dtype.itemsize
        self.stacked_last = len(shape) in (2, 3) and shape[-1] < shape[0]
        self.n_frames = shape[-1 if self.stacked_last else 0] if len(shape) > 1 else 1
        if n_bytes < self.n_frames * _SMALLEST_FRAME or self.n_frames == 1:
            self.n_frames, self.stacked_last = 1, False
        self.frame_bytes, self.compress = n_bytes // self.n_frames, compress
        self._as_bytes = np.dtype(f"V{self.frame_bytes}")
        self._zeros = bytes(self.frame_bytes)  # pads the stack at the start of every episode
        self._packed_zeros = self.pack(self._zeros)
        self._recent: dict[bytes, bytes] = {}
        super().__init__(space, n_envs)

    def blank(self, n_slots: int) -> np.ndarray:
        return np.full((n_slots, self.n_frames), np.array(self._packed_zeros, object))

    def pack(self, frame: bytes) -> bytes:
        return lz4.block.compress(frame, mode="high_compression", store_size=False) if self.compress else frame

    def decompress(self, frame: bytes) -> bytes:
        return lz4.block.decompress(frame, self.frame_bytes)

    def encode(self, obs: ArrayLike, next_obs: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        frames = []
        for stacks in super().encode(obs, next_obs):
            stacks = np.moveaxis(stacks, -1, 1) if self.stacked_last else stacks
            frames += stacks.ravel().view(self._as_bytes).tolist()
        recent, stored = self._recent, {self._zeros: self._packed_zeros}
        for frame in frames:
            if frame not in stored:
                stored[frame] = recent.get(frame) or self.pack(frame)
        self._recent = stored
        rows = np.fromiter(map(stored.get, frames), object, len(frames)).reshape(2, -1, self.n_frames)
        return rows[0], rows[1]

    def read(self, first_slots: np.ndarray, last_slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        both = self.decode(np.concatenate(super().read(first_slots, last_slots)))  # a shared frame is unpacked once
        return both[: len(first_slots)], both[len(first_slots) :]

    def decode(self, rows: np.ndarray) -> np.ndarray:
        frames = rows.ravel().tolist()
        if self.compress:
            unpacked = {frame: self.decompress(frame) for frame in set(frames)}
            frames = [unpacked[frame] for frame in frames]
        flat = np.frombuffer(bytearray().join(frames), self.dtype)
        if self.stacked_last:
            return np.ascontiguousarray(np.moveaxis(flat.reshape(-1, self.n_frames, *self.shape[:-1]), 1, -1))
        return flat.reshape(-1, *self.shape)

    def differ(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        return (rows != others).any(1)

    def bytes_outside(self, before: np.ndarray, after: np.ndarray) -> int:
        n = self.n_frames
        shift = next(shift for shift in range(1, n + 1) if list(before[shift:]) == list(after[: n - shift]))
        return sum(len(frame) + _FRAME_OVERHEAD for frame in after[n - shift :])


def store_for(space: spaces.Space, n_envs: int, compress: bool) -> ArrayStore:
    """Arrays are faster. Frames take at most half the memory, which counts for pictures and whatever is as large."""
    arrays = ArrayStore(space, n_envs)
    is_picture = len(arrays.shape) >= 3 and arrays.n_bytes >= _SMALLEST_FRAME
    return FrameStore(space, n_envs, compress) if is_picture or arrays.n_bytes > _LARGEST_PLAIN_ARRAY else arrays
