"""Takes idle steps out of each environment's steps, and lines the others up again for the buffer."""

import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_double.adapters.gymnasium_vector import GymnasiumVecEnv
from sb3_double.learning.trees import Rows

_DEPTH = 64


class Record(NamedTuple):
    """What the buffer keeps of one step of all environments."""

    obs: Rows
    next_obs: Rows
    actions: np.ndarray
    rewards: np.ndarray
    dones: np.ndarray
    infos: Any
    explored: np.ndarray
    """The environments whose action was not the greedy one."""
    memories: np.ndarray | None = None


def _arrays(record: Record) -> Iterator[np.ndarray]:
    for field in record:
        if isinstance(field, dict):
            yield from (field[key] for key in sorted(field))
        elif field is not None:
            yield field


def _each(function: Callable[[np.ndarray], np.ndarray], field: Rows) -> Rows:
    if isinstance(field, dict):
        return {key: function(part) for key, part in field.items()}
    return None if field is None else function(field)


class Backlog:
    """A buffer takes a step of all environments at once. Those that were idle less often run ahead, and wait here.

    They wait in a ring, in which slot `row * n_envs + env` holds one step, as in the buffer.
    """

    def __init__(self, env: GymnasiumVecEnv) -> None:
        self._env, self._n_envs = env, env.num_envs
        self._envs, self._n_waiting = np.arange(env.num_envs), np.zeros(env.num_envs, np.int64)
        self._oldest = 0
        self._ring: Record | None = None

    def note_idle_steps(self) -> None:
        """Right after a step, before a callback can use the environment."""
        self._noted = self._env.is_ending, self._env.is_idle

    def exchange(self, record: Record) -> Record | None:
        """Take the noted step, and give the oldest real step of each environment, if each has one."""
        (is_ending, is_idle), n_envs = self._noted, self._n_envs
        has_explored = np.zeros(n_envs, bool)
        has_explored[record.explored] = True
        record = record._replace(dones=is_ending, infos=np.fromiter(record.infos, object), explored=has_explored)
        if self._ring is None:
            self._ring = Record(*(_each(lambda rows: np.concatenate([rows] * _DEPTH), field) for field in record))
        slots = (self._oldest + self._n_waiting) % _DEPTH * n_envs + self._envs
        for rows, new in zip(_arrays(self._ring), _arrays(record), strict=True):
            rows[slots] = new
        self._n_waiting += ~is_idle
        for env in (self._n_waiting == _DEPTH).nonzero()[0].tolist():
            self._drop(self._ring, env, slots[env])
        if not self._n_waiting.all():
            return None
        row = operator.itemgetter(slice(self._oldest * n_envs, (self._oldest + 1) * n_envs))
        oldest = Record(*[_each(row, field) for field in self._ring])
        self._oldest = (self._oldest + 1) % _DEPTH
        self._n_waiting -= 1
        return oldest._replace(infos=oldest.infos.tolist(), explored=oldest.explored.nonzero()[0])

    def _drop(self, ring: Record, env: int, slot: int) -> None:
        """This environment is so far ahead that it loses its step, and the one before ends as at a time limit."""
        self._n_waiting[env] -= 1
        if not ring.dones[before := slot - self._n_envs]:
            ring.dones[before], ring.infos[before] = True, ring.infos[before] | {"TimeLimit.truncated": True}


def backlog_for(env: VecEnv) -> Backlog | None:
    return Backlog(base) if isinstance(base := env.unwrapped, GymnasiumVecEnv) and base.has_idle_steps else None
