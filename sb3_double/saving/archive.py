"""The container of every stored file: a zip with a format number, JSON values, NumPy arrays and torch weights."""

import contextlib
import io
import json
import os
import pickle
import zipfile
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch as th

from sb3_double.saving.atomic import replacing
from sb3_double.saving.codec import decode, encode

FORMAT = 1
_HEADER = "sb3_double.json"

File = str | os.PathLike[str] | io.BufferedIOBase


class Writer:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.zip, self._n_arrays = archive, 0

    def open(self, name: str) -> IO[bytes]:
        return self.zip.open(name, "w", force_zip64=True)

    def values(self, name: str, values: dict[str, Any]) -> None:
        self.zip.writestr(name, json.dumps(encode(values, self._array), indent=1))

    def weights(self, name: str, state_dict: dict[str, Any]) -> None:
        with self.open(f"{name}.pth") as member:
            th.save(state_dict, member)

    def _array(self, array: np.ndarray) -> str:
        self._n_arrays += 1
        name = f"arrays/{self._n_arrays}.npy"
        with self.open(name) as member:
            np.save(member, array, allow_pickle=False)
        return name


class Reader:
    def __init__(self, archive: zipfile.ZipFile, kind: str, trusted: bool) -> None:
        self.zip, self.kind, self.trusted = archive, kind, trusted

    def values(self, name: str) -> dict[str, Any]:
        return decode(json.loads(self.zip.read(name)), self._array, self.trusted)

    def weights(self) -> dict[str, Any]:
        return {
            name.removesuffix(".pth"): th.load(io.BytesIO(self.zip.read(name)), "cpu", weights_only=not self.trusted)
            for name in self.zip.namelist()
            if name.endswith(".pth")
        }

    def _array(self, name: str) -> np.ndarray:
        with self.zip.open(name) as member:
            return np.lib.format.read_array(member, allow_pickle=False)


@contextlib.contextmanager
def writing(file: File, suffix: str, kind: str) -> Iterator[Writer]:
    """:param suffix: added to a path that has none, as in SB3"""
    with contextlib.ExitStack() as stack:
        stream: Any = file
        if isinstance(file, str | os.PathLike):
            stream = stack.enter_context(
                replacing(Path(file) if Path(file).suffix else Path(f"{os.fspath(file)}{suffix}"))
            )
        archive = stack.enter_context(zipfile.ZipFile(stream, "w"))
        archive.writestr(_HEADER, json.dumps({"format": FORMAT, "kind": kind, "version": version("sb3-double")}))
        yield Writer(archive)


@contextlib.contextmanager
def opened(file: File, suffix: str) -> Iterator[Any]:
    if not isinstance(file, str | os.PathLike):
        yield file
        return
    with_suffix = Path(f"{os.fspath(file)}{suffix}")
    with (with_suffix if not Path(file).is_file() and with_suffix.is_file() else Path(file)).open("rb") as stream:
        yield stream


@contextlib.contextmanager
def reading(file: File, suffix: str, kinds: tuple[str, ...], trusted: bool = False) -> Iterator[Reader]:
    name = getattr(file, "name", file) if not isinstance(file, os.PathLike) else file
    try:
        with opened(file, suffix) as stream, zipfile.ZipFile(stream) as archive:
            if "data" not in archive.namelist() and _HEADER not in archive.namelist():
                raise zipfile.BadZipFile("its header is missing")  # the end of a cut file can be the end of a member
            if _HEADER not in archive.namelist():
                raise ValueError(f"{name} was not saved by sb3_double. For SB3's own DQN, use from_dqn(DQN.load(...)).")
            header = json.loads(archive.read(_HEADER))
            if header["format"] > FORMAT:
                raise ValueError(
                    f"{name} has the newer format {header['format']}; this sb3_double reads up to {FORMAT}. Upgrade it."
                )
            if header["kind"] not in kinds:
                raise ValueError(f"{name} holds a {header['kind']}, not a {kinds[0]}.")
            yield Reader(archive, header["kind"], trusted)
    except (zipfile.BadZipFile, EOFError, json.JSONDecodeError) as error:
        raise ValueError(f"{name} is cut off, damaged or no zip file: {error}") from error
    except pickle.UnpicklingError as error:
        raise ValueError(
            f"{name} has more than tensors among its weights. Load it with trusted=True, if you trust it."
        ) from error
