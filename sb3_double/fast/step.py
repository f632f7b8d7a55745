"""Runs the loss and the optimizer: as written, recorded or compiled, in float32 or bfloat16."""

import contextlib
import math
import operator
from itertools import chain
from typing import Any

import numpy as np
import torch as th
from torch import Tensor, nn

from sb3_double.fast.adam import step_if_plain_adam
from sb3_double.fast.onednn import large_products_context
from sb3_double.fast.recording import Recorded
from sb3_double.learning.batch import Batch
from sb3_double.learning.objective import Errors, Noise, TemporalDifferenceLoss
from sb3_double.learning.targets import RULES

_FEWEST_IN_OWN_VECTOR = 2**14  # from here, copying a gradient costs more than a call of its own


class GradientStep:
    """Every mode differentiates the same `TemporalDifferenceLoss`, and leaves clipped gradients on the weights."""

    def __init__(self, loss: TemporalDifferenceLoss, compiled: bool, precision: str, eager: bool) -> None:
        self.loss, self.device = loss, loss.online.device
        self._weights: dict[str, Tensor] = dict(loss.online.named_parameters(prefix="online"))
        self._containers: list[Any] = [each for part in loss.modules() for each in (part._modules, part._parameters)]
        self._parts = self._present_parts()
        for network in (loss.online, loss.target):
            network.inspect_layers()
        loss.target.set_training_mode(False)
        self._bfloat16, self._eager = precision == "bfloat16", eager
        # A user's rule may keep state in Python, which a recording would freeze.
        is_plain = loss.online.is_recordable and loss.target.is_recordable and loss.rule in RULES.values()
        # Torch's compiler takes oneDNN's product only with constant weights.
        self._products = contextlib.nullcontext() if eager or compiled else large_products_context(loss.online.head)
        self._forward, self._gradients = self._run_loss, self._by_backward
        if is_plain and not self._bfloat16 and not eager:
            self._recorded = Recorded(self._flat_gradients, loss, list(self._weights.values()), compiled)
            self._gradients = self._by_recording
        elif compiled:
            self._forward = th.compile(self._run_loss, dynamic=False)

    def __call__(self, batch: Batch, noise: Noise, optimizer: th.optim.Optimizer, max_grad_norm: float) -> Errors:
        errors = self._gradients(batch, noise, max_grad_norm)
        if self._eager or not step_if_plain_adam(optimizer):
            optimizer.step()
        return errors

    def is_for(self, online: nn.Module, target: nn.Module) -> bool:
        """Not once a network, or a layer or weight in it, has been replaced. Cheap enough to ask at every update."""
        parts = self._present_parts()
        is_whole = len(parts) == len(self._parts) and all(map(operator.is_, parts, self._parts))
        return is_whole and parts[0] is online and parts[1] is target

    def _present_parts(self) -> list[Any]:
        return [*chain.from_iterable(map(dict.values, self._containers))]

    def _run_loss(self, batch: Batch, noise: Noise) -> tuple[Tensor, Errors]:
        with th.autocast(self.device.type, th.bfloat16) if self._bfloat16 else self._products:
            return self.loss(batch, noise)

    def _by_backward(self, batch: Batch, noise: Noise, max_grad_norm: float) -> Errors:
        for weight in self._weights.values():
            weight.grad = None
        loss, errors = self._forward(batch, noise)
        loss.backward()
        gradients = [weight.grad for weight in self._weights.values() if weight.grad is not None]
        norm = th.linalg.vector_norm(th.stack(th._foreach_norm(gradients)))
        # On the CPU, reading the norm is free and mostly saves the scaling. On a GPU it would stall the queue.
        if self.device.type != "cpu" or require_finite(norm.item(), "gradient") > max_grad_norm:
            th._foreach_mul_(gradients, (max_grad_norm / (norm + 1e-6)).clamp(max=1.0))
        return errors

    def _by_recording(self, batch: Batch, noise: Noise, max_grad_norm: float) -> Errors:
        fields: tuple[Any, ...] = (*batch, *noise)
        self._given = [field is not None for field in fields]
        with np.errstate(all="ignore"):  # divergence is reported below
            errors, vectors, gradients = self._recorded(*[field.numpy() for field in fields if field is not None])
        norm = require_finite(math.sqrt(sum(vector.dot(vector).item() for vector in vectors)), "gradient")
        if norm > max_grad_norm:
            th._foreach_mul_(vectors, max_grad_norm / (norm + 1e-6))
        self._assign(gradients)
        return errors

    def _flat_gradients(self, *tensors: Tensor) -> tuple[Errors, list[Tensor], dict[str, Tensor]]:
        """The gradients in a few vectors, and each weight's view of them."""
        remaining = iter(tensors)
        fields: list[Any] = [next(remaining) if is_given else None for is_given in self._given]
        loss, errors = self._run_loss(Batch(*fields[: len(Batch._fields)]), Noise(*fields[len(Batch._fields) :]))
        learning = {name: weight for name, weight in self._weights.items() if weight.requires_grad}
        gradients = th.autograd.grad(loss, list(learning.values()))
        flat = {name: gradient.flatten() for name, gradient in zip(learning, gradients, strict=True)}
        small = {name: vector for name, vector in flat.items() if len(vector) < _FEWEST_IN_OWN_VECTOR}
        vectors = [vector for name, vector in flat.items() if name not in small]
        if small:
            vectors.append(th.cat([*small.values()]))
            flat.update(zip(small, vectors[-1].split([*map(len, small.values())]), strict=True))
        return errors, vectors, {name: flat[name].view(weight.shape) for name, weight in learning.items()}

    def _assign(self, gradients: dict[str, Tensor]) -> None:
        for name, weight in self._weights.items():
            if weight.grad is not (gradient := gradients.get(name)):
                # Fused optimizers pair a weight's and its gradient's elements by their order in memory.
                is_in_order = gradient is None or weight.is_contiguous()
                weight.grad = gradient if is_in_order else th.empty_like(weight).copy_(gradients[name])


def require_finite(value: float, name: str) -> float:
    if not math.isfinite(value):
        raise FloatingPointError(f"Training diverged: the {name} is {value}. Lower learning_rate or scale the rewards.")
    return value
