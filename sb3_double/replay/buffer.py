"""The replay buffer: a timeline and its samplers behind SB3's interface."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import BaseBuffer, ReplayBuffer
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize

from sb3_double.learning.batch import Batch
from sb3_double.replay.samplers import SAMPLERS, Sampler
from sb3_double.replay.timeline import Timeline
from sb3_double.replay.transfer import to_device

NEXT_MASKS_KEY = "next_action_masks"
"""The entry of a step's `info` that holds the legal actions after it."""

_BYTES_PER_GATHER = 1 << 20


class TimelineReplayBuffer(ReplayBuffer):
    """The agents' default buffer. It stores each observation, and each frame of a stack, once.

    The agent fills in the keyword-only arguments from its options of the same names.

    :param optimize_memory_usage: accepted, with nothing left to optimise
    :param handle_timeout_termination: False treats a time limit as a termination. It is ignored together with
        `optimize_memory_usage`, where SB3 demands it only to work round its own buffer.
    :param n_streams: minibatches per update, each with its own priorities
    """

    gamma = 0.99
    n_steps = 1
    """The agent owns these two, and writes them here before it samples."""

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        device: th.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        *,
        n_streams: int = 1,
        prioritized: str | bool = False,
        alpha: float = 0.6,
        partition: str | None = None,
        action_masking: bool = False,
        compress_frames: bool = False,
        seed: int | None = None,
    ) -> None:
        # ReplayBuffer's own constructor would allocate its arrays.
        BaseBuffer.__init__(self, max(buffer_size // n_envs, 1), observation_space, action_space, device, n_envs)
        assert isinstance(action_space, spaces.Discrete)
        self.optimize_memory_usage = optimize_memory_usage
        self.handle_timeout_termination = handle_timeout_termination or optimize_memory_usage
        self.n_streams, self.alpha, self.partition, self.compress_frames = n_streams, alpha, partition, compress_frames
        self.prioritized = "proportional" if prioritized is True else prioritized
        self._first_action = int(action_space.start)
        self._mask_width = int(action_space.n) if action_masking else 0
        self.rng = np.random.default_rng(seed)
        """Assigns transitions to estimators."""
        self.reset()

    def reset(self) -> None:
        super().reset()
        self._n_samplers = self.n_streams if self.prioritized or self.partition else 0
        self.timeline = Timeline(
            self.observation_space,
            self.buffer_size,
            self.n_envs,
            self.compress_frames,
            self._mask_width,
            extra_bytes=17 * self._n_samplers,
        )
        self.samplers: list[Sampler] = []
        self.n_pending = 0
        """The newest transitions enter the samplers together, at the next draw."""

    def resize(self, buffer_size: int) -> None:
        """Grow, or give an empty buffer any size. Nothing is lost, so a filled buffer never shrinks."""
        n_rows = max(buffer_size // self.n_envs, 1)
        if self.timeline.size and n_rows <= self.buffer_size:
            return
        slots, samplers = self.timeline.newest(self.timeline.size), self.samplers
        self.timeline.resize(n_rows)
        self.buffer_size = n_rows
        self.follow_timeline()
        if samplers:
            self.build_samplers()
        for sampler, old in zip(self.samplers, samplers, strict=True):
            sampler.restore(old.errors[slots], old.state())

    def build_samplers(self) -> None:
        self.samplers = [
            SAMPLERS[self.prioritized](self.timeline.capacity, self.alpha) for _ in range(self._n_samplers)
        ]

    @property
    def actions(self) -> np.ndarray:  # type: ignore[override]
        return self.timeline.actions.reshape(-1, self.n_envs, 1)

    @property
    def rewards(self) -> np.ndarray:  # type: ignore[override]
        return self.timeline.rewards.reshape(-1, self.n_envs)

    def add(
        self,
        obs: Any,
        next_obs: Any,
        action: np.ndarray,
        reward: np.ndarray,
        done: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        timeline, dones = self.timeline, np.asarray(done).ravel().tolist()
        terminated = [
            ended and not (self.handle_timeout_termination and info.get("TimeLimit.truncated", False))
            for ended, info in zip(dones, infos, strict=True)
        ]
        masks = [info[NEXT_MASKS_KEY] for info in infos] if self._mask_width else None
        start = timeline.cursor
        timeline.append(
            obs, next_obs, np.asarray(action).ravel().tolist(), np.asarray(reward).ravel().tolist(), dones, terminated
        )
        if masks is not None:
            timeline.next_masks[start : start + self.n_envs] = masks
        if self.partition:
            self.assign_owners(start, is_first=timeline.size == self.n_envs)
        self.n_pending += self.n_envs
        self.follow_timeline()

    def bytes_when_full(self, obs: Any, next_obs: Any) -> int:
        """The memory that the buffer will take, if its steps are like this one of all environments."""
        if not self.timeline.is_dict:
            obs, next_obs = {"": obs}, {"": next_obs}
        frames = sum(
            store.bytes_per_step(store.cut(obs[key][0]), store.cut(next_obs[key][0]))
            for key, store in self.timeline.stores.items()
        )
        return self.timeline.capacity * (frames + 64)

    def follow_timeline(self) -> None:
        self.pos, self.full = self.timeline.cursor // self.n_envs, self.timeline.size == self.timeline.capacity

    def assign_owners(self, start: int, is_first: bool) -> None:
        """A coin decides for a transition. Episodes take turns, so that neither estimator waits long for data."""
        timeline, envs = self.timeline, np.arange(self.n_envs)
        if self.partition == "transition":
            owners: np.ndarray = (self.rng.random(self.n_envs) * self.n_streams).astype(np.int64)
        else:
            previous = start - self.n_envs + envs
            owners = envs if is_first else timeline.owners[previous] + timeline.ends[previous]
        timeline.owners[start + envs] = owners % self.n_streams

    def truncate_last_trajectory(self) -> None:
        """The environments are about to be reset: end their episodes as a time limit would."""
        self.timeline.truncate()

    def require_sampling(self, n_streams: int, prioritized: str | bool, partition: str | None, masks: bool) -> None:
        """Two estimators that were handed one agent's single stream, for instance, would learn as plain DQN."""
        own = self.n_streams, self.prioritized, self.partition, self._mask_width > 0
        if own != (n_streams, prioritized, partition, masks):
            raise ValueError(
                "This replay buffer was built for other minibatches, priorities, partition or masks than the agent's. "
                "Move it with save_replay_buffer and load_replay_buffer, which adapts it."
            )

    def can_draw(self) -> bool:
        """Whether every estimator has a transition to learn from."""
        if not self.partition or not self.timeline.size:
            return self.timeline.size > 0
        self._enter_pending()
        is_starved = any(sampler.is_empty for sampler in self.samplers)
        if is_starved and self.full and self.partition == "episode":
            raise ValueError(
                "partition='episode' leaves an estimator without data, because one episode fills the whole buffer. "
                "Raise buffer_size, add a time limit, or use partition='transition'."
            )
        return not is_starved

    def _enter_pending(self) -> None:
        if not self.samplers:
            self.build_samplers()
        if self.n_pending:
            slots, self.n_pending = self.timeline.newest(self.n_pending), 0
            for stream, sampler in enumerate(self.samplers):
                sampler.enter(slots, (self.timeline.owners[slots] == stream) | (not self.partition))

    def draw(self, batch_size: int, rng: np.random.Generator, n_updates: int = 1) -> np.ndarray:
        """Slots, `[n_updates, n_streams, batch_size]`."""
        if not self.can_draw():
            raise ValueError("The replay buffer has no transition to sample yet.")
        if not self._n_samplers:
            return (rng.random((n_updates, self.n_streams, batch_size)) * self.timeline.size).astype(np.int64)
        self._enter_pending()
        return np.array([[sampler.draw(batch_size, rng) for sampler in self.samplers] for _ in range(n_updates)])

    def importance_weights(self, slots: np.ndarray, beta: float) -> np.ndarray:
        """`(N·P)^-β` for `[n_streams, batch_size]` slots, over each minibatch's largest."""
        masses = np.array([sampler.masses(own) for sampler, own in zip(self.samplers, slots, strict=True)])
        return ((masses.min(1, keepdims=True) / masses) ** beta).astype(np.float32)

    def update_priorities(self, slots: np.ndarray, errors: np.ndarray) -> None:
        """`errors` is `[estimators, batch_size]`. A shared minibatch takes the largest error of each row."""
        if not np.isfinite(errors).all():
            raise FloatingPointError("Training diverged: a priority is not finite.")
        if len(errors) > self.n_streams:
            errors = errors.max(0, keepdims=True)
        for sampler, own, own_errors in zip(self.samplers, slots, errors, strict=True):
            sampler.update(own, own_errors)

    def batches(
        self, n_updates: int, batch_size: int, rng: np.random.Generator, beta: float, env: VecNormalize | None
    ) -> Iterator[tuple[Batch, np.ndarray]]:
        """One batch per update, with its slots. Where no update changes the next draw, many are gathered at once."""
        rows = self.n_streams * batch_size
        row_bytes = sum(store.frame_bytes * store.n_frames for store in self.timeline.stores.values())
        together = 1 if self.prioritized else max(1, _BYTES_PER_GATHER // (rows * row_bytes))
        for start in range(0, n_updates, together):
            slots = self.draw(batch_size, rng, min(together, n_updates - start))
            obs, next_obs, actions, rewards, discounts, last = self._gather(slots.ravel(), env)
            discounts = ~self.timeline.terminated[last] * np.float32(discounts)
            arrays = [*obs.values(), *next_obs.values()] if self.timeline.is_dict else [obs, next_obs]
            arrays += [column.reshape(-1, batch_size) for column in (actions - self._first_action, rewards, discounts)]
            if self.prioritized:
                arrays.append(self.importance_weights(slots[0], beta))
            if self._mask_width:
                arrays.append(self.timeline.next_masks[last])
            tensors = to_device(arrays, self.device)
            parts = zip(*(tensor.chunk(len(slots)) for tensor in tensors), strict=True) if len(slots) > 1 else [tensors]
            for update, own_tensors in enumerate(parts):
                yield self._as_batch(iter(own_tensors)), slots[update]

    def _as_batch(self, tensors: Iterator[th.Tensor]) -> Batch:
        def observations() -> Any:
            return {key: next(tensors) for key in self.timeline.stores} if self.timeline.is_dict else next(tensors)

        fields = observations(), observations(), next(tensors), next(tensors), next(tensors)
        return Batch(*fields, next(tensors) if self.prioritized else None, next(tensors, None))

    def _gather(self, slots: np.ndarray, env: VecNormalize | None) -> tuple[Any, ...]:
        timeline = self.timeline
        scale = env.normalize_reward if env else None
        rewards, last, discounts = timeline.windows(slots, self.n_steps, self.gamma, scale)
        obs, next_obs = timeline.observations(slots, last)
        if env is not None:
            obs, next_obs = env.normalize_obs(obs), env.normalize_obs(next_obs)
        return obs, next_obs, timeline.actions[slots], rewards, discounts, last

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> ReplayBufferSamples:
        """A uniform sample in SB3's form, for inspection. Like SB3's, it draws from NumPy's global generator."""
        if not self.timeline.size:
            raise ValueError("The replay buffer has no transition to sample yet.")
        return self.transitions(np.random.randint(self.timeline.size, size=batch_size), env)

    def transitions(self, slots: np.ndarray, env: VecNormalize | None = None) -> Any:
        """The n-step transitions that start at these slots (`row * n_envs + env`), in SB3's form."""
        obs, next_obs, actions, rewards, discounts, last = self._gather(slots, env)

        def observations(arrays: Any, shape: Any) -> Any:
            if isinstance(arrays, dict):
                return {key: observations(array, shape[key]) for key, array in arrays.items()}
            return self.to_torch(arrays.reshape(-1, *shape))

        def column(values: Any, dtype: type = np.float32) -> th.Tensor:
            return self.to_torch(np.broadcast_to(values, slots.shape).astype(dtype)[:, None])

        return (DictReplayBufferSamples if self.timeline.is_dict else ReplayBufferSamples)(
            observations=observations(obs, self.obs_shape),
            actions=column(actions, np.int64),
            next_observations=observations(next_obs, self.obs_shape),
            dones=column(self.timeline.terminated[last]),
            rewards=column(rewards),
            discounts=column(discounts),
        )


class PrioritizedReplayBuffer(TimelineReplayBuffer):
    """`replay_buffer_class=PrioritizedReplayBuffer` means `prioritized=True` (Schaul et al. 2016).

    `alpha` and `beta` in `replay_buffer_kwargs` mean `priority_alpha` and `priority_beta`.
    """

    def __init__(self, *args: Any, prioritized: str | bool = True, **kwargs: Any) -> None:
        super().__init__(*args, prioritized=prioritized, **kwargs)
