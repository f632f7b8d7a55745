"""Which members of an ensemble learn from which rows."""

import contextlib
import functools
from collections.abc import Iterator

import numpy as np
import torch as th
from torch import Tensor

from sb3_double.learning.batch import Batch
from sb3_double.networks.layers import PerSlice
from sb3_double.networks.q_network import QNetwork

_N_MASKS = 8_191


@functools.lru_cache(maxsize=4)
def _masks(n_estimators: int, probability: float) -> np.ndarray:
    return (np.random.default_rng(0).random((n_estimators, _N_MASKS)) < probability).astype(np.float32)


def bootstrap_masks(slots: np.ndarray, n_estimators: int, probability: float) -> np.ndarray:
    """`[estimators, batch]`. A mask belongs to a place in the buffer, so it needs no storing."""
    return _masks(n_estimators, probability)[np.arange(n_estimators)[:, None], slots % _N_MASKS]


def weighted(batch: Batch, weights: np.ndarray) -> Batch:
    """:param weights: `[estimators, 1 or batch]`"""
    present = th.ones_like(batch.rewards) if batch.weights is None else batch.weights
    return batch._replace(weights=present * th.from_numpy(weights).to(present.device))


@contextlib.contextmanager
def others_resting(network: QNetwork, optimizer: th.optim.Optimizer, member: int) -> Iterator[None]:
    """The estimators' weights are stacked, so momentum and decay would move those without a gradient too."""
    others = [index for index in range(network.n_estimators) if index != member]
    stacked = [weight for layers in network.stacked_layers for weight in layers.parameters()]
    sides = slice(member), slice(member + 1, None)
    resting = [(weight, side) for weight in stacked if weight.dim() >= 3 and len(weight) > 1 for side in sides]
    activations = [[*each] for each in network.head.activations if isinstance(each, PerSlice)]
    for modules in (network.extractors, *activations):
        if len(modules) > 1:
            resting += [(weight, slice(None)) for index in others for weight in modules[index].parameters()]
    saved = [
        (tensor.detach(), where, tensor.detach()[where].clone())
        for weight, where in resting
        for tensor in (weight, *optimizer.state.get(weight, {}).values())
        if isinstance(tensor, Tensor) and tensor.shape == weight.shape
    ]
    yield
    for tensor, where, before in saved:
        tensor[where] = before
