"""Runs the loss and the optimizer: as written, recorded or compiled, in float32 or bfloat16."""

import contextlib
import math
from typing import Any

import numpy as np
import torch as th
from torch import Tensor
from torch.optim.adam import adam

from sb3_double.batch import Batch
from sb3_double.recording import Recorded
from sb3_double.targets import RULES
from sb3_double.update import Errors, Noise, TemporalDifferenceLoss


class GradientStep:
    """Every mode runs the same `TemporalDifferenceLoss`."""

    def __init__(self, loss: TemporalDifferenceLoss, compiled: bool, precision: str, eager: bool) -> None:
        self.loss, self.device = loss, loss.online.device
        self._parameters = list(loss.online.parameters())
        self._bfloat16, self._eager = precision == "bfloat16", eager
        self._forward = th.compile(self._run_loss, dynamic=False) if compiled else self._run_loss
        # A user's rule may keep state in Python, which a recording would freeze.
        can_record = loss.online.is_recordable and loss.rule in RULES.values() and not self._bfloat16
        self._recorded = Recorded(self._flat_gradients, loss) if can_record and not (eager or compiled) else None
        self._given: list[bool] = []

    def __call__(self, batch: Batch, noise: Noise, optimizer: th.optim.Optimizer, max_grad_norm: float) -> Errors:
        if self._recorded:
            errors = self._recorded_gradients(self._recorded, batch, noise, max_grad_norm)
        else:
            errors = self._gradients(batch, noise, max_grad_norm)
        if self._eager or not _step_plain_adam(optimizer):
            optimizer.step()
        return errors

    def _run_loss(self, batch: Batch, noise: Noise) -> tuple[Tensor, Errors]:
        with th.autocast(self.device.type, th.bfloat16) if self._bfloat16 else contextlib.nullcontext():
            return self.loss(batch, noise)

    def _gradients(self, batch: Batch, noise: Noise, max_grad_norm: float) -> Errors:
        for parameter in self._parameters:
            parameter.grad = None
        loss, errors = self._forward(batch, noise)
        loss.backward()
        gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
        norm = th.linalg.vector_norm(th.stack(th._foreach_norm(gradients)))
        # On the CPU, reading the norm is free and mostly saves the scaling. On a GPU it would stall the queue.
        if self.device.type != "cpu" or require_finite(norm.item(), "gradient") > max_grad_norm:
            th._foreach_mul_(gradients, (max_grad_norm / (norm + 1e-6)).clamp(max=1.0))
        return errors

    def _recorded_gradients(self, recorded: Recorded, batch: Batch, noise: Noise, max_grad_norm: float) -> Errors:
        fields: tuple[Any, ...] = (*batch, *noise)
        self._given = [field is not None for field in fields]
        with np.errstate(all="ignore"):  # divergence is reported below
            errors, flat, gradients = recorded(*[field.numpy() for field in fields if field is not None])
        norm = require_finite(math.sqrt(flat.dot(flat).item()), "gradient")
        if norm > max_grad_norm:
            flat *= max_grad_norm / (norm + 1e-6)
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            if parameter.grad is not gradient:
                parameter.grad = gradient
        return errors

    def _flat_gradients(self, *tensors: Tensor) -> tuple[Errors, Tensor, list[Tensor | None]]:
        """All gradients in one vector, and each parameter's view of it."""
        remaining = iter(tensors)
        fields: list[Any] = [next(remaining) if is_given else None for is_given in self._given]
        loss, errors = self.loss(Batch(*fields[: len(Batch._fields)]), Noise(*fields[len(Batch._fields) :]))
        learning = [parameter for parameter in self._parameters if parameter.requires_grad]
        flat = th.cat([gradient.flatten() for gradient in th.autograd.grad(loss, learning)])
        views = iter(flat.split([parameter.numel() for parameter in learning]))
        return errors, flat, [next(views).view(own.shape) if own.requires_grad else None for own in self._parameters]


def _step_plain_adam(optimizer: Any) -> bool:
    """Call torch's functional Adam on the optimizer's state, if that is all that its `step` would do.

    The wrappers round `step` cost more than a small network's whole update rule.
    """
    if type(optimizer) is not th.optim.Adam or "step" in vars(optimizer) or len(optimizer.param_groups) > 1:
        return False
    group = optimizer.param_groups[0]
    parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
    states = [optimizer.state.get(parameter) for parameter in parameters]
    has_hooks = optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks
    if has_hooks or not all(states) or not group["fused"] or group["amsgrad"] or group["weight_decay"]:
        return False
    with th.no_grad():
        adam(
            parameters,
            [parameter.grad for parameter in parameters],
            [state["exp_avg"] for state in states],
            [state["exp_avg_sq"] for state in states],
            [],
            [state["step"] for state in states],
            fused=True,
            amsgrad=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"],
            weight_decay=0.0,
            eps=group["eps"],
            maximize=group["maximize"],
        )
    return True


def require_finite(value: float, name: str) -> float:
    if not math.isfinite(value):
        raise FloatingPointError(f"Training diverged: the {name} is {value}. Lower learning_rate or scale the rewards.")
    return value
