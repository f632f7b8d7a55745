"""Where batches come from: our buffer, or through `sample` from SB3's, HER's and users' own."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize
from stable_baselines3.her import HerReplayBuffer

from sb3_double.learning.actions import dials
from sb3_double.learning.batch import Batch
from sb3_double.replay.buffer import TimelineReplayBuffer
from sb3_double.replay.foreign import reserved_bytes
from sb3_double.replay.memory import require_memory


def is_foreign(buffer_class: type) -> bool:
    """A subclass of our buffer with a `sample` of its own wants that to be used."""
    return getattr(buffer_class, "sample", None) is not TimelineReplayBuffer.sample


def has_windows(buffer_class: type) -> bool:
    return issubclass(buffer_class, (NStepReplayBuffer, TimelineReplayBuffer))


def share_horizon(buffer: Any, settings: Any) -> None:
    """The agent owns γ and n, and a buffer that makes n-step returns needs them."""
    if has_windows(type(buffer)):
        buffer.gamma = settings.gamma
        # SB3 documents `replay_buffer_kwargs` as the place for a custom buffer's n.
        buffer.n_steps = settings.n_steps if settings.n_steps > 1 else settings.replay_buffer_kwargs.get("n_steps", 1)


def source_kind(buffer_class: type) -> "type[BatchSource]":
    return BatchSource if is_foreign(buffer_class) else TimelineSource


@dataclass
class BatchSource:
    """Serves the agent from any buffer with SB3's interface. It keeps no state of its own."""

    buffer: Any
    settings: Any
    generator: np.random.Generator
    normalizer: VecNormalize | None
    beta: float

    @staticmethod
    def buffer_arguments(settings: Any, generator: np.random.Generator) -> dict[str, Any]:
        """What the buffer's class needs beside SB3's arguments."""
        return {}

    def can_draw(self) -> bool:
        # HER samples from finished episodes only.
        return bool(self.buffer.ep_length.any() if isinstance(self.buffer, HerReplayBuffer) else self.buffer.size())

    def batches(self, n_updates: int, batch_size: int) -> Iterator[tuple[Batch, Any]]:
        """A batch for each update, and what `update_priorities` needs to find its rows again."""
        share_horizon(self.buffer, self.settings)
        for _ in range(n_updates):
            # One call per estimator: HER puts real rows before relabelled ones, so halves of a sample would differ.
            samples = [self.buffer.sample(batch_size, env=self.normalizer) for _ in range(self.settings.n_minibatches)]
            yield self._joined(samples), None

    def _joined(self, samples: list[Any]) -> Batch:
        def observations(parts: list[Any]) -> Any:
            if isinstance(parts[0], dict):
                return {key: th.cat([part[key] for part in parts]) for key in parts[0]}
            return th.cat(parts)

        def rows(columns: list[th.Tensor]) -> th.Tensor:
            return th.stack(columns).view(len(samples), -1)

        def discounts(sample: Any) -> th.Tensor:
            own = getattr(sample, "discounts", None)
            return (1 - sample.dones.float()) * (self.settings.gamma if own is None else own)

        starts = dials(self.buffer.action_space)[1]
        actions = rows([sample.actions for sample in samples]).long().unflatten(1, (-1, len(starts)))
        return Batch(
            observations([sample.observations for sample in samples]),
            observations([sample.next_observations for sample in samples]),
            (actions - th.from_numpy(starts).to(actions.device)).squeeze(-1),
            rows([sample.rewards for sample in samples]).float(),
            rows([discounts(sample) for sample in samples]).float(),
        )

    def update_priorities(self, slots: Any, priorities: th.Tensor) -> None:
        pass

    def make_room(self, buffer_size: int) -> int:
        """Take this size if that is possible and loses nothing. Returns the size that the buffer has."""
        if isinstance(self.buffer, TimelineReplayBuffer):
            self.buffer.resize(buffer_size)
        return self.buffer.buffer_size * self.buffer.n_envs

    def truncate(self) -> None:
        """End the stored episodes, before the environments are reset."""
        buffer = self.buffer
        if hasattr(buffer, "truncate_last_trajectory"):
            buffer.truncate_last_trajectory()
        elif isinstance(buffer, NStepReplayBuffer) and buffer.size():
            running = buffer.dones[buffer.pos - 1] == 0
            buffer.dones[buffer.pos - 1, running] = buffer.timeouts[buffer.pos - 1, running] = 1
        elif buffer.optimize_memory_usage and buffer.size():
            # SB3's compact form is about to overwrite the next observation. As in SB3, nothing bootstraps from it.
            buffer.dones[buffer.pos - 1] = 1

    def prepare(self, env: Any) -> None:
        """A run in this environment is about to start."""
        buffer = self.buffer
        if isinstance(buffer, HerReplayBuffer):
            buffer.env = env
        if reserved := reserved_bytes(buffer):
            require_memory(reserved * (1 - buffer.size() / buffer.buffer_size), buffer.buffer_size * buffer.n_envs)


class TimelineSource(BatchSource):
    """Our own buffer, which also has priorities, masks and a part for each estimator."""

    buffer: TimelineReplayBuffer

    @staticmethod
    def buffer_arguments(settings: Any, generator: np.random.Generator) -> dict[str, Any]:
        names = "prioritized", "partition", "action_masking", "compress_frames"
        return {name: getattr(settings, name) for name in names} | {
            "n_streams": settings.n_minibatches,
            "alpha": settings.priority_alpha or 0.0,
            "seed": int(generator.integers(2**63)),
        }

    def can_draw(self) -> bool:
        return self.buffer.can_draw()

    def batches(self, n_updates: int, batch_size: int) -> Iterator[tuple[Batch, Any]]:
        buffer, settings = self.buffer, self.settings
        buffer.require_sampling(
            settings.n_minibatches, settings.prioritized, settings.partition, settings.action_masking
        )
        share_horizon(buffer, settings)
        if settings.prioritized and buffer.alpha != settings.priority_alpha:
            buffer.alpha = settings.priority_alpha
            if buffer.samplers:
                buffer.restore_samplers([(old.errors[: buffer.timeline.size], old.state()) for old in buffer.samplers])
        return buffer.batches(n_updates, batch_size, self.generator, self.beta, self.normalizer)

    def update_priorities(self, slots: Any, priorities: th.Tensor) -> None:
        if self.settings.prioritized:
            self.buffer.update_priorities(slots, priorities.cpu().numpy())
