"""Takes idle steps out of each environment's steps, and lines the others up again for the buffer."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_double.adapters.gymnasium_vector import GymnasiumVecEnv
from sb3_double.adapters.stepping import Rows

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


def _each(function: Callable[..., Any], *fields: Any) -> Any:
    """Of the arrays in one field of several records."""
    if isinstance(fields[0], dict):
        return {key: function(*(field[key] for field in fields)) for key in fields[0]}
    return None if fields[0] is None else function(*fields)


class Backlog:
    """A buffer takes a step of all environments at once. Those that were idle less often run ahead, and wait here."""

    def __init__(self, env: GymnasiumVecEnv) -> None:
        self._env, self._envs, self._n_waiting = env, np.arange(env.num_envs), np.zeros(env.num_envs, np.int64)
        self._oldest = 0
        self._rings: Record | None = None

    def note_idle_steps(self) -> None:
        """Right after a step, before a callback can use the environment."""
        self._noted = self._env.is_ending, self._env.is_idle

    def exchange(self, record: Record) -> Record | None:
        """Take the noted step, and give the oldest real step of each environment, if each has one."""
        is_ending, is_idle = self._noted
        has_explored = np.zeros(len(self._envs), bool)
        has_explored[record.explored] = True
        record = record._replace(dones=is_ending, infos=np.fromiter(record.infos, object), explored=has_explored)
        if self._rings is None:
            self._rings = Record(*(_each(lambda rows: np.stack([rows] * _DEPTH), field) for field in record))
        slots = (self._oldest + self._n_waiting) % _DEPTH, self._envs
        for ring, field in zip(self._rings, record, strict=True):
            _each(lambda rows, new: rows.__setitem__(slots, new), ring, field)
        has_room = self._n_waiting < _DEPTH - 1
        for env in (~has_room & ~is_idle).nonzero()[0].tolist():
            self._cut(self._rings, env)
        self._n_waiting += has_room & ~is_idle
        if not self._n_waiting.all():
            return None
        oldest = Record(*(_each(lambda rows: rows[self._oldest], ring) for ring in self._rings))
        self._oldest = (self._oldest + 1) % _DEPTH
        self._n_waiting -= 1
        return oldest._replace(infos=oldest.infos.tolist(), explored=oldest.explored.nonzero()[0])

    def _cut(self, rings: Record, env: int) -> None:
        """This environment is so far ahead that its step is dropped, so the one before ends as at a time limit."""
        slot = (self._oldest + self._n_waiting[env] - 1) % _DEPTH, env
        if not rings.dones[slot]:
            rings.dones[slot], rings.infos[slot] = True, rings.infos[slot] | {"TimeLimit.truncated": True}


def backlog_for(env: VecEnv) -> Backlog | None:
    return Backlog(base) if isinstance(base := env.unwrapped, GymnasiumVecEnv) and base.has_idle_steps else None
