"""Schedules for the learning rate."""

from dataclasses import dataclass

from stable_baselines3.common.utils import LinearSchedule


class StepSchedule(LinearSchedule):
    """A learning rate that goes from `start` to `end` over `steps` environment steps, and then stays.

    Unlike SB3's schedules it does not depend on how the run is divided into calls of `learn`.
    """

    def __init__(self, start: float, end: float, steps: int) -> None:
        if not (start >= 0 and end >= 0 and steps >= 1):
            raise ValueError(f"StepSchedule needs start and end >= 0 and steps >= 1, not {start}, {end} and {steps}.")
        super().__init__(start, end, 1.0)
        self.steps = steps

    def __repr__(self) -> str:
        return f"StepSchedule(start={self.start}, end={self.end}, steps={self.steps})"


@dataclass
class ScaledProgress:
    """The Zoo's `lin_` schedule, so that its models load without importing the Zoo."""

    initial_value: float

    def __call__(self, progress_remaining: float) -> float:
        return progress_remaining * self.initial_value
