"""Tells whether a new environment measures its observations in other units than the buffer's steps do."""

import numpy as np
from gymnasium import spaces

from sb3_double.replay.storage import ArrayStore
from sb3_double.replay.timeline import Timeline

STEPS_TO_COMPARE = 256
_FACTOR = 30

Ranges = np.ndarray
"""`[2, features]`: where the middle nine tenths of each feature's readings begin and end."""


class UnitCheck:
    """Make it before the new environment's first step, and ask it `STEPS_TO_COMPARE` steps later."""

    def __init__(self, timeline: Timeline) -> None:
        # The last steps had today's policy, and all steps show how far a feature can roam.
        all_steps = np.linspace(0, timeline.size - 1, 4 * STEPS_TO_COMPARE).astype(int)
        self._before = [_ranges(timeline, slots) for slots in (timeline.newest(STEPS_TO_COMPARE), all_steps)]

    def finds_other_units(self, timeline: Timeline) -> bool:
        now = _ranges(timeline, timeline.newest(STEPS_TO_COMPARE))
        return bool(np.logical_and(*(_are_far_apart(before, now) for before in self._before)).any())


def _ranges(timeline: Timeline, slots: np.ndarray) -> Ranges:
    readings = [
        store.before[slots].reshape(len(slots), -1)
        for key, store in timeline.stores.items()
        if type(store) is ArrayStore and isinstance(timeline.spaces[key], spaces.Box)  # frames hold no numbers
    ]
    return np.quantile(np.hstack([np.zeros((len(slots), 0)), *readings]), [0.05, 0.95], axis=0)


def _are_far_apart(first: Ranges, second: Ranges) -> np.ndarray:
    """In their widths or their places. A feature that stands still says nothing of its unit."""
    narrow, wide = np.sort([first[1] - first[0], second[1] - second[0]], axis=0)
    distance = np.abs(first.mean(0) - second.mean(0))
    return (narrow > 0) & ((wide > _FACTOR * narrow) | (distance > _FACTOR / 3 * wide))
