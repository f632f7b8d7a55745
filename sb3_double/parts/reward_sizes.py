"""How large the rewards in the buffer are: the ordinary ones, and those far beyond them."""

import math
from typing import NamedTuple

import numpy as np

from sb3_double.settings import Values

_FEWEST_REWARDS = 16
_ROUNDING_ERROR = 1e-12
"""A reward below this share of the largest counts as 0."""
_FARTHEST_ORDINARY = 100
_DROWNING_RMS, _DROWNING_LARGEST = 30, 500
_PASSES_OVER_BUFFER = 5
"""A reward that is not drawn in so many has left the buffer."""


class Side(NamedTuple):
    """The sizes of the gains, or of the losses."""

    rms: float
    largest: float

    def drowns(self, reward: float) -> bool:
        """Whether rewards of this size would be lost on a linear scale that holds this side."""
        return reward > 0 and (self.rms > _DROWNING_RMS * reward or self.largest > _DROWNING_LARGEST * reward)


class RewardSizes:
    def __init__(self) -> None:
        self.ordinary = 0.0
        """The size of an ordinary reward, or 0 until there have been enough of them."""
        self._records = np.zeros((1, 2, 2))
        """The highest `Side` of gains and of losses, in this period and in any before it."""
        self._n_drawn = 0

    @property
    def gains(self) -> Side:
        return Side(*self._records[:, 0].max(0).tolist())

    @property
    def losses(self) -> Side:
        return Side(*self._records[:, 1].max(0).tolist())

    @property
    def rms(self) -> float:
        return math.hypot(self.gains.rms, self.losses.rms)

    @property
    def are_lopsided(self) -> bool:
        return self.gains.drowns(self.ordinary) or self.losses.drowns(self.ordinary)

    @property
    def cover_the_buffer(self) -> bool:
        return len(self._records) > 1

    def observe(self, rewards: np.ndarray, buffer_size: int) -> None:
        rewards = rewards.astype(float)
        if self._n_drawn >= _PASSES_OVER_BUFFER * buffer_size:
            self._records, self._n_drawn = np.stack([np.zeros((2, 2)), self._records[0]]), 0
        self._n_drawn += len(rewards)
        sides = [Side(_rms(sizes), sizes.max()) for sizes in (rewards.clip(min=0), (-rewards).clip(min=0))]
        self._records[0] = np.maximum(self._records[0], sides)
        # Priorities may draw mostly the huge rewards for a while, which does not make them ordinary.
        typical = self.are_lopsided and _typical(_near(rewards, self.ordinary))
        if typical := typical or _typical(rewards):
            self.ordinary = max(typical, _rms(_near(rewards, typical)))

    def state_dict(self) -> Values:
        return {"ordinary": self.ordinary, "records": self._records, "n_drawn": self._n_drawn}

    def load_state_dict(self, state: Values) -> None:
        self.ordinary, self._records, self._n_drawn = state["ordinary"], state["records"].copy(), state["n_drawn"]


def _rms(values: np.ndarray) -> float:
    return math.sqrt(np.square(values).mean())


def _near(rewards: np.ndarray, size: float) -> np.ndarray:
    return rewards[np.abs(rewards) < _FARTHEST_ORDINARY * size]


def _typical(rewards: np.ndarray) -> float | None:
    """The median size of the rewards that are not 0, if there are enough of them."""
    paid = rewards[np.abs(rewards) > _ROUNDING_ERROR * np.abs(rewards).max(initial=0)]
    if len(paid) < _FEWEST_REWARDS:
        return None
    sizes = np.sort(np.abs(paid))
    median = sizes[(len(sizes) - 1) // 2]
    # Where ordinary rewards are sparse, disasters may outnumber them.
    small, large = sizes[sizes < median / _DROWNING_LARGEST], paid[np.abs(paid) >= median / _FARTHEST_ORDINARY]
    are_disasters = (large < 0).all() and len(large) < len(rewards) / 3
    return float(np.median(small) if are_disasters and len(small) >= _FEWEST_REWARDS else median)
