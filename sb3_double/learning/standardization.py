"""Running statistics that free learning from the units of observations and rewards.

They are taken from the batches that the agent trains on, so they hold for any buffer, and after any `VecNormalize`.
"""

import torch as th
from torch import Tensor, nn

from sb3_double.learning.optional_buffers import WithOptionalBuffers
from sb3_double.learning.outliers import Screen, middle_of

LARGEST_READING = 1e35
"""Sums and differences of a batch of such values are still finite."""
_SMALLEST_SPAN = 1e-35
"""A fading trace passes through numbers whose inverse is infinite, so a smaller span counts as none."""
_LARGEST_INPUT = 10.0
_KNEE, _TAIL_SLOPE, _FAR = 4.0, 0.5, 30.0


def _weight_of_newest(count: Tensor) -> Tensor:
    """The n-th sample counts n times, so that the statistics settle, and the run's first steps fade."""
    return 2 / (count + 1)


class InputScale(WithOptionalBuffers):
    """Centres each feature and scales it to unit variance. Until it has seen data, it only applies `first_gain`.

    :param positions: the axes of a batch of pictures over which a channel has one scale
    :param is_bounded: the rows hold no outliers, as those of bytes or bits cannot
    """

    mean: Tensor
    gain: Tensor
    deviation: Tensor
    low: Tensor
    high: Tensor
    count: Tensor
    has_tails: Tensor | None
    """Set at the first input that is `_FAR` out. Inputs beyond the `_KNEE` then grow with their logarithm."""

    def __init__(
        self, like: Tensor, positions: tuple[int, ...] = (), first_gain: float = 1.0, is_bounded: bool = False
    ) -> None:
        super().__init__("has_tails")
        self.positions, self.screen = positions, None if is_bounded else Screen(positions)
        first = {"mean": 0.0, "gain": first_gain, "deviation": 0.0, "low": 0.0, "high": 0.0}
        for name, value in first.items():
            self.register_buffer(name, th.full_like(like, value))
        self.register_buffer("count", th.zeros(()))

    def forward(self, rows: Tensor) -> Tensor:
        if self.positions:  # pictures are large, so they are worked on in place
            return (rows - self.mean).mul_(self.gain).clamp_(-_LARGEST_INPUT, _LARGEST_INPUT)
        scaled = (rows - self.mean) * self.gain
        if self.has_tails is not None:
            inner = scaled.clamp(-_KNEE, _KNEE)
            scaled = inner + _TAIL_SLOPE * (scaled - inner).asinh()
        return scaled.clamp(-_LARGEST_INPUT, _LARGEST_INPUT)

    def shift(self, distance: Tensor) -> None:
        """From now on, the rows are lower by this distance."""
        for place in (self.mean, self.low, self.high):
            place -= distance * (self.count > 0)

    def observe(self, rows: Tensor) -> None:
        weight = _weight_of_newest(self.count.add_(1))
        if self.screen is None:
            return self._add(rows, weight)
        ordinary, is_stale = self.screen(rows.clamp(-LARGEST_READING, LARGEST_READING), self.gain, self.deviation)
        if is_stale.any():  # these features start again, as after a change of units
            weight = th.where(is_stale, 1.0, weight)
            self.mean.copy_(th.where(is_stale, middle_of(ordinary), self.mean))
        self._add(ordinary, weight)
        if self.has_tails is None and not self.positions and (((rows - self.mean) * self.gain).abs() > _FAR).any():
            self.has_tails = th.ones_like(self.count, dtype=th.bool)

    def _add(self, rows: Tensor, weight: Tensor) -> None:
        # The extremes fade as the samples do.
        for bound, newest, outer in ((self.low, rows.amin(0), th.minimum), (self.high, rows.amax(0), th.maximum)):
            bound.copy_(outer(bound.lerp(self.mean, weight), newest).where(weight < 1, newest))
        span = self.high - self.low
        if self.positions:
            span = span.amax(self.positions, keepdim=True)
        # Squares of shares of the span cannot overflow or vanish, whatever the units.
        per_span = th.where(span > _SMALLEST_SPAN, 1 / span, 0.0)
        shift = (rows - self.low).mean(0, keepdim=True) + self.low - self.mean
        earlier = ((self.deviation * per_span).square() + (weight * shift * per_span).square()) * (1 - weight)
        self.mean += weight * shift
        newest = ((rows - self.mean) * per_span).square().mean(0, keepdim=True)
        variance = th.where(weight < 1, earlier, 0.0) + weight * newest
        self.deviation.copy_(variance.sqrt() * span)
        if self.positions:
            variance = variance.mean(self.positions, keepdim=True)
        # A rare feature keeps a moderate size, and a constant one counts for nothing until it moves.
        self.gain.copy_(per_span / variance.sqrt().clamp(min=1 / _LARGEST_INPUT))


class RewardUnit(nn.Module):
    """The unit that values are learned in: `n_rewards` times the rewards' root mean square."""

    size: Tensor
    inverse: Tensor
    """0 until there has been a reward, since any guess would suit only some tasks"""
    count: Tensor

    def __init__(self, n_rewards: float) -> None:
        super().__init__()
        self.n_rewards = n_rewards
        for name, value in {"size": 1.0, "inverse": 0.0, "count": 0.0}.items():
            self.register_buffer(name, th.tensor(value))

    def observe(self, rewards: Tensor) -> Tensor:
        """Returns the factor on the network's outputs that keeps their meaning."""
        is_known, before = self.inverse > 0, self.size.clone()
        mean_square = th.where(is_known, (self.size / self.n_rewards).square(), 0.0)
        weight = (rewards.numel() * _weight_of_newest(self.count.add_(rewards.numel()))).clamp(max=1)
        size = self.n_rewards * mean_square.lerp(rewards.square().mean(), weight).sqrt()
        self.size.copy_(size.where(size > 0, before))
        self.inverse.copy_(th.where(is_known | (size > 0), 1 / self.size, 0.0))
        return th.where(is_known, before / self.size, 1.0)

    @property
    def reward(self) -> float:
        """The size of reward that the unit stands for, or 0 before the first one."""
        return self.size.item() / self.n_rewards if self.inverse > 0 else 0.0

    def set_reward(self, reward: float) -> Tensor:
        """Returns a factor, as `observe` does."""
        factor = self.size.new_tensor(self.reward / reward or 1.0)
        self.inverse.copy_(1 / self.size.fill_(self.n_rewards * reward))
        return factor
