"""Reads one value as people type it, or refuses it with an error that names it. Pydantic does the checking."""

import contextlib
import difflib
import functools
import re
from collections.abc import Collection
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

Values = dict[str, Any]
"""By name, each with a type of its own: settings, keyword arguments, or what a file holds."""

IN_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2}([.,]\d{3})+\s*")
_WORDING = {"a valid integer": "a whole number", "a valid boolean": "True or False", "a valid ": "a "}


class InputError(ValueError):
    """A fault that the user can mend. The commands print it as one line."""


def one_line(error: BaseException) -> str:
    text = " ".join(str(error).split())
    return text if isinstance(error, InputError) else f"{type(error).__name__}: {text}"


def to_number(value: object) -> object:
    """Text such as `1e5` and NumPy's scalars become Python's numbers. Anything else stays as it is."""
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            return float(value)
    return value.item() if isinstance(value, np.generic) else value


def _to_whole(value: object) -> object:
    if isinstance(value, str) and IN_THOUSANDS.fullmatch(value):
        return value  # "100.000" may mean a hundred, or a hundred thousand
    number = to_number(value)
    return int(number) if isinstance(number, float) and number.is_integer() else number


Whole = Annotated[int, BeforeValidator(_to_whole)]
Real = Annotated[float, BeforeValidator(to_number)]
Flag = Annotated[bool, BeforeValidator(lambda value: bool(value) if value in (0, 1) else value)]


@functools.cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    # Strict, or True would pass for 1 and "no" for False.
    return TypeAdapter(kind, config=ConfigDict(strict=True, arbitrary_types_allowed=True))


def read(name: str, value: object, kind: object) -> Any:
    """`value` as the type `kind`, which may be annotated with pydantic's limits."""
    try:
        return _adapter(kind).validate_python(value)
    except ValidationError as error:
        demands = [re.sub(r"^(.* should be|Value error,) ", "", problem["msg"]) for problem in error.errors()]
        wanted = " or ".join(dict.fromkeys(demands))
        for pydantics, ours in _WORDING.items():
            wanted = wanted.replace(pydantics, ours)
        has_separator = isinstance(value, str) and IN_THOUSANDS.fullmatch(value)
        hint = " Write it without a thousands separator." if has_separator else ""
        raise InputError(f"{name} must be {wanted}, not {repr(value)[:200]}.{hint}") from None


@functools.cache
def _whole_within(low: int, high: int | None) -> object:
    return Annotated[Whole, Field(ge=low, le=high)]


def whole(name: str, value: object, low: int, high: int | None = None) -> int:
    return read(name, value, _whole_within(low, high))


def nearest_hint(name: object, known: Collection[str], cutoff: float = 0.6) -> str:
    """A sentence for the error about a misspelt name, or nothing if no known name is as alike as `cutoff`."""
    spellings = {option.lower(): option for option in known}
    nearest = difflib.get_close_matches(str(name).lower(), spellings, 1, cutoff)
    return f" Did you mean {spellings[nearest[0]]!r}?" if nearest else ""


def require_known(kind: str, name: object, known: Collection[str]) -> None:
    if not isinstance(name, str) or name not in known:
        raise InputError(f"Unknown {kind} {name!r}.{nearest_hint(name, known, cutoff=0)}")
