"""A small convolution as a product with its input's patches. On a grid, torch's call costs more than its arithmetic."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

Kernel = Callable[[], object]
Array = np.ndarray


def convolution(out: Array, x: Array, weight: Array, bias: Array) -> list[Kernel]:
    patches, fill = _patches(x, weight)
    filters = np.empty((patches.shape[2], len(weight)), weight.dtype)
    return [
        fill,
        partial(np.copyto, _as_weight(filters, weight), weight),
        partial(np.copyto, filters[-1], bias),
        partial(np.matmul, patches, filters, _by_position(out).swapaxes(1, 2)),
    ]


def convolution_gradients(to_weight: Array, to_bias: Array, slope: Array, x: Array) -> list[Kernel]:
    patches, fill = _patches(x, to_weight)
    of_rows = np.empty((len(x), patches.shape[2], len(to_weight)), x.dtype)
    total = np.empty_like(of_rows[0])
    return [
        fill,
        partial(np.matmul, patches.swapaxes(1, 2), _by_position(slope).swapaxes(1, 2), of_rows),
        partial(np.add.reduce, of_rows, 0, None, total),
        partial(np.copyto, to_weight, _as_weight(total, to_weight)),
        partial(np.copyto, to_bias, total[-1]),
    ]


def _patches(x: Array, weight: Array) -> tuple[Array, Kernel]:
    """`[rows, positions, a patch and then a 1 for the bias]`, and the kernel that fills it."""
    windows = sliding_window_view(x, weight.shape[2:], (2, 3)).transpose(0, 2, 3, 4, 5, 1)
    patches = np.ones((len(x), windows.shape[1] * windows.shape[2], weight[0].size + 1), x.dtype)
    return patches, partial(np.copyto, _view(patches[..., :-1], *windows.shape), windows)


def _as_weight(filters: Array, weight: Array) -> Array:
    """Channels are last in a patch, as in the grids, so that a patch is copied in long runs."""
    n_filters, channels, height, width = weight.shape
    return _view(filters[:-1], height, width, channels, n_filters).transpose(3, 2, 0, 1)


def _by_position(maps: Array) -> Array:
    return _view(maps, *maps.shape[:2], -1)


def _view(array: Array, *shape: int) -> Array:
    view = array.reshape(shape)
    assert np.may_share_memory(view, array), "a copy would never see the next call's values"
    return view
