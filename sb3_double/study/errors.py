"""Faults that the user can mend. The command prints them as one line."""

import difflib
from collections.abc import Collection
from typing import Any

from sb3_double.validation import whole


class StudyError(Exception):
    pass


def require_known(kind: str, name: Any, known: Collection[str]) -> None:
    if not isinstance(name, str) or name not in known:
        spellings = {option.lower(): option for option in known}
        nearest = difflib.get_close_matches(str(name).lower(), spellings, n=1, cutoff=0)
        raise StudyError(
            f"Unknown {kind} {name!r}." + (f" The nearest is {spellings[nearest[0]]!r}." if nearest else "")
        )


def read_whole(name: str, value: Any, low: int, high: int) -> int:
    try:
        return whole(name, value, low, high)
    except (ValueError, OverflowError) as error:
        raise StudyError(str(error)) from error


def one_line(error: BaseException) -> str:
    text = " ".join(str(error).split())
    return text if isinstance(error, StudyError) else f"{type(error).__name__}: {text}"
