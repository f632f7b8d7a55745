"""The memory in a buffer: windows of steps for a recurrent core, and rows for steps that no actor has stored."""

import math
from typing import NamedTuple

import numpy as np
from stable_baselines3.common.vec_env import VecNormalize

from sb3_double.learning.memory import Memory
from sb3_double.replay.timeline import Timeline

_SLOTS_AT_ONCE = 4096


class Windows(NamedTuple):
    """Runs of an environment's steps. One may pass the end of an episode, and the core then starts again."""

    slots: np.ndarray
    """`[steps, windows]`"""
    rows: np.ndarray
    """`[minibatches, batch]`: the places in the flat `slots` that the agent learns from"""

    @staticmethod
    def needed(batch_size: int, length: int) -> int:
        """In one minibatch."""
        return math.ceil(batch_size / length)

    @classmethod
    def ending_at(cls, last_slots: np.ndarray, timeline: Timeline, batch_size: int, n_steps: int) -> "Windows":
        """Each starts earlier by a quarter of its length, to refresh the stored state, and goes on for the returns.

        Windows wrap round from the oldest step to the newest, so that every step is in equally many.

        :param last_slots: `[minibatches, windows]`
        """
        count = last_slots.shape[1]
        length = math.ceil(batch_size / count)
        before = length + length // 4
        times = np.arange(1 - before, n_steps)[:, None]
        slots = (last_slots.ravel() + times * timeline.n_envs) % timeline.size
        places = np.arange(before * last_slots.size).reshape(before, -1, count).swapaxes(0, 1)
        return cls(slots, places.reshape(len(last_slots), -1)[:, -batch_size:])

    def goes_on(self, timeline: Timeline) -> np.ndarray:
        follows = np.zeros(self.slots.shape, np.float32)
        follows[1:] = ~timeline.ends.take(self.slots[:-1])
        return follows

    def last_rows(self, last_slots: np.ndarray, timeline: Timeline) -> np.ndarray:
        """The places of the slots at which the rows' n-step returns end."""
        distances = (last_slots.reshape(self.rows.shape) - self.slots.take(self.rows)) % timeline.capacity
        return self.rows + distances // timeline.n_envs * self.slots.shape[1]


def recall_missing(timeline: Timeline, memory: Memory, normalizer: VecNormalize | None) -> None:
    """For the steps that came from a file without memory, or from a user's call of `add`."""
    in_order = timeline.newest(timeline.size).reshape(-1, timeline.n_envs).T.ravel()
    previous = np.roll(in_order, 1)
    previous[timeline.ends[previous]] = -1
    is_missing = timeline.memories[in_order, 0] == 0
    recall(timeline, memory, normalizer, in_order[is_missing], previous[is_missing])
    timeline.n_without_memory = 0


def recall(
    timeline: Timeline, memory: Memory, normalizer: VecNormalize | None, slots: np.ndarray, previous: np.ndarray
) -> None:
    """Write these slots' memory. A recurrent core's part stays blank.

    :param slots: each episode's in their order
    :param previous: for each, the slot of the step before, or -1 at an episode's start
    """
    order = np.arange(len(slots))
    depths = order - np.maximum.accumulate(np.where(previous == np.roll(slots, 1), 0, order))
    by_depth = depths.argsort(kind="stable")
    cuts = np.union1d(np.bincount(depths).cumsum()[:-1], np.arange(_SLOTS_AT_ONCE, len(slots), _SLOTS_AT_ONCE))
    for group in np.split(by_depth, cuts) if len(slots) else ():
        own, earlier = slots[group], previous[group]
        rows = memory.after(timeline.memories[earlier], timeline.positions(earlier))
        rows[earlier < 0] = 0
        obs = timeline.observations(own, own)[0] if memory.has_summary else rows
        timeline.memories[own] = memory.see(
            rows, normalizer.normalize_obs(obs) if normalizer and memory.has_summary else obs
        )
