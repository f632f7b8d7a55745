"""The study folder: its list of runs, and the rule that changed settings never meet old results."""

import contextlib
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from sb3_double.study.errors import StudyError
from sb3_double.study.plan.runs import Cell, read_json, write_json

FORMAT = 1
MANIFEST = "study.json"


@contextlib.contextmanager
def claimed(root: Path) -> Iterator[None]:
    """The system drops the lock when its process dies, so a kill leaves nothing to clean up."""
    root.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(root / ".lock").acquire(blocking=False)
    except Timeout:
        raise StudyError(f"Another command is working in {root}. Wait for it, or use another --out.") from None
    with lock:
        yield


def read_numbered(path: Path) -> dict[str, Any]:
    content = read_json(path)
    number = content.get("format") if isinstance(content, dict) else None
    if not isinstance(number, int):
        raise StudyError(f"{path} has no format number, so sb3-double did not write it.")
    if number > FORMAT:
        raise StudyError(f"{path} has format {number}, and this release reads up to {FORMAT}. Upgrade sb3-double.")
    return content


def read_cells(root: Path) -> list[Cell]:
    if not (root / MANIFEST).exists():
        return []
    try:
        return [Cell(**cell) for cell in read_numbered(root / MANIFEST)["cells"]]
    except (KeyError, TypeError) as error:
        raise StudyError(f"{root / MANIFEST} is damaged: {error}.") from error


def write_cells(root: Path, cells: list[Cell]) -> None:
    write_json(root / MANIFEST, {"format": FORMAT, "cells": [asdict(cell) for cell in cells]})


def joined_with_stored(root: Path, cells: list[Cell]) -> list[Cell]:
    """The folder's list once these cells are in it. A run that has started stays, even if the file drops it."""
    stored = {cell.folder.lower(): cell for cell in read_cells(root)}
    joined = []
    for cell in cells:
        old = stored.pop(cell.folder.lower(), None)
        for run in cell.runs(root):
            if (old is None or run.seed not in old.seeds) and run.folder.exists():
                raise StudyError(f"{run.folder} exists, and is no part of this study. Use another --out.")
        if old is None:
            joined.append(cell)
            continue
        changed = differences(old.identity, cell.identity)
        if changed and any(run.read().evaluations for run in old.runs(root)):
            raise StudyError(
                f"{root} holds results of {old.agent} on {old.task} with other settings ({changed}). "
                "Use another --out, or give the changed agent a new name."
            )
        joined.append(replace(cell, seeds=sorted({*cell.seeds, *_started(root, old)})))
    names = {(cell.agent, cell.task) for cell in cells}
    for old in stored.values():
        if seeds := _started(root, old):
            if (old.agent, old.task) in names:
                raise StudyError(f"In {root}, {old.agent} on {old.task} means {old.algo} on {old.env}. Use a new name.")
            joined.append(replace(old, seeds=seeds))
    return joined


def _started(root: Path, cell: Cell) -> list[int]:
    return [run.seed for run in cell.runs(root) if run.folder.exists()]


def differences(old: dict[str, Any], new: dict[str, Any]) -> str:
    def shown(settings: dict[str, Any], name: str) -> str:
        return repr(settings[name]) if name in settings else "unset"

    changed = [name for name in old | new if old.get(name, ...) != new.get(name, ...)]
    return "; ".join(f"{name} was {shown(old, name)}, is {shown(new, name)}" for name in changed)
