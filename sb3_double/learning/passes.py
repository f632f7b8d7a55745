"""The networks' passes over one batch, each made at most once. K estimators, M minibatches of B rows, Z atoms."""

from functools import cached_property
from typing import Any, Protocol

import torch as th
from torch import Tensor

from sb3_double.learning.actions import ActionLayout
from sb3_double.learning.batch import Batch, Noise
from sb3_double.learning.returns import Returns
from sb3_double.learning.targets import TargetRule


class Network(Protocol):
    """What learning needs of a network. `networks.QNetwork` describes each part."""

    returns: Returns
    layout: ActionLayout

    def preprocess(self, obs: Any) -> Any: ...
    def outputs_and_features(self, obs: Any, n_minibatches: int, noise: Tensor | None) -> tuple[Tensor, Tensor]: ...
    def set_training_mode(self, mode: bool) -> None: ...


class Networks(Protocol):
    online: Network
    target: Network
    selector: str
    evaluator: str
    rule: TargetRule


class Passes:
    def __init__(self, networks: Networks, batch: Batch, noise: Noise) -> None:
        self.networks, self.batch, self.noise = networks, batch, noise
        online = self.online = networks.online
        self.returns, self.layout = online.returns, online.layout.on(batch.rewards.device)
        self.n_minibatches, self.batch_size = batch.rewards.shape
        self._next_outputs: dict[str, Tensor] = {}

    @cached_property
    def inputs(self) -> Any:
        return self.online.preprocess(self.batch.observations)

    @cached_property
    def next_inputs(self) -> Any:
        return self.online.preprocess(self.batch.next_observations)

    def learning_pass(self, inputs: Any) -> tuple[Tensor, Tensor]:
        """Each estimator's outputs `[K, B, outputs, Z]` and last hidden layer, on its own minibatch."""
        self.online.set_training_mode(True)
        with th.enable_grad():
            return self.online.outputs_and_features(inputs, self.n_minibatches, self.noise.prediction)

    def fixed_pass(self, name: str, inputs: Any, n_minibatches: int) -> Tensor:
        """Of the "online" or "target" network. Dropout and batch statistics belong to learning, not to its target."""
        network = getattr(self.networks, name)
        network.set_training_mode(False)
        with th.no_grad():
            return network.outputs_and_features(inputs, n_minibatches, getattr(self.noise, name))[0]

    @cached_property
    def prediction(self) -> tuple[Tensor, Tensor]:
        return self.learning_pass(self.inputs)

    def next_outputs(self, name: str) -> Tensor:
        """`[K, M * B, outputs, Z]`: every estimator sees every minibatch."""
        if name not in self._next_outputs:
            self._next_outputs[name] = self.fixed_pass(name, self.next_inputs, 1)
        return self._next_outputs[name]

    @cached_property
    def choices(self) -> Tensor:
        """`[M, B, branches]`: the outputs of the actions taken."""
        actions = self.batch.actions
        return actions.unsqueeze(-1) if self.layout.n_dials == 1 else self.layout.choice_of(actions)

    def at(self, outputs: Tensor, choices: Tensor) -> Tensor:
        """`[K, B, Z]`: the returns of one action in each row."""
        picked = outputs.gather(2, choices.unsqueeze(-1).expand(len(outputs), -1, -1, self.returns.size))
        return picked.squeeze(2) if self.layout.n_branches == 1 else self.returns.join(picked)

    @cached_property
    def taken(self) -> Tensor:
        with th.enable_grad():
            return self.at(self.prediction[0], self.choices)

    @cached_property
    def bootstrap(self) -> tuple[Tensor, Tensor]:
        """Each estimator's next-state returns `[K, B, Z]`, and the expected values that the rule chose among."""
        networks, mean = self.networks, self.returns.mean
        outputs, selecting = self.next_outputs(networks.evaluator), self.next_outputs(networks.selector)
        legal = None if self.batch.next_masks is None else self.layout.legal_outputs(self.batch.next_masks)
        if self.layout.n_branches > 1:
            outputs, selecting, legal = *self._at_candidates(outputs, selecting, legal), None
        next_values = evaluator = mean(outputs)
        selector = evaluator if selecting is outputs else mean(selecting)
        if legal is not None:
            selector, evaluator = (values.where(legal, -th.inf) for values in (selector, evaluator))

        chosen = []
        for learner in range(len(outputs)):
            own = self.rows_of(learner)
            estimator, action = networks.rule(selector[:, own], evaluator[:, own], learner)
            chosen.append(outputs[estimator, th.arange(own.start, own.stop, device=action.device), action])
        return th.stack(chosen), next_values

    def _at_candidates(self, outputs: Tensor, selecting: Tensor, legal: Tensor | None) -> list[Tensor]:
        """Branches stand for too many actions to list. So the rule chooses among each estimator's best action."""
        values = self.returns.mean(selecting)
        candidates = self.layout.best(values if legal is None else values.where(legal, -th.inf))
        return [th.stack([self.at(each, best[None]) for best in candidates], 2) for each in (outputs, selecting)]

    def rows_of(self, learner: int) -> slice:
        start = learner * self.batch_size if self.n_minibatches > 1 else 0
        return slice(start, start + self.batch_size)
