"""Estimates with 95% intervals over seeds. The aggregates are those of Agarwal et al. 2021.

A stratum holds one task's scores, with the seeds on its last axis. Any axes before that are carried along.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

MIN_SEEDS = 3
_N_DRAWS = 4_000
_Z = stats.norm.ppf(0.975)

Strata = Sequence[np.ndarray]


class Estimate(NamedTuple):
    """The ends are NaN where there are too few seeds."""

    value: Any
    low: Any
    high: Any


Line = tuple[np.ndarray, Estimate]


def with_interval(estimate: Estimate) -> str:
    """To three figures of the largest number, or as many more as it takes to tell close scores apart."""
    size, width = np.nanmax(np.abs(estimate)), estimate.high - estimate.low
    exponent = _exponent(size) if size else 2
    if width > 1e-12 * size:
        decimals = max(2 - exponent, 1 - _exponent(width))
    else:  # no interval says which figures count, so it keeps up to six
        figures = len(f"{size:.5e}".partition("e")[0].rstrip("0")) - 1
        decimals = max(figures, 3) - 1 - exponent
    form = f"z.{max(decimals, 0)}f" if exponent >= -4 else f"z.{decimals + exponent}e"
    value, low, high = (format(number, form) for number in estimate)
    return f"{value} (too few seeds)" if math.isnan(estimate.low) else f"{value} [{low}, {high}]"


def _exponent(number: float) -> int:
    return math.floor(math.log10(number))


def _error(strata: Strata) -> tuple[np.ndarray, np.ndarray]:
    """The standard error of the sum of the strata's means, and its degrees of freedom by Welch and Satterthwaite."""
    if min(scores.shape[-1] for scores in strata) < MIN_SEEDS:
        return np.array(np.nan), np.array(np.nan)
    variances = [scores.var(axis=-1, ddof=1) / scores.shape[-1] for scores in strata]
    total = np.sum(variances, axis=0)
    with np.errstate(invalid="ignore"):  # all scores may be the same, as a solved task's are
        inverse = sum((part / total) ** 2 / (each.shape[-1] - 1) for part, each in zip(variances, strata, strict=True))
    return np.sqrt(total), 1 / np.nan_to_num(inverse, nan=1)


def _t_interval(value: np.ndarray, error: np.ndarray, freedom: np.ndarray) -> Estimate:
    margin = stats.t.ppf(0.975, freedom) * error
    return Estimate(value, value - margin, value + margin)


def mean(strata: Strata) -> Estimate:
    """Of the tasks' means. On one task, the interval is Student's."""
    error, freedom = _error(strata)
    return _t_interval(np.mean([scores.mean(axis=-1) for scores in strata], axis=0), error / len(strata), freedom)


def mean_interval(scores: np.ndarray) -> Estimate:
    return mean([scores])


def difference_interval(first: np.ndarray, second: np.ndarray) -> Estimate:
    return _t_interval(first.mean() - second.mean(), *_error([first, second]))


def median(strata: Strata) -> Estimate:
    """Of the tasks' means. The margin is how far it moves when each mean is drawn from its own t distribution."""
    means, rng = np.array([scores.mean() for scores in strata]), np.random.default_rng(0)
    errors, freedoms = np.array([_error([scores]) for scores in strata]).T
    draws = np.median(means + errors * rng.standard_t(freedoms, (_N_DRAWS, len(strata))), axis=1)
    value = np.median(means)
    margin = np.quantile(abs(draws - value), 0.95)
    return Estimate(value, value - margin, value + margin)


def interquartile_mean(strata: Strata) -> Estimate:
    """The standard error comes from resampling each task's seeds. The resamples' percentiles would be too narrow."""
    everything, rng = np.concatenate(strata), np.random.default_rng(0)
    # With one seed fewer, a resample varies as much as a new sample would.
    resamples = np.hstack([rng.choice(scores, (_N_DRAWS, max(len(scores) - 1, 1))) for scores in strata])
    value, draws = stats.trim_mean(everything, 0.25), stats.trim_mean(resamples, 0.25, axis=1)
    # The extremes do not count, so they must not set the degrees of freedom either.
    quartiles = np.quantile(everything, [0.25, 0.75])
    _, freedom = _error([scores.clip(*quartiles) for scores in strata])
    return _t_interval(value, np.sqrt(np.mean((draws - value) ** 2)), freedom)


AGGREGATES = {"Interquartile mean": interquartile_mean, "Median": median, "Mean": mean}


def performance_profile(strata: Strata, thresholds: np.ndarray) -> Estimate:
    """The share of runs above each threshold, with every task weighing the same."""
    above = [scores > thresholds[:, None] for scores in strata]
    return _wilson(mean(above).value, _error(above)[0] / len(strata), sum(map(len, strata)))


def probability_of_improvement(first: Strata, second: Strata) -> Estimate:
    """That a run of the first agent beats one of the second on a random task. A tie counts half."""
    wins = [(np.sign(x[:, None] - y) + 1) / 2 for x, y in zip(first, second, strict=True)]
    error, _ = _error([table.mean(axis) for table in wins for axis in (0, 1)])  # DeLong's: each run's share of wins
    n_runs = sum(min(table.shape) for table in wins)
    return _wilson(np.mean([table.mean() for table in wins]), error / len(wins), n_runs)


def _wilson(share: np.ndarray, error: np.ndarray, n_runs: int) -> Estimate:
    """Wilson's interval for a share, which stays wide even where all runs agree."""
    pull = _Z**2 / (2 * n_runs)
    centre, margin = share + pull, np.hypot(_Z * error, pull)
    low, high = (np.clip(end / (1 + 2 * pull), 0, 1) for end in (centre - margin, centre + margin))
    return Estimate(share, low, high)


def percentile_interval(scores: np.ndarray) -> Estimate:
    n_seeds = scores.shape[-1]
    weights = np.random.default_rng(0).multinomial(n_seeds, [1 / n_seeds] * n_seeds, _N_DRAWS).T / n_seeds
    ends = np.quantile(scores @ weights, [0.025, 0.975], axis=-1)
    return Estimate(scores.mean(axis=-1), *(ends if n_seeds >= MIN_SEEDS else ends * np.nan))


def _around_the_mean(margin: Callable[[np.ndarray], np.ndarray | float]) -> Callable[[np.ndarray], Estimate]:
    def band(scores: np.ndarray) -> Estimate:
        value, half = scores.mean(axis=-1), margin(scores) if scores.shape[-1] > 1 else np.nan
        return Estimate(value, value - half, value + half)

    return band


BANDS: dict[str, tuple[Callable[[np.ndarray], Estimate], str]] = {
    "t": (mean_interval, ", with its 95% t interval"),
    "bootstrap": (percentile_interval, ", with the middle 95% of its resamples"),
    "sem": (_around_the_mean(lambda scores: stats.sem(scores, axis=-1)), ", ± one standard error"),
    "std": (_around_the_mean(lambda scores: scores.std(axis=-1, ddof=1)), ", ± one standard deviation"),
    "range": (lambda s: Estimate(s.mean(axis=-1), s.min(axis=-1), s.max(axis=-1)), ", from the lowest to the highest"),
    "none": (_around_the_mean(lambda scores: np.nan), ""),
}
"""What a figure may draw around a mean over seeds, and the words for its caption."""
