"""What `learn_offline` has found out about its log, and what follows for the rows of a batch."""

from dataclasses import dataclass

import numpy as np
import torch as th
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_double.learning.batch import Batch

_STEPS_IN_BLOCK, _BLOCKS_FOR_ONE_HELD_OUT = 20, 10


@dataclass
class OfflineRun:
    weight: float = 0.0
    """Of the conservative penalty, if the option is unset."""
    decay: float = 0.0
    """The least `weight_decay` while it runs, if that option is unset."""
    last_step: int = 0
    """Of its last update, counted over all runs. What the buffer got after that is no part of the log."""
    is_open: bool = False
    """It has no given number of updates."""
    holds_out: bool = False
    first_check: int = 0
    lowest_error: float = np.inf
    n_checks_without_gain: int = 0
    cooling_steps: int = 0
    """Once it is set, the learning rate falls to its last value within so many updates."""


def is_held_out(slots: np.ndarray, buffer: ReplayBuffer) -> np.ndarray:
    """In blocks, since a step says much about its neighbours."""
    return slots // (buffer.n_envs * _STEPS_IN_BLOCK) % _BLOCKS_FOR_ONE_HELD_OUT == _BLOCKS_FOR_ONE_HELD_OUT - 1


def without_held_out(batch: Batch, slots: np.ndarray, buffer: ReplayBuffer) -> Batch:
    weights = _like(batch.rewards, ~is_held_out(slots, buffer))
    return batch._replace(weights=weights if batch.weights is None else weights * batch.weights)


def with_log_marked(batch: Batch, slots: np.ndarray | None, buffer: ReplayBuffer, n_new_steps: int) -> Batch:
    """Without slots, as from one of SB3's buffers, no row counts as logged."""
    if slots is None:
        return batch._replace(is_logged=th.zeros_like(batch.rewards))
    ages = (buffer.pos - 1 - slots // buffer.n_envs) % buffer.buffer_size
    return batch._replace(is_logged=_like(batch.rewards, ages * buffer.n_envs >= n_new_steps))


def _like(rewards: th.Tensor, flags: np.ndarray) -> th.Tensor:
    return th.from_numpy(flags.astype(np.float32)).to(rewards.device)
