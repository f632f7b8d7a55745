"""The user's own modules."""

import contextlib
import functools
import hashlib
import importlib.metadata
import os
import platform
import sys
from dataclasses import dataclass, field
from pathlib import Path

from sb3_double import zoo
from sb3_double.validation import InputError, one_line
from sb3_double.zoo.agents import add_own_agent

_PACKAGES = ("sb3-double", "stable-baselines3", "sb3-contrib", "rl-zoo3", "torch", "gymnasium", "numpy", "ale-py")
_owners = functools.cache(importlib.metadata.packages_distributions)


@dataclass
class Imports:
    """The user's packages and agents, and the folders to look in after the installed ones. Every worker loads them."""

    packages: list[str]
    folders: list[str]
    agents: list[str] = field(default_factory=list)
    distributions: list[str] = field(init=False)

    def __post_init__(self) -> None:
        # Here and not in each worker, since it takes longer than all the rest of a run's start.
        self.distributions = [name for each in self.packages for name in _owners().get(each.partition(".")[0], [])]

    def load(self) -> None:
        zoo.register()
        sys.path += [folder for folder in dict.fromkeys(self.folders) if folder not in sys.path]
        for package in self.packages:
            try:
                importlib.import_module(package)
            except Exception as error:
                raise InputError(f"The package {package!r} cannot be imported: {one_line(error)}") from error
        for agent in self.agents:
            add_own_agent(agent)

    def versions(self) -> dict[str, str]:
        versions = {"python": platform.python_version()}
        for name in (*_PACKAGES, "minatar", "box2d", *self.distributions):
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                versions[name] = importlib.metadata.version(name)
        return versions | self.checksums()

    def checksums(self) -> dict[str, str]:
        """Of the modules that have been imported from the folders. They stand in for version numbers."""
        found = {}
        for name, module in list(sys.modules.items()):
            file, top = getattr(module, "__dict__", {}).get("__file__"), name.partition(".")[0]
            homes = tuple(f"{folder}{os.sep}{top}{end}" for folder in self.folders for end in (".py", os.sep))
            if isinstance(file, str) and file.startswith(homes) and top != "sb3_double":
                found[name] = hashlib.sha256(Path(file).read_bytes()).hexdigest()[:8]
        return found
