"""Sends the products of large dense layers through oneDNN, which torch keeps for convolutions in float32.

Torch's BLAS leaves AVX-512 unused on AMD's processors, where it reaches half of oneDNN's rate. A recording
keeps the products that suit `blocks`, which are faster still.
"""

import contextlib
from typing import Any

import torch as th
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from sb3_double import blocks

# Below these, a call costs more than it saves.
_FEWEST_WEIGHTS, _FEWEST_ROWS = 2**16, 16


def _products(left: Tensor, right: Tensor, is_recorded: bool) -> Tensor:
    if is_recorded and blocks.suit(left.shape, right.shape):
        return th.bmm(left, right)
    linear = th.ops.mkldnn._linear_pointwise
    slices = [linear(a, b.T, None, "none", [], "") for a, b in zip(left, right, strict=True)]
    return th.stack(slices) if len(slices) > 1 else slices[0].unsqueeze(0)


class _Affine(th.autograd.Function):
    @staticmethod
    def forward(ctx: Any, bias: Tensor, weight: Tensor, columns: Tensor, is_recorded: bool) -> Tensor:
        ctx.save_for_backward(weight, columns)
        ctx.is_recorded = is_recorded
        return _products(weight, columns, is_recorded) + bias

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor, Tensor, Tensor | None, None]:
        weight, columns = ctx.saved_tensors
        # In this order, oneDNN reads the weights where they lie.
        to_columns = _products(slope.mT, weight, ctx.is_recorded).mT if ctx.needs_input_grad[2] else None
        return slope.sum(2, keepdim=True), _products(slope, columns.mT, ctx.is_recorded), to_columns, None


class _Rerouting(TorchFunctionMode):
    def __init__(self, is_recorded: bool) -> None:
        super().__init__()
        self._is_recorded = is_recorded

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is th.baddbmm and not kwargs and len(args) == 3:
            bias, weight, columns = args
            is_layer = bias.shape == (*weight.shape[:2], 1) and weight.dtype == th.float32
            if is_layer and weight.shape[1:].numel() >= _FEWEST_WEIGHTS and columns.shape[2] >= _FEWEST_ROWS:
                return _Affine.apply(*args, self._is_recorded)
        return func(*args, **(kwargs or {}))


def large_products_context(head: nn.Module, is_recorded: bool) -> contextlib.AbstractContextManager[Any]:
    """A reusable context for forward passes. It does nothing where it would gain nothing."""
    is_large = any(weight.is_cpu and weight.shape[1:].numel() >= _FEWEST_WEIGHTS for weight in head.parameters())
    is_faster = th.backends.mkldnn.is_available() and th.backends.cpu.get_cpu_capability() == "AVX512"
    return _Rerouting(is_recorded) if is_large and is_faster else contextlib.nullcontext()
