"""The class that turns a batch into a loss. Users subclass it to try an idea."""

from typing import ClassVar, NamedTuple

import torch as th
from torch import Tensor, nn

from sb3_double.learning.step import Step


class Sizes(NamedTuple):
    """What an objective needs to build layers of its own."""

    n_estimators: int
    n_actions: int
    n_features: int
    observation_shape: th.Size | dict[str, th.Size]
    """Of one row of `step.observations`, or a dict of such shapes"""


class Objective(nn.Module):
    """The usual loss of Q-learning. Override any of its methods, and pass the subclass as `objective=`.

    The constructor gets `objective_kwargs`. Parameters of the module are trained and saved with the agent.
    """

    recordable: ClassVar[bool] = True
    """Set this in your subclass to admit it to the fast path, if each call does the same tensor operations."""
    supports_branches: ClassVar[bool] = True
    """Set this in your subclass if it also holds where `q_values` are the branches of several dials, end to end."""

    def build(self, sizes: Sizes) -> None:
        """Create layers whose sizes depend on the agent."""

    def next_value(self, step: Step) -> Tensor:
        """`[estimators, batch]`: the value of the next state."""
        return step.next_value

    def target(self, step: Step) -> Tensor:
        """`[estimators, batch]`: what the value of the action taken learns towards. No gradient passes through it."""
        return step.rewards + step.discounts * _checked(self.next_value(step), step, "next_value")

    def row_loss(self, step: Step, predicted: Tensor, target: Tensor) -> Tensor:
        """`[estimators, batch]`, before importance weights.

        Both arguments are `[estimators, batch]` too. With quantiles they have a third axis, and so they do with atoms,
        where `predicted` holds logits and `target` probabilities.
        """
        is_scalar = predicted.dim() == 2
        predicted, target = (x.unsqueeze(-1) if is_scalar else x for x in (predicted, target))
        return step.returns.loss(predicted, target, step.levels)

    def extra_loss(self, step: Step) -> Tensor | None:
        """A term to add: `[estimators, batch]`, which is weighted as the rows are, or a single number."""
        return None

    def forward(self, step: Step) -> tuple[Tensor, Tensor, Tensor]:
        """The loss, and for the priorities and the log each row's own loss and target."""
        passes, returns = step.passes, step.returns
        with th.no_grad():
            targets = self._target_returns(step)
        arguments = (step.q_taken, targets.squeeze(-1)) if returns.is_scalar else (passes.taken, targets)
        row_losses = _checked(self.row_loss(step, *arguments), step, "row_loss")
        loss = mean_over_rows(row_losses, step)
        if (extra := self.extra_loss(step)) is not None:
            is_number = isinstance(extra, Tensor) and extra.dim() == 0
            # A mean over estimators would weigh half as much with two of them, beside their summed losses.
            loss = loss + (len(targets) * extra if is_number else mean_over_rows(_checked(extra, step), step))
        return loss, row_losses, targets

    def _target_returns(self, step: Step) -> Tensor:
        """`[estimators, batch, atoms]`. A distribution keeps its shape, and moves until its mean is `target`."""
        next_returns, rewards = step.passes.bootstrap[0], step.rewards
        if _overrides(self, "target") or _overrides(self, "next_value"):
            rewards = _checked(self.target(step), step, "target") - step.discounts * step.next_value
        return step.returns.backup(next_returns, rewards, step.discounts)


def mean_over_rows(losses: Tensor, step: Step) -> Tensor:
    """With importance weights, and summed over estimators."""
    weights = step.passes.batch.weights
    return (losses if weights is None else losses * weights).sum() / losses.shape[1]


def _overrides(objective: Objective, name: str) -> bool:
    return getattr(getattr(objective, name), "__func__", None) is not _OWN_METHODS[name]


_OWN_METHODS = dict(vars(Objective))


def _checked(values: object, step: Step, method: str = "extra_loss") -> Tensor:
    """Another shape could broadcast, and train on nonsense."""
    if not isinstance(values, Tensor) or values.shape != step.discounts.shape:
        found = f"shape {list(values.shape)}" if isinstance(values, Tensor) else repr(values)
        raise ValueError(
            f"The objective's {method} must return a tensor of shape [estimators, batch], which is "
            f"{list(step.discounts.shape)} here, not {found}."
        )
    return values
