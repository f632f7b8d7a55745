"""The loss of one gradient step: tensors in, errors out. K estimators, M minibatches of B rows, Z atoms."""

from typing import Any, NamedTuple, Protocol

import torch as th
from torch import Tensor, nn

from sb3_double.learning.batch import Batch
from sb3_double.learning.returns import Returns
from sb3_double.learning.targets import TargetRule, find_rule


class Noise(NamedTuple):
    """Independent draws for the three passes of a noisy network."""

    prediction: Tensor | None = None
    online: Tensor | None = None
    target: Tensor | None = None


class Errors(NamedTuple):
    """What a step leaves for the priorities and the log."""

    priorities: Tensor
    """`[K, B]`: the size of the TD error, or a distribution's loss"""
    figures: Tensor
    """The loss, the mean Q of the actions taken, the mean size of the TD error, and any gap between estimators"""


class Network(Protocol):
    """What the objective needs of a network. `networks.QNetwork` describes each part."""

    returns: Returns

    def preprocess(self, obs: Any) -> Any: ...
    def outputs(self, obs: Any, n_minibatches: int, noise: Tensor | None) -> Tensor: ...
    def set_training_mode(self, mode: bool) -> None: ...


class Objective(nn.Module):
    """Turns a batch into a loss: the target, the prediction, and the distance between them.

    It takes plain values and never the settings, so that the fast path can see when one changes.
    """

    def __init__(self, online: Network, target: Network, selector: str, evaluator: str, rule: str | TargetRule) -> None:
        super().__init__()
        self.online, self.target = online, target
        self.selector, self.evaluator, self.rule = selector, evaluator, find_rule(rule)

    def forward(self, batch: Batch, noise: Noise) -> tuple[Tensor, Errors]:
        online = self.online
        returns = online.returns
        with th.no_grad():
            # Dropout and batch statistics belong to the prediction, not to its target.
            online.set_training_mode(False)
            self.target.set_training_mode(False)
            bootstrap, next_values = self.bootstrap(batch, noise)
            targets = returns.backup(bootstrap, batch.rewards, batch.discounts)

        online.set_training_mode(True)
        outputs = online.outputs(online.preprocess(batch.observations), batch.actions.shape[0], noise.prediction)
        taken = batch.actions[..., None, None].expand(outputs.shape[0], -1, 1, returns.size)
        predicted = outputs.gather(2, taken).squeeze(2)
        row_losses = returns.loss(predicted, targets)
        weighted = row_losses if batch.weights is None else row_losses * batch.weights
        loss = weighted.sum() / weighted.shape[1]  # the mean over rows, summed over estimators

        with th.no_grad():
            q_values = returns.mean(predicted)
            td_errors = (q_values - returns.target_mean(targets)).abs()
            figures = [returns.loss_in_task_units(loss), q_values.mean(), td_errors.mean()]
            if len(next_values) > 1:
                figures.append((next_values.amax(0) - next_values.amin(0)).mean())
            return loss, Errors(returns.priorities(predicted, targets, row_losses), th.stack(figures))

    def bootstrap(self, batch: Batch, noise: Noise) -> tuple[Tensor, Tensor]:
        """Each estimator's next-state returns `[K, B, Z]`, and the evaluator's expected values."""
        mean, next_obs = self.online.returns.mean, self.online.preprocess(batch.next_observations)
        outputs = self._outputs(self.evaluator, next_obs, noise)
        next_values = selector = evaluator = mean(outputs)
        if self.selector != self.evaluator:
            selector = mean(self._outputs(self.selector, next_obs, noise))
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

    def _outputs(self, network: str, obs: Any, noise: Noise) -> Tensor:
        if network == "online":
            return self.online.outputs(obs, 1, noise.online)
        return self.target.outputs(obs, 1, noise.target)
