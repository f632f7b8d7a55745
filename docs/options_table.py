"""Writes the table of options in agents.md from their declarations: python docs/options_table.py"""

import re
import types
import typing
from pathlib import Path
from typing import Any

from sb3_double.options import OPTIONS, TYPES

PAGE = Path(__file__).with_name("agents.md")
HEADER = "| Option | Values | Default | Can change | Meaning |\n|---|---|---|---|---|\n"
WORDS = {bool: "`True`, `False`", int: "a whole number", float: "a number", str: "a name", dict: "a dict"}
CHANGES = {"live": "at any time", "on load": "in `load`", "never": "no"}


def values_of(kind: Any) -> str:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Annotated:
        return values_of(parts[0])
    if origin is typing.Literal:
        return ", ".join(f"`{part!r}`" for part in parts)
    if origin in (typing.Union, types.UnionType):
        return ", ".join(values_of(part) for part in parts if part is not type(None))
    return WORDS.get(origin or kind, "a callable")


def with_table(page: str) -> str:
    cells = [
        (f"`{name}`", values_of(TYPES[name]), f"`{option.default!r}`", CHANGES[option.change], option.description)
        for name, option in OPTIONS.items()
        if option.description
    ]
    rows = [f"| {' | '.join(row)} |\n" for row in cells]
    before, after = re.split(rf"{re.escape(HEADER)}(?:\|.*\n)*", page)
    return before + HEADER + "".join(rows) + after


if __name__ == "__main__":
    PAGE.write_text(with_table(PAGE.read_text("utf-8")), "utf-8")
