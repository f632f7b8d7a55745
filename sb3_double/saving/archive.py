"""The container of every stored file: a zip with a format number, JSON values, NumPy arrays and torch weights."""

import contextlib
import io
import json
import math
import os
import pickle
import zipfile
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import IO

import numpy as np
import torch as th
from numpy.lib import format as npy

from sb3_double.saving.atomic import replacing
from sb3_double.saving.codec import decode, encode, refuse_withheld
from sb3_double.validation import Values

FORMAT = 3
_RELEASE = version("sb3-double")
_HEADER = "sb3_double.json"
_DIRECTORY_ENTRY = b"PK\x01\x02"
_MODEL_MEMBERS = ["data", "policy.pth", "pytorch_variables.pth"]
_MEMBERS_IN_FORMAT_1 = {  # its header has no list
    "model": _MODEL_MEMBERS,
    "checkpoint": [*_MODEL_MEMBERS, "replay_buffer"],
    "replay buffer": ["replay_buffer"],
}

File = str | os.PathLike[str] | io.BufferedIOBase


class Writer:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.zip, self._n_arrays = archive, 0

    def open(self, name: str) -> IO[bytes]:
        return self.zip.open(name, "w", force_zip64=True)

    def values(self, name: str, values: Mapping[str, object]) -> None:
        self.zip.writestr(name, json.dumps(encode(values, self._array), indent=1))

    def weights(self, name: str, state_dict: Mapping[str, object]) -> None:
        with self.open(f"{name}.pth") as member:
            th.save(state_dict, member)

    def _array(self, array: np.ndarray) -> str:
        self._n_arrays += 1
        name = f"arrays/{self._n_arrays}.npy"
        with self.open(name) as member:
            np.save(member, array, allow_pickle=False)
        return name


class Reader:
    """Finds damage by the zip's checksums, and raises `BadZipFile`, to which `reading` adds the file's name."""

    def __init__(self, archive: zipfile.ZipFile, name: str, trusted: bool) -> None:
        self.zip, self.name, self.trusted = archive, name, trusted
        _check_directory(archive)
        members = set(archive.namelist())
        if _HEADER not in members and "data" in members:
            raise ValueError(f"{name} was not saved by sb3_double. For SB3's own DQN, use from_dqn(DQN.load(...)).")
        with _as_damage("its header"):
            header = json.loads(archive.read(_HEADER))
            self.format: int = int(header["format"])
            self.kind: str = header["kind"]
            listed = set(header.get("members") or _MEMBERS_IN_FORMAT_1.get(self.kind, ["data", "weights.pth"]))
        if self.format > FORMAT:
            raise ValueError(
                f"{name} has the newer format {self.format}; this sb3_double reads up to {FORMAT}. Upgrade it."
            )
        if missing := listed - members:
            raise zipfile.BadZipFile(f"{min(missing)} is missing")

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        """A member, which must be read to its end: only then is its checksum compared."""
        with _as_damage(name), self.zip.open(name) as member:
            yield member
            if member.read(1):
                raise ValueError("it is longer than its contents")

    def bytes_left(self, member: IO[bytes]) -> int:
        return self.zip.getinfo(member.name).file_size - member.tell()

    def array(self, member: IO[bytes]) -> np.ndarray:
        """The member's next array. NumPy alone would allocate whatever a damaged header claims."""
        start, is_short = member.tell(), npy.read_magic(member) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0)(member)
        if math.prod(shape) * dtype.itemsize > self.bytes_left(member):
            raise ValueError(f"it is too short for an array of shape {shape}")
        member.seek(start)
        return npy.read_array(member, allow_pickle=False)

    def values(self, name: str, may_withhold: bool = False) -> Values:
        """:param may_withhold: the caller deals with code that is not trusted, which is otherwise an error"""
        with self.open(name) as member:
            stored = json.load(member)
        with _as_damage(name, (KeyError, TypeError)):
            values = decode(stored, self._array_member, self.trusted)
        for key, value in () if may_withhold else values.items():
            refuse_withheld(key, value)
        return values

    def weights(self) -> Values:
        return {name.removesuffix(".pth"): self._weights(name) for name in self.zip.namelist() if name.endswith(".pth")}

    def _weights(self, name: str) -> object:
        with self.open(name) as member:
            content = io.BytesIO(member.read())
        try:
            with _as_damage(name, (RuntimeError, EOFError, OSError, ValueError)):
                return th.load(content, "cpu", weights_only=not self.trusted)
        except pickle.UnpicklingError as error:
            raise ValueError(
                f"{self.name} has more than tensors among its weights. Load it with trusted=True, if you trust it."
            ) from error

    def _array_member(self, name: str) -> np.ndarray:
        with self.open(name) as member:
            return self.array(member)


@contextlib.contextmanager
def _as_damage(part: str, errors: tuple[type[Exception], ...] = (Exception,)) -> Iterator[None]:
    """Parsers raise errors of every kind on bytes that make no sense."""
    try:
        yield
    except MemoryError:
        raise
    except errors as error:
        raise zipfile.BadZipFile(f"{part} cannot be read ({error})") from error


def _check_directory(archive: zipfile.ZipFile) -> None:
    """No checksum covers a zip's directory, where one wrong bit can rename a member or hide several."""
    with _as_damage("its directory"):
        for info in archive.infolist():
            if _DIRECTORY_ENTRY in info.comment:
                raise ValueError(f"the entry of {info.filename} has swallowed the next")
            if info.compress_type == zipfile.ZIP_STORED and info.compress_size != info.file_size:
                raise ValueError(f"{info.filename} has two sizes")
            archive.open(info).close()  # compares the entry with the member's own header


def with_suffix(path: str | os.PathLike[str], suffix: str) -> Path:
    """Where saving writes. As in SB3, a path without a suffix gets one."""
    return Path(path) if Path(path).suffix else Path(f"{os.fspath(path)}{suffix}")


def name_of(stream: object) -> str:
    return str(getattr(stream, "name", "The stream"))


@contextlib.contextmanager
def writing(file: File, suffix: str, kind: str) -> Iterator[Writer]:
    destination: contextlib.AbstractContextManager[IO[bytes] | File] = contextlib.nullcontext(file)
    if isinstance(file, str | os.PathLike):
        destination = replacing(with_suffix(file, suffix))
    with destination as stream, zipfile.ZipFile(stream, "w") as archive:
        yield Writer(archive)
        # Last, so that what an error leaves in a stream never opens.
        header = {"format": FORMAT, "kind": kind, "version": _RELEASE, "members": archive.namelist()}
        archive.writestr(_HEADER, json.dumps(header))


@contextlib.contextmanager
def opened(file: File, suffix: str) -> Iterator[io.BufferedIOBase]:
    if not isinstance(file, str | os.PathLike):
        yield file
        return
    longer = Path(f"{os.fspath(file)}{suffix}")
    with (longer if not Path(file).is_file() and longer.is_file() else Path(file)).open("rb") as stream:
        yield stream


@contextlib.contextmanager
def reading(file: File, suffix: str, kinds: tuple[str, ...], trusted: bool = False) -> Iterator[Reader]:
    with opened(file, suffix) as stream:
        name = name_of(stream)
        try:
            with _as_damage("its directory"):
                archive = zipfile.ZipFile(stream)
            with archive:
                reader = Reader(archive, name, trusted)
                if reader.kind not in kinds:
                    raise ValueError(f"{name} holds a {reader.kind}, not a {kinds[0]}.")
                yield reader
        except zipfile.BadZipFile as error:
            raise ValueError(f"{name} is cut off, damaged or no zip file: {error}") from error
