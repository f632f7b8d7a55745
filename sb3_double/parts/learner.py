"""The networks, the optimizer, and one update of them."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from torch import Tensor

from sb3_double.learning.batch import Batch, Noise
from sb3_double.learning.gradient import backpropagate, clip, decay_weights
from sb3_double.learning.loss import Errors, Loss
from sb3_double.learning.mixing import refuse_mixed_states
from sb3_double.learning.returns import Categorical
from sb3_double.learning.step import Progress, Step
from sb3_double.learning.targets import find_rule
from sb3_double.learning.trees import Rows
from sb3_double.networks.policies import MlpPolicy
from sb3_double.parts.building import acting_of
from sb3_double.parts.generators import Generators
from sb3_double.parts.hardware import gains_by_bfloat16
from sb3_double.parts.log import UpdateLog
from sb3_double.parts.members import others_resting, weighted
from sb3_double.parts.own_objective import OwnObjective
from sb3_double.parts.return_range import set_range
from sb3_double.parts.run import Run
from sb3_double.parts.scales import Scales
from sb3_double.replay.transfer import to_device
from sb3_double.saving.codec import refuse_withheld
from sb3_double.validation import Values

try:
    from sb3_double.fast.shortcuts import Shortcuts
except (ImportError, AttributeError):  # the folder is gone, or torch has moved something that it uses
    Shortcuts = None  # type: ignore[assignment, misc]

_BATCHES_THAT_CHECK = 1, 100
"""A user's objective is tried on these. The first may hold only one state."""


class Learner:
    loss: Loss
    shortcuts: "Shortcuts | None"
    _loss: Callable[[Batch, Noise], tuple[Tensor, Errors]]

    def __init__(self, policy: MlpPolicy, run: Run, generators: Generators) -> None:
        self.policy, self.run, self.generators = policy, run, generators
        self.scales, self.log = Scales(run), UpdateLog()
        self.objective = OwnObjective(policy, run, generators)
        self.n_batches = 0
        self._member: int | None = None
        """The one estimator that learns in this update."""
        self._built_from: tuple[object, ...] = ()
        find_rule(run.settings.target_rule)  # a name that cannot be imported is an error now, not at the first update
        if run.settings.v_min is not None:
            set_range(policy.networks, run.settings.v_min, run.settings.v_max)

    def follow_settings(self) -> None:
        if loss := self.run.settings.loss:
            self.policy.q_net.set_loss(loss)
        self.policy.q_net.readout.acting = acting_of(self.run.settings)

    def rival(self) -> "Learner":
        """A learner with this one's layers, which has forgotten their values."""
        # An extractor may have kept a result, which torch cannot copy with its gradient.
        kept = [value for layer in self.policy.modules() for value in vars(layer).values() if isinstance(value, Tensor)]
        policy = copy.deepcopy(self.policy, {id(value): value.detach().clone() for value in kept})
        policy.optimizer.state.clear()
        for network in policy.networks:
            network.scale_outputs(th.tensor(0.01))
        return Learner(policy, self.run, self.generators)

    def snapshot(self) -> Values:
        """All that it has learned."""
        policy = self.policy
        return {
            "policy": policy.state_dict(),
            "optimizer": policy.optimizer.state_dict(),
            "scales": self.scales.state_dict(),
        }

    def restore(self, snapshot: Values) -> None:
        self.policy.load_state_dict(snapshot["policy"])
        self.policy.optimizer.load_state_dict(snapshot["optimizer"])
        self.scales.load_state_dict(snapshot["scales"])

    def move_to(self, device: th.device) -> None:
        """Where the policy has been moved to."""
        self.objective.module.to(device)
        for optimizer in self.optimizers:
            optimizer.load_state_dict(optimizer.state_dict())

    @property
    def return_range(self) -> tuple[float, float] | None:
        returns = self.policy.q_net.returns
        if not isinstance(returns, Categorical) or not returns.has_range:
            return None
        return returns.atoms[0].item(), returns.atoms[-1].item()

    @property
    def optimizers(self) -> list[th.optim.Optimizer]:
        own = self.objective.optimizer
        return [self.policy.optimizer, own] if own else [self.policy.optimizer]

    def observe(self, batch: Batch) -> None:
        """Let the statistics of `standardize`, and the atoms, follow the data."""
        self.n_batches += 1
        self.scales.observe(self.policy, batch)

    def update(self, batch: Batch) -> Tensor:
        """One gradient step. Returns the rows' new priorities, `[estimators, batch]`."""
        self.prepare()
        batch, noise = self._for_members(batch), self.draw_noise()
        if self.run.settings.objective and self.n_batches in _BATCHES_THAT_CHECK:
            refuse_mixed_states(self.loss, batch, noise)
        errors, gradients = self._gradients(batch, noise)
        self._descend(gradients)
        self.log.add(errors)
        return errors.priorities

    def step_for(self, batch: Batch) -> Step:
        """The batch as an `Objective` sees it, with each estimator's values apart."""
        self.prepare()
        return self.loss.step(self._for_members(batch), self.draw_noise())

    def minimize(self, loss: Tensor, step: Step) -> None:
        """One gradient step on a loss of your own, with the agent's conservative penalty, clipping and optimizer."""
        self._descend(backpropagate(self.loss.with_penalty(loss, step), self._trained_parameters()))

    def _for_members(self, batch: Batch) -> Batch:
        count = self.run.settings.n_estimators
        self._member = int(self.generators.noise.integers(count)) if self.run.settings.one_learner else None
        return batch if self._member is None else weighted(batch, np.eye(count, dtype=np.float32)[:, [self._member]])

    def _trained_parameters(self) -> list[Tensor]:
        return [*self.policy.q_net.parameters(), *self.objective.module.parameters()]

    def _descend(self, gradients: list[Tensor]) -> None:
        clip(gradients, self.run.settings.max_grad_norm * self.policy.q_net.returns.gradient_room)
        if self._member is None:
            return self._step_optimizers()
        with others_resting(self.policy.q_net, self.policy.optimizer, self._member):
            self._step_optimizers()

    def _step_optimizers(self) -> None:
        for optimizer in self.optimizers:
            if decay := self.run.weight_decay:
                decay_weights(optimizer, decay)
            if not (self.shortcuts and self.shortcuts.step(optimizer)):
                optimizer.step()

    def _gradients(self, batch: Batch, noise: Noise) -> tuple[Errors, list[Tensor]]:
        if (precision := self.run.settings.precision) == "auto":
            is_float32 = not gains_by_bfloat16(self.policy.q_net, batch.actions.device)
        else:
            is_float32 = precision == "float32"
        if is_float32 and self.shortcuts and (replayed := self.shortcuts.gradients(batch, noise)):
            return replayed
        if is_float32:
            loss, errors = self._loss(batch, noise)
        else:
            # torch 2.8 would reuse the weights that it cast for the targets, which pass on no gradient.
            with th.autocast(batch.actions.device.type, th.bfloat16, cache_enabled=False):
                loss, errors = self._loss(batch, noise)
        return errors, backpropagate(loss, self._trained_parameters())

    def copy_target(self) -> None:
        self.policy.update_target(self.run.settings.tau)

    def draw_noise(self) -> Noise:
        settings, generator, drawn = self.run.settings, self.generators.noise, {}
        if settings.noisy or settings.implicit_quantiles:
            drawn = {name: self.policy.q_net.draw_noise(generator) for name in ("prediction", "online", "target")}
        if settings.target_rule == "redq":
            drawn["pair"] = generator.permutation(settings.n_estimators)[:2]
        tensors = to_device([*drawn.values()], self.policy.q_net.device) if drawn else []
        return Noise(**dict(zip(drawn, tensors, strict=True)))

    def scores(self, obs: Rows, *others: np.ndarray | None) -> np.ndarray:
        """As `QNetwork.scores`, for arrays."""
        self.prepare()
        if self.shortcuts and (scores := self.shortcuts.scores(obs, *others)) is not None:
            return scores
        network = self.policy.q_net
        network.set_training_mode(False)
        return network.scores(*map(network.as_tensors, (obs, *others))).cpu().numpy()

    def prepare(self) -> None:
        """Build the loss, and again whenever a network or a setting that it rests on has been replaced."""
        # As attributes, the networks take microseconds to find.
        settings, networks = self.run.settings, self.policy._modules  # noqa: SLF001
        arguments: Any = (
            *(networks["q_net"], networks["q_net_target"], networks["older_targets"], self.objective.module),
            *(settings.selector, settings.evaluator, settings.target_rule, self.run.conservative),
        )
        if (basis := (arguments, settings.compile, settings.eager)) == self._built_from:
            return
        self.loss = Loss(*arguments, progress=lambda: Progress(self.run.step, self.run.progress_remaining))  # type: ignore[misc]
        self._loss = th.compile(self.loss, dynamic=False) if settings.compile else self.loss
        self.shortcuts = None if settings.eager or Shortcuts is None else Shortcuts(self.loss, settings.compile)
        self._built_from = basis

    def __getstate__(self) -> Values:
        """A copy of a recording would no longer share the weights, so a copied learner makes its own."""
        kept = {name: value for name, value in vars(self).items() if name not in ("loss", "_loss", "shortcuts")}
        return kept | {"log": UpdateLog(), "_built_from": ()}

    def state_dict(self) -> Values:
        """What the user may have changed, and torch's own state dicts leave out."""
        names = {weight: name for name, weight in self.policy.named_parameters()}
        optimizer = self.policy.optimizer
        return {
            "scales": self.scales.state_dict(),
            "frozen": [name for weight, name in names.items() if not weight.requires_grad],
            "optimizer": type(optimizer),
            "groups": [[names.get(weight) for weight in group["params"]] for group in optimizer.param_groups],
        }

    def load_state_dict(self, state: Values, optimizer_state: Values | None) -> None:
        """:param optimizer_state: None leaves the optimizer as it is"""
        weights, present = dict(self.policy.named_parameters()), self.state_dict()
        self.scales.load_state_dict(state["scales"])
        for name, weight in weights.items():
            weight.requires_grad_(name not in state["frozen"])
        if optimizer_state is None or all(state[key] == present[key] for key in ("optimizer", "groups")):
            return
        refuse_withheld("optimizer", kind := state["optimizer"])
        # A weight from outside the policy is not in the file. A stand-in keeps the others' state in its place.
        groups = [{"params": [weights.get(name, th.zeros(0)) for name in names]} for names in state["groups"]]
        accepted = inspect.signature(kind).parameters.keys() - {"params"}
        arguments = {key: value for key, value in optimizer_state["param_groups"][0].items() if key in accepted}
        self.policy.optimizer = kind(groups, **arguments)
