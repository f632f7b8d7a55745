"""Faults that the user can mend. The command prints them as one line."""

from collections.abc import Collection
from typing import Any

from sb3_double.validation import nearest_hint, whole
from sb3_double.zoo.yaml_input import UnreadableError


class StudyError(Exception):
    pass


def require_known(kind: str, name: Any, known: Collection[str]) -> None:
    if not isinstance(name, str) or name not in known:
        raise StudyError(f"Unknown {kind} {name!r}.{nearest_hint(name, known, cutoff=0)}")


def read_whole(name: str, value: Any, low: int, high: int) -> int:
    try:
        return whole(name, value, low, high)
    except ValueError as error:
        raise StudyError(str(error)) from error


def one_line(error: BaseException) -> str:
    text = " ".join(str(error).split())
    return text if isinstance(error, StudyError | UnreadableError) else f"{type(error).__name__}: {text}"
