"""Takes the updates' figures to SB3's logger."""

import numpy as np
import torch as th
from stable_baselines3.common.logger import Logger

from sb3_double.accelerate import require_finite
from sb3_double.update import Errors

_UPDATES_BETWEEN_GPU_READS = 100


class UpdateLog:
    """The loss is the mean since the last record, as in SB3. The other figures are of the last minibatch."""

    def __init__(self) -> None:
        self._losses: list[th.Tensor] = []
        self._last: Errors | None = None

    def add(self, errors: Errors) -> None:
        self._losses.append(errors.loss)
        self._last = errors

    def record_when_cheap(self, logger: Logger) -> None:
        """Reading a value stalls a GPU's queue, so there it waits for more updates or for the next line of the log."""
        if self._last and (self._last.loss.is_cpu or len(self._losses) >= _UPDATES_BETWEEN_GPU_READS):
            self.record(logger)

    def record(self, logger: Logger) -> None:
        last, losses = self._last, self._losses
        if last is None:
            return
        self._last, self._losses = None, []
        loss = losses[0] if len(losses) == 1 else th.stack(losses).mean()
        logger.record("train/loss", require_finite(loss.item(), "loss"))
        logger.record("train/q_mean", _mean(last.q_values.cpu().numpy()))
        logger.record("train/td_error", _mean(last.td_errors.cpu().numpy()))
        if last.next_values.shape[0] > 1:
            values = last.next_values.cpu().numpy()
            logger.record("train/estimator_gap", _mean(values.max(0) - values.min(0)))


def _mean(values: np.ndarray) -> float:
    return float(values.sum()) / values.size  # a third of the cost of `mean`
