"""Takes the updates' figures to SB3's logger."""

from stable_baselines3.common.logger import Logger
from torch import Tensor

from sb3_double.learning.gradient import require_finite
from sb3_double.learning.loss import FIGURES, Errors

_KEYS = [f"train/{name}" for name in FIGURES]
_UPDATES_BETWEEN_GPU_READS = 100


class UpdateLog:
    """Each figure is the mean over the updates since the last record, like SB3's loss."""

    def __init__(self) -> None:
        self._count = 0
        self._sums: Tensor | None = None
        self._own: dict[str, tuple[Tensor | float, int]] = {}
        """An objective may log a figure at only some updates, so each has its own count."""

    def add(self, errors: Errors) -> None:
        for name, value in errors.own_figures.items():
            total, count = self._own.get(name, (0.0, 0))
            self._own[name] = value + total, count + 1
        figures = errors.figures
        self._sums = figures.clone() if self._sums is None else self._sums.add_(figures)
        self._count += 1

    def record_when_cheap(self, logger: Logger) -> None:
        """Reading a value stalls a GPU's queue, so there it waits for more updates or for the next line of the log."""
        if self._sums is not None and (self._sums.is_cpu or self._count >= _UPDATES_BETWEEN_GPU_READS):
            self.record(logger)

    def record(self, logger: Logger) -> None:
        if self._sums is None:
            return
        sums, count = self._sums.tolist(), self._count
        self._sums, self._count = None, 0
        require_finite(sums[0], "loss")
        for key, total in zip(_KEYS, sums, strict=False):
            logger.record(key, total / count)
        while self._own:
            name, (total, count) = self._own.popitem()
            logger.record(f"train/{name}", float(total) / count)
