"""The settings in force, the counters, and what changes with them: ε, β, the learning rate and the target's turn."""

from collections import deque
from dataclasses import asdict, dataclass, field
from typing import Any

from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import FloatSchedule, LinearSchedule

from sb3_double.options import OPTIONS
from sb3_double.schedules import StepSchedule
from sb3_double.settings import Plan, Settings, Values

_LAST_SHARE_OF_RATE = 1 / 40
_STEPS_TO_HALF_RATE = 50_000
"""Each extension of a run lets the rate rise and fall again, and the later it comes, the less."""


@dataclass
class Ramp:
    """A fraction that rises from 0 to 1 and never goes back, even when its end is moved."""

    first_step: int = 0
    fraction: float = 0.0

    def advance(self, step: int, length: float) -> None:
        if self.fraction < 1:
            self.fraction = max(self.fraction, min((step - self.first_step) / length, 1.0))


def _new_ramps() -> dict[str, Ramp]:
    return {"exploration": Ramp(), "beta": Ramp(), "rate": Ramp()}


@dataclass
class Run:
    settings: Settings
    step: int = 0
    last_step: int = 0
    steps_of_all_runs: int = 0
    steps_since_target_update: int = 0
    n_calls: int = 0
    n_episodes: int = 0
    n_updates: int = 0
    episode_infos: deque[dict[str, Any]] | None = None
    episode_successes: deque[bool] | None = None
    epsilon: float = 0.0
    ramps: dict[str, Ramp] = field(default_factory=_new_ramps)
    progress_remaining: float = 1.0
    progress_origin: tuple[int, float] = (0, 1.0)
    """The step and the remaining progress from which one of SB3's schedules runs to the end of the run."""
    unfinished_rollout: tuple[int, int] = (0, 0)
    """Steps and episodes collected towards the next update when training stopped."""
    rollout_steps: int = 0
    """The length of the last whole rollout, over all environments."""
    has_seen_reward: bool = False
    has_learned_offline: bool = False
    """Then the policy is worth following from the first step on."""
    is_offline: bool = False
    """Only while `learn_offline` runs."""

    def change(self, settings: Settings, given: Values) -> None:
        """Go on under these settings, for which the user has just `given` new values."""
        self.settings = settings
        self.ramps |= {ramp: Ramp(self.step) for name in given for ramp in OPTIONS[name].restarts}

    def start(self, n_steps: int, is_new: bool, n_logged: int) -> bool:
        """Tell whether the unset values were chosen anew. A run that was only interrupted keeps them."""
        settings = self.settings
        is_resumed = not is_new and n_steps == self.remaining_steps and settings.plan.is_offline == self.is_offline
        if is_new:
            self.step, self.n_episodes, self.unfinished_rollout = 0, 0, (0, 0)
            self.ramps, self.progress_remaining, self.progress_origin = _new_ramps(), 1.0, (0, 1.0)
        elif not is_resumed:
            # An interrupted schedule goes on from where it is. A finished one is laid over the longer run, as in SB3.
            self.progress_origin = (self.step, self.progress_remaining) if self.remaining_steps else (0, 1.0)
            if not settings.is_given("learning_rate_steps") and not settings.exploration_steps:
                self.ramps["rate"] = Ramp(self.step)
        if is_new or self.episode_infos is None:
            self.episode_infos, self.episode_successes = (deque(maxlen=settings.stats_window_size) for _ in range(2))
        self.last_step = self.step + n_steps
        if not is_resumed:
            self.settings = settings.for_run(self._plan(n_steps, n_logged))
        self.epsilon = self._scheduled_epsilon()
        return not is_resumed

    def _plan(self, n_steps: int, n_logged: int) -> Plan:
        return Plan(
            steps=n_steps,
            earlier_steps=self.steps_of_all_runs,
            steps_on_ramp=self.step - self.ramps["rate"].first_step,
            warm_up=self.settings.learning_starts if self.step or self.is_offline else None,
            n_logged=n_logged,
            is_offline=self.is_offline,
            follows_offline=self.has_learned_offline and not self.is_offline,
        )

    def advance(self, n_steps: int) -> bool:
        """Let the schedules follow `step`, which has moved on by `n_steps`. Tell whether a target copy is due."""
        settings, exploration = self.settings, self.ramps["exploration"]
        self.steps_of_all_runs += n_steps
        self.n_calls += 1
        first_step, remaining = self.progress_origin
        self.progress_remaining = remaining * max(1 - (self.step - first_step) / max(self.last_step - first_step, 1), 0)
        length = self.last_step - exploration.first_step
        if settings.exploration_max_steps and settings.exploration_fraction:
            length = min(length, settings.exploration_max_steps / settings.exploration_fraction)
        exploration.advance(self.step, settings.exploration_steps or length)
        self.epsilon = self._scheduled_epsilon()
        if settings.learning_rate_steps:
            self.ramps["rate"].advance(self.step, settings.learning_rate_steps)
        if settings.prioritized:
            self.ramps["beta"].advance(self.step, settings.priority_beta_steps or self.last_step)
        n_due, self.steps_since_target_update = divmod(
            self.steps_since_target_update + n_steps, settings.target_update_interval
        )
        return n_due > 0

    def updates_between_copies(self) -> int:
        """Within one call of `train`. An unset interval holds even where a rollout is longer. 0 means no copies."""
        settings, interval = self.settings, self.settings.target_update_interval
        if self.rollout_steps <= interval or settings.is_given("target_update_interval"):
            return 0
        n_updates = self.rollout_steps if settings.gradient_steps < 0 else settings.gradient_steps
        return max(n_updates * interval // self.rollout_steps, 1)

    @property
    def remaining_steps(self) -> int:
        return max(self.last_step - self.step, 0)

    @property
    def awaits_reward(self) -> bool:
        return self.settings.explore_until_reward and not self.has_seen_reward

    def is_warm_up(self, learning_starts: int) -> bool:
        """Whether the agent has nothing to go by yet, and so acts at random."""
        return (self.step < learning_starts or self.awaits_reward) and not self.has_learned_offline

    @property
    def exploration_schedule(self) -> Schedule:
        settings = self.settings
        end = 1.0 if settings.exploration_steps else settings.exploration_fraction
        start, final = settings.exploration_initial_eps, settings.exploration_final_eps
        return settings.exploration_schedule or LinearSchedule(start, final, end)

    def _scheduled_epsilon(self) -> float:
        fraction = self.ramps["exploration"].fraction
        # SB3's schedule would divide 0 by an exploration_fraction of 0.
        return self.exploration_schedule(1.0 - fraction) if fraction else self.settings.exploration_initial_eps

    @property
    def beta(self) -> float:
        first = self.settings.priority_beta if self.settings.prioritized else 1.0
        return first + (1.0 - first) * self.ramps["beta"].fraction

    @property
    def rate_schedule(self) -> FloatSchedule:
        return FloatSchedule(self.settings.learning_rate)

    def learning_rate(self) -> float:
        """At this step."""
        settings, ramp = self.settings, self.ramps["rate"]
        rate = getattr(settings.learning_rate, "value_schedule", settings.learning_rate)
        if isinstance(rate, StepSchedule):
            rate = rate(max(1.0 - self.step / rate.steps, 0.0))
        elif callable(rate):
            rate = float(rate(self.progress_remaining))
        if not settings.learning_rate_steps:
            return rate
        earlier_steps = 0 if settings.is_given("learning_rate") else ramp.first_step
        first = max(1 / (1 + earlier_steps / _STEPS_TO_HALF_RATE), _LAST_SHARE_OF_RATE)
        return rate * (first + (_LAST_SHARE_OF_RATE - first) * ramp.fraction)

    def state_dict(self) -> Values:
        state = {name: value for name, value in vars(self).items() if name not in ("settings", "is_offline")}
        return state | {"ramps": {name: asdict(ramp) for name, ramp in self.ramps.items()}}

    def load_state_dict(self, state: Values) -> None:
        ramps = self.ramps | {name: Ramp(**ramp) for name, ramp in state["ramps"].items()}
        vars(self).update({name: state[name] for name in self.state_dict() if name in state}, ramps=ramps)
