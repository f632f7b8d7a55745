"""`model.assess_offline`"""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import stats
from stable_baselines3.dqn import DQN

from sb3_double.adapters.raw_inputs import before_normalizing, parts_of
from sb3_double.assessment.simulator import N_MEMBERS, Simulator
from sb3_double.parts.assembly import Parts
from sb3_double.parts.logged import read_episodes
from sb3_double.playing import State, choose
from sb3_double.replay.episodes import Log, refuse_rows
from sb3_double.replay.table import Columns
from sb3_double.statistics import Estimate, mean_interval, with_interval
from sb3_double.validation import whole

_FEWEST_EPISODES, _FEWEST_WEIGHTED_EPISODES, _MOST_NUMBERS = 5, 50, 1_000
_PROBABILITIES = "action_probabilities", "action_probs", "action_prob"
_ANYTHING = Estimate(math.nan, -math.inf, math.inf)


@dataclass(frozen=True, repr=False)
class OfflineAssessment:
    """Returns are the plain sums of an episode's rewards.

    :param estimate: of the greedy policy's mean return. It is NaN if `method` says that there is none.
    :param interval: for `estimate`, meant to hold the truth 95 times in 100
    :param log_return: the episodes' own mean, over the steps whose next observation is in the log
    :param agreement: the share of the logged steps at which the policy takes the logged action
    :param unsupported: the share at which it takes one that the log shows in no similar state; NaN if that is not known
    """

    verdict: Literal["better", "worse", "unknown"]
    estimate: float
    interval: tuple[float, float]
    log_return: float
    agreement: float
    unsupported: float
    method: str

    def __repr__(self) -> str:
        estimate = "none" if math.isnan(self.estimate) else with_interval(Estimate(self.estimate, *self.interval))
        unsupported = "" if math.isnan(self.unsupported) else f", and unsupported in {self.unsupported:.0%}"
        return (
            f"Verdict:          {self.verdict}\n"
            f"Estimated return: {estimate}, {self.method}\n"
            f"The log's return: {self.log_return:.4g}\n"
            f"Actions:          as logged in {self.agreement:.0%} of the steps{unsupported}"
        )


class _Result(NamedTuple):
    method: str
    value: Estimate = _ANYTHING
    gain: Estimate = _ANYTHING
    """Over the log's return, which is uncertain too."""


class _Greedy:
    """The agent, on a log's raw observations."""

    def __init__(self, model: DQN, parts: Parts, log: Log) -> None:
        self.model, self.log, self.layout, self.normalizer = model, log, parts.actor.layout, parts.collector.normalizer

    def choose(self, arrays: dict[str, np.ndarray], rows: np.ndarray, state: State = None) -> tuple[np.ndarray, State]:
        obs: Any = arrays.get("", arrays)
        obs = self.normalizer.normalize_obs(obs) if self.normalizer else obs
        # After a termination, a mask may allow nothing.
        masks = None if self.log.masks is None else self.log.masks[rows] | self._is_last_row[rows, None]
        actions, state = choose(self.model, obs, state, np.full(len(rows), state is None), True, masks)
        return self.layout.dials.positions_of(actions), state

    @functools.cached_property
    def _is_last_row(self) -> np.ndarray:
        return np.isin(np.arange((self.log.lengths + 1).sum()), self.log.states()[self.log.terminations] + 1)

    def along_the_log(self) -> np.ndarray:
        """The positions at each logged step. A memory is right for as long as they are the logged ones."""
        log, state = self.log, None
        order, states = np.argsort(-log.lengths), log.states()
        first_steps, positions = (
            (log.lengths.cumsum() - log.lengths)[order],
            np.zeros((len(states), self.layout.n_dials), int),
        )
        for time in range(log.lengths.max()):
            steps = first_steps[: (log.lengths > time).sum()] + time
            arrays = {key: part[states[steps]] for key, part in log.observations.items()}
            positions[steps], state = self.choose(
                arrays, states[steps], state and tuple(x[: len(steps)] for x in state)
            )
        return positions

    def in_simulation(self, states: np.ndarray, members: np.ndarray, rows: np.ndarray) -> np.ndarray:
        parts = self.log.observations
        columns = np.hsplit(states, np.cumsum([part[0].size for part in parts.values()]))
        arrays = {
            key: own.reshape(-1, *part.shape[1:]).astype(part.dtype)
            for own, (key, part) in zip(columns, parts.items(), strict=False)
        }
        return self.choose(arrays, rows)[0]


def assess_offline(
    model: DQN, parts: Parts, source: Iterable[object], columns: Columns | None, max_steps: int | None
) -> OfflineAssessment:
    max_steps = None if max_steps is None else whole("max_episode_steps", max_steps, 1)
    log, episodes = read_episodes(parts.replay, source, columns)
    settings, layout, policy = parts.run.settings, parts.actor.layout, _Greedy(model, parts, log)
    logged, chosen = log.actions.reshape(len(log.rewards), -1) - layout.starts, policy.along_the_log()
    agrees, owners = (logged == chosen).all(1), np.repeat(np.arange(len(log.lengths)), log.lengths)
    returns, has_steps = np.bincount(owners, log.rewards, len(log.lengths)), log.lengths > 0

    result, unsupported = None, math.nan
    if (chances := _probabilities(episodes, log, logged)) is not None:
        weights = np.exp(np.bincount(owners, np.where(agrees, -np.log(chances), -np.inf), len(returns)).clip(max=100))
        result = _weighted(weights[has_steps], returns[has_steps])
    if has_steps.sum() < _FEWEST_EPISODES:
        result = _Result(f"since that takes at least {_FEWEST_EPISODES} episodes")
    elif settings.memory or sum(part[0].size for part in log.observations.values()) > _MOST_NUMBERS:
        reason = "what a memory holds" if settings.memory else "observations this large"
        result = result or _Result(f"since {reason} cannot be simulated, and no logged probabilities serve")
    else:
        space = before_normalizing(settings.task.observation_space, parts.collector.normalizer)
        simulator = Simulator(log, logged, parts_of(space), layout.dials.is_ordered)
        result, unsupported = result or _simulated(simulator, policy, returns, max_steps), simulator.unsupported(chosen)

    (method, (estimate, low, high), gain), log_return = result, float(returns[has_steps].mean())
    is_better, is_worse = gain.low > 0 and low > log_return, gain.high < 0 and high < log_return
    verdict: Any = "better" if is_better else "worse" if is_worse else "unknown"
    return OfflineAssessment(
        verdict, float(estimate), (float(low), float(high)), log_return, float(agrees.mean()), unsupported, method
    )


def _probabilities(episodes: list[Any], log: Log, logged: np.ndarray) -> np.ndarray | None:
    """Of each logged action, if all episodes have them."""
    found = []
    for index, (episode, length) in enumerate(zip(episodes, log.lengths, strict=True)):
        fields = [_field(place, name) for place in (episode, _field(episode, "infos")) for name in _PROBABILITIES]
        if not (given := [field for field in fields if field is not None]):
            return None
        if len(given[0]) not in (length, length + 1):
            raise ValueError(f"Episode {index}: action_probabilities has {len(given[0])} entries, not {length}.")
        found += list(np.asarray(given[0], float)[len(given[0]) - length :])  # the first info is that of the reset
    chances = np.reshape(found, (len(logged), -1))
    if chances.shape[1] > 1 and (logged.shape[1] > 1 or logged.max() >= chances.shape[1]):
        raise ValueError("action_probabilities must have one number for each step: the chance of the logged action.")
    chances = chances[:, 0] if chances.shape[1] == 1 else np.take_along_axis(chances, logged, 1)[:, 0]
    refuse_rows(~((chances > 0) & (chances <= 1)), log.lengths, "action_probabilities", "is not in (0, 1]", chances)
    return chances


def _field(record: object, name: str) -> Sequence[float] | None:
    return record.get(name) if isinstance(record, Mapping) else getattr(record, name, None)


def _weighted(weights: np.ndarray, returns: np.ndarray) -> _Result | None:
    """Importance sampling, if enough episodes follow the policy. Weights that average under 1 show untried actions."""
    if not weights.sum() ** 2 > _FEWEST_WEIGHTED_EPISODES * (weights**2).sum() or mean_interval(weights).high < 1:
        return None
    weights = weights / weights.mean()
    value = (weights * returns).mean()
    terms = value + weights * (returns - value)  # by the delta method, the ratio varies as their mean does
    return _Result("by the logged probabilities", mean_interval(terms), mean_interval(terms - returns))


def _simulated(simulator: Simulator, policy: _Greedy, returns: np.ndarray, max_steps: int | None) -> _Result:
    own, logged = simulator.play(policy.in_simulation, max_steps), simulator.play(simulator.logging_policy, None)
    of_log = returns[simulator.episodes].mean(1)
    # The simulator may be as wrong about the agent as it is about the log's own policy.
    error = max((logged.low - of_log).mean(), (of_log - logged.high).mean(), 0)

    def estimate(baseline: np.ndarray | float) -> Estimate:
        guess, low, high = (each - baseline for each in own[:3])
        below, above = (error + stats.t.ppf(0.975, N_MEMBERS - 1) * each.std(ddof=1) for each in (low, high))
        return Estimate(guess.mean(), low.mean() - below, high.mean() + above)

    method = f"by a simulator in which {own.lost:.0%} of the episodes went beyond the log"
    return _Result(method, estimate(0), estimate(of_log))
