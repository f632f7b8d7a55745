"""A ring of transitions in the order that they happened, and the n-step windows over it."""

import functools
import math
from collections.abc import Callable

import numpy as np
from gymnasium import spaces

from sb3_double.learning.dials import dials
from sb3_double.replay.memory import require_memory
from sb3_double.replay.storage import ArrayStore, store_for

Observations = np.ndarray | dict[str, np.ndarray]

_SLOTS_PER_COMPARISON = 8192


class Timeline:
    """Slot `row * n_envs + env` holds one transition. Nothing is allocated before the first `append`.

    After `grow`, the arrays can be longer than the ring.
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        n_rows: int,
        n_envs: int,
        compress: bool,
        mask_width: int,
        memory_size: int,
        extra_bytes: int,
    ) -> None:
        self.is_dict = isinstance(observation_space, spaces.Dict)
        self.spaces = (
            observation_space.spaces if isinstance(observation_space, spaces.Dict) else {"": observation_space}
        )
        self.stores = {key: store_for(space, n_envs, compress) for key, space in self.spaces.items()}
        self.n_envs, self.capacity, self._extra_bytes = n_envs, n_rows * n_envs, extra_bytes
        sizes, starts = dials(action_space)
        self.mask_width = mask_width
        action_type = np.min_scalar_type(-int((np.abs(starts) + sizes).max()))
        self.actions = np.zeros((0, len(sizes)) if len(sizes) > 1 else 0, action_type)
        self.rewards = np.zeros(0, np.float32)
        self.terminated = np.zeros(0, bool)
        self.known_ends = np.zeros(0, bool)
        """`ends`, but for the jumps to the newest `n_unchecked` transitions."""
        self.explored = np.zeros(0, bool)
        """Where the action was not the agent's greedy one."""
        self.masks, self.next_masks = np.zeros((2, 0, self.mask_width), bool)
        self.owners = np.zeros(0, np.uint8)
        """The estimator that a transition belongs to, in the two-buffer variant."""
        self.memories = np.zeros((0, memory_size), np.float32)
        """The agent's memory as it chose each action, or zeros if that is not known yet."""
        self.first_positions = starts
        self.frame_bytes = 0.0
        """The memory that a transition's frames take."""
        self.clear()

    def clear(self) -> None:
        self.cursor = self.size = self.n_unchecked = self.n_without_memory = 0
        self.truncate()
        self.allocate(0)

    def truncate(self) -> None:
        """Make the newest steps the last of their episodes."""
        self.stopped = np.ones(self.n_envs, bool)

    @property
    def columns(self) -> dict[str, np.ndarray]:
        names: tuple[str, ...]
        names = "actions", "rewards", "terminated", "known_ends", "explored", "masks", "next_masks", "owners"
        names += ("memories",) * bool(self.memories.shape[1])
        return {name: getattr(self, name) for name in names}

    def allocate(self, n_slots: int) -> None:
        """New arrays, in which the oldest transition has slot 0."""

        def moved(old: np.ndarray, new: np.ndarray) -> np.ndarray:
            np.concatenate([old[self.cursor : self.size], old[: self.cursor]], out=new[: self.size])
            return new

        for name, old in self.columns.items():
            setattr(self, name, moved(old, np.zeros((n_slots, *old.shape[1:]), old.dtype)))
        for store in self.stores.values():
            store.before = moved(store.before, store.blank(n_slots))
            store.after = moved(store.after, store.blank(n_slots))

    def reserve(self) -> None:
        if len(self.actions) < self.capacity:
            self.allocate(self.capacity)

    def bytes_per_transition(self, frame_bytes: float) -> float:
        arrays = [*self.columns.values()]
        arrays += [rows for store in self.stores.values() for rows in (store.before, store.after)]
        return sum(array.itemsize * math.prod(array.shape[1:]) for array in arrays) + self._extra_bytes + frame_bytes

    def frame_bytes_of(self, obs: Observations, next_obs: Observations) -> int:
        """What `frame_bytes` will be, if the steps are like this one."""
        return sum(store.bytes_outside(before[0], after[0]) for store, before, after in self._encode(obs, next_obs))

    def require_room(self, capacity: int) -> None:
        require_memory((capacity - self.size) * self.bytes_per_transition(self.frame_bytes), capacity)

    def _encode(self, obs: Observations, next_obs: Observations) -> list[tuple[ArrayStore, np.ndarray, np.ndarray]]:
        if self.is_dict:
            return [(store, *store.encode(obs[key], next_obs[key])) for key, store in self.stores.items()]
        return [(store := self.stores[""], *store.encode(obs, next_obs))]  # type: ignore[arg-type]

    def append(
        self,
        obs: Observations,
        next_obs: Observations,
        actions: np.ndarray,
        rewards: np.ndarray,
        dones: np.ndarray,
        terminated: np.ndarray,
        masks: np.ndarray | None,
    ) -> None:
        """Add one step of every environment. `dones` is kept, and all else is copied.

        :param masks: those before the step and those after it
        """
        parts = self._encode(obs, next_obs)  # first, so that a malformed observation leaves nothing half written
        start, stop = self.cursor, self.cursor + self.n_envs
        if self.size:
            previous = start or self.capacity
            self.known_ends[previous - self.n_envs : previous] = self.stopped
        else:
            self.frame_bytes = self.frame_bytes_of(obs, next_obs)
            self.require_room(self.capacity)
            self.reserve()
        row = slice(start, stop)
        for store, before, after in parts:
            store.before[row], store.after[row] = before, after
        self.actions[row], self.rewards[row], self.terminated[row] = actions, rewards, terminated
        self.known_ends[row], self.explored[row], self.stopped = True, False, dones
        if masks is not None:
            self.masks[row], self.next_masks[row] = masks
        if self.memories.size:
            self.memories[row] = 0
            self.n_without_memory += self.n_envs
        self.n_unchecked += self.n_envs
        self.cursor = stop % self.capacity
        if stop > self.size:
            self.size = stop

    def mark_explored(self, envs: np.ndarray) -> None:
        """In the newest step."""
        self.explored[(self.cursor or self.capacity) - self.n_envs + envs] = True

    def remember(self, memories: np.ndarray) -> None:
        """In the newest step."""
        stop = self.cursor or self.capacity
        self.memories[stop - self.n_envs : stop] = memories
        self.n_without_memory -= self.n_envs

    def positions(self, slots: np.ndarray) -> np.ndarray:
        """Of these slots' actions, `[slots, dials]`, each counted from 0."""
        return self.actions.take(slots, 0).reshape(len(slots), -1) - self.first_positions

    def claim(self, count: int) -> slice:
        """Free slots after the newest, for whole episodes. The caller fills every column."""
        assert self.cursor == self.size <= self.capacity - count
        if not self.size:
            self.require_room(self.capacity)
            self.reserve()
        self.ends[: self.size][-self.n_envs :] = True
        start, self.size = self.size, self.size + count
        self.cursor = self.size % self.capacity
        self.truncate()
        return slice(start, self.size)

    def grow(self, capacity: int) -> None:
        is_wrapped = 0 < self.cursor < self.size
        if is_wrapped or capacity > len(self.actions):
            self.require_room(capacity)
            self.allocate(max(capacity, 2 * self.size))  # with room to spare, so that growing often stays cheap
        self.cursor, self.capacity = self.size, capacity

    def rewind(self, cursor: int, size: int) -> None:
        """Forget the slots from `size` on, and write next at `cursor`."""
        self.ends[np.arange(cursor - self.n_envs, cursor)] = True
        self.cursor, self.size = cursor, size
        self.truncate()

    @property
    def ends(self) -> np.ndarray:
        """Where a window must stop: the end of an episode, a cut, a jump, or an environment's newest step.

        A jump is a step that does not start where the one before ended. Looking for those only here keeps `append`
        cheap.
        """
        capacity, left = self.capacity, min(self.n_unchecked, self.size - self.n_envs)
        while left > 0:
            later, earlier = (self.cursor - left) % capacity, (self.cursor - left - self.n_envs) % capacity
            count = min(left, capacity - later, capacity - earlier, _SLOTS_PER_COMPARISON)
            for store in self.stores.values():
                ended_at, went_on_from = store.after[earlier : earlier + count], store.before[later : later + count]
                if ended_at.tobytes() != went_on_from.tobytes():
                    self.known_ends[earlier : earlier + count] |= store.differ(ended_at, went_on_from)
            left -= count
        self.n_unchecked = 0
        return self.known_ends[:capacity]

    def newest(self, count: int) -> np.ndarray:
        """The slots of the last `count` transitions, oldest first."""
        start = self.cursor - min(count, self.size)
        slots = np.arange(start, self.cursor)
        if start < 0:
            slots[:-start] += self.capacity
        return slots

    def windows(
        self,
        slots: np.ndarray,
        n_steps: int,
        gamma: float,
        scale: Callable[[np.ndarray], np.ndarray] | None,
        is_greedy: bool,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For windows from `slots`: the discounted reward, the last slot, and γ to the power of the length.

        :param is_greedy: a window also stops before an exploring action
        """
        offsets, powers, discounts = _window_tables(n_steps, gamma, self.n_envs)
        if n_steps == 1:
            rewards = self.rewards.take(slots)
            return rewards if scale is None else scale(rewards), slots, discounts
        spans = slots[:, None] + offsets
        spans %= self.capacity
        stops, rewards = self.ends.take(spans), self.rewards.take(spans)
        if is_greedy:
            stops[:, :-1] |= self.explored.take(spans[:, 1:])
        stops[:, -1] = True
        last = stops.argmax(1)
        picks = last + np.arange(0, spans.size, n_steps)
        sums = ((rewards if scale is None else scale(rewards)) * powers).cumsum(1).take(picks)
        return sums.astype(np.float32), spans.take(picks), discounts.take(last)

    def observations(self, first_slots: np.ndarray, last_slots: np.ndarray) -> tuple[Observations, Observations]:
        """Copies of the observations before `first_slots` and after `last_slots`."""
        obs, next_obs = {}, {}
        for key, store in self.stores.items():
            obs[key], next_obs[key] = store.read(first_slots, last_slots)
        return (obs, next_obs) if self.is_dict else (obs[""], next_obs[""])


def rows_of(arrays: Observations, index: int | slice | np.ndarray) -> Observations:
    return {key: array[index] for key, array in arrays.items()} if isinstance(arrays, dict) else arrays[index]


@functools.lru_cache(maxsize=16)
def _window_tables(n_steps: int, gamma: float, n_envs: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each step of a window: its distance in slots, its reward's weight, and the discount if it is the last."""
    steps = np.arange(n_steps)
    return steps * n_envs, gamma**steps, (gamma ** (steps + 1.0)).astype(np.float32)
