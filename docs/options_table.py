"""Writes the table of options in agents.md from their declarations: python docs/options_table.py"""

import re
from pathlib import Path

from sb3_double.options import OPTIONS

PAGE = Path(__file__).with_name("agents.md")
HEADER = "| Option | Default | Changes | Meaning |\n|---|---|---|---|\n"
CHANGES = {"live": "live", "on load": "load", "never": "never"}


def with_table(page: str) -> str:
    rows = [
        f"| `{name}` | `{option.default!r}` | {CHANGES[option.change]} | {option.description} |\n"
        for name, option in OPTIONS.items()
        if option.description
    ]
    before, after = re.split(rf"{re.escape(HEADER)}(?:\|.*\n)*", page)
    return before + HEADER + "".join(rows) + after


if __name__ == "__main__":
    PAGE.write_text(with_table(PAGE.read_text("utf-8")), "utf-8")
