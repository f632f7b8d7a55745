"""The user's own modules."""

import hashlib
import importlib
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path

from sb3_double import zoo
from sb3_double.study.errors import StudyError, one_line
from sb3_double.zoo.agents import add_own_agent


@dataclass(frozen=True)
class Imports:
    """The user's packages and agents, and the folders to look in after the installed ones. Every worker loads them."""

    packages: list[str]
    folders: list[str]
    agents: list[str] = field(default_factory=list)

    def load(self) -> None:
        zoo.register()
        sys.path += [folder for folder in dict.fromkeys(self.folders) if folder not in sys.path]
        for package in self.packages:
            try:
                importlib.import_module(package)
            except Exception as error:
                raise StudyError(f"The package {package!r} cannot be imported: {one_line(error)}") from error
        for agent in self.agents:
            try:
                add_own_agent(agent)
            except ValueError as error:
                raise StudyError(" ".join(str(error).split())) from error

    def checksums(self) -> dict[str, str]:
        """Of the modules that have been imported from the folders. They stand in for version numbers."""
        found = {}
        for name, module in list(sys.modules.items()):
            file, top = getattr(module, "__dict__", {}).get("__file__"), name.partition(".")[0]
            homes = tuple(f"{folder}{os.sep}{top}{end}" for folder in self.folders for end in (".py", os.sep))
            if isinstance(file, str) and file.startswith(homes) and top != "sb3_double":
                found[name] = hashlib.sha256(Path(file).read_bytes()).hexdigest()[:8]
        return found
