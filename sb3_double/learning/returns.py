"""Representations of the return. Only these know what the last axis of a network's output means."""

import torch as th
from torch import Tensor, nn


class Returns(nn.Module):
    """Equally likely values. Outputs and targets are `[..., size]`; rewards and discounts are `[...]`."""

    size = 1

    def mean(self, outputs: Tensor) -> Tensor:
        return outputs.mean(-1)

    def target_mean(self, targets: Tensor) -> Tensor:
        return self.mean(targets)

    def distribution(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """The possible returns and their probabilities."""
        return outputs, th.full_like(outputs, 1 / self.size)

    def backup(self, next_outputs: Tensor, rewards: Tensor, discounts: Tensor) -> Tensor:
        """The target `reward + discount * next return`."""
        return th.addcmul(rewards.unsqueeze(-1), discounts.unsqueeze(-1), next_outputs)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """One loss per row, not yet weighted."""
        raise NotImplementedError


class Scalar(Returns):
    def __init__(self, huber: bool = False) -> None:
        super().__init__()
        self.huber = huber

    def mean(self, outputs: Tensor) -> Tensor:
        return outputs.squeeze(-1)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        errors = (outputs - targets).squeeze(-1)
        if not self.huber:
            return errors * errors
        slope = errors.detach().clamp(-1, 1)
        return slope * (errors - 0.5 * slope)


class Quantile(Returns):
    """Dabney et al. 2018."""

    levels: Tensor

    def __init__(self, n_quantiles: int) -> None:
        super().__init__()
        self.size = n_quantiles
        self.register_buffer("levels", (th.arange(n_quantiles)[:, None] + 0.5) / n_quantiles, persistent=False)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The quantile Huber loss has a term for each pair of quantiles. Its slope falls out of the same pass."""
        fixed = outputs.detach()
        excess = fixed.unsqueeze(-1) - targets.unsqueeze(-2)
        clipped = excess.clamp(-1, 1)
        # |level - [excess > 0]| * clipped, without a comparison.
        slopes = (clipped * self.levels).addcmul_(clipped.relu(), 1 - 2 * self.levels)
        losses = excess.sub_(clipped, alpha=0.5).mul_(slopes).sum(-1)
        # The second term is zero. It hands autograd the slope, which spares a backward pass over all pairs.
        return (losses + (outputs - fixed) * slopes.sum(-1)).sum(-1) / self.size


class Categorical(Returns):
    """Bellemare et al. 2017. Outputs are logits and targets are probabilities."""

    atoms: Tensor
    has_range: Tensor

    def __init__(self, n_atoms: int) -> None:
        super().__init__()
        self.size = n_atoms
        # The greedy action is the same on any range, so an agent can act before its range is known.
        self.register_buffer("atoms", th.linspace(-10, 10, n_atoms))
        self.register_buffer("has_range", th.tensor(False))

    def set_range(self, v_min: float, v_max: float) -> None:
        self.atoms.copy_(th.linspace(v_min, v_max, self.size))
        self.has_range.fill_(True)

    def mean(self, outputs: Tensor) -> Tensor:
        return self.target_mean(outputs.softmax(-1))

    def target_mean(self, targets: Tensor) -> Tensor:
        return (targets * self.atoms).sum(-1)

    def distribution(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        return self.atoms.expand_as(outputs), outputs.softmax(-1)

    def backup(self, next_outputs: Tensor, rewards: Tensor, discounts: Tensor) -> Tensor:
        mass, last = next_outputs.softmax(-1), self.size - 1
        moved = super().backup(self.atoms, rewards, discounts)
        position = ((moved - self.atoms[0]) * (last / (self.atoms[-1] - self.atoms[0]))).clamp(0, last)
        # The two shares sum to one wherever a value lands, on an atom and at the ends too.
        below = position.long().clamp(0, last - 1).expand_as(mass)
        share_above = mass * (position - below)
        return th.zeros_like(mass).scatter_add(-1, below, mass - share_above).scatter_add(-1, below + 1, share_above)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The KL divergence, which has the cross-entropy's gradient."""
        return (th.xlogy(targets, targets) - targets * outputs.log_softmax(-1)).sum(-1)
