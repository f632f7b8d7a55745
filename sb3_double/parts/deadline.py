"""Turns a budget of time into one of steps, so that every schedule follows the time."""

from time import monotonic

_SHARE_BETWEEN_PLANS = 0.01


class Deadline:
    def __init__(self, seconds: float, most_steps: int) -> None:
        self.seconds, self.most_steps = seconds, most_steps
        self._start, self._share, self._planned_at = monotonic(), 0.0, 0.0

    def all_steps(self, steps_done: int) -> int:
        """The steps that the whole time allows, at the pace so far."""
        self._share = (monotonic() - self._start) / self.seconds
        if self._share >= 1:
            return steps_done
        return min(int(steps_done / max(self._share, 1e-9)) + 1, self.most_steps)

    def is_plan_due(self) -> bool:
        if is_due := self._share >= self._planned_at + _SHARE_BETWEEN_PLANS:
            self._planned_at = self._share
        return is_due
