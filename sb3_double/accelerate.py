"""Runs the loss and the optimizer: eagerly or compiled, in float32 or bfloat16."""

import contextlib
import math
import os
import shutil
import sys
import warnings

import torch as th
from torch import Tensor

from sb3_double.batch import Batch
from sb3_double.update import Errors, Noise, TemporalDifferenceLoss

# Below this size of layer, casting costs more than bfloat16 saves.
_SMALLEST_BFLOAT16_LAYER = 256 * 256


class GradientStep:
    def __init__(self, loss: TemporalDifferenceLoss, compiled: bool, precision: str) -> None:
        self.loss, self.device = loss, loss.online.device
        self.parameters = list(loss.online.parameters())
        self._bfloat16 = precision == "bfloat16"
        self._forward = th.compile(self._run_loss, dynamic=False) if compiled else self._run_loss

    def _run_loss(self, batch: Batch, noise: Noise) -> tuple[Tensor, Errors]:
        with th.autocast(self.device.type, th.bfloat16) if self._bfloat16 else contextlib.nullcontext():
            return self.loss(batch, noise)

    def __call__(self, batch: Batch, noise: Noise, optimizer: th.optim.Optimizer, max_grad_norm: float) -> Errors:
        for parameter in self.parameters:
            parameter.grad = None
        loss, errors = self._forward(batch, noise)
        loss.backward()
        gradients = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
        norm = th.linalg.vector_norm(th.stack(th._foreach_norm(gradients)))
        # On the CPU, reading the norm is free and mostly saves the scaling. On a GPU it would stall the queue.
        if self.device.type != "cpu" or require_finite(norm.item(), "gradient") > max_grad_norm:
            th._foreach_mul_(gradients, (max_grad_norm / (norm + 1e-6)).clamp(max=1.0))
        optimizer.step()
        return errors


def require_finite(value: float, name: str) -> float:
    if not math.isfinite(value):
        raise FloatingPointError(f"Training diverged: the {name} is {value}. Lower learning_rate or scale the rewards.")
    return value


def require_compiler(device: th.device) -> None:
    compiler = os.environ.get("CXX") or {"win32": "cl", "darwin": "clang++"}.get(sys.platform, "g++")
    if device.type == "cpu" and shutil.which(compiler) is None:
        raise RuntimeError(
            f"compile=True needs a C++ compiler, and {compiler!r} was not found. "
            "Install one, name it in the CXX environment variable, or pass compile=False."
        )


def warn_if_bfloat16_is_slower(network: th.nn.Module, device: th.device) -> None:
    if device.type == "cuda":
        is_native = th.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = any(th.cpu.get_capabilities().get(flag) for flag in ("avx512_bf16", "amx_bf16", "bf16"))
    if not is_native:
        reason = f"this {device.type} device has no bfloat16 instructions"
    elif max(parameter.numel() for parameter in network.parameters()) < _SMALLEST_BFLOAT16_LAYER:
        reason = "the network is too small to gain from it"
    else:
        return
    warnings.warn(f"precision='bfloat16' will be slower than 'float32': {reason}.", stacklevel=2)
