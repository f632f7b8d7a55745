"""Stands in for methods of an environment, on the object itself.

A wrapper would not do. It cannot be put beneath the layers that the user holds, or inside a running worker, and it
would hide the attributes that users read from `envs[0]`.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from stable_baselines3.common.vec_env import VecEnv

_KEY = "_sb3_double_tap"
_MOVES = "step", "reset", "step_async", "send"

Filter = Callable[[str, Any], Any]
"""From a method's name and its result to the result that the caller gets."""


class Tap:
    """Counts the calls that move an environment, and lets others act before and after a call."""

    def __init__(self, owner: object, names: Iterable[str]) -> None:
        self.owner, self.n_moves = owner, 0
        self.before: Callable[[], object] | None = None
        self.filters: dict[str, Filter] = {}
        self._entries: dict[str, object] = {name: functools.partial(self._call, name) for name in names}
        self._entries |= {_KEY: self, "__reduce_ex__": self._reduce}
        self._replaced = {name: value for name, value in vars(owner).items() if name in self._entries}
        vars(owner).update(self._entries)

    @classmethod
    def on(cls, owner: object, names: Iterable[str] = ("step", "reset")) -> "Tap":
        """The owner's tap. It gets a new one if it has none, or if someone has since replaced one of the methods."""
        tap = vars(owner).get(_KEY)
        return tap if tap and tap.is_on(owner) else cls(owner, names)

    def is_on(self, owner: object) -> bool:
        return self.owner is owner and self._entries.items() <= vars(owner).items()

    def offer(self, name: str, method: Callable[..., object]) -> None:
        """Give the owner a further method, for `env_method`."""
        self._entries[name] = vars(self.owner)[name] = method

    def _call(self, name: str, /, *args: object, **kwargs: object) -> object:
        if self.before:
            self.before()
        self.n_moves += name in _MOVES or (name == "env_method" and args[:1] in (("reset",), ("step",)))
        if name in self._replaced:
            result = self._replaced[name](*args, **kwargs)
        else:
            result = getattr(type(self.owner), name)(self.owner, *args, **kwargs)
        for change in self.filters.values():
            result = change(name, result)
        return result

    def _reduce(self, protocol: int) -> object:
        """Copies and pickles go without the tap, whose methods would move the original."""
        owner, tapped = self.owner, vars(self.owner)
        owner.__dict__ = self._replaced | {
            name: value
            for name, value in tapped.items()
            if name not in self._entries or value is not self._entries[name]
        }
        try:
            return owner.__reduce_ex__(protocol)
        finally:
            owner.__dict__ = tapped


def tap_vec_env(base: VecEnv) -> Tap:
    """On all the methods by which an innermost `VecEnv` talks to its environments, but for the end of a step."""
    names = "step_async", "reset", "env_method", "get_attr", "set_attr", "has_attr", "env_is_wrapped", "get_images"
    return Tap.on(base, [name for name in names if hasattr(base, name)])
