"""What the agent does with any buffer that has SB3's interface: SB3's own, HER's and users'."""

from collections.abc import Sequence

import torch as th
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from torch import Tensor

from sb3_double.learning.batch import Batch
from sb3_double.learning.dials import dials
from sb3_double.replay.buffer import TimelineReplayBuffer


def is_foreign(buffer_class: type) -> bool:
    """A subclass of our buffer with a `sample` of its own wants that to be used."""
    return getattr(buffer_class, "sample", None) is not TimelineReplayBuffer.sample


def has_windows(buffer_class: type) -> bool:
    return issubclass(buffer_class, (NStepReplayBuffer, TimelineReplayBuffer))


def as_batch(samples: Sequence[ReplayBufferSamples], buffer: ReplayBuffer, gamma: float) -> Batch:
    """One minibatch from each sample."""

    def observations(parts: Sequence[Tensor]) -> Tensor | dict[str, Tensor]:
        if isinstance(parts[0], dict):
            return {key: th.cat([part[key] for part in parts]) for key in parts[0]}
        return th.cat(list(parts))

    def rows(columns: list[Tensor]) -> Tensor:
        return th.stack(columns).view(len(samples), -1)

    def discounts(sample: ReplayBufferSamples) -> Tensor:
        own = getattr(sample, "discounts", None)
        return (1 - sample.dones.float()) * (gamma if own is None else own)

    starts = dials(buffer.action_space)[1]
    actions = rows([sample.actions for sample in samples]).long().unflatten(1, (-1, len(starts)))
    return Batch(
        observations([sample.observations for sample in samples]),
        observations([sample.next_observations for sample in samples]),
        (actions - th.from_numpy(starts).to(actions.device)).squeeze(-1),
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
