"""Storage for one array of an observation, in which equal frames are kept once.

An observation is cut into frames along its stacking axis, and each frame is an immutable `bytes` object.
A transition refers to its frames, and a frame equal to one of the step before is the same object. So
sharing needs no knowledge of the wrappers, cannot change a byte, and a frame is freed with its last user.
"""

import math

import lz4.block
import numpy as np
from gymnasium import spaces

# A frame costs about this much in references and headers, so smaller ones are not worth cutting apart.
_FRAME_OVERHEAD = 64
_SMALLEST_FRAME = 4 * _FRAME_OVERHEAD


class FrameStore:
    def __init__(self, space: spaces.Space, n_envs: int, compress: bool) -> None:
        assert space.shape is not None and space.dtype is not None
        self.shape, self.dtype = space.shape, space.dtype
        n_bytes = math.prod(self.shape) * self.dtype.itemsize
        self.stacked_last = len(self.shape) in (2, 3) and self.shape[-1] < self.shape[0]
        self.n_frames = self.shape[-1 if self.stacked_last else 0] if len(self.shape) > 1 else 1
        if n_bytes < self.n_frames * _SMALLEST_FRAME or self.n_frames == 1:
            self.n_frames, self.stacked_last = 1, False
        self.frame_bytes = n_bytes // self.n_frames
        self.compress = compress and self.frame_bytes >= _SMALLEST_FRAME
        self.frames = np.empty((0, 2 * self.n_frames), dtype=object)
        """For each slot, the frames of the observation and then those of the next one."""
        self._blank = bytes(self.frame_bytes)  # pads the stack at the start of every episode
        self._packed_blank = self.pack(self._blank)
        self._recent: list[dict[bytes, bytes]] = [{} for _ in range(n_envs)]
        self._latest: list[list[bytes]] = [[] for _ in range(n_envs)]

    def allocate(self, capacity: int) -> None:
        self.frames = np.empty((capacity, 2 * self.n_frames), dtype=object)

    def pack(self, frame: bytes) -> bytes:
        return lz4.block.compress(frame, mode="high_compression", store_size=False) if self.compress else frame

    def decompress(self, frame: bytes) -> bytes:
        return lz4.block.decompress(frame, self.frame_bytes)

    def cut(self, obs: np.ndarray) -> list[bytes]:
        obs = np.asarray(obs, self.dtype)
        if obs.nbytes != self.frame_bytes * self.n_frames:
            raise ValueError(f"An observation has shape {obs.shape}, but its space has shape {self.shape}.")
        if self.n_frames == 1:
            return [obs.tobytes()]
        return [
            frame.tobytes() for frame in np.ascontiguousarray(np.moveaxis(obs, -1, 0) if self.stacked_last else obs)
        ]

    def write(self, slot: int, env: int, before: list[bytes], after: list[bytes]) -> bool:
        """Store a transition's frames, and tell whether it starts where the environment's last one ended."""
        recent, stored = self._recent[env], {self._blank: self._packed_blank}
        for frame in before + after:
            if frame not in stored:
                stored[frame] = recent.get(frame) or self.pack(frame)
        self.frames[slot] = [stored[frame] for frame in before + after]
        follows = before == self._latest[env]
        self._recent[env], self._latest[env] = stored, after
        return follows

    def resume(self, newest_slots: np.ndarray) -> None:
        stacks = self.frames[newest_slots, self.n_frames :]
        self._latest = [[self.decompress(frame) if self.compress else frame for frame in stack] for stack in stacks]

    def read(self, first_slots: np.ndarray, last_slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The observations before `first_slots` and after `last_slots`."""
        n = self.n_frames
        frames = self.frames[first_slots, :n].ravel().tolist() + self.frames[last_slots, n:].ravel().tolist()
        if self.compress:
            unpacked = {frame: self.decompress(frame) for frame in set(frames)}
            frames = [unpacked[frame] for frame in frames]
        flat = np.frombuffer(bytearray().join(frames), self.dtype)
        if self.stacked_last:
            both = np.ascontiguousarray(np.moveaxis(flat.reshape(2, -1, n, *self.shape[:-1]), 2, -1))
        else:
            both = flat.reshape(2, -1, *self.shape)
        return both[0], both[1]

    def bytes_per_step(self, before: list[bytes], after: list[bytes]) -> int:
        """The memory that a transition like this one adds in the middle of an episode."""
        n = self.n_frames
        shift = next(shift for shift in range(1, n + 1) if before[shift:] == after[: n - shift])
        return sum(len(self.pack(frame)) + _FRAME_OVERHEAD for frame in after[n - shift :]) + 16 * n
