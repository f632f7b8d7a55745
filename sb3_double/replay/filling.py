"""Writes a log into a replay buffer, whose rows hold one step of each of its environments.

The log is cut into a stretch for each environment. A cut ends an n-step window as a time limit does. If the last
stretch is too short, it goes on with the first steps of the log.
"""

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_double.replay.buffer import MASKS_KEY, NEXT_MASKS_KEY, TimelineReplayBuffer
from sb3_double.replay.episodes import Log
from sb3_double.replay.storage import ArrayStore
from sb3_double.replay.timeline import rows_of


def slots_needed(log: Log, n_envs: int) -> int:
    return -(-len(log.rewards) // n_envs) * n_envs


def places_of(log: Log, n_envs: int) -> tuple[np.ndarray, np.ndarray]:
    """For the steps in the log's order, their slots from the first free one on, and which start an episode."""
    slots = np.arange(slots_needed(log, n_envs)).reshape(-1, n_envs).T.ravel()
    return slots, np.resize(np.roll(log.last_steps(), 1), len(slots))


def fill(buffer: ReplayBuffer, log: Log) -> None:
    """The buffer must have room after its newest step."""
    n_envs, n_steps = buffer.n_envs, len(log.rewards)
    steps: slice | np.ndarray = slice(None)
    if n_envs > 1:
        steps = np.arange(slots_needed(log, n_envs)).reshape(n_envs, -1).T.ravel() % n_steps
    states, ends, terminated = log.states()[steps], log.last_steps()[steps], log.terminations[steps]
    if not buffer.handle_timeout_termination:
        terminated = ends.copy()
    ends[-n_envs:] = True
    columns = {
        "actions": log.actions[steps],
        "rewards": log.rewards[steps],
        "known_ends": ends,
        "explored": np.zeros_like(ends),
        "terminated": terminated,
    }
    if log.masks is not None:
        columns |= {"masks": log.masks[states], "next_masks": log.masks[states + 1] | terminated[:, None]}
    if (
        isinstance(buffer, TimelineReplayBuffer)
        and type(buffer).add is TimelineReplayBuffer.add
        and all(type(store) is ArrayStore for store in buffer.timeline.stores.values())
    ):
        _write_at_once(buffer, log, states, columns)
    else:
        for start in range(0, len(states), n_envs):
            row = slice(start, start + n_envs)
            _add_row(buffer, log, states[row], {name: values[row] for name, values in columns.items()})


def _add_row(buffer: ReplayBuffer, log: Log, states: np.ndarray, row: dict[str, np.ndarray]) -> None:
    parts = log.observations.get("", log.observations)
    obs, next_obs = rows_of(parts, states), rows_of(parts, states + 1)
    infos = [{"TimeLimit.truncated": cut} for cut in (row["known_ends"] & ~row["terminated"]).tolist()]
    for env, info in enumerate(infos if "masks" in row else ()):
        info |= {MASKS_KEY: row["masks"][env], NEXT_MASKS_KEY: row["next_masks"][env]}
    buffer.add(obs, next_obs, row["actions"], row["rewards"], row["known_ends"], infos)  # type: ignore[arg-type]


def _write_at_once(buffer: TimelineReplayBuffer, log: Log, states: np.ndarray, columns: dict[str, np.ndarray]) -> None:
    timeline = buffer.timeline
    slots = timeline.claim(len(states))
    for key, store in timeline.stores.items():
        log.observations[key].take(states, 0, store.before[slots], "clip")
        log.observations[key][1:].take(states, 0, store.after[slots], "clip")
    for name, values in columns.items():
        column = timeline.columns[name][slots]
        column[:] = values.reshape(column.shape)
    if buffer.partition:
        buffer.assign_owners(slots.start, slots.start == 0, len(states) // buffer.n_envs)
    buffer.n_pending += len(states)
