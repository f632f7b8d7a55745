"""The loss of one gradient step: tensors in, errors out. K estimators, M minibatches of B rows, Z atoms."""

from typing import NamedTuple

import torch as th
from torch import Tensor, nn

from sb3_double.batch import Batch
from sb3_double.q_network import QNetwork
from sb3_double.returns import Scalar
from sb3_double.targets import TargetRule


class Noise(NamedTuple):
    """Independent draws for the three passes of a noisy network."""

    prediction: Tensor | None = None
    online: Tensor | None = None
    target: Tensor | None = None


class Errors(NamedTuple):
    """What a step leaves for the priorities and the log."""

    loss: Tensor
    q_values: Tensor
    """`[K, B]`, expected values of the actions taken"""
    td_errors: Tensor
    """`[K, B]`, how far each is from its target's expected value"""
    priorities: Tensor
    """`[K, B]`"""
    next_values: Tensor
    """`[K, M * B, actions]` under the evaluator"""


class TemporalDifferenceLoss(nn.Module):
    def __init__(self, online: QNetwork, target: QNetwork, selector: str, evaluator: str, rule: TargetRule) -> None:
        super().__init__()
        self.online, self.target = online, target
        self.selector, self.evaluator, self.rule = selector, evaluator, rule

    def forward(self, batch: Batch, noise: Noise) -> tuple[Tensor, Errors]:
        online = self.online
        returns = online.returns
        with th.no_grad():
            # Dropout and batch statistics belong to the prediction, not to its target.
            online.set_training_mode(False)
            bootstrap, next_values = self.bootstrap(batch, noise)
            targets = returns.backup(bootstrap, batch.rewards, batch.discounts)

        online.set_training_mode(True)
        outputs = online.outputs(batch.observations, batch.actions.shape[0], noise.prediction)
        taken = batch.actions[..., None, None].expand(outputs.shape[0], -1, 1, returns.size)
        predicted = outputs.gather(2, taken).squeeze(2)
        row_losses = returns.loss(predicted, targets)
        weighted = row_losses if batch.weights is None else row_losses * batch.weights
        loss = weighted.sum() / weighted.shape[1]  # the mean over rows, summed over estimators

        q_values = returns.mean(predicted.detach())
        td_errors = (q_values - returns.target_mean(targets)).abs()
        priorities = td_errors if isinstance(returns, Scalar) else row_losses.detach()
        return loss, Errors(loss.detach(), q_values, td_errors, priorities, next_values)

    def bootstrap(self, batch: Batch, noise: Noise) -> tuple[Tensor, Tensor]:
        """Each estimator's next-state returns `[K, B, Z]`, and the evaluator's expected values."""
        mean = self.online.returns.mean
        outputs = self._next_outputs(self.evaluator, batch, noise)
        next_values = selector = evaluator = mean(outputs)
        if self.selector != self.evaluator:
            selector = mean(self._next_outputs(self.selector, batch, noise))
        if batch.next_masks is not None:
            selector, evaluator = (values.where(batch.next_masks, -th.inf) for values in (selector, evaluator))

        n_minibatches, batch_size = batch.actions.shape
        chosen = []
        for learner in range(outputs.shape[0]):
            start = learner * batch_size if n_minibatches > 1 else 0
            own = slice(start, start + batch_size)
            estimator, action = self.rule(selector[:, own], evaluator[:, own], learner)
            chosen.append(outputs[estimator, th.arange(own.start, own.stop, device=action.device), action])
        return th.stack(chosen), next_values

    def _next_outputs(self, network: str, batch: Batch, noise: Noise) -> Tensor:
        if network == "online":
            return self.online.outputs(batch.next_observations, 1, noise.online)
        return self.target.outputs(batch.next_observations, 1, noise.target)
