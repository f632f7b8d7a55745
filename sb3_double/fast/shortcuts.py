"""All that the learner sees of this folder. Each shortcut may decline, and then the plain code runs."""

import threading
from collections.abc import Collection, Iterator
from types import NoneType
from typing import Any, cast

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import Tensor, nn
from torch.utils._pytree import PyTree

from sb3_double.fast.adam import step_if_plain_adam
from sb3_double.fast.callouts import Callouts
from sb3_double.fast.cuda_graph import using_cuda
from sb3_double.fast.proven import Proven
from sb3_double.learning.batch import Batch, Noise
from sb3_double.learning.loss import Errors, Loss
from sb3_double.learning.objective import Objective
from sb3_double.learning.recordable import is_recordable
from sb3_double.learning.targets import RULES
from sb3_double.networks.plain import is_plain_layer
from sb3_double.networks.q_network import QNetwork

_ABSENT = np.zeros(0, np.float32)
_FEWEST_IN_OWN_VECTOR = 2**14  # from here, copying a gradient costs more than a call of its own


def _is_recordable(root: nn.Module, is_cuda: bool, called: Collection[nn.Module] = ()) -> bool:
    """Whether a pass is sure to do the same operations each time, and to gain by a recording.

    :param called: layers that stay out of the recording
    """
    layers = [layer for _, layer in root.named_modules(memo={*called})]
    is_small = not any(type(layer) is nn.Conv2d and layer.stride != (1, 1) for layer in layers)
    return all(map(is_plain_layer, layers)) and (is_small or is_cuda)


def _extractors_to_call(root: nn.Module) -> list[nn.Module]:
    """Those that cannot be recorded. A `train` of its own would hide which mode an extractor was asked for."""
    networks = [layer for layer in root.modules() if type(layer) is QNetwork]
    extractors = [each for network in networks for each in network.extractors]
    extractors += [network.prior.extractor for network in networks if network.prior]
    return [each for each in extractors if not _is_recordable(each, False) and type(each).train is nn.Module.train]


class Shortcuts:
    def __init__(self, loss: Loss, compiled: bool) -> None:
        online = cast(QNetwork, loss.online)
        self._loss, self._online, self._compiled = loss, online, compiled
        self._acting = threading.Lock()  # threads that call `predict` would share a recording's memory
        space = online.observation_space
        self._keys = list(space) if isinstance(space, spaces.Dict) else None
        self._acting_callouts, self._callouts = Callouts(), Callouts()
        self.recorded_scores = Proven(self._scores, online, self._can_record_scores, callouts=self._acting_callouts)
        self.recorded_gradients = Proven(
            self._flat_gradients, loss, self._can_record_update, lambda: self._weights, compiled, self._callouts
        )

    def _parts(self, obs: PyTree) -> list[Any]:
        return [obs] if self._keys is None else [obs[key] for key in self._keys]

    def _next_observation(self, parts: Iterator[Tensor]) -> PyTorchObs:
        return next(parts) if self._keys is None else {key: next(parts) for key in self._keys}

    def scores(self, obs: PyTree, *others: np.ndarray | None) -> np.ndarray | None:
        inputs = [*self._parts(obs), *[_ABSENT if array is None else array for array in others]]
        is_cuda = th.cuda.is_initialized() and self._online.device.type == "cuda"  # the first is quicker to ask
        with using_cuda() if is_cuda else self._acting:
            if not isinstance(inputs[0], np.ndarray):
                return None
            scores = self.recorded_scores(*map(self._online.as_tensors, inputs) if is_cuda else inputs)
            return None if scores is None else scores.cpu().numpy().copy()

    def _scores(self, *tensors: Tensor) -> Tensor:
        remaining = iter(tensors)
        self._online.set_training_mode(False)
        return self._online.scores(self._next_observation(remaining), *[x if x.numel() else None for x in remaining])

    def gradients(self, batch: Batch, noise: Noise) -> tuple[Errors, list[Tensor]] | None:
        """Leaves the gradients on the weights. The list has the same memory, in fewer pieces."""
        is_cpu = batch.actions.is_cpu
        if not is_cpu and self._compiled:  # that is left to torch.compile
            return None
        fields: Any = (*batch, *noise)
        self._kinds = [*map(type, fields)]
        if self._keys is not None:
            fields = [part for field in fields for part in (self._parts(field) if type(field) is dict else [field])]
        # NumPy need not warn of a divergence, which clipping reports.
        with np.errstate(all="ignore") if is_cpu else using_cuda():
            result = self.recorded_gradients(*[x.numpy() if is_cpu else x for x in fields if x is not None])
        if result is None:
            return None
        errors, vectors, gradients, slopes = result
        for name, weight in self._weights.items():
            if weight.grad is not (gradient := gradients.get(name)):
                weight.grad = gradient
        return errors, (vectors + self._callouts.backpropagate(slopes) if slopes else vectors)

    def step(self, optimizer: th.optim.Optimizer) -> bool:
        return step_if_plain_adam(optimizer)

    def _can_record(self, root: nn.Module, callouts: Callouts, may_call_out: bool) -> bool:
        device = self._online.device.type
        callouts.extractors = _extractors_to_call(root) if may_call_out and device == "cpu" else []
        return device in ("cpu", "cuda") and _is_recordable(root, device == "cuda", callouts.extractors)

    def _can_record_scores(self) -> bool:
        acting = self._online.readout.acting
        is_plain = isinstance(acting, str) or is_recordable(acting)
        return self._can_record(self._online, self._acting_callouts, True) and is_plain

    def _can_record_update(self) -> bool:
        loss, callouts = self._loss, self._callouts
        # An objective may read what an extractor has kept of its last call, which a recording would freeze.
        may_call_out = type(loss.objective) is Objective and not self._compiled
        are_layers_plain = self._can_record(nn.ModuleList(loss.children()), callouts, may_call_out)
        called = {weight for extractor in callouts.extractors for weight in extractor.parameters()}
        self._weights = {name: weight for name, weight in loss.trained_parameters().items() if weight not in called}
        # Fused optimizers pair a weight's and its gradient's elements by their order in memory.
        is_in_order = all(weight.is_contiguous() for weight in self._weights.values())
        # A user's rule may keep state in Python, as a layer may.
        return are_layers_plain and is_in_order and (loss.rule in RULES.values() or is_recordable(loss.rule))

    def _flat_gradients(self, *tensors: Tensor) -> tuple[Errors, list[Tensor], dict[str, Tensor], list[Tensor]]:
        """The gradients in a few vectors, each weight's view of them, and those of the called extractors' features."""
        remaining = iter(tensors)
        fields: list[Any] = [
            None if kind is NoneType else self._next_observation(remaining) if kind is dict else next(remaining)
            for kind in self._kinds
        ]
        arguments = Batch(*fields[: len(Batch._fields)]), Noise(*fields[len(Batch._fields) :])
        learning: dict[str, Tensor] = {name: weight for name, weight in self._weights.items() if weight.requires_grad}
        if tensors[0].is_cuda:
            # Any result that the user has kept ties the weights' gradients to a stream that cannot be captured.
            learning = {name: weight.detach().requires_grad_() for name, weight in learning.items()}
        loss, errors = th.func.functional_call(self._loss, learning, arguments)
        found = th.autograd.grad(loss, [*learning.values(), *self._callouts.take_features()], allow_unused=True)
        gradients, slopes = found[: len(learning)], list(found[len(learning) :])
        flat = {name: grad.flatten() for name, grad in zip(learning, gradients, strict=True) if grad is not None}
        small = {name: vector for name, vector in flat.items() if len(vector) < _FEWEST_IN_OWN_VECTOR}
        vectors = [vector for name, vector in flat.items() if name not in small]
        if small:
            vectors.append(th.cat([*small.values()]))
            flat.update(zip(small, vectors[-1].split([*map(len, small.values())]), strict=True))
        return errors, vectors, {name: vector.view(learning[name].shape) for name, vector in flat.items()}, slopes
