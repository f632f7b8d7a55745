"""Keeps the figures that an agent gives to SB3's logger, such as its loss."""

import math
from collections import defaultdict

import numpy as np
import torch as th
from stable_baselines3.common.logger import KVWriter


class TrainingLog(KVWriter):
    def __init__(self) -> None:
        self._values: dict[str, list[float]] = defaultdict(list)

    def write(self, key_values: dict[str, object], key_excluded: dict[str, tuple[str, ...]], step: int = 0) -> None:
        for name, value in key_values.items():
            if (number := as_number(value)) is None or name.startswith(("time/", "eval/")):
                continue
            # The other figures are counters, schedules, or means over recent episodes already.
            is_noisy = name.startswith("train/") and name not in ("train/n_updates", "train/learning_rate")
            if not is_noisy:
                self._values[name].clear()
            self._values[name].append(number)

    def take_means(self) -> dict[str, float]:
        """Since the last call."""
        values, self._values = self._values, defaultdict(list)
        return {name: float(np.mean(numbers)) for name, numbers in values.items()}

    def close(self) -> None:
        pass


def as_number(value: object) -> float | bool | None:
    """None for anything but one finite number or a flag."""
    if isinstance(value, np.generic | np.ndarray | th.Tensor) and math.prod(value.shape) == 1:
        value = value.item()
    return value if isinstance(value, int | float) and math.isfinite(value) else None
