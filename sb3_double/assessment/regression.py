"""Small networks that predict what follows a step, from tables of numbers."""

import itertools
import math
from collections.abc import Callable

import numpy as np
import torch as th
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs
from torch import Tensor

_MOST_LEVELS = 12
_WIDTH, _BATCH_SIZE, _RATE = 64, 128, 1e-2


def as_table(observations: VecEnvObs) -> np.ndarray:
    """`[rows, numbers]`"""
    parts = observations.values() if isinstance(observations, dict) else [observations]
    return np.hstack([np.reshape(part, (len(part), -1)) for part in parts])


class Encoding:
    """Sorts a table's columns. One with few values holds *classes*, and any other a *quantity*."""

    def __init__(self, table: np.ndarray, is_class: np.ndarray | bool = False) -> None:
        levels = [np.unique(column) for column in table.T]
        self.is_class = is_class | np.array([len(each) <= _MOST_LEVELS for each in levels])
        pairs = [(at, level) for at in np.flatnonzero(self.is_class) for level in levels[at] if len(levels[at]) > 1]
        self._columns, self._levels = [column for column, _ in pairs], np.array([level for _, level in pairs])
        self._mean, self._spread = table[:, ~self.is_class].mean(0), table[:, ~self.is_class].std(0)

    def quantities(self, table: np.ndarray) -> np.ndarray:
        """Standardised."""
        return (table[..., ~self.is_class] - self._mean) / self._spread

    def __call__(self, table: np.ndarray) -> np.ndarray:
        """The quantities, and a flag for each class."""
        return np.concatenate([self.quantities(table), table[..., self._columns] == self._levels], -1, dtype=np.float32)


class Ensemble:
    """Several networks side by side. They leave torch's own generator alone."""

    def __init__(self, n_members: int, n_inputs: int, n_outputs: int) -> None:
        self.rng = np.random.default_rng(0)

        def drawn(n_in: int, *shape: int) -> Tensor:
            return th.tensor(self.rng.uniform(-1, 1, (n_members, *shape)) / math.sqrt(n_in), dtype=th.float32)

        sizes = itertools.pairwise([n_inputs, _WIDTH, _WIDTH, n_outputs])
        self.layers = [(drawn(n_in, n_in, n_out), drawn(n_in, 1, n_out)) for n_in, n_out in sizes]

    def __call__(self, inputs: np.ndarray) -> Tensor:
        """From `[members, rows, inputs]` to `[members, rows, outputs]`."""
        values = th.as_tensor(inputs, dtype=th.float32)
        for depth, (weight, bias) in enumerate(self.layers):
            values = th.baddbmm(bias, th.nn.functional.silu(values) if depth else values, weight)
        return values

    @th.enable_grad()
    def fit(self, rows: list[np.ndarray], loss: Callable[[np.ndarray], Tensor], n_updates: int) -> None:
        """:param rows: those that each member learns from. `loss` gets a batch of them, `[members, rows]`."""
        weights = [weight.requires_grad_() for layer in self.layers for weight in layer]
        optimizer = th.optim.Adam(weights, fused=True)
        batches = np.stack([self.rng.choice(own, (n_updates, _BATCH_SIZE)) for own in rows], 1)
        for update, batch in enumerate(batches):
            optimizer.param_groups[0]["lr"] = _RATE * (1 - update / n_updates)
            optimizer.zero_grad()
            loss(batch).backward()
            optimizer.step()
        for weight in weights:
            weight.requires_grad_(False)
