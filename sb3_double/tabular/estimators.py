"""Estimates of the largest expected value among several actions, from samples ``[..., actions, samples]``."""

import numpy as np
from numpy.typing import ArrayLike


def single_estimator(samples: ArrayLike) -> np.ndarray:
    """The largest sample mean. Its expectation is never below the largest true mean."""
    return _checked(samples, at_least=1).mean(axis=-1).max(axis=-1)


def double_estimator(samples: ArrayLike) -> np.ndarray:
    """
    Choose the best action on one half of the samples and value it on the other, averaged over both
    orders and over ties. Its expectation is never above the largest true mean.
    """
    halves = np.stack([half.mean(axis=-1) for half in np.array_split(_checked(samples, at_least=2), 2, axis=-1)])
    chosen = halves == halves.max(axis=-1, keepdims=True)
    return halves[::-1].mean(axis=-1, where=chosen).mean(axis=0)


def thrun_schwartz_bias(n_actions: ArrayLike, noise: float, gamma: float = 1.0) -> np.ndarray:
    """How much a target overestimates when equally good actions have independent errors, uniform on ±``noise``."""
    n = np.asarray(n_actions)
    return gamma * noise * (n - 1) / (n + 1)


def _checked(samples: ArrayLike, at_least: int) -> np.ndarray:
    samples = np.asarray(samples, dtype=float)
    if samples.ndim < 2 or samples.shape[-1] < at_least:
        raise ValueError(f"samples must be [..., actions, samples] with {at_least} or more each, got {samples.shape}")
    return samples
