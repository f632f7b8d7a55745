"""The networks' passes over one batch, each made at most once. K estimators, M minibatches of B rows, Z atoms."""

from functools import cached_property
from typing import Any, NamedTuple, Protocol

import torch as th
from torch import Tensor

from sb3_double.learning.actions import ActionLayout
from sb3_double.learning.batch import Batch, Noise
from sb3_double.learning.memory import Recalled
from sb3_double.learning.returns import Returns
from sb3_double.learning.targets import TargetRule


class Pass(NamedTuple):
    """What the layers have made of some rows."""

    raw: Tensor
    """`[K, B, outputs, Z]`, from the last layer"""
    features: Tensor
    """`[K, B, width]`, the last hidden layer"""
    state: Tensor | None
    """The recurrent cores' new state"""


class Network(Protocol):
    """What learning needs of a network. `networks.QNetwork` describes each part."""

    returns: Returns
    layout: ActionLayout

    def preprocess(self, obs: Any) -> Any: ...
    def recall(self, memories: Tensor | None) -> Recalled | None: ...
    def unroll(self, batch: Batch) -> tuple[Tensor, Tensor]: ...
    def run(self, obs: Any, n_minibatches: int, noise: Tensor | None, recalled: Recalled | None) -> Pass: ...
    def outputs_of(self, made: Pass) -> Tensor: ...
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
        self._unrolled: dict[str, tuple[Tensor, Tensor]] = {}

    @cached_property
    def inputs(self) -> Any:
        return self.online.preprocess(self.batch.observations)

    @cached_property
    def next_inputs(self) -> Any:
        return self.online.preprocess(self.batch.next_observations)

    @cached_property
    def _memories(self) -> Recalled | None:
        return self.online.recall(self.batch.memories)

    @cached_property
    def _next_memories(self) -> Recalled | None:
        return self.online.recall(self.batch.next_memories)

    def _recalled(self, name: str, is_next: bool) -> Recalled | None:
        """A recurrent core's states are those that this network gets by replaying the windows."""
        recalled = self._next_memories if is_next else self._memories
        places = self.batch.last_places if is_next else self.batch.places
        if recalled is None or places is None:
            return recalled
        if name not in self._unrolled:
            network = getattr(self.networks, name)
            network.set_training_mode(name == "online")
            with th.set_grad_enabled(name == "online"):
                self._unrolled[name] = network.unroll(self.batch)
        states = self._unrolled[name][is_next]
        if is_next or len(states) == 1 or self.n_minibatches == 1:
            return recalled._replace(hidden=states.index_select(1, places.flatten()))
        own = [core.index_select(0, rows) for core, rows in zip(states, places, strict=True)]
        return recalled._replace(hidden=th.stack(own))

    def learning_pass(self, inputs: Any) -> tuple[Tensor, Tensor]:
        """Each estimator's outputs `[K, B, outputs, Z]` and last hidden layer, on its own minibatch."""
        with th.enable_grad():
            recalled = self._recalled("online", is_next=False)
            self.online.set_training_mode(True)
            made = self.online.run(inputs, self.n_minibatches, self.noise.prediction, recalled)
            return self.online.outputs_of(made), made.features

    @th.no_grad()
    def fixed_pass(self, name: str, is_next: bool) -> Tensor:
        """Of the "online" or "target" network. Dropout and batch statistics belong to learning, not to its target."""
        network, recalled = getattr(self.networks, name), self._recalled(name, is_next)
        network.set_training_mode(False)
        inputs, n_minibatches = (self.next_inputs, 1) if is_next else (self.inputs, self.n_minibatches)
        return network.outputs_of(network.run(inputs, n_minibatches, getattr(self.noise, name), recalled))

    @cached_property
    def prediction(self) -> tuple[Tensor, Tensor]:
        return self.learning_pass(self.inputs)

    def next_outputs(self, name: str) -> Tensor:
        """`[K, M * B, outputs, Z]`: every estimator sees every minibatch."""
        if name not in self._next_outputs:
            self._next_outputs[name] = self.fixed_pass(name, is_next=True)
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
