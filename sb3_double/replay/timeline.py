"""A ring of transitions in the order that they happened, and the n-step windows over it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_double.replay.frames import FrameStore
from sb3_double.replay.memory import require_memory


class Timeline:
    """Slot `row * n_envs + env` holds one transition. Nothing is allocated before the first `append`."""

    def __init__(
        self,
        observation_space: spaces.Space,
        n_rows: int,
        n_envs: int,
        compress: bool,
        mask_width: int,
        extra_bytes: int,
    ) -> None:
        self.is_dict = isinstance(observation_space, spaces.Dict)
        parts = observation_space.spaces if isinstance(observation_space, spaces.Dict) else {"": observation_space}
        self.stores = {key: FrameStore(space, n_envs, compress) for key, space in parts.items()}
        self.n_envs, self.capacity, self.mask_width = n_envs, n_rows * n_envs, mask_width
        self._other_bytes = 15 + mask_width + extra_bytes
        self.cursor = self.size = 0
        self.running = [False] * n_envs
        self.allocate(0)

    def allocate(self, capacity: int) -> None:
        for store in self.stores.values():
            store.allocate(capacity)
        self.actions = np.zeros(capacity, np.int64)
        self.rewards = np.zeros(capacity, np.float32)
        self.terminated = np.zeros(capacity, bool)
        self.ends = np.zeros(capacity, bool)
        """Where a window must stop: the end of an episode, a cut, or an environment's newest step."""
        self.next_masks = np.zeros((capacity, self.mask_width), bool)
        self.owners = np.zeros(capacity, np.uint8)
        """The estimator that a transition belongs to, in the two-buffer variant."""

    @property
    def columns(self) -> dict[str, np.ndarray]:
        return {
            name: getattr(self, name) for name in ("actions", "rewards", "terminated", "ends", "next_masks", "owners")
        }

    def append(
        self,
        obs: Any,
        next_obs: Any,
        actions: list[int],
        rewards: list[float],
        dones: list[bool],
        terminated: list[bool],
    ) -> None:
        """Add one step of every environment."""
        if not self.is_dict:
            obs, next_obs = {"": obs}, {"": next_obs}
        # Cut everything first, so that a malformed observation leaves nothing half written.
        steps = [
            [(store, store.cut(obs[key][env]), store.cut(next_obs[key][env])) for key, store in self.stores.items()]
            for env in range(self.n_envs)
        ]
        if not len(self.actions):
            self.require_room(sum(store.bytes_per_step(before, after) for store, before, after in steps[0]))
            self.allocate(self.capacity)
        for env, parts in enumerate(steps):
            slot, follows = self.cursor + env, self.running[env]
            for store, before, after in parts:
                follows &= store.write(slot, env, before, after)
            if follows:
                self.ends[slot - self.n_envs] = False
            self.ends[slot] = True
            self.actions[slot], self.rewards[slot], self.terminated[slot] = actions[env], rewards[env], terminated[env]
            self.running[env] = not dones[env]
        self.size = max(self.size, self.cursor + self.n_envs)
        self.cursor = (self.cursor + self.n_envs) % self.capacity

    def resize(self, n_rows: int) -> None:
        """The oldest transition moves to slot 0."""
        slots, self.capacity = self.newest(self.size), n_rows * self.n_envs
        if self.size:
            before = [*self.columns.values(), *(store.frames for store in self.stores.values())]
            self.allocate(self.capacity)
            after = [*self.columns.values(), *(store.frames for store in self.stores.values())]
            for old, new in zip(before, after, strict=True):
                new[: self.size] = old[slots]
            self.cursor = self.size

    def require_room(self, frame_bytes_per_step: float) -> None:
        require_memory(self.capacity * (frame_bytes_per_step + self._other_bytes), self.capacity)

    def truncate(self) -> None:
        """Make the newest steps the last of their episodes."""
        self.running = [False] * self.n_envs

    def resume(self, running: list[bool]) -> None:
        """After loading: let these environments' episodes go on from their newest steps."""
        self.running = running
        for store in self.stores.values():
            store.resume(self.newest(self.n_envs))

    def newest(self, count: int) -> np.ndarray:
        """The slots of the last `count` transitions, oldest first."""
        return np.arange(self.cursor - min(count, self.size), self.cursor) % self.capacity

    def windows(
        self, slots: np.ndarray, n_steps: int, gamma: float, scale: Callable[[np.ndarray], np.ndarray] | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | float]:
        """For windows from `slots`: the discounted reward, the last slot, and γ to the power of the length."""
        if n_steps == 1:
            rewards = self.rewards[slots]
            return rewards if scale is None else scale(rewards), slots, gamma
        steps = np.arange(n_steps)
        spans = (slots[:, None] + steps * self.n_envs) % self.capacity
        stops = self.ends[spans]
        stops[:, -1] = True
        last = stops.argmax(1)
        rewards = self.rewards[spans] if scale is None else scale(self.rewards[spans])
        rows = np.arange(len(slots))
        sums = (rewards * gamma**steps).cumsum(1)[rows, last]
        return sums.astype(np.float32), spans[rows, last], gamma ** (last + 1.0)

    def observations(self, first_slots: np.ndarray, last_slots: np.ndarray) -> tuple[Any, Any]:
        if not self.is_dict:
            return self.stores[""].read(first_slots, last_slots)
        pairs = {key: store.read(first_slots, last_slots) for key, store in self.stores.items()}
        return {key: pair[0] for key, pair in pairs.items()}, {key: pair[1] for key, pair in pairs.items()}
