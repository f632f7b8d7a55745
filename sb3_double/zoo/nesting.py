"""Settings within settings, which a dotted name such as `policy_kwargs.net_arch` reaches."""

import ast
from typing import Any

from sb3_double.validation import Values

CLASS_KEYS = ("activation_fn", "features_extractor_class", "optimizer_class", "replay_buffer_class")
"""Their values are classes, which YAML can hold only as names."""


def with_setting(settings: Values, name: str, value: object) -> Values:
    """A copy with one value changed, and its neighbours kept."""
    outer, _, inner = name.partition(".")
    if not inner:
        return settings | {name: value}
    present = as_mapping(settings.get(outer))
    if not isinstance(present, dict | bool | None):
        raise ValueError(f"{name} cannot be set, since {outer} is no plain mapping but {present!r}. Give all of it.")
    return settings | {outer: with_setting(present if isinstance(present, dict) else {}, inner, value)}


def flattened(settings: dict[Any, Any]) -> Values:
    """Each innermost value under its dotted name."""
    flat: Values = {}
    for name, value in settings.items():
        if isinstance(value := as_mapping(value), dict):
            flat |= {f"{name}.{inner}": item for inner, item in flattened(value).items()}
        else:
            flat[str(name)] = value
    return flat


def as_mapping(value: object) -> object:
    """The Zoo's files write a mapping as Python's text, `dict(net_arch=[64])`. It is read without being run."""
    if not (isinstance(value, str) and value.startswith(("dict(", "{"))):
        return value
    try:
        return _literal(ast.parse(value, mode="eval").body)
    except (SyntaxError, ValueError, TypeError):
        return value


def _literal(node: ast.expr, key: str | None = None) -> object:
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "dict" and not node.args:
        return {pair.arg: _literal(pair.value, pair.arg) for pair in node.keywords}
    return ast.unparse(node) if key in CLASS_KEYS else ast.literal_eval(node)
