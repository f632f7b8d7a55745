"""Finds the best of `gamma_candidates` by the returns that each gets.

The agent's own learner starts with the longest horizon. Part of the way through, each other candidate gets a rival: a
copy that learns from the same buffer. The candidates then take turns at trials, which are whole episodes without
exploration. Twenty times in a run, a review puts the best candidate's network into the agent's own learner, and drops
the rivals that have clearly lost.
"""

import copy
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field

import numpy as np

from sb3_double.learning.gradient import set_rate
from sb3_double.parts.learner import Learner
from sb3_double.parts.replay import Replay
from sb3_double.parts.run import Run
from sb3_double.settings import Values
from sb3_double.settings.defaults import has_many_actions, planned_steps

_EARLIEST_START, _EPISODES_BEFORE_START = 2_000, 30
_SHARE_BEFORE_START, _SHARE_WITH_MANY_ACTIONS = 0.5, 0.2
"""Many actions differ by little, so the noise of a needlessly long horizon costs them more."""
_REVIEWS_PER_RUN, _REVIEWS_PER_CONTEST = 20, 10
_LONGEST_TURN = 1_000
"""A greedy policy may never end its episode. A long run allows a fifth of the steps between two reviews."""
_RECENT_REVIEWS, _FEWEST_TRIALS = 4, 3
_ERRORS_TO_LEAD_AT_FIRST, _ERRORS_TO_LEAD_AT_LAST, _ERRORS_TO_LOSE = 2.0, 0.5, 2.0
"""In standard errors. A shorter horizon learns sooner, so an early lead says less."""
_UPDATES_TO_CATCH_UP = 3_000
"""Before so many, a rival cannot lose. After them, a shorter horizon gets by with every second update."""
_STEPS_TO_JUDGE_LONGEST = 100_000
"""The longest horizon learns last, so it stays in the contest for so long."""


@dataclass
class Contest:
    """All steps here are counted over all of the agent's runs."""

    next_start: int = _EARLIEST_START
    steps_between_reviews: int = 0
    next_review: int = 0
    n_reviews: int = 0
    n_updates: int = 0
    n_turns: int = 0
    trials: list[tuple[float, int, float]] = field(default_factory=list)
    """Each recent trial's γ, the number of reviews before its end, and its return."""


class Horizons:
    def __init__(self, run: Run, learner: Learner, replay: Replay) -> None:
        self.run, self.learner, self.replay = run, learner, replay
        self._has_many_actions = has_many_actions(run.settings)
        self.start_afresh()

    def start_afresh(self) -> None:
        self.contest = Contest()
        self.rivals: dict[float, Learner] = {}
        self.end_turns()

    @property
    def learners(self) -> list[Learner]:
        return [self.learner, *self.rivals.values()]

    def end_turns(self) -> None:
        n_envs = self.run.settings.task.n_envs
        self._on_trial: list[float | None] = [None] * n_envs
        """For each environment, the γ whose trial it is. Otherwise the agent explores there as usual."""
        self._returns, self._lengths = np.zeros(n_envs), np.zeros(n_envs, np.int64)

    def trials(self) -> Iterator[tuple[Learner, list[int]]]:
        """The learners that are on trial now, each with its environments."""
        for gamma in dict.fromkeys(self._on_trial):
            if gamma is not None:
                yield self.rivals.get(gamma, self.learner), [i for i, own in enumerate(self._on_trial) if own == gamma]

    def observe(self, rewards: np.ndarray, dones: np.ndarray) -> None:
        """One step of all environments, while there are rivals."""
        contest = self.contest
        self._returns += rewards
        self._lengths += 1
        longest = max(_LONGEST_TURN, contest.steps_between_reviews // 5)
        for env in (dones | (self._lengths >= longest)).nonzero()[0].tolist():
            if (gamma := self._on_trial[env]) is not None:
                contest.trials.append((gamma, contest.n_reviews, float(self._returns[env])))
            # A trial that was cut may be stuck, so exploration first gets a chance to end the episode.
            self._on_trial[env] = self._next_turn() if contest.n_reviews and (dones[env] or gamma is None) else None
            self._returns[env], self._lengths[env] = 0, 0
        if self.run.steps_of_all_runs + len(dones) >= contest.next_review:
            self._review()

    def _next_turn(self) -> float | None:
        self.contest.n_turns += 1
        turns = [None, *self._candidates()]
        return turns[self.contest.n_turns % len(turns)]

    def _candidates(self) -> list[float]:
        return sorted([self.run.settings.gamma, *self.rivals], reverse=True)

    def train(self, n_updates: int, batch_size: int) -> None:
        """The agent's own learner has just made so many updates."""
        run, contest, candidates = self.run, self.contest, self.run.settings.gamma_candidates
        if run.has_learned_offline or run.is_offline:  # a real plant should not meet a rival
            self.start_afresh()
            return
        if not self.rivals:
            if self._is_start_due():
                self._start()
            return
        done, contest.n_updates = contest.n_updates, contest.n_updates + n_updates
        for gamma, rival in self.rivals.items():
            is_halved = done >= _UPDATES_TO_CATCH_UP and gamma < max(candidates)
            if count := contest.n_updates // 2 - done // 2 if is_halved else n_updates:
                set_rate(rival.optimizers, run.learning_rate())
                for index, (batch, _) in enumerate(self.replay.batches(count, batch_size, gamma)):
                    if run.is_copy_due_before(index * n_updates // count):
                        rival.copy_target()
                    rival.observe(batch)
                    rival.update(batch)

    def _is_start_due(self) -> bool:
        """Once a share of the run has passed, and enough episodes for the trials to tell anything."""
        share = _SHARE_WITH_MANY_ACTIONS if self._has_many_actions else _SHARE_BEFORE_START
        steps = self.run.steps_of_all_runs
        has_turns = self.run.n_episodes >= _EPISODES_BEFORE_START or steps >= 4 * _FEWEST_TRIALS * _LONGEST_TURN
        return (
            has_turns
            and not self.run.awaits_reward
            and steps >= self.contest.next_start
            and steps >= share * planned_steps(self.run.settings)
        )

    def _start(self) -> None:
        run = self.run
        steps, between = run.steps_of_all_runs, max(planned_steps(run.settings) // _REVIEWS_PER_RUN, 1)
        self.contest = Contest(
            max(4 * steps, 2 * planned_steps(run.settings)), between, (steps // between + 1) * between
        )
        self.rivals = {
            gamma: self.learner.rival() for gamma in run.settings.gamma_candidates if gamma != run.settings.gamma
        }
        self.end_turns()

    def _are_rivals_outdated(self) -> bool:
        """Since they were copied, the user may have frozen a layer or replaced the optimizer."""
        own = self.learner.state_dict()
        states = [rival.state_dict() for rival in self.rivals.values()]
        return any(state[key] != own[key] for state in states for key in ("frozen", "optimizer", "groups"))

    def _review(self) -> None:
        if self._are_rivals_outdated():
            return self.start_afresh()
        contest, candidates = self.contest, self._candidates()
        contest.n_reviews += 1
        contest.next_review += contest.steps_between_reviews
        returns = {gamma: self._recent_returns(gamma) for gamma in candidates}
        contest.trials = [trial for gamma in candidates for trial in self._trials_of(gamma)[-len(returns[gamma]) :]]
        if min(map(len, returns.values())) >= _FEWEST_TRIALS:
            best, span = candidates[0], [_ERRORS_TO_LEAD_AT_FIRST, _ERRORS_TO_LEAD_AT_LAST]
            needed = np.interp(contest.n_reviews, [0, _REVIEWS_PER_CONTEST], span)
            for gamma in candidates[1:]:
                best = gamma if _lead(returns[gamma], returns[best]) > needed else best
            self._promote(best)
        for gamma in list(self.rivals):
            if self._has_lost(gamma, _lead(returns[gamma], returns[self.run.settings.gamma])):
                del self.rivals[gamma]
                self._on_trial = [None if own == gamma or not self.rivals else own for own in self._on_trial]

    def _trials_of(self, gamma: float) -> list[tuple[float, int, float]]:
        return [trial for trial in self.contest.trials if trial[0] == gamma]

    def _recent_returns(self, gamma: float) -> list[float]:
        trials, first_review = self._trials_of(gamma), self.contest.n_reviews - _RECENT_REVIEWS
        count = max(sum(review >= first_review for _, review, _ in trials), _FEWEST_TRIALS)
        return [score for *_, score in trials[-count:]]

    def _has_lost(self, gamma: float, lead: float) -> bool:
        contest = self.contest
        is_behind = lead <= -_ERRORS_TO_LOSE and contest.n_updates >= _UPDATES_TO_CATCH_UP
        if gamma == max(self.run.settings.gamma_candidates):
            return is_behind and self.run.steps_of_all_runs >= _STEPS_TO_JUDGE_LONGEST
        return is_behind or contest.n_reviews >= _REVIEWS_PER_CONTEST

    def _promote(self, gamma: float) -> None:
        """The two exchange what they have learned, so that `model.policy` stays the object that it was."""
        if rival := self.rivals.pop(gamma, None):
            own, rivals = copy.deepcopy((self.learner.snapshot(), rival.snapshot()))
            self.learner.restore(rivals)
            rival.restore(own)
            self.rivals[self.run.settings.gamma] = rival
            self.run.settings = self.run.settings.with_value("gamma", gamma)
            self.replay.follow_settings()

    def state_dict(self) -> Values | None:
        if self._are_rivals_outdated():
            return None
        rivals = [(gamma, rival.snapshot()) for gamma, rival in self.rivals.items()]
        return {"contest": asdict(self.contest), "rivals": rivals}

    def load_state_dict(self, state: Values) -> None:
        self.contest = Contest(**state["contest"])
        for gamma, snapshot in state["rivals"]:
            self.rivals[gamma] = self.learner.rival()
            self.rivals[gamma].restore(snapshot)


def _lead(first: list[float], second: list[float]) -> float:
    """Of the first mean over the second, in standard errors. To draw without any chance of a gain is a clear loss."""
    if min(len(first), len(second)) < _FEWEST_TRIALS:
        return 0.0
    difference = float(np.mean(first) - np.mean(second))
    error = math.sqrt(sum(np.var(returns, ddof=1) / len(returns) for returns in (first, second)))
    return difference / error if error else math.inf if difference > 0 else -math.inf
