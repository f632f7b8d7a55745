"""Compares and shows the values of settings, however they were written."""

import json
import math

from sb3_double.validation import to_number


def comparable(value: object) -> object:
    """Every way to write a number becomes the same one, also within the Zoo's schedule `lin_1e-3`."""
    if isinstance(value, dict):
        return {name: comparable(item) for name, item in value.items()}
    if isinstance(value, list):
        return [comparable(item) for item in value]
    if isinstance(value, str) and value.startswith("lin_"):
        return f"lin_{comparable(value.removeprefix('lin_'))}"
    number = to_number(value)
    if isinstance(number, bool) or not isinstance(number, int | float) or not math.isfinite(number):
        return value
    return int(number) if number == int(number) and abs(number) < 1e16 else number


def shown(value: object) -> str:
    """One line, which is the same for equal values."""
    value = comparable(value)
    if isinstance(value, str) and value.isprintable() and value.strip():
        return value
    return json.dumps(value, sort_keys=True, ensure_ascii=False, default=str)


def label(swept: dict[str, object]) -> str:
    return ", ".join(f"{name}={shown(swept[name])}" for name in sorted(swept))


def changes_the_task(name: str) -> bool:
    """Scores under different arguments of an environment do not compare, so each value makes a task of its own."""
    return "env_kwargs" in name.split(".")[:2]


def suffixes(swept: dict[str, object]) -> tuple[str, str]:
    """What these swept values add to the name of the agent, and to that of the task."""
    agent, task = (label({k: v for k, v in swept.items() if changes_the_task(k) == side}) for side in (False, True))
    return f" ({agent})" if agent else "", f" ({task})" if task else ""
