"""Running statistics that free learning from the units of observations and rewards.

They are taken from the batches that the agent trains on, so they hold for any buffer, and after any `VecNormalize`.
Nothing here reads a value on the host.
"""

import torch as th
from torch import Tensor, nn

_LARGEST_INPUT = 10.0


def _weight_of_newest(count: Tensor) -> Tensor:
    """The n-th sample counts n times, so that the statistics settle, and the run's first steps fade."""
    return 2 / (count + 1)


class InputScale(nn.Module):
    """Centres each feature and scales it to unit variance. Until it has seen data, it only applies `first_gain`.

    :param positions: the axes of a batch of pictures over which a channel has one scale
    """

    mean: Tensor
    gain: Tensor
    deviation: Tensor
    low: Tensor
    high: Tensor
    count: Tensor

    def __init__(self, like: Tensor, positions: tuple[int, ...] = (), first_gain: float = 1.0) -> None:
        super().__init__()
        self.positions = positions
        first = {"mean": 0.0, "gain": first_gain, "deviation": 0.0, "low": 0.0, "high": 0.0}
        for name, value in first.items():
            self.register_buffer(name, th.full_like(like, value))
        self.register_buffer("count", th.zeros(()))

    def forward(self, rows: Tensor) -> Tensor:
        if self.positions:  # pictures are large, so they are worked on in place
            return (rows - self.mean).mul_(self.gain).clamp_(-_LARGEST_INPUT, _LARGEST_INPUT)
        return ((rows - self.mean) * self.gain).clamp(-_LARGEST_INPUT, _LARGEST_INPUT)

    def observe(self, rows: Tensor) -> None:
        weight = _weight_of_newest(self.count.add_(1))
        # The extremes fade as the samples do, or one outlier would silence its feature for good.
        for bound, newest, outer in ((self.low, rows.amin(0), th.minimum), (self.high, rows.amax(0), th.maximum)):
            bound.copy_(outer(bound.lerp(self.mean, weight), newest).where(weight < 1, newest))
        span = self.high - self.low
        if self.positions:
            span = span.amax(self.positions, keepdim=True)
        # Squares of shares of the span cannot overflow or vanish, whatever the units.
        per_span = th.where(span > 0, 1 / span, 0.0)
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
