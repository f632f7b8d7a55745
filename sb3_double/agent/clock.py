"""What changes with the step count: ε, β, the learning rate, and when the target network is due."""

from dataclasses import asdict, dataclass
from typing import Any

from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import LinearSchedule

from sb3_double.schedules import StepSchedule
from sb3_double.settings import Settings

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


class Clock:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.steps_since_target_update = 0
        self.steps_of_all_runs = 0
        self.n_logged, self.has_learned_offline = 0, False
        """The transitions that came from logs, and whether the policy is worth following from the first step on."""
        self.is_offline_run, self.has_seen_reward = False, False
        self.restart()

    def restart(self) -> None:
        self.ramps = {"exploration": Ramp(), "beta": Ramp(), "rate": Ramp()}
        self.progress_origin = 0, 1.0
        """The step and the remaining progress from which one of SB3's schedules runs to the end of the run."""
        self.unfinished_rollout = 0, 0
        """Steps and episodes collected towards the next update when training stopped."""

    def start_ramp(self, name: str, step: int) -> None:
        self.ramps[name] = Ramp(step)

    def advance(self, step: int, n_steps: int, last_step: int) -> bool:
        """Move on by `n_steps`, to `step`. Tell whether a target copy is due."""
        settings, exploration = self.settings, self.ramps["exploration"]
        self.steps_of_all_runs += n_steps
        length = last_step - exploration.first_step
        if settings.exploration_max_steps and settings.exploration_fraction:
            length = min(length, settings.exploration_max_steps / settings.exploration_fraction)
        exploration.advance(step, settings.exploration_steps or length)
        if settings.prioritized:
            self.ramps["beta"].advance(step, settings.priority_beta_steps or last_step)
        n_due, self.steps_since_target_update = divmod(
            self.steps_since_target_update + n_steps, settings.target_update_interval
        )
        return n_due > 0

    def updates_between_copies(self, n_envs: int) -> int:
        """Within one call of `train`. An unset interval holds even where a rollout is longer. 0 means no copies."""
        settings = self.settings
        rollout, interval = settings.train_freq.frequency * n_envs, settings.target_update_interval
        if rollout <= interval or "target_update_interval" in settings.given:
            return 0
        return interval if settings.gradient_steps < 0 else max(settings.gradient_steps * interval // rollout, 1)

    def progress_remaining(self, step: int, last_step: int) -> float:
        first_step, remaining = self.progress_origin
        return remaining * max(1.0 - (step - first_step) / max(last_step - first_step, 1), 0.0)

    def exploration_schedule(self) -> Schedule:
        settings = self.settings
        end = 1.0 if settings.exploration_steps else settings.exploration_fraction
        return LinearSchedule(settings.exploration_initial_eps, settings.exploration_final_eps, end)

    def is_warm_up(self, step: int, learning_starts: int) -> bool:
        """Whether the agent has nothing to go by yet, and so acts at random."""
        return (step < learning_starts or self.awaits_reward) and not self.has_learned_offline

    @property
    def awaits_reward(self) -> bool:
        return self.settings.explore_until_reward and not self.has_seen_reward

    def epsilon(self, schedule: Schedule) -> float:
        return schedule(1.0 - self.ramps["exploration"].fraction)

    @property
    def beta(self) -> float:
        first = self.settings.priority_beta if self.settings.prioritized else 1.0
        return first + (1.0 - first) * self.ramps["beta"].fraction

    def learning_rate(self, schedule: Schedule, step: int, progress_remaining: float) -> float:
        schedule = getattr(schedule, "value_schedule", schedule)
        if isinstance(schedule, StepSchedule):
            progress_remaining = max(1.0 - step / schedule.steps, 0.0)
        rate = float(schedule(progress_remaining))
        if not (length := self.settings.learning_rate_steps):
            return rate
        ramp = self.ramps["rate"]
        ramp.advance(step, length)
        earlier_steps = 0 if "learning_rate" in self.settings.given else ramp.first_step
        first = max(1 / (1 + earlier_steps / _STEPS_TO_HALF_RATE), _LAST_SHARE_OF_RATE)
        return rate * (first + (_LAST_SHARE_OF_RATE - first) * ramp.fraction)

    def state_dict(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "settings"}
        return state | {"ramps": {name: asdict(ramp) for name, ramp in self.ramps.items()}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        ramps = self.ramps | {name: Ramp(**ramp) for name, ramp in state["ramps"].items()}
        vars(self).update({name: state[name] for name in self.state_dict() if name in state}, ramps=ramps)
