"""Chooses the range of a categorical distribution from the rewards seen, and notices when returns outgrow it."""

import math
import warnings

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize

from sb3_double.learning.returns import Categorical
from sb3_double.networks.policies import MlpPolicy
from sb3_double.replay import TimelineReplayBuffer

_STEPS_BETWEEN_CHECKS = 2_000
_ENOUGH_EPISODES = 20
_LONGEST_HORIZON = 1_000
# Returns overflow plainly when clipping moves them, on average, by this share of the range.
_TOLERATED_CLIPPING = 0.01


class ReturnRangeError(ValueError):
    """The returns do not fit the range that was derived for them."""


class RangeKeeper:
    """Overflow stops a run whose range was derived. A range that the user chose, as papers do, gets one warning."""

    def __init__(self, policy: MlpPolicy, v_min: float | None, v_max: float | None) -> None:
        self._distributions = [module for module in policy.modules() if isinstance(module, Categorical)]
        self._is_chosen = v_min is not None
        self._steps_between_checks = _STEPS_BETWEEN_CHECKS if self._distributions else math.inf
        self._checked_at = -self._steps_between_checks if self._distributions else 0
        if v_min is not None and v_max is not None:
            self.set(v_min, v_max)

    @property
    def range(self) -> tuple[float, float] | None:
        if not self._distributions or not self._distributions[0].has_range:
            return None
        atoms = self._distributions[0].atoms
        return atoms[0].item(), atoms[-1].item()

    def set(self, v_min: float, v_max: float) -> None:
        for distribution in self._distributions:
            distribution.set_range(v_min, v_max)

    def check(self, buffer: ReplayBuffer, env: VecNormalize | None, gamma: float, step: int) -> None:
        if abs(step - self._checked_at) < self._steps_between_checks:
            return
        if (bounds := self.range) is None:
            bound = derive_bound(*recent_rewards(buffer, buffer.size() * buffer.n_envs, env), gamma)
            self.set(*(bounds := (-bound, bound)))
        problem = overflow(*recent_rewards(buffer, 2 * _STEPS_BETWEEN_CHECKS, env), gamma, *bounds)
        if problem and not self._is_chosen:
            raise ReturnRangeError(problem)
        self._checked_at = step
        if problem:
            warnings.warn(problem, stacklevel=2)
            self._steps_between_checks = math.inf


def recent_rewards(buffer: ReplayBuffer, count: int, env: VecNormalize | None) -> tuple[np.ndarray, np.ndarray]:
    """The newest rewards as the agent learns from them, and where episodes end: each environment's in a row."""
    rows = np.arange(buffer.pos - min(-(-count // buffer.n_envs), buffer.size()), buffer.pos)
    ends = buffer.timeline.ends if isinstance(buffer, TimelineReplayBuffer) else buffer.dones
    rewards, ends = buffer.rewards[rows], ends.reshape(-1, buffer.n_envs)[rows].astype(bool)
    ends[-1] = True
    return (rewards if env is None else env.normalize_reward(rewards)).T.ravel(), ends.T.ravel()


def derive_bound(rewards: np.ndarray, ends: np.ndarray, gamma: float) -> float:
    """Half the width of a range around 0: room for a far better policy, but no more than the rewards can sum to."""
    largest = float(np.abs(rewards).max())
    if not largest:
        return 10.0
    horizon = 1 / (1 - gamma) if gamma < 1 else _LONGEST_HORIZON
    lengths = np.diff(np.flatnonzero(ends), prepend=-1)
    if len(lengths) >= _ENOUGH_EPISODES and lengths.max() == lengths[:-1].min():  # episodes of a fixed length
        horizon = min(horizon, lengths.max())
    return float(min(largest * horizon, max(10 * largest, 3 * np.abs(rewards).mean() * horizon)))


def overflow(rewards: np.ndarray, ends: np.ndarray, gamma: float, v_min: float, v_max: float) -> str | None:
    """Describe how the discounted returns exceed the range, if they plainly do."""
    returns, following = [], 0.0
    for reward, is_end in zip(rewards[::-1].tolist(), ends[::-1].tolist(), strict=True):
        following = reward + (0.0 if is_end else gamma * following)
        returns.append(following)
    if np.abs(returns - np.clip(returns, v_min, v_max)).mean() <= _TOLERATED_CLIPPING * (v_max - v_min):
        return None
    return (
        f"Discounted returns run from {min(returns):.3g} to {max(returns):.3g}, but the atoms only from "
        f"v_min={v_min:.3g} to v_max={v_max:.3g}, so the learned values are clipped. Pass a wider v_min and v_max, "
        "or these ones to train on with the clipping, as the Atari papers do."
    )
