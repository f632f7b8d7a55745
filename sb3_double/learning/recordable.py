"""A user's word that a module does the same tensor operations at every call, which admits it to the fast path."""


def is_recordable(module: object) -> bool:
    """A subclass must say so again, since it may add code of another kind."""
    return vars(type(module)).get("recordable") is True
