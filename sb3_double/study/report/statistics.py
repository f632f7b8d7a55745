"""Estimates with 95% intervals over seeds. The aggregates are those of Agarwal et al. 2021.

A stratum holds one task's scores, with the seeds on its last axis. Any axes before that are carried along.
"""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

MIN_SEEDS = 3
N_RESAMPLES = 2_000
_VALUES_PER_BATCH = 2_000_000

Strata = Sequence[np.ndarray]


class Estimate(NamedTuple):
    """The ends are NaN where there are too few seeds."""

    value: Any
    low: Any
    high: Any


Line = tuple[np.ndarray, Estimate]


def interquartile_mean(strata: Strata) -> np.ndarray:
    return stats.trim_mean(np.concatenate(strata, axis=-1), 0.25, axis=-1)


def median(strata: Strata) -> np.ndarray:
    return np.median([scores.mean(axis=-1) for scores in strata], axis=0)


def mean(strata: Strata) -> np.ndarray:
    return np.mean([scores.mean(axis=-1) for scores in strata], axis=0)


AGGREGATES = {"Interquartile mean": interquartile_mean, "Median": median, "Mean": mean}


def bootstrap(statistic: Callable[[Strata], np.ndarray], strata: Strata) -> Estimate:
    """Resample the seeds within each task, and take the percentiles."""
    value = statistic(strata)
    if min(scores.shape[-1] for scores in strata) < MIN_SEEDS:
        return Estimate(value, value * np.nan, value * np.nan)
    result = stats.bootstrap(
        strata,
        lambda *resampled, axis: statistic(resampled),
        n_resamples=N_RESAMPLES,
        batch=max(1, _VALUES_PER_BATCH // sum(scores.size for scores in strata)),
        vectorized=True,
        axis=-1,
        method="percentile",
        rng=0,
    )
    return Estimate(value, *result.confidence_interval)


def performance_profile(strata: Strata, thresholds: np.ndarray) -> Estimate:
    """The share of runs above each threshold, with every task weighing the same."""
    return bootstrap_mean([(scores > thresholds[:, None]).astype(float) for scores in strata])


def bootstrap_mean(strata: Strata) -> Estimate:
    """The same as `bootstrap(mean, strata)` but for chance, and much quicker: a resample only weighs the seeds anew."""
    value = mean(strata)
    if min(scores.shape[-1] for scores in strata) < MIN_SEEDS:
        return Estimate(value, value * np.nan, value * np.nan)
    draws = sum(scores @ _seed_weights(scores.shape[-1], task) for task, scores in enumerate(strata))
    return Estimate(value, *np.quantile(draws / len(strata), [0.025, 0.975], axis=-1))


@functools.lru_cache(maxsize=8)
def _seed_weights(n_seeds: int, task: int) -> np.ndarray:
    return np.random.default_rng(task).multinomial(n_seeds, [1 / n_seeds] * n_seeds, N_RESAMPLES).T / n_seeds


def probability_of_improvement(first: Strata, second: Strata) -> Estimate:
    """That a run of the first agent beats one of the second on a random task. A tie counts half."""

    def statistic(both: Strata) -> np.ndarray:
        pairs = zip(both[: len(first)], both[len(first) :], strict=True)
        signs = [np.sign(x[..., :, None] - y[..., None, :]).mean(axis=(-2, -1)) for x, y in pairs]
        return (np.mean(signs, axis=0) + 1) / 2

    return bootstrap(statistic, [*first, *second])


def mean_interval(scores: np.ndarray) -> Estimate:
    """Student's t: on one task's few seeds, a bootstrap interval is too narrow."""
    value, n = scores.mean(axis=-1), scores.shape[-1]
    margin = stats.t.ppf(0.975, n - 1) * scores.std(axis=-1, ddof=1) / np.sqrt(n) if n >= MIN_SEEDS else np.nan
    return Estimate(value, value - margin, value + margin)


def _around_the_mean(margin: Callable[[np.ndarray], Any]) -> Callable[[np.ndarray], Estimate]:
    def band(scores: np.ndarray) -> Estimate:
        value, half = scores.mean(axis=-1), margin(scores) if scores.shape[-1] > 1 else np.nan
        return Estimate(value, value - half, value + half)

    return band


BANDS: dict[str, tuple[Callable[[np.ndarray], Estimate], str]] = {
    "bootstrap": (lambda scores: bootstrap_mean([scores]), ", with its 95% bootstrap interval"),
    "t": (mean_interval, ", with its 95% t interval"),
    "sem": (_around_the_mean(lambda scores: stats.sem(scores, axis=-1)), ", ± one standard error"),
    "std": (_around_the_mean(lambda scores: scores.std(axis=-1, ddof=1)), ", ± one standard deviation"),
    "range": (lambda s: Estimate(s.mean(axis=-1), s.min(axis=-1), s.max(axis=-1)), ", from the lowest to the highest"),
    "none": (_around_the_mean(lambda scores: np.nan), ""),
}
"""What a figure may draw around a mean over seeds, and the words for its caption."""


def difference_interval(first: np.ndarray, second: np.ndarray) -> Estimate:
    """Welch's interval for the difference of two means."""
    value = first.mean() - second.mean()
    if min(len(first), len(second)) < MIN_SEEDS:
        return Estimate(value, np.nan, np.nan)
    if not (np.ptp(first) or np.ptp(second)):
        return Estimate(value, value, value)
    # SciPy warns about a sample whose scores are all the same, as a solved task's are.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return Estimate(value, *stats.ttest_ind(first, second, equal_var=False).confidence_interval())
