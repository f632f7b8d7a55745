"""A small convolution as a product with its input's patches. On a grid, torch's call costs more than its arithmetic."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch as th
from numpy.lib.stride_tricks import sliding_window_view

from sb3_double.fast.blocks import LARGEST_BLOCK
from sb3_double.fast.operations import Array, Kernel, Operation, memory

_DEFAULT_GEOMETRY = [[1, 1], [0, 0], [1, 1], False, [0, 0], 1]  # from the stride to the groups
_FIRST_LAYER = [False, True, True]  # no gradient for the input, but for the weight and the bias


class _SmallConvolution(NamedTuple):
    x: th.Tensor
    filter_shape: th.Size
    patches_shape: tuple[int, ...]
    twin: Operation
    """Does the same work, once the patches are put before its arguments"""


def by_patches(operations: list[Operation]) -> Iterator[Operation]:
    """An input's patches are cut once, for every network that sees it and for the gradient."""
    already_cut: dict[tuple[object, ...], th.Tensor] = {}
    for op in operations:
        if op.mutates:
            already_cut = {key: patches for key, patches in already_cut.items() if key[0] not in memory(op.result)}
        if (found := _small_convolution(op)) is None:
            yield op
            continue
        x, filter_shape, patches_shape, twin = found
        key = *memory(x), x.storage_offset(), x.shape, x.stride(), filter_shape
        if key not in already_cut:
            already_cut[key] = x.new_empty(patches_shape)
            yield Operation(_cut, (x, *filter_shape), {}, (already_cut[key],))
        yield twin._replace(args=(already_cut[key], *twin.args))


def _small_convolution(op: Operation) -> _SmallConvolution | None:
    """Only a first layer with a bias and torch's default geometry, as `GridExtractor` builds it."""
    if op.name == "convolution":
        maps, (x, weight, bias, *geometry) = op.result, op.args
        twin, is_usual = Operation(_convolution, (weight, bias), {}, (maps,)), bias is not None
    elif op.name == "convolution_backward":
        maps, x, weight, _, *geometry, wanted = op.args
        twin, is_usual = Operation(_gradients, (maps,), {}, op.result[1:]), wanted == _FIRST_LAYER
    else:
        return None
    if not is_usual or geometry != _DEFAULT_GEOMETRY or maps[0].numel() * weight[0].numel() > LARGEST_BLOCK:
        return None
    return _SmallConvolution(x, weight.shape[2:], (len(x), weight[0].numel() + 1, maps[0, 0].numel()), twin)


def _cut(patches: Array, x: Array, height: int, width: int) -> list[Kernel]:
    """`patches` is `[rows, a patch and then a 1 for the bias, positions]`."""
    planes = np.empty(x.shape, x.dtype)
    windows = sliding_window_view(planes, (x.shape[2] - height + 1, x.shape[3] - width + 1), (2, 3))
    line = np.dtype((np.void, windows.shape[-1] * x.itemsize))  # NumPy copies one item faster than a few numbers
    return [
        partial(np.copyto, planes, x),
        partial(np.copyto, _view(patches[:, :-1], *windows.shape).view(line), windows.view(line)),
        partial(patches[:, -1].fill, 1),
    ]


def _convolution(maps: Array, patches: Array, weight: Array, bias: Array) -> list[Kernel]:
    filters = np.empty((len(weight), patches.shape[1]), weight.dtype)
    return [
        partial(np.copyto, _view(filters[:, :-1], *weight.shape), weight),
        partial(np.copyto, filters[:, -1], bias),
        partial(np.matmul, filters, patches, _view(maps, *maps.shape[:2], -1)),
    ]


def _gradients(to_weight: Array, to_bias: Array, patches: Array, slope: Array) -> list[Kernel]:
    of_rows = np.empty((len(patches), len(to_weight), patches.shape[1]), patches.dtype)
    total = np.empty_like(of_rows[0])
    return [
        partial(np.matmul, _view(slope, *slope.shape[:2], -1), patches.mT, of_rows),
        partial(np.add.reduce, of_rows, 0, None, total),
        partial(np.copyto, to_weight, _view(total[:, :-1], *to_weight.shape)),
        partial(np.copyto, to_bias, total[:, -1]),
    ]


def _view(array: Array, *shape: int) -> Array:
    view = array.reshape(shape)
    assert np.may_share_memory(view, array), "a copy would never see the next call's values"
    return view
