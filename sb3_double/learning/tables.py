"""Fixed arrays that serve NumPy while the agent acts, and torch on any device while it learns or is exported."""

import copy
from types import ModuleType
from typing import Any, Self, TypeVar

import numpy as np
import torch as th

Array = TypeVar("Array", np.ndarray, th.Tensor)
Table = Any
"""An attribute of `Tables`: a NumPy array, or a tensor after `on`."""


def library_of(array: np.ndarray | th.Tensor) -> ModuleType:
    return np if type(array) is np.ndarray else th


class Tables:
    """Its methods take NumPy arrays, or tensors after `on`. A subclass calls this constructor last."""

    def __init__(self) -> None:
        self._on_devices: dict[th.device, Self] = {}
        self.on(th.device("cpu"))  # now, since a recording or an export would capture the conversion

    def on(self, device: th.device) -> Self:
        if device not in self._on_devices:
            twin = self._on_devices[device] = copy.copy(self)
            for name, value in vars(self).items():
                if isinstance(value, np.ndarray):
                    setattr(twin, name, th.from_numpy(value).to(device))
                elif isinstance(value, Tables):
                    setattr(twin, name, value.on(device))
        return self._on_devices[device]
