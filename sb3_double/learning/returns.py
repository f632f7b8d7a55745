"""Representations of the return. Only these know what the last axis of a network's output means."""

import math

import torch as th
from torch import Tensor

from sb3_double.learning.optional_buffers import WithOptionalBuffers
from sb3_double.learning.standardization import RewardUnit

_BEND = 5.0
"""In the network's unit."""
_LARGEST_VALUE = 1e12
"""Float32 still holds its square."""
_WEIGHT_OF_FAR_VALUES = 0.1
_ROOM_FOR_RARE_LOSSES = 10.0
_REWARDS_IN_BEND_OF_ATOMS = 2
_SMALLEST_CHANCE = 1e-4


class Returns(WithOptionalBuffers):
    """Equally likely values. Outputs and targets are `[..., size]`; rewards and discounts are `[...]`.

    Outputs, targets, losses and `value` are in the network's own unit. Means and distributions are in the task's.

    :param unit: follows the rewards. Without it, the two units are the same.
    """

    size, is_scalar = 1, False
    bend: Tensor | None
    """Set once the rewards prove lopsided. The scale is then linear up to about this size, and logarithmic beyond."""

    def __init__(self, unit: RewardUnit | None = None) -> None:
        super().__init__("bend")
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
        rewards = rewards if self.unit is None else rewards * self.unit.inverse
        return rewards if self.bend is None else rewards.clamp(-_LARGEST_VALUE, _LARGEST_VALUE)

    def bend_around(self, reward: float) -> None:
        """:param reward: the size of an ordinary one, which the unit already stands for"""
        assert self.unit is not None
        self.bend = self.unit.size.new_tensor(_BEND)

    def expanded(self, raw: Tensor) -> Tensor:
        """The outputs, from the last layer's. A bent scale stretches those below 0, but not their gradients."""
        if self.bend is None:
            return raw
        fixed = raw.detach()
        exponents = (fixed / self.bend).clamp(-math.log(_LARGEST_VALUE), 0.0)
        outputs = th.addcmul(fixed.relu(), exponents.sinh(), self.bend)
        return outputs + (raw - fixed) if raw.requires_grad else outputs

    def compressed(self, outputs: Tensor) -> Tensor:
        """The inverse of `expanded`."""
        return outputs if self.bend is None else outputs.relu() + (outputs.clamp(max=0) / self.bend).asinh() * self.bend

    def error_weights(self, values: Tensor) -> Tensor:
        """How much an error counts at these values of a bent scale: near 0 in full, and far out by its share of them.

        A weight depends on the prediction and never on the outcome, so a squared error still settles at the mean.
        """
        nearness = _BEND / (_BEND + self._distances_into_bend(values.detach()))
        return nearness * (nearness * (1 - _WEIGHT_OF_FAR_VALUES) + _WEIGHT_OF_FAR_VALUES)

    def _distances_into_bend(self, values: Tensor) -> Tensor:
        return (-values).relu()

    def damped(self, values: Tensor) -> Tensor:
        """The same values, with `error_weights` on their gradients, or the errors of far ones would drown the rest."""
        return values if self.bend is None else _with_gradient_times(values, self.error_weights(values))

    @property
    def gradient_room(self) -> float:
        """Multiplies `max_grad_norm`. A rare loss counts in full only if its large gradient is not clipped."""
        return 1.0 if self.bend is None or self.unit is None else _ROOM_FOR_RARE_LOSSES

    def value(self, outputs: Tensor) -> Tensor:
        return outputs.mean(-1)

    def mean(self, outputs: Tensor) -> Tensor:
        return self.in_task_units(self.value(outputs))

    def join(self, outputs: Tensor) -> Tensor:
        """One action's outputs, from those of its dials, `[..., dials, size]`. Its mean is the mean of theirs."""
        if self.bend is not None and outputs.requires_grad:
            # A disaster's error goes to the dials that stand for it, or it would drag the others out along the bend.
            slopes = _BEND + self._distances_into_bend(outputs.detach())
            outputs = _with_gradient_times(outputs, slopes / slopes.mean(-2, keepdim=True))
        return outputs.mean(-2)

    def target_mean(self, targets: Tensor) -> Tensor:
        return self.mean(targets)

    def distribution(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """The possible returns and their probabilities."""
        return self.in_task_units(outputs), th.full_like(outputs, 1 / self.size)

    def backup(self, next_outputs: Tensor, rewards: Tensor, discounts: Tensor) -> Tensor:
        """The target `reward + discount * next return`, for `scaled` rewards."""
        return th.addcmul(rewards.unsqueeze(-1), discounts.unsqueeze(-1), next_outputs)

    def mix(self, outputs: Tensor, weights: Tensor | float) -> Tensor:
        """Over the first axis. Quantiles of one level are averaged, which keeps the mixture's mean exactly."""
        return (outputs * weights).sum(0)

    def loss(self, outputs: Tensor, targets: Tensor, levels: Tensor | None = None) -> Tensor:
        """One loss per row, not yet weighted. Only quantiles have `levels`, if those were drawn."""
        raise NotImplementedError

    def loss_in_task_units(self, loss: Tensor) -> Tensor:
        return self.in_task_units(loss)

    def priorities(self, outputs: Tensor, targets: Tensor, losses: Tensor) -> Tensor:
        return self._weighted(losses.detach(), outputs)

    def _weighted(self, errors: Tensor, outputs: Tensor) -> Tensor:
        return errors if self.bend is None or self.unit is None else errors * self.error_weights(self.value(outputs))


class Scalar(Returns):
    is_scalar = True

    def __init__(self, huber: bool = False, unit: RewardUnit | None = None) -> None:
        super().__init__(unit)
        self.huber, self.threshold = huber, 1.0 if unit is None else 3 / unit.n_rewards

    def value(self, outputs: Tensor) -> Tensor:
        return outputs.squeeze(-1)

    def loss(self, outputs: Tensor, targets: Tensor, levels: Tensor | None = None) -> Tensor:
        errors = (outputs - targets).squeeze(-1)
        if not self.huber:
            return errors * errors
        threshold = self.threshold if self.bend is None else self.threshold / self.error_weights(self.value(outputs))
        slope = errors.detach().clamp(-threshold, threshold)  # type: ignore[arg-type]
        return slope * (errors - 0.5 * slope)

    def loss_in_task_units(self, loss: Tensor) -> Tensor:
        return self.in_task_units(self.in_task_units(loss))  # it is a square

    def priorities(self, outputs: Tensor, targets: Tensor, losses: Tensor) -> Tensor:
        return self._weighted((outputs - targets).squeeze(-1).abs(), outputs)


class Quantile(Returns):
    """Dabney et al. 2018."""

    levels: Tensor

    def __init__(self, n_quantiles: int, unit: RewardUnit | None = None) -> None:
        super().__init__(unit)
        self.size = n_quantiles
        # Errors below κ count by their square, which blurs the quantiles.
        self.kappa = 1.0 if unit is None else 0.15 / unit.n_rewards
        self.register_buffer("levels", (th.arange(n_quantiles)[:, None] + 0.5) / n_quantiles, persistent=False)

    def loss(self, outputs: Tensor, targets: Tensor, levels: Tensor | None = None) -> Tensor:
        levels = self.levels if levels is None else levels[:, None]
        if self.bend is None:
            return self._quantile_loss(outputs, targets, levels)
        # A disaster may be rarer than the lowest level. So that output learns whatever makes the mean right.
        lowest, others = outputs[..., 0], outputs[..., 1:]
        errors = self.damped(lowest) + others.detach().sum(-1) - targets.sum(-1)
        slopes = errors.detach() / self.size
        # Like the other terms, it counts by the size of its error.
        of_lowest = slopes.abs() + 2 * slopes * (errors - errors.detach())
        return of_lowest + self._quantile_loss(others, targets, levels[1:])

    def _quantile_loss(self, outputs: Tensor, targets: Tensor, levels: Tensor) -> Tensor:
        """The quantile Huber loss has a term for each pair of quantiles. Its slope falls out of the same pass."""
        fixed = outputs.detach()
        excess = fixed.unsqueeze(-1) - targets.unsqueeze(-2)
        clipped = excess.clamp(-self.kappa, self.kappa)
        # |level - [excess > 0]| * clipped, without a comparison.
        slopes = (clipped * levels).addcmul_(clipped.relu(), 1 - 2 * levels)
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
        if self.bend is None:
            self.atoms.copy_(th.linspace(v_min, v_max, self.size))
        else:
            bend = self.bend.item()
            self.atoms.copy_(th.linspace(math.asinh(v_min / bend), math.asinh(v_max / bend), self.size).sinh() * bend)
        self.has_range.fill_(True)

    @property
    def unit_size(self) -> Tensor | float:
        if self.bend is not None:
            return self.bend * (10 / _REWARDS_IN_BEND_OF_ATOMS)
        return (self.atoms[-1] - self.atoms[0]) / 10 if self.standardize else 1.0

    def scaled(self, rewards: Tensor) -> Tensor:
        return rewards / self.unit_size if self.standardize else rewards

    def bend_around(self, reward: float) -> None:
        """Space the atoms of the next range evenly near 0, where rewards of this size matter, and by ratios beyond."""
        self.bend = self.atoms.new_tensor(_REWARDS_IN_BEND_OF_ATOMS * reward)

    def expanded(self, raw: Tensor) -> Tensor:
        return raw

    def _distances_into_bend(self, values: Tensor) -> Tensor:
        return values.abs()

    def probabilities(self, outputs: Tensor) -> Tensor:
        probabilities = outputs.softmax(-1)
        if self.bend is None:
            return probabilities
        # A softmax never reaches 0, and what it leaves on an atom of a million would outweigh the ordinary rewards.
        kept = probabilities * (probabilities > min(_SMALLEST_CHANCE, 0.1 / self.size))
        return kept / kept.sum(-1, keepdim=True)

    def value(self, outputs: Tensor) -> Tensor:
        return self.scaled(self.mean(outputs))

    def mean(self, outputs: Tensor) -> Tensor:
        return self.target_mean(self.probabilities(outputs))

    def join(self, outputs: Tensor) -> Tensor:
        return outputs.log_softmax(-1).logsumexp(-2) - math.log(outputs.shape[-2])  # the even mixture

    def mix(self, outputs: Tensor, weights: Tensor | float) -> Tensor:
        return super().mix(outputs.softmax(-1), weights).clamp(min=1e-30).log()

    def target_mean(self, targets: Tensor) -> Tensor:
        return (targets * self.atoms).sum(-1)

    def distribution(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        return self.atoms.expand_as(outputs), self.probabilities(outputs)

    def backup(self, next_outputs: Tensor, rewards: Tensor, discounts: Tensor) -> Tensor:
        rewards = rewards * self.unit_size if self.standardize else rewards
        return self.project(super().backup(self.atoms, rewards, discounts), self.probabilities(next_outputs))

    def project(self, values: Tensor, mass: Tensor) -> Tensor:
        """Share each value's mass between the two atoms around it."""
        below, fraction = self._places(values)
        # The two shares sum to one wherever a value lands, on an atom and at the ends too.
        below, share_above = below.expand_as(mass), mass * fraction
        return _add_at(_add_at(th.zeros_like(mass), below, mass - share_above), below + 1, share_above)

    def _places(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The atom below each value, and how far the value lies towards the next one."""
        atoms, last = self.atoms, self.size - 1
        if self.bend is not None:
            below = th.bucketize(values.contiguous(), atoms[1:-1])
            return below, ((values - atoms[below]) / atoms.diff()[below]).clamp(0, 1)
        position = ((values - atoms[0]) * (last / (atoms[-1] - atoms[0]))).clamp(0, last)
        below = position.long().clamp(0, last - 1)
        return below, position - below

    def loss(self, outputs: Tensor, targets: Tensor, levels: Tensor | None = None) -> Tensor:
        """The KL divergence, which has the cross-entropy's gradient."""
        return (th.xlogy(targets, targets) - targets * outputs.log_softmax(-1)).sum(-1)


def _with_gradient_times(values: Tensor, factors: Tensor) -> Tensor:
    fixed = values.detach()
    return th.addcmul(fixed, values - fixed, factors)


def _add_at(sums: Tensor, places: Tensor, shares: Tensor) -> Tensor:
    if sums.is_cpu:
        return sums.scatter_add(-1, places, shares)
    # A GPU scatters in no fixed order, so the same seed would not give the same run.
    is_place = places.unsqueeze(-1) == th.arange(sums.shape[-1], device=sums.device)
    return sums + (shares.unsqueeze(-1) * is_place).sum(-2)
