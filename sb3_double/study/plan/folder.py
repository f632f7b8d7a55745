"""The study folder: its list of runs, and the rule that changed settings never meet old results."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

from filelock import FileLock, Timeout

from sb3_double.study.plan.runs import Cell, read_json, write_json
from sb3_double.study.plan.values import comparable, shown
from sb3_double.validation import InputError, Values

FORMAT = 2
MANIFEST = "study.json"


@contextlib.contextmanager
def claimed(root: Path) -> Iterator[None]:
    """The system drops the lock when its process dies, so a kill leaves nothing to clean up."""
    root.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(root / ".lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another command is working in {root}. Wait for it, or use another --out.") from None
    with lock:
        yield


def read_numbered(path: Path) -> Values:
    content = read_json(path)
    number = content.get("format") if isinstance(content, dict) else None
    if not isinstance(number, int):
        raise InputError(f"{path} has no format number, so sb3-double did not write it.")
    if number > FORMAT:
        raise InputError(f"{path} has format {number}, and this release reads up to {FORMAT}. Upgrade sb3-double.")
    return content


def read_cells(root: Path) -> list[Cell]:
    if not (root / MANIFEST).exists():
        return []
    try:
        return [Cell(**cell) for cell in read_numbered(root / MANIFEST)["cells"]]
    except (KeyError, TypeError) as error:
        raise InputError(f"{root / MANIFEST} is damaged: {error}.") from error


def write_cells(root: Path, cells: list[Cell]) -> None:
    if cells != read_cells(root):
        write_json(root / MANIFEST, {"format": FORMAT, "cells": [asdict(cell) for cell in cells]})


def cells_to_run(root: Path, cells: list[Cell]) -> list[Cell]:
    """These cells as the folder will hold them. Where an earlier edition has runs, those seeds stay with it."""
    places: dict[object, str] = {}
    stored, found = defaultdict(list), []
    for old in read_cells(root):
        places |= dict.fromkeys(_marks(old), old.folder)
        stored[old.folder].append(old)
    for cell in cells:
        cell = replace(cell, folder=next((places[mark] for mark in _marks(cell) if mark in places), cell.folder))
        olds = stored[cell.folder]
        for run in cell.runs(root):
            if run.folder.exists() and not any(run.seed in old.seeds for old in olds):
                raise InputError(f"{run.folder} exists, and is no part of this study. Use another --out.")
        for old in olds:
            is_earlier = old.edition < cell.edition
            changed = changes_since(old.identity, cell, is_earlier)
            if changed and any(run.read().evaluations for run in old.runs(root)):
                raise InputError(
                    f"{root} holds results of {old.agent} on {old.task} with other settings ({changed}). "
                    "Use another --out, or give the changed agent a new name."
                )
            if not changed and is_earlier:
                seeds = [run.seed for run in old.runs(root) if run.seed in cell.seeds and run.is_worth_keeping]
                found.append(replace(old, agent=cell.agent, task=cell.task, seeds=seeds, swept=cell.swept))
                cell = replace(cell, seeds=[seed for seed in cell.seeds if seed not in seeds])
            elif not changed:  # 1000 equals 1000.0, but has another fingerprint
                cell = replace(cell, settings=old.settings, given=old.given)
        found.append(cell)
    return [cell for cell in found if cell.seeds]


def _marks(cell: Cell) -> list[object]:
    """What tells that a stored cell is this one, best first. A setting that joins a sweep changes only the name."""
    return [(cell.agent, cell.task, cell.algo, cell.env), (cell.entries, shown(cell.identity)), cell.folder.lower()]


def joined_with_stored(root: Path, cells: list[Cell]) -> list[Cell]:
    """The folder's list once `cells_to_run` are in it. A run that has started stays, even if the file drops it."""
    joined, taken = list(cells), {run.folder for cell in cells for run in cell.runs(root)}
    indices = {(cell.folder, cell.edition): index for index, cell in enumerate(cells)}
    folders = {(cell.agent, cell.task): cell.folder for cell in cells}
    for old in read_cells(root):
        if not (seeds := [run.seed for run in old.runs(root) if run.folder not in taken and run.folder.exists()]):
            continue
        if (index := indices.get((old.folder, old.edition))) is not None:
            joined[index] = replace(cells[index], seeds=sorted(cells[index].seeds + seeds))
        elif folders.get((old.agent, old.task), old.folder) != old.folder:
            raise InputError(f"In {root}, {old.agent} on {old.task} means {old.algo} on {old.env}. Use a new name.")
        else:
            joined.append(replace(old, seeds=seeds))
    return joined


def changes_since(identity: Values, cell: Cell, is_earlier: bool) -> str:
    """What the user has changed. Between editions the shipped settings change too, and that is not the user's doing."""
    new = cell.identity
    if is_earlier:
        names = identity | new if cell.given is None else [*cell.given, *(new.keys() - cell.settings.keys())]
        identity, new = ({name: side[name] for name in names if name in side} for side in (identity, new))
        identity.pop("edition", None)
        new.pop("edition")
    return differences(identity, new)


def differences(old: Values, new: Values) -> str:
    def told(settings: Values, name: str) -> str:
        return repr(settings[name]) if name in settings else "unset"

    changed = [name for name in old | new if comparable(old.get(name, ...)) != comparable(new.get(name, ...))]
    return "; ".join(f"{name} was {told(old, name)}, is {told(new, name)}" for name in changed)
