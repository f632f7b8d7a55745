"""The part of a buffer file that is particular to `TimelineReplayBuffer`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sb3_double.replay import TimelineReplayBuffer
from sb3_double.replay.frames import FrameStore
from sb3_double.saving.archive import Reader, Writer

# Frames are shared within a piece, so that saving never needs an index of all of them.
_ROWS_PER_PIECE = 2048


def _pieces(size: int, piece_size: int) -> Iterator[slice]:
    return (slice(start, min(start + piece_size, size)) for start in range(0, size, piece_size))


def _sampling(buffer: TimelineReplayBuffer) -> dict[str, Any]:
    return {"prioritized": buffer.prioritized, "partition": buffer.partition, "n_streams": buffer.n_streams}


def write(archive: Writer, buffer: TimelineReplayBuffer) -> dict[str, Any]:
    timeline, piece_size = buffer.timeline, _ROWS_PER_PIECE * buffer.n_envs
    size = timeline.size
    for part, store in enumerate(timeline.stores.values()):
        for piece in _pieces(size, piece_size):
            _write_frames(archive, f"frames/{part}/{piece.start}", store.frames[piece])
    return {
        "capacity": timeline.capacity,
        "size": size,
        "cursor": timeline.cursor,
        "running": timeline.running,
        "columns": {name: column[:size] for name, column in timeline.columns.items()},
        "piece_size": piece_size,
        "parts": {
            key: {"n_frames": store.n_frames, "stacked_last": store.stacked_last, "lz4": store.compress}
            for key, store in timeline.stores.items()
        },
        "sampling": _sampling(buffer),
        "samplers": [{"errors": sampler.errors[:size], "state": sampler.state()} for sampler in buffer.samplers],
        "n_pending": buffer.n_pending,
        "generator": buffer.rng,
    }


def _write_frames(archive: Writer, name: str, frames: np.ndarray) -> None:
    """Two arrays, each slot's frame numbers and each frame's length, and then the frames' bytes."""
    numbers: dict[bytes, int] = {}
    index = np.array([numbers.setdefault(frame, len(numbers)) for frame in frames.flat], np.uint32)
    with archive.open(name) as member:
        np.save(member, index.reshape(frames.shape))
        np.save(member, np.array([len(frame) for frame in numbers], np.uint32))
        member.writelines(numbers)


def read(archive: Reader, data: dict[str, Any], buffer: TimelineReplayBuffer) -> None:
    timeline, size, columns = buffer.timeline, data["size"], dict(data["columns"])
    buffer.rng = data["generator"]
    if not size:
        return
    if not timeline.mask_width:
        del columns["next_masks"]
    elif not columns["next_masks"].size:
        raise ValueError("action_masking=True needs the masks of the stored transitions, and this buffer has none.")

    # A ring of another length starts afresh from the oldest transition.
    is_same_ring = timeline.capacity == data["capacity"]
    slots = np.arange(size) if is_same_ring else (np.arange(size) - data["cursor"]) % size
    stored_bytes = sum(info.file_size for info in archive.zip.infolist() if info.filename.startswith("frames/"))
    timeline.require_room(stored_bytes / size if size > _ROWS_PER_PIECE else 0)
    timeline.allocate(timeline.capacity)
    timeline.size, timeline.cursor = size, data["cursor"] if is_same_ring else size % timeline.capacity
    buffer.follow_timeline()
    for name, column in columns.items():
        timeline.columns[name][slots] = column
    for part, (key, layout) in enumerate(data["parts"].items()):
        store = timeline.stores[key]
        for piece in _pieces(size, data["piece_size"]):
            store.frames[slots[piece]] = _read_frames(archive, f"frames/{part}/{piece.start}", store, layout["lz4"])
    timeline.resume(data["running"])
    _restore_sampling(buffer, data, slots)


def _read_frames(archive: Reader, name: str, store: FrameStore, is_compressed: bool) -> np.ndarray:
    with archive.zip.open(name) as member:
        index, lengths = (np.lib.format.read_array(member, allow_pickle=False) for _ in range(2))
        frames = [member.read(length) for length in lengths.tolist()]
    if is_compressed != store.compress:
        frames = [store.decompress(frame) if is_compressed else store.pack(frame) for frame in frames]
    return np.fromiter(frames, object, len(frames))[index]


def _restore_sampling(buffer: TimelineReplayBuffer, data: dict[str, Any], slots: np.ndarray) -> None:
    stored, wanted = data["sampling"], _sampling(buffer)
    if stored == wanted:
        buffer.n_pending = data["n_pending"]
        if data["samplers"]:
            buffer.build_samplers()
        for sampler, saved in zip(buffer.samplers, data["samplers"], strict=True):
            sampler.restore(saved["errors"][slots.argsort()], saved["state"])
        return
    buffer.n_pending = len(slots)
    if buffer.partition and (stored["partition"], stored["n_streams"]) != (buffer.partition, buffer.n_streams):
        for row, start in enumerate(buffer.timeline.newest(len(slots))[:: buffer.n_envs].tolist()):
            buffer.assign_owners(start, is_first=row == 0)
