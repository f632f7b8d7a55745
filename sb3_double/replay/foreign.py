"""Trains from SB3's own buffers, HER and users' classes, through their `sample`."""

from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.buffers import BaseBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize
from stable_baselines3.her import HerReplayBuffer

from sb3_double.learning.batch import Batch
from sb3_double.replay.buffer import TimelineReplayBuffer
from sb3_double.replay.memory import require_memory


def is_foreign(buffer_class: type) -> bool:
    """A subclass of our buffer with a `sample` of its own wants that to be used."""
    return getattr(buffer_class, "sample", None) is not TimelineReplayBuffer.sample


def has_windows(buffer_class: type) -> bool:
    return issubclass(buffer_class, NStepReplayBuffer | TimelineReplayBuffer)


def can_draw(buffer: ReplayBuffer) -> bool:
    # HER samples from finished episodes only.
    return bool(buffer.ep_length.any()) if isinstance(buffer, HerReplayBuffer) else buffer.size() > 0


def draw_batch(buffer: ReplayBuffer, n_streams: int, batch_size: int, gamma: float, env: VecNormalize | None) -> Batch:
    # One call per estimator: HER puts real rows before relabelled ones, so halves of one sample would differ in kind.
    samples = [buffer.sample(batch_size, env=env) for _ in range(n_streams)]

    def observations(parts: list[Any]) -> Any:
        if isinstance(parts[0], dict):
            return {key: th.cat([part[key] for part in parts]) for key in parts[0]}
        return th.cat(parts)

    def rows(columns: list[th.Tensor]) -> th.Tensor:
        return th.stack(columns).view(n_streams, -1)

    def discounts(sample: Any) -> th.Tensor:
        own = getattr(sample, "discounts", None)
        return (1 - sample.dones.float()) * (gamma if own is None else own)

    return Batch(
        observations([sample.observations for sample in samples]),
        observations([sample.next_observations for sample in samples]),
        rows([sample.actions for sample in samples]).long() - int(buffer.action_space.start),  # type: ignore[attr-defined]
        rows([sample.rewards for sample in samples]).float(),
        rows([discounts(sample) for sample in samples]).float(),
    )


def truncate(buffer: ReplayBuffer) -> None:
    """End the stored episodes, before the environments are reset."""
    if hasattr(buffer, "truncate_last_trajectory"):
        buffer.truncate_last_trajectory()
    elif isinstance(buffer, NStepReplayBuffer) and buffer.size():
        running = buffer.dones[buffer.pos - 1] == 0
        buffer.dones[buffer.pos - 1, running] = buffer.timeouts[buffer.pos - 1, running] = 1
    elif buffer.optimize_memory_usage and buffer.size():
        # SB3's compact form is about to overwrite the next observation. As in SB3, nothing bootstraps from it.
        buffer.dones[buffer.pos - 1] = 1


def reserved_bytes(buffer: BaseBuffer) -> int:
    """SB3's buffers reserve their arrays at once, but take the memory only as they fill."""
    values = [
        part for value in vars(buffer).values() for part in (value.values() if isinstance(value, dict) else [value])
    ]
    return sum(value.nbytes for value in values if isinstance(value, np.ndarray))


def require_room(buffer: ReplayBuffer) -> None:
    if reserved := reserved_bytes(buffer):
        require_memory(reserved * (1 - buffer.size() / buffer.buffer_size), buffer.buffer_size * buffer.n_envs)


def copy_transitions(source: ReplayBuffer, target: ReplayBuffer) -> None:
    """Add all that one of SB3's buffers holds to another buffer, oldest first."""

    def row_of(arrays: Any, row: int) -> Any:
        return {key: array[row] for key, array in arrays.items()} if isinstance(arrays, dict) else arrays[row]

    # In SB3's compact form, the newest next observation has overwritten the oldest observation.
    is_compact = source.optimize_memory_usage
    for row in range(source.pos - source.size() + (is_compact and source.full), source.pos):
        next_obs = (
            row_of(source.observations, (row + 1) % source.buffer_size)
            if is_compact
            else row_of(source.next_observations, row)
        )
        extras = source.infos[row] if isinstance(source, HerReplayBuffer) else [{}] * source.n_envs
        infos = [
            info | {"TimeLimit.truncated": bool(cut)} for info, cut in zip(extras, source.timeouts[row], strict=True)
        ]
        target.add(
            row_of(source.observations, row),
            next_obs,
            source.actions[row],
            source.rewards[row],
            source.dones[row] > 0,
            infos,
        )
