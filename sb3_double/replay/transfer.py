"""Moves a batch from NumPy to the device."""

from typing import Any

import numpy as np
import torch as th

from sb3_double.learning.batch import DEVICES_WITH_FLOAT64, Batch
from sb3_double.learning.trees import Rows

_ALIGNMENT = 16
_CPU = th.device("cpu")


def to_device(arrays: list[np.ndarray], device: th.device | str) -> list[th.Tensor]:
    """Images stay bytes on the way. The CPU needs no copy, and any other device gets one transfer."""
    tensors = list(map(th.from_numpy, arrays))
    if device == _CPU or th.device(device).type == "cpu":  # asking for the type is slower
        return tensors
    if th.device(device).type not in DEVICES_WITH_FLOAT64:
        tensors = [tensor.float() if tensor.dtype == th.float64 else tensor for tensor in tensors]
    return in_one_transfer(tensors, th.device(device))


def as_batches(fields: dict[str, Rows], device: th.device | str, count: int) -> list[Batch]:
    """:param fields: arrays or dicts of arrays, each with the rows of so many batches"""
    arrays = [part for field in fields.values() for part in (field.values() if type(field) is dict else (field,))]

    def as_batch(tensors: Any) -> Batch:
        take = iter(tensors).__next__
        named: Any = {name: {key: take() for key in x} if type(x) is dict else take() for name, x in fields.items()}
        return Batch(**named)

    tensors = to_device(arrays, device)
    if count == 1:
        return [as_batch(tensors)]
    return list(map(as_batch, zip(*(tensor.chunk(count) for tensor in tensors), strict=True)))


def in_one_transfer(tensors: list[th.Tensor], device: th.device) -> list[th.Tensor]:
    sizes = [-(-tensor.nbytes // _ALIGNMENT) * _ALIGNMENT for tensor in tensors]

    def views(packed: th.Tensor) -> list[th.Tensor]:
        parts = zip(packed.split(sizes), tensors, strict=True)
        return [part[: like.nbytes].view(like.dtype).view(like.shape) for part, like in parts]

    is_cuda = device.type == "cuda"
    staging = th.empty(sum(sizes), dtype=th.uint8, pin_memory=is_cuda)
    for view, tensor in zip(views(staging), tensors, strict=True):
        view.copy_(tensor)
    return views(staging.to(device, non_blocking=is_cuda))
