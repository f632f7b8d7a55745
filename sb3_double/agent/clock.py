"""What changes with the step count: ε, β, the learning rate and the target network."""

import torch as th
from stable_baselines3.common.utils import LinearSchedule, update_learning_rate

from sb3_double.agent.collection import ActingDQN
from sb3_double.schedules import Ramp, StepSchedule


class ScheduledDQN(ActingDQN):
    prioritized: str | bool
    priority_beta: float
    priority_beta_steps: int | None
    _steps_since_target_update = 0

    @property
    def remaining_timesteps(self) -> int:
        """The steps that the last call of `learn` did not get to."""
        return max(self._total_timesteps - self.num_timesteps, 0)

    @property
    def current_beta(self) -> float:
        """The exponent of the importance weights at this step."""
        first = self.priority_beta if self.prioritized else 1.0
        return first + (1.0 - first) * self._beta_ramp.fraction

    def _setup_schedules(self) -> None:
        self._setup_lr_schedule()
        self.exploration_schedule = LinearSchedule(
            self.exploration_initial_eps,
            self.exploration_final_eps,
            1.0 if self.exploration_steps else self.exploration_fraction,
        )

    def _restart_schedules(self) -> None:
        self._exploration_ramp, self._beta_ramp = Ramp(), Ramp()
        self._progress_origin = (0, 1.0)
        """The step and the remaining progress from which a learning-rate schedule runs to the end of the run."""

    def _plan_schedules(self, total_timesteps: int, reset_num_timesteps: bool) -> None:
        if reset_num_timesteps:
            self._restart_schedules()
            self._unfinished_rollout = 0, 0
        elif total_timesteps != self.remaining_timesteps:
            # An interrupted schedule goes on from where it is. A finished one is laid over the longer run, as in SB3.
            here = self.num_timesteps, self._current_progress_remaining
            self._progress_origin = here if self.remaining_timesteps else (0, 1.0)
        if not self._exploration_ramp.fraction:
            self.exploration_rate = self.exploration_initial_eps

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        first_step, remaining = self._progress_origin
        self._current_progress_remaining = remaining * max(
            1.0 - (num_timesteps - first_step) / max(total_timesteps - first_step, 1), 0.0
        )

    def _on_step(self) -> None:
        self._n_calls += 1
        self._steps_since_target_update += self.n_envs
        if self._steps_since_target_update >= self.target_update_interval:
            self._steps_since_target_update %= self.target_update_interval
            self.policy.update_target(self.tau)
        ramp = self._exploration_ramp
        elapsed = ramp.advance(self.num_timesteps, self.exploration_steps or self._total_timesteps - ramp.first_step)
        self.exploration_rate = self.exploration_schedule(1.0 - elapsed)
        self.logger.record("rollout/exploration_rate", self.exploration_rate)
        if self.prioritized:
            self._beta_ramp.advance(self.num_timesteps, self.priority_beta_steps or self._total_timesteps)

    def _update_learning_rate(self, optimizers: list[th.optim.Optimizer] | th.optim.Optimizer) -> None:
        schedule, remaining = (
            getattr(self.lr_schedule, "value_schedule", self.lr_schedule),
            self._current_progress_remaining,
        )
        if isinstance(schedule, StepSchedule):
            remaining = max(1.0 - self.num_timesteps / schedule.steps, 0.0)
        rate = float(schedule(remaining))
        self.logger.record("train/learning_rate", rate)
        for optimizer in optimizers if isinstance(optimizers, list) else [optimizers]:
            update_learning_rate(optimizer, rate)
