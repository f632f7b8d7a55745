"""The settings in force, the counters, and what changes with them: ε, β, the learning rate and the target's turn."""

import contextlib
import functools
from collections import deque
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Annotated

from pydantic import Field
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import FloatSchedule, LinearSchedule

from sb3_double.options import OPTIONS, Finite
from sb3_double.parts.curve import Curve
from sb3_double.parts.deadline import Deadline
from sb3_double.parts.offline_run import OfflineRun
from sb3_double.schedules import StepSchedule
from sb3_double.settings import Plan, Settings, Values
from sb3_double.settings.defaults import first_stage
from sb3_double.settings.draft import DEFAULT_TIMESTEPS
from sb3_double.validation import read, whole

_linear_schedule = functools.lru_cache(maxsize=16)(LinearSchedule)  # it is needed at every step
_Seconds = Annotated[Finite, Field(gt=0)]
_ENDLESS = 10**15
_LAST_SHARE_OF_RATE = 1 / 40
_FIRST_STAGES_IN_HUGE_BUDGET = 500
_SHARE_OF_RATE_IN_LATER_STAGES = 0.15
"""Such a run may stop at any step, and a high rate leaves the policy unsteady."""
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
    stage_end: int | None = None
    """Where a run with a huge budget is planned anew."""
    steps_of_all_runs: int = 0
    steps_since_target_update: int = 0
    n_calls: int = 0
    n_episodes: int = 0
    n_updates: int = 0
    episode_infos: deque[Values] | None = None
    episode_successes: deque[bool] | None = None
    curve: Curve = field(default_factory=Curve)
    epsilon: float = 0.0
    ramps: dict[str, Ramp] = field(default_factory=_new_ramps)
    progress_remaining: float = 1.0
    progress_origin: tuple[int, float] = (0, 1.0)
    """The step and the remaining progress from which one of SB3's schedules runs to the end of the run."""
    unfinished_rollout: tuple[int, int] = (0, 0)
    """Steps and episodes collected towards the next update when training stopped."""
    rollout_steps: int = 0
    """The length of the last whole rollout, over all environments."""
    owed_updates: int = 0
    """Those of the last rollout that `overlap` has left for the steps of this one."""
    has_seen_reward: bool = False
    has_learned_offline: bool = False
    """Then the policy is worth following from the first step on."""
    offline: OfflineRun = field(default_factory=OfflineRun)
    is_offline: bool = False
    """Only while `learn_offline` runs."""
    deadline: Deadline | None = None
    """Only while a run with a budget of time goes on."""

    def change(self, settings: Settings, given: Values) -> None:
        """Go on under these settings, for which the user has just `given` new values."""
        self.settings = settings
        self.ramps |= {ramp: Ramp(self.step) for name in given for ramp in OPTIONS[name].restarts}

    @contextlib.contextmanager
    def budget(self, n_steps: int | None, seconds: float | None) -> Iterator[int]:
        """For one call of `learn`. Gives the most steps that it may take."""
        if n_steps is None:
            n_steps = DEFAULT_TIMESTEPS if seconds is None else _ENDLESS
        n_steps = whole("total_timesteps", n_steps, 0)
        self.deadline = None if seconds is None else Deadline(read("seconds", seconds, _Seconds), n_steps)
        try:
            yield n_steps
        finally:
            self.deadline = None

    def start(self, n_steps: int, is_new: bool, n_logged: int) -> bool:
        """Tell whether the unset values were chosen anew. A run that was only interrupted keeps them."""
        settings = self.settings
        is_resumed = not is_new and n_steps == self.remaining_steps and settings.plan.is_offline == self.is_offline
        is_resumed &= self.deadline is None
        if is_new:
            self.step, self.n_episodes, self.unfinished_rollout, self.owed_updates = 0, 0, (0, 0), 0
            self.ramps, self.progress_remaining, self.progress_origin = _new_ramps(), 1.0, (0, 1.0)
        elif not is_resumed:
            # An interrupted schedule goes on from where it is. A finished one is laid over the longer run, as in SB3.
            self.progress_origin = (self.step, self.progress_remaining) if self.remaining_steps else (0, 1.0)
        if is_new or self.episode_infos is None:
            self.episode_infos, self.episode_successes = (deque(maxlen=settings.stats_window_size) for _ in range(2))
        self.last_step = self.step + n_steps
        if not is_resumed:
            is_huge = n_steps >= _FIRST_STAGES_IN_HUGE_BUDGET * first_stage(settings) and not self.deadline
            self._plan(n_logged, is_stage=is_huge)
        self.epsilon = self._scheduled_epsilon()
        return not is_resumed

    def _plan(self, n_logged: int, is_stage: bool) -> None:
        settings, steps = self.settings, self.remaining_steps
        stage = max(first_stage(settings), self.steps_of_all_runs)
        self.stage_end = self.step + stage if is_stage and steps >= 2 * stage else None
        if not settings.is_given("learning_rate_steps") and (is_stage or not settings.exploration_steps):
            self.ramps["rate"] = Ramp(self.step)
        plan = Plan(
            steps=stage if self.stage_end else min(steps, DEFAULT_TIMESTEPS) if self.deadline else steps,
            first_step=self.step,
            earlier_steps=self.steps_of_all_runs,
            steps_on_ramp=self.step - self.ramps["rate"].first_step,
            warm_up=settings.learning_starts if self.step or self.is_offline else None,
            is_stage=is_stage,
            n_logged=n_logged,
            is_offline=self.is_offline,
            follows_offline=self.has_learned_offline and not self.is_offline,
        )
        self.settings = settings.for_run(plan)

    def plan_again_if_due(self, n_logged: int) -> bool:
        """At the end of a stage, and whenever the clock has told more about the steps that the time allows."""
        if self.stage_end and self.step >= self.stage_end:
            self._plan(n_logged, is_stage=True)
            return True
        plan, learning_starts = self.settings.plan, self.settings.learning_starts
        if self.deadline and self.deadline.is_plan_due(self.step - plan.first_step):
            steps = self.last_step - plan.first_step
            # More updates would leave fewer steps, which would ask for more updates. So the first pace decides those.
            affordable = plan.affordable_steps or (steps if self.deadline.knows_pace else None)
            warm_up = learning_starts if self.step >= learning_starts else plan.warm_up
            self.settings = self.settings.for_run(
                plan._replace(steps=steps, affordable_steps=affordable, warm_up=warm_up)
            )
            return True
        return False

    def advance(self, n_steps: int) -> bool:
        """Let the schedules follow `step`, which has moved on by `n_steps`. Tell whether a target copy is due."""
        settings, exploration = self.settings, self.ramps["exploration"]
        self.steps_of_all_runs += n_steps
        self.n_calls += 1
        if self.deadline and (steps := self.deadline.all_steps(self.step - settings.plan.first_step)):
            self.last_step = settings.plan.first_step + steps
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
            self.ramps["beta"].advance(self.step, settings.priority_beta_steps or self.stage_end or self.last_step)
        n_due, self.steps_since_target_update = divmod(
            self.steps_since_target_update + n_steps, settings.target_update_interval
        )
        return n_due > 0

    def is_copy_due_before(self, update: int) -> bool:
        """:param update: its number within one call of `train`. An unset interval holds even in a longer rollout."""
        settings, interval = self.settings, self.settings.target_update_interval
        if not update or self.rollout_steps <= interval or settings.is_given("target_update_interval"):
            return False
        n_updates = self.rollout_steps if settings.gradient_steps < 0 else settings.gradient_steps
        return update % max(n_updates * interval // self.rollout_steps, 1) == 0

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
        return settings.exploration_schedule or _linear_schedule(start, final, end)

    def _scheduled_epsilon(self) -> float:
        fraction = self.ramps["exploration"].fraction
        # SB3's schedule would divide 0 by an exploration_fraction of 0.
        return self.exploration_schedule(1.0 - fraction) if fraction else self.settings.exploration_initial_eps

    @property
    def beta(self) -> float:
        first = self.settings.priority_beta if self.settings.prioritized else 1.0
        return first + (1.0 - first) * self.ramps["beta"].fraction

    @property
    def conservative(self) -> float:
        """The penalty's weight in force."""
        return self.offline.weight if self.settings.conservative is None else self.settings.conservative

    @property
    def weight_decay(self) -> float:
        is_open = self.is_offline and not self.settings.is_given("weight_decay")
        return max(self.settings.weight_decay, self.offline.decay) if is_open else self.settings.weight_decay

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
        if settings.plan.is_stage and earlier_steps:
            first = _SHARE_OF_RATE_IN_LATER_STAGES
        return rate * (first + (_LAST_SHARE_OF_RATE - first) * ramp.fraction)

    def state_dict(self) -> Values:
        state = {
            name: value for name, value in vars(self).items() if name not in ("settings", "is_offline", "deadline")
        }
        ramps = {name: asdict(ramp) for name, ramp in self.ramps.items()}
        return state | {"ramps": ramps, "curve": asdict(self.curve), "offline": asdict(self.offline)}

    def load_state_dict(self, state: Values) -> None:
        ramps = self.ramps | {name: Ramp(**ramp) for name, ramp in state["ramps"].items()}
        vars(self).update({name: state[name] for name in self.state_dict() if name in state}, ramps=ramps)
        self.curve, self.offline = Curve(**state.get("curve", {})), OfflineRun(**state.get("offline", {}))
