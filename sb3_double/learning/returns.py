"""Representations of the return. Only these know what the last axis of a network's output means."""

import math

import torch as th
from torch import Tensor, nn

from sb3_double.learning.standardization import RewardUnit


class Returns(nn.Module):
    """Equally likely values. Outputs and targets are `[..., size]`; rewards and discounts are `[...]`.

    Outputs, targets, losses and `value` are in the network's own unit. Means and distributions are in the task's.

    :param unit: follows the rewards. Without it, the two units are the same.
    """

    size, is_scalar = 1, False

    def __init__(self, unit: RewardUnit | None = None) -> None:
        super().__init__()
        self.unit = unit
        self.typical_reward = 1.0 if unit is None else 1 / unit.n_rewards
        """In the network's unit."""

    def in_task_units(self, values: Tensor) -> Tensor:
        return values if self.unit is None else values * self.unit.size

    @property
    def unit_size(self) -> Tensor | float:
        return 1.0 if self.unit is None else self.unit.size

    def scaled(self, rewards: Tensor) -> Tensor:
        """From the task's unit to the network's."""
        return rewards if self.unit is None else rewards * self.unit.inverse

    def value(self, outputs: Tensor) -> Tensor:
        return outputs.mean(-1)

    def mean(self, outputs: Tensor) -> Tensor:
        return self.in_task_units(self.value(outputs))

    def join(self, outputs: Tensor) -> Tensor:
        """One action's outputs, from those of its dials, `[..., dials, size]`. Its mean is the mean of theirs."""
        return outputs.mean(-2)

    def target_mean(self, targets: Tensor) -> Tensor:
        return self.mean(targets)

    def distribution(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """The possible returns and their probabilities."""
        return self.in_task_units(outputs), th.full_like(outputs, 1 / self.size)

    def backup(self, next_outputs: Tensor, rewards: Tensor, discounts: Tensor) -> Tensor:
        """The target `reward + discount * next return`, for `scaled` rewards."""
        return th.addcmul(rewards.unsqueeze(-1), discounts.unsqueeze(-1), next_outputs)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """One loss per row, not yet weighted."""
        raise NotImplementedError

    def loss_in_task_units(self, loss: Tensor) -> Tensor:
        return self.in_task_units(loss)

    def priorities(self, outputs: Tensor, targets: Tensor, losses: Tensor) -> Tensor:
        return losses.detach()


class Scalar(Returns):
    is_scalar = True

    def __init__(self, huber: bool = False, unit: RewardUnit | None = None) -> None:
        super().__init__(unit)
        self.huber, self.threshold = huber, 1.0 if unit is None else 3 / unit.n_rewards

    def value(self, outputs: Tensor) -> Tensor:
        return outputs.squeeze(-1)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        errors = (outputs - targets).squeeze(-1)
        if not self.huber:
            return errors * errors
        slope = errors.detach().clamp(-self.threshold, self.threshold)
        return slope * (errors - 0.5 * slope)

    def loss_in_task_units(self, loss: Tensor) -> Tensor:
        return self.in_task_units(self.in_task_units(loss))  # it is a square

    def priorities(self, outputs: Tensor, targets: Tensor, losses: Tensor) -> Tensor:
        return (outputs - targets).squeeze(-1).abs()


class Quantile(Returns):
    """Dabney et al. 2018."""

    levels: Tensor

    def __init__(self, n_quantiles: int, unit: RewardUnit | None = None) -> None:
        super().__init__(unit)
        self.size = n_quantiles
        # Errors below κ count by their square, which blurs the quantiles.
        self.kappa = 1.0 if unit is None else 0.15 / unit.n_rewards
        self.register_buffer("levels", (th.arange(n_quantiles)[:, None] + 0.5) / n_quantiles, persistent=False)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The quantile Huber loss has a term for each pair of quantiles. Its slope falls out of the same pass."""
        fixed = outputs.detach()
        excess = fixed.unsqueeze(-1) - targets.unsqueeze(-2)
        clipped = excess.clamp(-self.kappa, self.kappa)
        # |level - [excess > 0]| * clipped, without a comparison.
        slopes = (clipped * self.levels).addcmul_(clipped.relu(), 1 - 2 * self.levels)
        losses = excess.sub_(clipped, alpha=0.5).mul_(slopes).sum(-1)
        # The second term is zero. It hands autograd the slope, which spares a backward pass over all pairs.
        return (losses + (outputs - fixed) * slopes.sum(-1)).sum(-1) / (self.size * self.kappa)


class Categorical(Returns):
    """Bellemare et al. 2017. Outputs are logits and targets are probabilities.

    :param standardize: the atoms are in the task's unit, but an objective then sees their range as 10 units wide
    """

    atoms: Tensor
    has_range: Tensor

    def __init__(self, n_atoms: int, standardize: bool = False) -> None:
        super().__init__()
        self.size, self.standardize = n_atoms, standardize
        self.typical_reward = 0.1 if standardize else 1.0
        # The greedy action is the same on any range, so an agent can act before its range is known.
        self.register_buffer("atoms", th.linspace(-10, 10, n_atoms))
        self.register_buffer("has_range", th.tensor(False))

    def set_range(self, v_min: float, v_max: float) -> None:
        self.atoms.copy_(th.linspace(v_min, v_max, self.size))
        self.has_range.fill_(True)

    @property
    def unit_size(self) -> Tensor | float:
        return (self.atoms[-1] - self.atoms[0]) / 10 if self.standardize else 1.0

    def scaled(self, rewards: Tensor) -> Tensor:
        return rewards / self.unit_size if self.standardize else rewards

    def value(self, outputs: Tensor) -> Tensor:
        return self.scaled(self.mean(outputs))

    def mean(self, outputs: Tensor) -> Tensor:
        return self.target_mean(outputs.softmax(-1))

    def join(self, outputs: Tensor) -> Tensor:
        return outputs.log_softmax(-1).logsumexp(-2) - math.log(outputs.shape[-2])  # the even mixture

    def target_mean(self, targets: Tensor) -> Tensor:
        return (targets * self.atoms).sum(-1)

    def distribution(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        return self.atoms.expand_as(outputs), outputs.softmax(-1)

    def backup(self, next_outputs: Tensor, rewards: Tensor, discounts: Tensor) -> Tensor:
        rewards = rewards * self.unit_size if self.standardize else rewards
        return self.project(super().backup(self.atoms, rewards, discounts), next_outputs.softmax(-1))

    def project(self, values: Tensor, mass: Tensor) -> Tensor:
        """Share each value's mass between the two atoms around it."""
        last = self.size - 1
        position = ((values - self.atoms[0]) * (last / (self.atoms[-1] - self.atoms[0]))).clamp(0, last)
        # The two shares sum to one wherever a value lands, on an atom and at the ends too.
        below = position.long().clamp(0, last - 1).expand_as(mass)
        share_above = mass * (position - below)
        return _add_at(_add_at(th.zeros_like(mass), below, mass - share_above), below + 1, share_above)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The KL divergence, which has the cross-entropy's gradient."""
        return (th.xlogy(targets, targets) - targets * outputs.log_softmax(-1)).sum(-1)


def _add_at(sums: Tensor, places: Tensor, shares: Tensor) -> Tensor:
    if sums.is_cpu:
        return sums.scatter_add(-1, places, shares)
    # A GPU scatters in no fixed order, so the same seed would not give the same run.
    is_place = places.unsqueeze(-1) == th.arange(sums.shape[-1], device=sums.device)
    return sums + (shares.unsqueeze(-1) * is_place).sum(-2)
