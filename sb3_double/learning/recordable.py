"""A user's word that code does the same tensor operations at every call, which admits it to the fast path."""

from inspect import isfunction


def is_recordable(code: object) -> bool:
    """A subclass must say so again, since it may add code of another kind."""
    return vars(code if isfunction(code) else type(code)).get("recordable") is True
