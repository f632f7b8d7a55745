"""Stores a class as its name, and finds it again among the classes that the program has imported."""

import sys
from collections.abc import Iterator

import torch as th
from stable_baselines3.common.buffers import BaseBuffer
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

# A file chooses the arguments that a class is called with, so it may name only these kinds.
NAMEABLE = (th.nn.Module, th.optim.Optimizer, BaseBuffer)
LIBRARIES = ("sb3_double", "torch", "stable_baselines3", "sb3_contrib")
_ROLES = {
    "features_extractor_class": BaseFeaturesExtractor,
    "optimizer": th.optim.Optimizer,
    "optimizer_class": th.optim.Optimizer,
    "replay_buffer_class": BaseBuffer,
}


def require_proper_classes(arguments: dict[str, object]) -> None:
    """Or a file could have any imported module built, with arguments of its choice."""
    for name, base in _ROLES.items():
        if isinstance(kind := arguments.get(name), type) and not issubclass(kind, base):
            raise ValueError(
                f"The file's {name} is {kind.__name__}, which is no {base.__name__}. "
                "Load with trusted=True if you trust the file."
            )


def public_module(kind: type) -> str:
    """The shortest module path that exports the class, since libraries move things inside."""
    parts = kind.__module__.split(".")
    for length in range(1, len(parts)):
        name = ".".join(parts[:length])
        if name in sys.modules and vars(sys.modules[name]).get(kind.__name__) is kind:
            return name
    return kind.__module__


def find_class(module: str, name: str) -> type | None:
    exported = vars(sys.modules[module]).get(name) if module in sys.modules else None
    if isinstance(exported, type) and issubclass(exported, NAMEABLE):
        return exported
    # A class may have moved, most often out of `__main__`. It never moves between a user's code and a library.
    library = _library(module)
    namesakes = [
        kind
        for base in NAMEABLE
        for kind in _subclasses(base)
        if kind.__name__ == name and _library(kind.__module__) == library
    ]
    candidates = [kind for kind in namesakes if kind.__module__ == module] or namesakes
    if len({kind.__module__ for kind in candidates}) != 1:
        return None
    return candidates[-1]


def _library(module: str) -> str | None:
    package = module.partition(".")[0]
    return package if package in LIBRARIES else None


def _subclasses(base: type) -> Iterator[type]:
    kind: type
    for kind in base.__subclasses__():
        yield kind
        yield from _subclasses(kind)
