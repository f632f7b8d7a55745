"""The part of a buffer file that is particular to `TimelineReplayBuffer`."""

import io
import math
from typing import IO
from zipfile import BadZipFile

import numpy as np
from numpy.typing import DTypeLike

from sb3_double.replay import TimelineReplayBuffer
from sb3_double.replay.storage import ArrayStore, FrameStore
from sb3_double.replay.timeline import Timeline
from sb3_double.saving.archive import Reader, Writer
from sb3_double.validation import Values

# Frames are shared within a piece, so that saving never needs an index of all of them.
_ROWS_PER_PIECE = 2048
_WORDS_PER_PIECE = 32768
_CHUNK_BYTES = 1 << 18


def _pieces(size: int, piece_size: int) -> list[slice]:
    return [slice(start, min(start + piece_size, size)) for start in range(0, size, piece_size)]


def _sampling(buffer: TimelineReplayBuffer) -> dict[str, object]:
    return {"prioritized": buffer.prioritized, "partition": buffer.partition, "n_streams": buffer.n_streams}


def write(archive: Writer, buffer: TimelineReplayBuffer) -> dict[str, object]:
    timeline, piece_size = buffer.timeline, _ROWS_PER_PIECE * buffer.n_envs
    size, layouts = timeline.size, Values.fromkeys(timeline.stores)
    for part, (key, store) in enumerate(timeline.stores.items()):
        if isinstance(store, FrameStore):
            layouts[key] = {"n_frames": store.n_frames, "stacked_last": store.stacked_last, "lz4": store.compress}
            for piece in _pieces(size, piece_size):
                frames = np.hstack([store.before[piece], store.after[piece]])
                _write_frames(archive, f"frames/{part}/{piece.start}", frames)
        else:
            with archive.open(f"observations/{part}") as member:
                _write_arrays(member, *_words(store, size, buffer.n_envs))
    return {
        "capacity": timeline.capacity,
        "size": size,
        "cursor": timeline.cursor,
        "running": ~timeline.stopped,
        "n_unchecked": timeline.n_unchecked,
        "columns": {name: column[:size] for name, column in timeline.columns.items()},
        "piece_size": piece_size,
        "parts": layouts,
        "sampling": _sampling(buffer),
        "samplers": [{"errors": sampler.errors[:size], "state": sampler.state()} for sampler in buffer.samplers],
        "n_pending": buffer.n_pending,
        "generator": buffer.rng,
    }


def _words(store: ArrayStore, size: int, n_envs: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The store's own memory as integers: the first step's observations, all later ones, and the next observations."""
    word = f"u{math.gcd(store.n_bytes, 8)}"
    first, later, after = store.before[: min(size, n_envs)], store.before[n_envs:size], store.after[:size]
    return first.ravel().view(word), later.ravel().view(word), after.ravel().view(word)


def _write_arrays(member: IO[bytes], first: np.ndarray, later: np.ndarray, after: np.ndarray) -> None:
    """A step mostly starts where the one before ended, so of `later` only the differences from `after` are written."""
    member.write(first.tobytes())
    for piece in _pieces(len(after), _WORDS_PER_PIECE):
        differs = later[piece] != after[piece][: len(later[piece])]
        member.writelines([after[piece].data, np.packbits(differs).data, later[piece][differs].data])


def _read_arrays(member: IO[bytes], first: np.ndarray, later: np.ndarray, after: np.ndarray) -> None:
    def take(count: int, dtype: DTypeLike = after.dtype) -> np.ndarray:
        return np.frombuffer(member.read(count * np.dtype(dtype).itemsize), dtype, count)

    first[:] = take(len(first))
    for piece in _pieces(len(after), _WORDS_PER_PIECE):
        after[piece], count = take(len(after[piece])), len(later[piece])
        differs = np.unpackbits(take(math.ceil(count / 8), np.uint8), count=count).view(bool)
        later[piece] = after[piece][:count]
        later[piece][differs] = take(int(np.count_nonzero(differs)))


def _write_frames(archive: Writer, name: str, frames: np.ndarray) -> None:
    """Two arrays, each slot's frame numbers and each frame's length, and then the frames' bytes."""
    numbers: dict[bytes, int] = {}
    index = np.array([numbers.setdefault(frame, len(numbers)) for frame in frames.ravel().tolist()], np.uint32)
    with archive.open(name) as member:
        np.save(member, index.reshape(frames.shape))
        np.save(member, np.array(list(map(len, numbers)), np.uint32))
        with io.BufferedWriter(member, _CHUNK_BYTES) as buffered:
            buffered.writelines(numbers)


def read(archive: Reader, data: Values, buffer: TimelineReplayBuffer) -> None:
    timeline, size, columns = buffer.timeline, data["size"], dict(data["columns"])
    buffer.rng = data["generator"]
    if archive.format == 1:
        columns["known_ends"] = columns.pop("ends")
        # It has only the masks after each step. So an episode's first state, whose mask is unknown, allows all.
        columns["masks"] = np.roll(columns["next_masks"] | columns["known_ends"][:, None], timeline.n_envs, 0)
    if archive.format < 3:
        columns["explored"] = np.zeros(size, bool)
    memories = columns.pop("memories", None)
    if width := timeline.memories.shape[1]:  # another kind of memory is worked out anew
        is_own = memories is not None and memories.shape[1:] == (width,)
        columns["memories"], timeline.n_without_memory = memories if is_own else np.zeros((size, 1)), size
    if {name: len(column) for name, column in columns.items()} != dict.fromkeys(timeline.columns, size):
        raise BadZipFile(f"its columns do not hold {size} transitions")
    if not size:
        return
    if not timeline.mask_width:
        del columns["masks"], columns["next_masks"]
    elif not columns["next_masks"].size:
        raise ValueError("action_masking=True needs the masks of the stored transitions, and this buffer has none.")

    capacity = timeline.capacity
    if size == data["capacity"]:  # it may have wrapped round, so it is read as it was and grows afterwards
        buffer.resize(size)
    if size > _ROWS_PER_PIECE:
        timeline.frame_bytes = _frame_bytes(archive, timeline, list(data["parts"])) / size
    timeline.require_room(capacity)
    timeline.reserve()
    for name, column in columns.items():
        timeline.columns[name][:size] = column
    for part, key in enumerate(data["parts"]):
        _read_observations(archive, data, part, key, timeline)
    timeline.size, timeline.cursor = size, data["cursor"] % timeline.capacity
    timeline.stopped, timeline.n_unchecked = ~np.array(data["running"], bool), data.get("n_unchecked", 0)
    _restore_sampling(buffer, data)
    buffer.resize(capacity)


def _frame_bytes(archive: Reader, timeline: Timeline, keys: list[str]) -> int:
    parts = [part for part, key in enumerate(keys) if isinstance(timeline.stores[key], FrameStore)]
    folders = tuple(f"frames/{part}/" for part in parts)
    return sum(info.file_size for info in archive.zip.infolist() if info.filename.startswith(folders))


def _read_observations(archive: Reader, data: Values, part: int, key: str, timeline: Timeline) -> None:
    store = timeline.stores[key]
    if data["parts"][key] is None:
        with archive.open(f"observations/{part}") as member:
            _read_arrays(member, *_words(store, data["size"], timeline.n_envs))
        return
    # Format 1 has frames where we now keep arrays.
    frame_store = store if isinstance(store, FrameStore) else FrameStore(timeline.spaces[key], 1, compress=False)
    for piece in _pieces(data["size"], data["piece_size"]):
        frames = _read_frames(archive, f"frames/{part}/{piece.start}", frame_store, data["parts"][key]["lz4"])
        for side, rows in zip((store.before, store.after), np.hsplit(frames, 2), strict=True):
            side[piece] = rows if store is frame_store else frame_store.decode(rows)


def _read_frames(archive: Reader, name: str, store: FrameStore, is_compressed: bool) -> np.ndarray:
    with archive.open(name) as member:
        index, lengths = archive.array(member), archive.array(member)
        if lengths.sum() != archive.bytes_left(member):
            raise ValueError("its frames have the wrong length")
        buffered = io.BufferedReader(member, _CHUNK_BYTES)  # type: ignore[type-var]
        frames = list(map(buffered.read, lengths.tolist()))
    if is_compressed != store.compress:
        frames = [store.decompress(frame) if is_compressed else store.pack(frame) for frame in frames]
    return np.fromiter(frames, object, len(frames))[index]


def _restore_sampling(buffer: TimelineReplayBuffer, data: Values) -> None:
    stored, timeline = data["sampling"], buffer.timeline
    if stored == _sampling(buffer):
        buffer.n_pending = data["n_pending"]
        if data["samplers"]:
            buffer.restore_samplers([(saved["errors"], saved["state"]) for saved in data["samplers"]])
        return
    buffer.forget_priorities()
    if buffer.partition and (stored["partition"], stored["n_streams"]) != (buffer.partition, buffer.n_streams):
        for row, start in enumerate(timeline.newest(timeline.size)[:: buffer.n_envs].tolist()):
            buffer.assign_owners(start, is_first=row == 0)
