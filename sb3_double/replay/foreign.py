"""What we need to know of SB3's own buffers: the memory that they reserve, and how to read them out."""

import numpy as np
from stable_baselines3.common.buffers import BaseBuffer, ReplayBuffer
from stable_baselines3.her import HerReplayBuffer

from sb3_double.replay.timeline import rows_of


def reserved_bytes(buffer: BaseBuffer) -> int:
    """SB3's buffers reserve their arrays at once, but take the memory only as they fill."""
    values = [
        part for value in vars(buffer).values() for part in (value.values() if isinstance(value, dict) else [value])
    ]
    return sum(value.nbytes for value in values if isinstance(value, np.ndarray))


def copy_transitions(source: ReplayBuffer, target: ReplayBuffer) -> None:
    """Add all that one of SB3's buffers holds to another buffer, oldest first."""
    # In SB3's compact form, the newest next observation has overwritten the oldest observation.
    is_compact = source.optimize_memory_usage
    for row in range(source.pos - source.size() + (is_compact and source.full), source.pos):
        obs = rows_of(source.observations, row)
        if is_compact:
            next_obs = rows_of(source.observations, (row + 1) % source.buffer_size)
        else:
            next_obs = rows_of(source.next_observations, row)
        extras = source.infos[row] if isinstance(source, HerReplayBuffer) else [{}] * source.n_envs
        infos = [
            info | {"TimeLimit.truncated": bool(cut)} for info, cut in zip(extras, source.timeouts[row], strict=True)
        ]
        target.add(obs, next_obs, source.actions[row], source.rewards[row], source.dones[row] > 0, infos)  # type: ignore[arg-type]
