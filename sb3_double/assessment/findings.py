"""The likely causes of a poor result. Each test says what it saw, or gives None."""

from typing import NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_double.assessment.episodes import Episode
from sb3_double.assessment.regression import Encoding, Ensemble
from sb3_double.overestimation import Overestimation
from sb3_double.parts.curve import Curve
from sb3_double.statistics import difference_interval, mean_interval

_SHARE_OF_GAIN = 0.15
_SHARE_OF_VALUE = 2 / 3
_FEWEST_STEPS, _MOST_STEPS, _MOST_INPUTS = 200, 20_000, 200
_SHARE_OF_ERROR, _SHARE_OF_VARIANCE, _STANDARD_ERRORS = 0.3, 0.1, 4


class Finding(NamedTuple):
    cause: str
    evidence: str

    def __str__(self) -> str:
        link = f"docs/not_learning.md#{self.cause.replace(' ', '-')}"
        return f'{self.cause.capitalize()}: {self.evidence} See "When it does not learn" in the manual, {link}'


def no_better_than_constant(scores: np.ndarray, constant: np.ndarray) -> str | None:
    gain = mean_interval(scores - constant)
    if gain.value > 0 and not gain.low <= 0:
        return None
    return f"on the same seeds, the agent {'earns no more' if gain.value <= 0 else 'may be ahead only by chance'}."


def no_reward(curve: Curve, buffer: ReplayBuffer, scores: np.ndarray) -> str | None:
    """A reward at each step says something too, if it makes the returns differ."""
    rewards = np.unique(buffer.rewards[: buffer.size()])
    if len(rewards) > 1 or not (len(rewards) or curve.returns) or len({*curve.returns}) > 1 or np.ptp(scores):
        return None
    return "every episode in training paid the same, so there was nothing to learn from."


def still_improving(curve: Curve, scores: np.ndarray) -> str | None:
    """Training returns lag behind the greedy policy, which may already be at the task's highest score."""
    steps, returns = np.array(curve.steps), np.array(curve.returns)
    if not len(steps) or (np.median(scores) == scores.max() >= returns.max()):
        return None
    fifths = np.ceil(5 * steps / steps[-1])
    *earlier, last = (returns[fifths == fifth] for fifth in np.unique(fifths))
    if not earlier:
        return None
    first, before = earlier[0], max(earlier, key=np.mean)  # a recovery from a dip is no gain
    rise = difference_interval(last, before)
    if not (rise.low > 0 and rise.value > _SHARE_OF_GAIN * (last.mean() - first.mean()) > 0):
        return None
    return f"the training return rose from {before.mean():.4g} to {last.mean():.4g} in the last fifth of the run."


def values_far_off(values: Overestimation | None, at_stake: float) -> str | None:
    """:param at_stake: the size of a value, for tasks where the real ones cancel out"""
    if values is None:
        return None
    if np.isnan(values.bias):
        return "gamma is 1 and no episode terminated, so they have no bound."
    low, high = values.interval
    far = _SHARE_OF_VALUE * max(abs(values.actual), at_stake)
    if not (abs(values.bias) > far > 0 and max(low, -high) > far / 2):
        return None
    return f"they are too {'high' if low > 0 else 'low'} by {abs(values.bias):.3g}."


def hidden_state(episodes: list[Episode]) -> str | None:
    """Two networks predict each step's outcome, and only one sees the step before.

    That step may also be a mere shortcut to what the present one holds. So the network that sees it must do far better
    on new steps than the other does even on those that it has learned from.
    """
    tables = [np.array([np.hstack(step) for step in each.steps]) for each in episodes if len(each.steps) > 2]
    if sum(len(table) - 2 for table in tables) < _FEWEST_STEPS:
        return None
    n_seen = next(len(each.steps[0][0]) for each in episodes if each.steps)
    triples = np.vstack([np.stack([table[:-2], table[1:-1], table[2:]], 1) for table in tables])
    before, now, after = triples[:_MOST_STEPS].swapaxes(0, 1)
    observation, action = Encoding(now[:, :n_seen]), Encoding(now[:, n_seen:-1])
    present = np.hstack([observation(now[:, :n_seen]), action(now[:, n_seen:-1])])
    if not 0 < present.shape[1] <= _MOST_INPUTS:
        return None
    last_change, change = np.diff([observation(rows[:, :n_seen]) for rows in (before, now, after)], axis=0)
    past = _standardised(np.hstack([last_change, action(before[:, n_seen:-1]), before[:, -1:]]))
    outcomes = th.tensor(_standardised(np.hstack([change, now[:, -1:]])))
    inputs = np.stack([np.hstack([present, 0 * past]), np.hstack([present, past])])

    networks, is_new = Ensemble(2, inputs.shape[2], outcomes.shape[1]), np.arange(len(now)) // 20 % 4 == 3
    networks.fit(
        [np.flatnonzero(~is_new)] * 2,
        lambda rows: (networks(inputs[[[0], [1]], rows]) - outcomes[rows]).square().mean(),
        n_updates=1_000,
    )
    without, with_past = (networks(inputs) - outcomes).square().numpy()
    error, gains = without[~is_new].mean(0), (without - with_past)[is_new]
    gain = np.minimum(error - with_past[is_new].mean(0), gains.mean(0))
    is_sure = gains.mean(0) > _STANDARD_ERRORS * gains.std(0) / np.sqrt(len(gains))
    helps = is_sure & (gain > np.maximum(_SHARE_OF_ERROR * error, _SHARE_OF_VARIANCE))
    if not helps.any():
        return None
    share = (gain[helps] / error[helps]).max()
    return f"knowing the step before removes {share:.0%} of the error in predicting the next. Try memory=True."


def _standardised(table: np.ndarray) -> np.ndarray:
    centred = table - table.mean(0)
    spread = centred.std(0)
    return (centred / np.where(spread > 1e-5 * np.abs(table).max(0), spread, np.inf)).astype(np.float32)
