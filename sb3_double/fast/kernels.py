"""Turns one recorded torch operation into calls that write its result to the same memory again.

Any operation can be repeated through torch. On small arrays NumPy's calls cost a third as much, so the
operations of a plain update have NumPy twins.
"""

import contextlib
from collections.abc import Callable
from functools import partial
from inspect import isfunction

import numpy as np
import torch as th
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from sb3_double.fast import blocks
from sb3_double.fast.operations import Array, Kernel, Operation

Shape = list[int]


def _bmm(out: Array, left: Array, right: Array) -> list[Kernel]:
    if out[0].size * left.shape[-1] <= blocks.LARGEST_BLOCK:
        return [partial(a.dot, b, product) for a, b, product in zip(left, right, out, strict=True)]
    if blocks.suit(left.shape, right.shape):
        if len(out) > 2 and right.strides[0] == 0 and not right[0].flags.c_contiguous:
            rows = np.empty(right.shape[1:], right.dtype)  # an ensemble reads the same rows, so one copy serves all
            return [partial(np.copyto, rows, right[0]), *_bmm(out, left, np.broadcast_to(rows, right.shape))]
        return [kernel for factors in zip(out, left, right, strict=True) for kernel in blocks.product(*factors)]
    return [partial(th.bmm, th.from_numpy(left), th.from_numpy(right), out=th.from_numpy(out))]


def _baddbmm(out: Array, bias: Array, left: Array, right: Array) -> list[Kernel]:
    return [*_bmm(out, left, right), partial(np.add, out, bias, out)]


def _relu(out: Array, x: Array) -> list[Kernel]:
    return [partial(np.maximum, x, np.zeros_like(x), out=out)]


def _clamp(out: Array, x: Array, low: float, high: float) -> list[Kernel]:
    return [
        partial(np.maximum, x, np.full_like(x, low), out=out),
        partial(np.minimum, out, np.full_like(x, high), out=out),
    ]


def _threshold_backward(out: Array, grad: Array, x: Array, threshold: float) -> list[Kernel]:
    passes = np.empty_like(x, bool)
    return [partial(np.greater, x, np.array(threshold, x.dtype), passes), partial(np.multiply, grad, passes, out)]


def _addcmul(out: Array, base: Array, left: Array, right: Array) -> list[Kernel]:
    return [partial(np.multiply, left, right, out), partial(np.add, out, base, out)]


def _sum(out: Array, x: Array, axes: list[int] | None = None, keepdim: bool = False) -> list[Kernel]:
    if x.ndim == 3 and axes == [2] and keepdim:  # a bias's gradient
        return _bmm(out, x, np.ones((len(x), x.shape[2], 1), x.dtype))
    return [partial(np.add.reduce, x, tuple(axes) if axes else None, None, out, keepdim)]


def _mean(out: Array, x: Array, axes: list[int] | None = None, keepdim: bool = False) -> list[Kernel]:
    return [*_sum(out, x, axes, keepdim), partial(np.divide, out, np.array(x.size / out.size, out.dtype), out)]


def _row_means(out: Array, x: Array) -> list[Kernel]:
    return _bmm(out, x, np.full((len(x), x.shape[2], 1), 1 / x.shape[2], x.dtype))


def _layer_norm(results: list[Array], x: Array, shape: Shape, weight: None, bias: None, eps: float) -> list[Kernel]:
    (out, mean, rstd), squares = results, np.empty_like(x)
    return [
        *_row_means(mean, x),
        partial(np.subtract, x, mean, out),
        partial(np.square, out, squares),
        *_row_means(rstd, squares),
        partial(np.add, rstd, np.full_like(rstd, eps), rstd),
        partial(np.sqrt, rstd, rstd),
        partial(np.reciprocal, rstd, rstd),
        partial(np.multiply, out, rstd, out),
    ]


def _layer_norm_backward(results: list[Array], grad: Array, x: Array, shape: Shape, *saved: Array) -> list[Kernel]:
    """rstd · (grad − mean(grad) − y · mean(grad · y)), where y is the layer's output."""
    out, (mean, rstd, *_) = results[0], saved
    y, means = np.empty_like(out), np.empty_like(mean)
    return [
        partial(np.subtract, x, mean, y),
        partial(np.multiply, y, rstd, y),
        partial(np.multiply, grad, y, out),
        *_row_means(means, out),
        partial(np.multiply, y, means, y),
        *_row_means(means, grad),
        partial(np.subtract, grad, means, out),
        partial(np.subtract, out, y, out),
        partial(np.multiply, out, rstd, out),
    ]


def _argmax(out: Array, x: Array, axis: int, keepdim: bool = False) -> list[Kernel]:
    return [partial(x.argmax, axis, out, keepdims=keepdim)]


def _cat(out: Array, parts: list[Array], axis: int = 0) -> list[Kernel]:
    return [partial(np.concatenate, parts, axis, out)]


def _stack(out: Array, parts: list[Array], axis: int = 0) -> list[Kernel]:
    return _cat(out, [np.expand_dims(part, axis) for part in parts], axis)


def _index(out: Array, x: Array, indices: list[Array]) -> list[Kernel]:
    if all(index is None for index in indices[:-1]) and x.flags.c_contiguous:
        return [partial(x.take, indices[-1], len(indices) - 1, out)]
    key = tuple(slice(None) if index is None else index for index in indices)
    return [lambda: np.copyto(out, x[key])]


def _sigmoid(out: Array, x: Array) -> list[Kernel]:
    """By tanh, which cannot overflow."""
    half = np.array(0.5, out.dtype)
    return [
        partial(np.multiply, x, half, out),
        partial(np.tanh, out, out),
        partial(np.multiply, out, half, out),
        partial(np.add, out, half, out),
    ]


def _clone(out: Array, x: Array) -> list[Kernel]:
    return [partial(np.copyto, out, x)]


def _elementwise(function: np.ufunc) -> Callable[..., list[Kernel]]:
    return lambda out, *operands: [partial(function, *(np.asarray(x, out.dtype) for x in operands), out)]


_TWINS: dict[str, Callable[..., list[Kernel]]] = {
    "bmm": _bmm,
    "baddbmm": _baddbmm,
    "relu": _relu,
    "clamp": _clamp,
    "native_layer_norm": _layer_norm,
    "native_layer_norm_backward": _layer_norm_backward,
    "threshold_backward": _threshold_backward,
    "addcmul": _addcmul,
    "index": _index,
    "clone": _clone,
    "sum": _sum,
    "mean": _mean,
    "argmax": _argmax,
    "cat": _cat,
    "stack": _stack,
    "add": _elementwise(np.add),
    "sub": _elementwise(np.subtract),
    "mul": _elementwise(np.multiply),
    "div": _elementwise(np.divide),
    "neg": _elementwise(np.negative),
    "abs": _elementwise(np.abs),
    "sigmoid": _sigmoid,
    "tanh": _elementwise(np.tanh),
    "sinh": _elementwise(np.sinh),
    "asinh": _elementwise(np.arcsinh),
}


def kernels_for(op: Operation) -> list[Kernel]:
    if op.mutates:
        return [partial(getattr(Tensor, op.name, op.func), *op.args, **op.kwargs)]
    if isfunction(op.func):
        return op.func(*tree_map_only(Tensor, Tensor.numpy, (*op.result, *op.args)))
    if op.name == "_to_copy" and op.result.dtype == th.float32:
        return [partial(np.copyto, op.result.numpy(), op.args[0].numpy())]
    inputs = [leaf for leaf in tree_leaves(op.args[:1] if op.name == "index" else op.args) if isinstance(leaf, Tensor)]
    if _has_twin(op) and all(x.dtype == th.float32 for x in inputs):
        return _TWINS[op.name](*tree_map_only(Tensor, Tensor.numpy, (op.result, *op.args)))
    return [_through_torch(op)]


def _has_twin(op: Operation) -> bool:
    """The twins know only the forms that our own layers use. A user's code may use any."""
    if op.name.startswith("native_layer_norm"):
        x, weight = (op.args[1], op.args[5]) if op.name.endswith("backward") else (op.args[0], op.args[2])
        shape = op.args[2 if op.name.endswith("backward") else 1]
        return x.ndim == 3 and len(shape) == 1 and weight is None
    if op.name == "clamp":
        return len(op.args) == 3 and all(isinstance(bound, int | float) for bound in op.args[1:])
    if op.name == "argmax":
        return len(op.args) > 1 and op.args[1] is not None
    return op.name in _TWINS and op.kwargs.keys() <= {"memory_format"}


def _through_torch(op: Operation) -> Kernel:
    if isinstance(op.result, Tensor):
        # Writing in place saves an allocation, where torch has such a form that keeps the memory.
        trial = th.empty_like(op.result)
        for function in filter(None, (getattr(th, op.name, None), getattr(op.func.overloadpacket, "out", None))):
            with contextlib.suppress(TypeError, RuntimeError):
                if function(*op.args, **op.kwargs, out=trial).stride() == op.result.stride():
                    return partial(function, *op.args, **op.kwargs, out=op.result)
    results = tree_leaves(op.result)

    def compute_and_copy() -> None:
        fresh = op.func(*op.args, **op.kwargs)
        for fixed, value in zip(results, (fresh,) if isinstance(fresh, Tensor) else fresh, strict=True):
            if fixed is not None:
                fixed.copy_(value)

    return compute_and_copy
