"""From recorded episodes to a bias and its interval."""

import warnings
from dataclasses import dataclass, field

import numpy as np


@dataclass
class Episode:
    """
    :param values: For each step, every estimator's value of the action taken.
    :param cut_value: The agent's value of the state where the episode was cut short; None if it terminated.
    """

    values: list[np.ndarray] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    cut_value: float | None = None


@dataclass(frozen=True)
class Overestimation:
    """
    Means over the steps of greedy play, in the units of the rewards that the agent learns from.

    :param bias: ``predicted - actual``: positive for overestimation.
    :param predicted: The value of the action taken, averaged over estimators.
    :param actual: The discounted return that followed, extended beyond any time limit.
    :param interval: A 95% confidence interval for ``bias`` over episodes; NaN with one episode.
    :param estimator_biases: The bias of each estimator alone.
    :param unobserved: The share of the discounted future that lay beyond a time limit.
    """

    bias: float
    predicted: float
    actual: float
    interval: tuple[float, float]
    estimator_biases: tuple[float, ...]
    unobserved: float
    n_episodes: int
    n_steps: int


def summarize(episodes: list[Episode], gamma: float) -> Overestimation:
    """
    A cut return is completed with the agent's own value, so that exact values show no bias. That also hides
    the share γ^k of a real bias k steps before the cut, so such a step counts as only 1 - γ^k of a step.
    """
    values = np.array([step for episode in episodes for step in episode.values], dtype=float)
    errors, observed = np.array([_error_and_observed_steps(episode, gamma) for episode in episodes]).T
    if not observed.any():
        warnings.warn("The bias is undefined, because gamma is 1 and no episode terminated", stacklevel=3)
    bias = float(errors.sum() / observed.sum()) if observed.any() else np.nan
    predicted = float(values.mean())
    margin = np.nan
    if len(episodes) > 1:
        from scipy.special import stdtrit  # at the top, it would slow every `import sb3_double`

        # The bias is a ratio of two sums over episodes: this is the delta method's standard error.
        standard_error = np.std(errors - bias * observed, ddof=1) / np.sqrt(len(episodes)) / observed.mean()
        margin = float(stdtrit(len(episodes) - 1, 0.975) * standard_error)
    return Overestimation(
        bias=bias,
        predicted=predicted,
        actual=predicted - bias,
        interval=(bias - margin, bias + margin),
        estimator_biases=tuple((values.mean(axis=0) - predicted + bias).tolist()),
        unobserved=float(1 - observed.sum() / len(values)),
        n_episodes=len(episodes),
        n_steps=len(values),
    )


def _error_and_observed_steps(episode: Episode, gamma: float) -> tuple[float, float]:
    following_return, unobserved = (0.0, 0.0) if episode.cut_value is None else (episode.cut_value, 1.0)
    error = observed = 0.0
    for values, reward in zip(reversed(episode.values), reversed(episode.rewards), strict=True):
        following_return = reward + gamma * following_return
        unobserved *= gamma
        error += float(values.mean()) - following_return
        observed += 1 - unobserved
    return error, observed
