"""The replay buffer: a timeline and its samplers behind SB3's interface."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import BaseBuffer
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize

from sb3_double.learning.batch import Batch
from sb3_double.learning.dials import dials
from sb3_double.learning.memory import Memory
from sb3_double.learning.trees import Info, Rows
from sb3_double.replay.recalling import Windows, recall_missing
from sb3_double.replay.samplers import SAMPLERS, Sampler
from sb3_double.replay.stock import StockAttributes
from sb3_double.replay.timeline import Observations, Timeline
from sb3_double.replay.transfer import as_batches, to_device
from sb3_double.validation import Values

MASKS_KEY, NEXT_MASKS_KEY = "previous_action_masks", "next_action_masks"
"""The entries of a step's `info` that hold the legal actions before and after it. The first may be missing."""

_BYTES_PER_GATHER = 1 << 20
_BYTES_PER_SAMPLER = 17
_ZERO = np.zeros(1, np.float32)


class Terms(NamedTuple):
    """How the rows of a draw become a batch."""

    gamma: float = 0.99
    n_steps: int = 1
    beta: float = 1.0
    normalizer: VecNormalize | None = None
    is_greedy: bool = False
    memory: Memory | None = None
    window: int | None = None
    """For a recurrent core, the rows come in runs of so many steps."""


class TimelineReplayBuffer(StockAttributes):
    """The agents' default buffer. It stores each picture, and each frame of a stack, once.

    The agent fills in the keyword-only arguments from its options of the same names.

    :param optimize_memory_usage: accepted, with nothing left to optimise
    :param handle_timeout_termination: False treats a time limit as a termination. It is ignored together with
        `optimize_memory_usage`, where SB3 demands it only to work round its own buffer.
    :param n_streams: minibatches per update, each with its own priorities
    :param mask_width: if masks cover only some dials
    """

    gamma = 0.99
    n_steps = 1
    """For `sample` and `transitions`, as in SB3's n-step buffer. The agent's own draws bring their own."""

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
        memory_size: int = 0,
        mask_width: int | None = None,
        seed: int | None = None,
    ) -> None:
        sizes, starts = dials(action_space)
        n_rows = max(buffer_size // n_envs, 1)
        self._n_samplers = n_streams if prioritized or partition else 0
        self.timeline = Timeline(
            observation_space,
            action_space,
            n_rows,
            n_envs,
            compress_frames,
            (mask_width or int(sizes.sum())) if action_masking else 0,
            memory_size,
            extra_bytes=_BYTES_PER_SAMPLER * self._n_samplers,
        )
        # ReplayBuffer's own constructor would allocate its arrays.
        BaseBuffer.__init__(self, n_rows, observation_space, spaces.MultiDiscrete(sizes), device, n_envs)
        self.action_space = action_space  # SB3 would miscount the dials of some
        self.optimize_memory_usage = optimize_memory_usage
        self.handle_timeout_termination = handle_timeout_termination or optimize_memory_usage
        self.n_streams, self.alpha, self.partition, self.compress_frames = n_streams, alpha, partition, compress_frames
        self.prioritized = "proportional" if prioritized is True else prioritized
        self._first_action: Any = starts if len(sizes) > 1 else int(starts[0])
        self._last_action: Any = self._first_action + (sizes if len(sizes) > 1 else int(sizes[0])) - 1
        self._observation_bytes = sum(store.n_bytes for store in self.timeline.stores.values())
        self.rng = np.random.default_rng(seed)
        """Assigns transitions to estimators."""
        self.reset()

    def reset(self) -> None:
        self.timeline.clear()
        self.forget_priorities()

    def forget_priorities(self) -> None:
        self.samplers: list[Sampler] = []
        self.n_pending = self.timeline.size
        """The newest transitions enter the samplers together, at the next draw."""

    def resize(self, buffer_size: int) -> None:
        """Grow, or give an empty buffer any size. Nothing is lost, so a filled buffer never shrinks."""
        timeline, n_rows = self.timeline, max(buffer_size // self.n_envs, 1)
        if not timeline.size:
            timeline.capacity = n_rows * self.n_envs
        elif n_rows > self.buffer_size:
            cursor, size, old_column = timeline.cursor, timeline.size, timeline.actions
            timeline.grow(n_rows * self.n_envs)
            if self.samplers and timeline.actions is not old_column:
                self.restore_samplers([(np.roll(old.errors[:size], -cursor), old.state()) for old in self.samplers])
        self.buffer_size = timeline.capacity // self.n_envs

    def set_alpha(self, alpha: float) -> None:
        """The stored errors get new priorities."""
        self.alpha = alpha
        if self.samplers:
            self.restore_samplers([(old.errors[: self.timeline.size], old.state()) for old in self.samplers])

    def _build_samplers(self) -> None:
        n_slots = len(self.timeline.actions)
        self.samplers = [SAMPLERS[self.prioritized](n_slots, self.alpha) for _ in range(self._n_samplers)]

    def restore_samplers(self, saved: list[tuple[np.ndarray, Values]]) -> None:
        self._build_samplers()
        for sampler, (errors, state) in zip(self.samplers, saved, strict=True):
            sampler.restore(errors, state)

    def add(
        self,
        obs: Observations,
        next_obs: Observations,
        action: np.ndarray,
        reward: np.ndarray,
        done: np.ndarray,
        infos: list[Info],
    ) -> None:
        timeline, n_envs = self.timeline, self.n_envs
        actions = np.asarray(action).reshape(-1, *timeline.actions.shape[1:])
        rewards = np.asarray(reward, np.float32).ravel()
        terminated = dones = np.array(done, bool).ravel()
        if not len(actions) == len(rewards) == len(dones) == n_envs:
            if len(actions) != n_envs or {len(rewards), len(dones)} - {1, n_envs}:
                raise ValueError(f"A step needs one action, reward and done for each of the {n_envs} environments.")
            terminated = dones = np.resize(dones, n_envs)  # as in SB3, a single value holds for all
        if not self._are_in_space(actions):
            raise ValueError(f"The actions {actions} are not all in {self.action_space}.")
        if self.handle_timeout_termination and (ended := dones.nonzero()[0].tolist()):
            terminated = dones.copy()
            terminated[[env for env in ended if infos[env].get("TimeLimit.truncated")]] = False
        masks = None
        if timeline.mask_width:
            masks = np.ones((2, n_envs, timeline.mask_width), bool)
            for env, info in enumerate(infos):
                masks[0, env], masks[1, env] = info.get(MASKS_KEY, True), info[NEXT_MASKS_KEY]
        start, is_first = timeline.cursor, not timeline.size
        timeline.append(obs, next_obs, actions, rewards, dones, terminated, masks)
        if self.partition:
            self.assign_owners(start, is_first)
        self.n_pending += n_envs

    def _are_in_space(self, actions: np.ndarray) -> bool:
        if actions.size == 1:  # far quicker
            return actions.item() in range(self._first_action, self._last_action + 1)
        is_whole = actions.dtype.kind != "f" or not (actions % 1).any()
        return is_whole and not ((actions < self._first_action) | (actions > self._last_action)).any()

    def bytes_when_full(self, obs: Rows, next_obs: Rows) -> int:
        """The memory that the buffer will take, if its steps are like this one of all environments."""
        timeline = self.timeline
        return round(timeline.capacity * timeline.bytes_per_transition(timeline.frame_bytes_of(obs, next_obs)))

    def assign_owners(self, start: int, is_first: bool, n_rows: int = 1) -> None:
        """A coin decides for a transition. Episodes take turns, so that neither estimator waits long for data."""
        timeline, slots = self.timeline, np.arange(start, start + n_rows * self.n_envs)
        if self.partition == "transition":
            owners: np.ndarray = (self.rng.random(len(slots)) * self.n_streams).astype(np.int64)
        else:
            previous = (slots - self.n_envs).reshape(n_rows, -1) % timeline.capacity
            turns = timeline.ends[previous].astype(np.int64)
            turns[0] = np.arange(self.n_envs) if is_first else turns[0] + timeline.owners[previous[0]]
            owners = turns.cumsum(0).ravel()
        timeline.owners[slots] = owners % self.n_streams

    def truncate_last_trajectory(self) -> None:
        """The environments are about to be reset: end their episodes as a time limit would."""
        self.timeline.truncate()

    def require_sampling(
        self, n_streams: int, prioritized: str | bool, partition: str | None, masks: bool, memory_size: int
    ) -> None:
        """Two estimators that were handed one agent's single stream, for instance, would learn as plain DQN."""
        own = self.n_streams, self.prioritized, self.partition, self.timeline.mask_width > 0
        if (*own, self.timeline.memories.shape[1]) != (n_streams, prioritized, partition, masks, memory_size):
            raise ValueError(
                "This replay buffer was built for other minibatches, priorities, partition, masks or memory than the "
                "agent's. Move it with save_replay_buffer and load_replay_buffer, which adapts it."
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
            self._build_samplers()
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
        self, n_updates: int, batch_size: int, rng: np.random.Generator, terms: Terms
    ) -> Iterator[tuple[Batch, np.ndarray]]:
        """One batch per update, with its slots. Where no update changes the next draw, many are gathered at once."""
        if terms.memory and self.timeline.n_without_memory:
            recall_missing(self.timeline, terms.memory, terms.normalizer)
        if terms.window:
            yield from (self._batch_of_windows(batch_size, terms.window, rng, terms) for _ in range(n_updates))
            return
        together = 1
        if n_updates > 1 and not self.prioritized:
            together = max(1, _BYTES_PER_GATHER // (self.n_streams * batch_size * self._observation_bytes))
        for start in range(0, n_updates, together):
            slots = self.draw(batch_size, rng, min(together, n_updates - start))
            fields = self._fields(slots, terms)[0]
            if self.prioritized:
                fields["weights"] = self.importance_weights(slots[0], terms.beta)
            yield from zip(as_batches(fields, self.device, len(slots)), slots, strict=True)

    def _batch_of_windows(
        self, batch_size: int, length: int, rng: np.random.Generator, terms: Terms
    ) -> tuple[Batch, np.ndarray]:
        """A window is drawn, and weighted, by the priority of its last step."""
        timeline, drawn = self.timeline, self.draw(Windows.needed(batch_size, length), rng)[0]
        windows = Windows.ending_at(drawn, timeline, batch_size, terms.n_steps)
        slots, steps = windows.slots.take(windows.rows), windows.slots.ravel()
        fields, last = self._fields(slots, terms)
        if self.prioritized:
            fields["weights"] = self.importance_weights(drawn, terms.beta).take(windows.rows % drawn.size)
        obs = timeline.observations(steps, steps[:1])[0]
        fields |= {
            "window_observations": terms.normalizer.normalize_obs(obs) if terms.normalizer else obs,
            "window_memories": timeline.memories.take(steps, 0),
            "goes_on": windows.goes_on(timeline),
            "places": windows.rows.copy(),
            "last_places": windows.last_rows(last, timeline),
        }
        return as_batches(fields, self.device, 1)[0], slots

    def _fields(self, slots: np.ndarray, terms: Terms) -> tuple[dict[str, Observations], np.ndarray]:
        """Those of a `Batch`, by name, and the slots at which the rows' returns end."""
        timeline, shape, slots = self.timeline, (-1, slots.shape[-1]), slots.ravel()
        obs, next_obs, actions, rewards, discounts, last = self._gather(slots, terms)
        if self.action_dim > 1 or self._first_action:
            actions -= self._first_action
        fields = {
            "observations": obs,
            "next_observations": next_obs,
            "actions": actions.reshape(shape + actions.shape[1:]),
            "rewards": rewards.reshape(shape),
            "discounts": np.where(timeline.terminated.take(last), _ZERO, discounts).reshape(shape),
        }
        if timeline.mask_width:
            fields["masks"], fields["next_masks"] = timeline.masks.take(slots, 0), timeline.next_masks.take(last, 0)
        if memory := terms.memory:
            at_end = memory.after(timeline.memories.take(last, 0), timeline.positions(last))
            fields["memories"], fields["next_memories"] = timeline.memories.take(slots, 0), memory.see(at_end, next_obs)
        return fields, last

    def _gather(
        self, slots: np.ndarray, terms: Terms
    ) -> tuple[Observations, Observations, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        timeline, env = self.timeline, terms.normalizer
        scale = env.normalize_reward if env else None
        rewards, last, discounts = timeline.windows(slots, terms.n_steps, terms.gamma, scale, terms.is_greedy)
        obs, next_obs = timeline.observations(slots, last)
        if env is not None:
            obs, next_obs = env.normalize_obs(obs), env.normalize_obs(next_obs)
        return obs, next_obs, timeline.actions.take(slots, 0).astype(np.int64), rewards, discounts, last

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> ReplayBufferSamples:
        """A uniform sample in SB3's form, for inspection. Like SB3's, it draws from NumPy's global generator."""
        if not self.timeline.size:
            raise ValueError("The replay buffer has no transition to sample yet.")
        return self.transitions(np.random.randint(self.timeline.size, size=batch_size), env)

    def _get_samples(self, batch_inds: np.ndarray, env: VecNormalize | None = None) -> ReplayBufferSamples:
        """As in SB3: these rows, each from a random environment."""
        envs = np.random.randint(self.n_envs, size=len(batch_inds))
        return self.transitions(np.asarray(batch_inds) % self.buffer_size * self.n_envs + envs, env)

    def transitions(self, slots: np.ndarray, env: VecNormalize | None = None) -> Any:
        """The n-step transitions that start at these slots (`row * n_envs + env`), in SB3's form."""
        terms = Terms(self.gamma, self.n_steps, 1.0, env)
        obs, next_obs, actions, rewards, discounts, last = self._gather(slots, terms)

        def observations(arrays: Observations, shape: Any) -> Any:
            if isinstance(arrays, dict):
                return {key: observations(array, shape[key]) for key, array in arrays.items()}
            return to_device([arrays.reshape(-1, *shape)], self.device)[0]

        def column(values: np.ndarray) -> th.Tensor:
            return to_device([np.full((len(slots), 1), values[:, None], np.float32)], self.device)[0]

        return (DictReplayBufferSamples if self.timeline.is_dict else ReplayBufferSamples)(
            observations=observations(obs, self.obs_shape),
            actions=to_device([actions.reshape(-1, self.action_dim)], self.device)[0],
            next_observations=observations(next_obs, self.obs_shape),
            dones=column(self.timeline.terminated.take(last)),
            rewards=column(rewards),
            discounts=column(discounts),
        )


class PrioritizedReplayBuffer(TimelineReplayBuffer):
    """`replay_buffer_class=PrioritizedReplayBuffer` means `prioritized=True` (Schaul et al. 2016).

    `alpha` and `beta` in `replay_buffer_kwargs` mean `priority_alpha` and `priority_beta`.
    """

    def __init__(self, *args: Any, prioritized: str | bool = True, **kwargs: Any) -> None:
        super().__init__(*args, prioritized=prioritized, **kwargs)
