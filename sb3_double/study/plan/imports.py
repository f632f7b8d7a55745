"""The user's own modules."""

import importlib
import sys
from dataclasses import dataclass

from sb3_double import zoo
from sb3_double.study.errors import StudyError, one_line


@dataclass(frozen=True)
class Imports:
    """The user's packages, and the folders to look in after the installed ones. Every worker loads them."""

    packages: list[str]
    folders: list[str]

    def load(self) -> None:
        zoo.register()
        sys.path += [folder for folder in self.folders if folder not in sys.path]
        for package in self.packages:
            try:
                importlib.import_module(package)
            except Exception as error:
                raise StudyError(f"The package {package!r} cannot be imported: {one_line(error)}") from error
