"""Tells the ordinary observations of a batch from those that would break a mean or a variance."""

import torch as th
from torch import Tensor

from sb3_double.learning.optional_buffers import WithOptionalBuffers

_SPREADS_TO_OUTLIER, _DEVIATIONS_TO_OUTLIER = 10, 5
_BATCHES_REMEMBERED = 5
_ROWS_FOR_MIDDLE = 15
_NARROW, _ROWS_TO_RESTART = 0.2, 384
"""Statistics are stale once so many rows on end lie within this share of their scale."""


def middle_of(rows: Tensor) -> Tensor:
    """The median of a few rows, since sorting all of them would be slow for pictures."""
    some = rows[:: max(len(rows) // _ROWS_FOR_MIDDLE, 1)]
    return some.sort(0).values[len(some) // 2][None]


class Screen(WithOptionalBuffers):
    """Keeps glitches and far tails out of running statistics, and notices when those no longer fit the data.

    :param positions: the axes of a batch of pictures. A channel's farthest pixel speaks for all of its pixels.
    """

    spreads: Tensor | None
    """Each feature's spread in the last batches in which it varied"""
    narrow_rows: Tensor

    def __init__(self, positions: tuple[int, ...]) -> None:
        super().__init__("spreads", "narrow_rows")
        self.positions = positions
        # It moves with the module, and so tells on which device the optional buffers of a file belong.
        self.register_buffer("anchor", th.zeros(()), persistent=False)

    def forward(self, rows: Tensor, gain: Tensor, deviation: Tensor) -> tuple[Tensor, Tensor]:
        """The rows with a usual value in place of each outlier, and which features are stale."""
        middle = middle_of(rows)
        distances = self._largest((rows - middle).abs())
        # What has been common so far stays ordinary, such as the flights of a craft that now mostly rests.
        reach = th.maximum(
            _SPREADS_TO_OUTLIER * self._usual_spread(distances), _DEVIATIONS_TO_OUTLIER * self._largest(deviation)
        )
        is_outlier = distances > reach
        width = distances.masked_fill(is_outlier, 0).amax(0, keepdim=True)
        is_narrow = (width * self._largest(gain) < _NARROW) & (self._largest(gain) > 0)
        narrow_rows = th.where(width > 0, (self.narrow_rows + len(rows)) * is_narrow, self.narrow_rows)
        is_stale = narrow_rows >= _ROWS_TO_RESTART
        self.narrow_rows.copy_(narrow_rows.masked_fill(is_stale, 0))
        return th.where(is_outlier, middle, rows), is_stale

    def _largest(self, values: Tensor) -> Tensor:
        return values.amax(self.positions, keepdim=True) if self.positions else values

    def _usual_spread(self, distances: Tensor) -> Tensor:
        """A spread is the upper quartile of the distances that are not 0, so a rare feature's events are ordinary."""
        n_moved = (distances > 0).sum(0, keepdim=True)
        spread = distances.sort(0, descending=True).values.gather(0, (n_moved + 2) // 4)
        if self.spreads is None:
            self.spreads = th.cat([spread] * _BATCHES_REMEMBERED)
            self.narrow_rows = th.zeros_like(spread)
        latest = th.cat([spread, self.spreads[:-1]])
        self.spreads.copy_(th.where(n_moved > 0, latest.where(latest > 0, spread), self.spreads))
        return middle_of(self.spreads)
