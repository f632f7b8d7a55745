"""Replay buffers in the stored format. Only the filled part is written, and a piece at a time."""

import io
import pickle
from collections.abc import Callable

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_double.learning.trees import Rows
from sb3_double.replay import TimelineReplayBuffer, timeline_file
from sb3_double.replay.foreign import copy_transitions
from sb3_double.saving.archive import File, Reader, Writer, name_of, opened, reading, writing

MEMBER = "replay_buffer"
_FROM_THE_MODEL = ("observation_space", "action_space", "device", "env")

MakeBuffer = Callable[[int | None], ReplayBuffer]
"""An empty buffer with the model's settings: of the given size, or of the model's."""


def save(buffer: ReplayBuffer, path: File) -> None:
    with writing(path, ".pkl", "replay buffer") as archive:
        write(archive, buffer)


def load(path: File, make: MakeBuffer, trusted: bool) -> ReplayBuffer:
    with opened(path, ".pkl") as stream:
        start = stream.tell()
        is_pickle = stream.read(1) == pickle.PROTO
        stream.seek(start)
        if is_pickle:
            return _from_pickle(stream, make, trusted)
        with reading(stream, "", ("replay buffer", "checkpoint"), trusted) as archive:
            return read(archive, make)


def _from_pickle(stream: io.BufferedIOBase, make: MakeBuffer, trusted: bool) -> ReplayBuffer:
    name = name_of(stream)
    if not trusted:
        raise ValueError(
            f"{name} is a pickle, as SB3 saves, and opening it runs code. Pass trusted=True if you trust it."
        )
    try:
        source, buffer = pickle.load(stream), make(None)
    except (pickle.UnpicklingError, EOFError) as error:
        raise ValueError(f"{name} is cut off or damaged: {error}") from error
    if isinstance(source, TimelineReplayBuffer):
        save(source, stored := io.BytesIO())
        stored.seek(0)
        return load(stored, make, trusted)
    _require_same_task(vars(source), buffer)
    if source.size() > buffer.buffer_size:
        buffer = make(source.size() * source.n_envs)
    copy_transitions(source, buffer)
    return buffer


def write(archive: Writer, buffer: ReplayBuffer) -> None:
    data = {name: getattr(buffer, name) for name in ("observation_space", "action_space", "n_envs", "buffer_size")}
    if isinstance(buffer, TimelineReplayBuffer):
        data["timeline"] = timeline_file.write(archive, buffer)
        built_in = {*vars(TimelineReplayBuffer(1, buffer.observation_space, buffer.action_space)), "gamma", "n_steps"}
        data["attributes"] = {name: value for name, value in vars(buffer).items() if name not in built_in}
    else:
        state = {name: value for name, value in vars(buffer).items() if name not in _FROM_THE_MODEL}
        data["class"] = type(buffer).__name__
        data["rows"] = {
            name: _filled(state.pop(name), buffer) for name in list(state) if _has_rows(state[name], buffer)
        }
        data["attributes"] = state
    archive.values(MEMBER, data)


def _has_rows(value: object, buffer: ReplayBuffer) -> bool:
    if isinstance(value, dict):
        return bool(value) and all(_has_rows(part, buffer) for part in value.values())
    return isinstance(value, np.ndarray) and value.shape[:2] == (buffer.buffer_size, buffer.n_envs)


def _filled(rows: Rows, buffer: ReplayBuffer) -> Rows:
    if isinstance(rows, dict):
        return {key: _filled(part, buffer) for key, part in rows.items()}
    # One more row, because SB3's compact form keeps the newest next observation there.
    return rows[: buffer.size() + 1]


def read(archive: Reader, make: MakeBuffer) -> ReplayBuffer:
    data, buffer = archive.values(MEMBER), make(None)
    _require_same_task(data, buffer)
    stored_class = data.get("class", TimelineReplayBuffer.__name__)
    if isinstance(buffer, TimelineReplayBuffer) and "timeline" in data:
        if data["timeline"]["size"] > buffer.timeline.capacity:
            buffer = make(data["buffer_size"] * data["n_envs"])
        timeline_file.read(archive, data["timeline"], buffer)  # type: ignore[arg-type]
        vars(buffer).update(data["attributes"])  # a subclass's own
    elif stored_class == type(buffer).__name__:
        buffer = make(data["buffer_size"] * data["n_envs"])
        vars(buffer).update(data["attributes"])
        for name, rows in data["rows"].items():
            vars(buffer)[name] = _refilled(vars(buffer).get(name), rows)
    else:
        raise ValueError(f"The file holds a {stored_class}, but this model uses a {type(buffer).__name__}.")
    return buffer


def _refilled(empty: Rows, rows: Rows) -> Rows:
    if isinstance(rows, dict):
        return {key: _refilled(empty[key], part) for key, part in rows.items()}
    if len(rows) == len(empty):
        return rows
    empty[: len(rows)] = rows
    return empty


def _require_same_task(stored: dict[str, object], buffer: ReplayBuffer) -> None:
    for name in ("observation_space", "action_space", "n_envs"):
        if stored[name] != getattr(buffer, name):
            raise ValueError(
                f"The buffer was saved with {name} {stored[name]}, but this model has {getattr(buffer, name)}."
            )
