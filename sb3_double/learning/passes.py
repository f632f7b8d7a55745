"""The networks' passes over one batch, each made at most once. K estimators, M minibatches of B rows, Z atoms."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

import torch as th
from torch import Tensor

from sb3_double.learning.actions import ActionLayout
from sb3_double.learning.batch import Batch, Noise, Tensors
from sb3_double.learning.memory import Recalled
from sb3_double.learning.returns import Returns
from sb3_double.learning.targets import RULES, Choice

Name = str | int


class Pass(NamedTuple):
    """What the layers have made of some rows."""

    raw: Tensor
    """`[K, B, outputs, Z]`, from the last layer"""
    features: Tensor
    """`[K, B, width]`, the last hidden layer"""
    state: Tensor | None
    """The recurrent cores' new state"""


class Readout(Protocol):
    def outputs(self, made: Pass, choices: Tensor | None, legal: Tensor | None) -> Tensor: ...
    def returns_of(self, made: Pass, choices: Tensor, legal: Tensor | None) -> Tensor: ...
    def best(self, made: Pass, legal: Tensor | None) -> Tensor: ...


class Network(Protocol):
    """What learning needs of a network. `networks.QNetwork` describes each part."""

    returns: Returns
    layout: ActionLayout
    n_estimators: int

    @property
    def readout(self) -> Readout: ...
    def preprocess(self, obs: Tensors) -> Tensors: ...
    def recalled(self, memories: Tensor | None) -> Recalled | None: ...
    def unroll(self, batch: Batch) -> tuple[Tensor, Tensor]: ...
    def run(self, obs: Tensors, n_minibatches: int, noise: Tensor | None, recalled: Recalled | None) -> Pass: ...
    def levels_in(self, noise: Tensor | None) -> Tensor | None: ...
    def set_training_mode(self, mode: bool) -> None: ...


class Networks(Protocol):
    online: Network
    target: Network
    older_targets: Any
    selector: str
    evaluator: str
    rule: Callable[..., Choice]


class Passes:
    """A network's `name` is "online", "target", or the number of an older target copy."""

    def __init__(self, networks: Networks, batch: Batch, noise: Noise) -> None:
        self.networks, self.batch, self.noise = networks, batch, noise
        online = self.online = networks.online
        self.returns, self.layout = online.returns, online.layout.on(batch.rewards.device)
        self.n_minibatches, self.batch_size = batch.rewards.shape
        self._next_passes: dict[Name, Pass] = {}
        self._unrolled: dict[Name, tuple[Tensor, Tensor]] = {}
        self._next_outputs: dict[str, Tensor] = {}

    def _network(self, name: Name) -> Network:
        return getattr(self.networks, name) if isinstance(name, str) else self.networks.older_targets[name]

    # What the networks read

    @cached_property
    def inputs(self) -> Tensors:
        return self.online.preprocess(self.batch.observations)

    @cached_property
    def next_inputs(self) -> Tensors:
        return self.online.preprocess(self.batch.next_observations)

    @cached_property
    def legal(self) -> Tensor | None:
        """`[M, B, outputs]`"""
        masks = self.batch.masks
        return None if masks is None else self.layout.legal_outputs(masks).unflatten(0, (self.n_minibatches, -1))

    @cached_property
    def next_legal(self) -> Tensor | None:
        """`[1, M * B, outputs]`"""
        return None if self.batch.next_masks is None else self.layout.legal_outputs(self.batch.next_masks)[None]

    @cached_property
    def choices(self) -> Tensor:
        """`[M, B, branches]`: the outputs of the actions taken."""
        actions = self.batch.actions
        return actions.unsqueeze(-1) if self.layout.n_dials == 1 else self.layout.choice_of(actions)

    @cached_property
    def _memories(self) -> Recalled | None:
        return self.online.recalled(self.batch.memories)

    @cached_property
    def _next_memories(self) -> Recalled | None:
        return self.online.recalled(self.batch.next_memories)

    def _recalled(self, name: Name, is_next: bool, n_minibatches: int) -> Recalled | None:
        """A recurrent core's states are those that this network gets by replaying the windows."""
        recalled = self._next_memories if is_next else self._memories
        places = self.batch.last_places if is_next else self.batch.places
        if recalled is None or places is None:
            return recalled
        if name not in self._unrolled:
            network = self._network(name)
            network.set_training_mode(name == "online")
            with th.set_grad_enabled(name == "online"):
                self._unrolled[name] = network.unroll(self.batch)
        states = self._unrolled[name][is_next]
        if len(states) == 1 or n_minibatches == 1:
            return recalled._replace(hidden=states.index_select(1, places.flatten()))
        own = [core.index_select(0, rows) for core, rows in zip(states, places, strict=True)]
        return recalled._replace(hidden=th.stack(own))

    # The present states

    def learning_pass(self, inputs: Tensors, n_minibatches: int) -> Pass:
        """Each estimator on its own minibatch, or with `n_minibatches=1` on all of them."""
        with th.enable_grad():
            recalled = self._recalled("online", False, n_minibatches)
            self.online.set_training_mode(True)
            return self.online.run(inputs, n_minibatches, self.noise.prediction, recalled)

    @th.no_grad()
    def fixed_pass(self, name: Name, is_next: bool, n_minibatches: int = 1) -> Pass:
        """Dropout and batch statistics belong to learning, not to its target."""
        network, recalled = self._network(name), self._recalled(name, is_next, n_minibatches)
        network.set_training_mode(False)
        noise = self.noise.online if name == "online" else self.noise.target
        return network.run(self.next_inputs if is_next else self.inputs, n_minibatches, noise, recalled)

    @cached_property
    def prediction(self) -> Pass:
        return self.learning_pass(self.inputs, self.n_minibatches)

    def outputs(self, name: str, made: Pass) -> Tensor:
        """`[K, B, outputs, Z]`, where any chain follows the actions taken."""
        return getattr(self.networks, name).readout.outputs(made, self.choices, self.legal)

    @cached_property
    def taken(self) -> Tensor:
        """`[K, B, Z]`"""
        with th.enable_grad():
            return self.online.readout.returns_of(self.prediction, self.choices, self.legal)

    # The next states

    def _next_pass(self, name: Name) -> Pass:
        if name not in self._next_passes:
            self._next_passes[name] = self.fixed_pass(name, is_next=True)
        return self._next_passes[name]

    @th.no_grad()
    def _read_next(self, name: str, read: Callable[[Network, Pass], Tensor]) -> Tensor:
        """The target network stands for the mean of all its copies."""
        names: list[Name] = [name, *range(len(self.networks.older_targets) if name == "target" else 0)]
        found = [read(self._network(each), self._next_pass(each)) for each in names]
        return found[0] if len(found) == 1 else self.returns.mix(th.stack(found), 1 / len(found))

    def next_outputs(self, name: str, choices: Tensor | None = None) -> Tensor:
        """`[K, M * B, outputs, Z]`: every estimator sees every minibatch. A chain follows `choices`, or its best."""

        def read(network: Network, made: Pass) -> Tensor:
            return network.readout.outputs(made, choices, self.next_legal)

        if choices is not None:
            return self._read_next(name, read)
        if name not in self._next_outputs:
            self._next_outputs[name] = self._read_next(name, read)
        return self._next_outputs[name]

    @cached_property
    def bootstrap(self) -> tuple[Tensor, Tensor]:
        """Each estimator's next-state returns `[K, B, Z]`, and the expected values that the rule chose among."""
        networks, legal = self.networks, self.next_legal
        names = [*dict.fromkeys([networks.evaluator, networks.selector])]
        if self.layout.n_branches > 1:
            found, legal = self._at_candidates(names), None
        else:
            found = [*map(self.next_outputs, names)]
        outputs, values = found[0], [*map(self.returns.mean, found)]
        evaluator, selector = (x if legal is None else x.where(legal, -th.inf) for x in (values[0], values[-1]))
        rule = networks.rule if self.noise.pair is None else partial(networks.rule, pair=self.noise.pair)

        def chosen_by(learner: Tensor | int, own: slice) -> Tensor:
            estimator, action = rule(selector[:, own], evaluator[:, own], learner)
            estimator = th.tensor(estimator, device=action.device) if isinstance(estimator, list | tuple) else estimator
            rows = th.arange(own.start, own.stop, device=action.device)
            if not (isinstance(estimator, Tensor) and estimator.is_floating_point()):
                return outputs[estimator, rows, action]
            if len(estimator) != len(outputs):
                raise ValueError(
                    f"A rule's weights must be [estimators] or [estimators, batch], not {estimator.shape}."
                )
            mixed = outputs[:, rows, action]
            return self.returns.mix(mixed, estimator.view(*estimator.shape, *[1] * (mixed.dim() - estimator.dim())))

        count = len(outputs)
        if count > self.n_minibatches and networks.rule in RULES.values():
            everyone = th.arange(count, device=outputs.device)[:, None]
            return chosen_by(everyone, self.rows_of(0)).expand(count, -1, -1), values[0]
        return th.stack([chosen_by(learner, self.rows_of(learner)) for learner in range(count)]), values[0]

    @cached_property
    @th.no_grad()
    def candidates(self) -> Tensor:
        """`[K, M * B, branches]`: each estimator's best next action, by the selecting network."""
        selector, legal = self.networks.selector, self.next_legal
        if self.layout.is_chained:
            return self._network(selector).readout.best(self._next_pass(selector), legal)
        values = self.returns.mean(self.next_outputs(selector))
        return self.layout.best(values if legal is None else values.where(legal, -th.inf))

    def _at_candidates(self, names: list[str]) -> list[Tensor]:
        """Branches stand for too many actions to list. So the rule chooses among each estimator's best action."""
        # Estimators that bootstrap from themselves need not value each other's.
        columns = self.candidates[None] if self.networks.rule is RULES["own"] else self.candidates[:, None]

        def at_each(network: Network, made: Pass) -> Tensor:
            return th.stack([network.readout.returns_of(made, choices, self.next_legal) for choices in columns], 2)

        return [self._read_next(name, at_each) for name in names[: len(columns)]]  # one needs no selecting

    def rows_of(self, learner: int) -> slice:
        start = learner * self.batch_size if self.n_minibatches > 1 else 0
        return slice(start, start + self.batch_size)
