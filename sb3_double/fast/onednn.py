"""Sends the products of large dense layers through oneDNN, which torch keeps for convolutions in float32.

Torch's BLAS leaves AVX-512 unused on AMD's processors, where it reaches half of oneDNN's rate.
"""

import contextlib
from typing import Any

import torch as th
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

# Below these, a call costs more than it saves.
_FEWEST_WEIGHTS, _FEWEST_ROWS = 2**16, 16


def bmm(left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
    linear = th.ops.mkldnn._linear_pointwise
    slices = [linear(a, b.T, None, "none", [], "") for a, b in zip(left, right, strict=True)]
    return slices[0].unsqueeze(0) if len(slices) == 1 and out is None else th.stack(slices, out=out)


@th.library.custom_op("sb3_double::onednn_bmm", mutates_args=())
def _products(left: Tensor, right: Tensor) -> Tensor:
    """One operator, so that a recording sees a product and can make it in a faster way."""
    return bmm(left, right)


class _Affine(th.autograd.Function):
    @staticmethod
    def forward(ctx: Any, bias: Tensor, weight: Tensor, columns: Tensor) -> Tensor:
        ctx.save_for_backward(weight, columns)
        return _products(weight, columns) + bias

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        weight, columns = ctx.saved_tensors
        # In this order, oneDNN reads the weights where they lie.
        to_columns = _products(slope.mT, weight).mT if ctx.needs_input_grad[2] else None
        return slope.sum(2, keepdim=True), _products(slope, columns.mT), to_columns


class _Rerouting(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is th.baddbmm and not kwargs and len(args) == 3:
            bias, weight, columns = args
            is_layer = bias.shape == (*weight.shape[:2], 1) and weight.dtype == th.float32
            if is_layer and weight.shape[1:].numel() >= _FEWEST_WEIGHTS and columns.shape[2] >= _FEWEST_ROWS:
                return _Affine.apply(*args)
        return func(*args, **(kwargs or {}))


def large_products_context(head: nn.Module) -> contextlib.AbstractContextManager[Any]:
    """A reusable context for forward passes. It does nothing where it would gain nothing."""
    is_large = any(weight.is_cpu and weight.shape[1:].numel() >= _FEWEST_WEIGHTS for weight in head.parameters())
    is_faster = th.backends.mkldnn.is_available() and th.backends.cpu.get_cpu_capability() == "AVX512"
    return _Rerouting() if is_large and is_faster else contextlib.nullcontext()
