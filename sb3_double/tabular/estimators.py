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
    return ensemble_estimator(samples, 2)


def ensemble_estimator(samples: ArrayLike, n_parts: int) -> np.ndarray:
    """EBQL's: as the double estimator, but one of several parts chooses, and the mean of the others values."""
    parts = _means_of_parts(samples, n_parts)
    others = (parts.sum(axis=0) - parts) / (n_parts - 1)
    return others.mean(axis=-1, where=parts == parts.max(axis=-1, keepdims=True)).mean(axis=0)


def maxmin_estimator(samples: ArrayLike, n_parts: int) -> np.ndarray:
    """The largest of each action's lowest mean over several parts. More parts lower it, also below the truth."""
    return _means_of_parts(samples, n_parts).min(axis=0).max(axis=-1)


def _means_of_parts(samples: ArrayLike, n_parts: int) -> np.ndarray:
    if n_parts < 2:
        raise ValueError(f"n_parts must be at least 2, got {n_parts}")
    return np.stack([part.mean(axis=-1) for part in np.array_split(_checked(samples, n_parts), n_parts, axis=-1)])


def thrun_schwartz_bias(n_actions: ArrayLike, noise: float, gamma: float = 1.0) -> np.ndarray:
    """How much a target overestimates when equally good actions have independent errors, uniform on ±``noise``."""
    n = np.asarray(n_actions)
    return gamma * noise * (n - 1) / (n + 1)


def _checked(samples: ArrayLike, at_least: int) -> np.ndarray:
    samples = np.asarray(samples, dtype=float)
    if samples.ndim < 2 or samples.shape[-1] < at_least:
        raise ValueError(f"samples must be [..., actions, samples] with {at_least} or more each, got {samples.shape}")
    return samples
