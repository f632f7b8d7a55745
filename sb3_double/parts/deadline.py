"""Turns a budget of time into one of steps, so that every schedule follows the time."""

from time import monotonic

_SHARE_BETWEEN_PLANS, _STEPS_BETWEEN_PLANS = 0.01, 1_000


class Deadline:
    def __init__(self, seconds: float, most_steps: int) -> None:
        self.most_steps, self._end = most_steps, monotonic() + seconds
        self.share = 0.0
        """Of the time, counted from the first step. A slow start says nothing about the pace."""
        self._first_step: tuple[float, int] | None = None
        self._last_plan = 0.0, 0

    def all_steps(self, steps_done: int) -> int | None:
        """The steps that the whole time allows, at the pace so far. None until there is a pace."""
        if (now := monotonic()) >= self._end:
            return steps_done
        start, first = self._first_step = self._first_step or (now, steps_done)
        self.share = (now - start) / (self._end - start)
        return min(first + int((steps_done - first) / self.share) + 1, self.most_steps) if self.share else None

    def is_plan_due(self, steps_done: int) -> bool:
        share, steps = self._last_plan
        if is_due := self.share >= share + _SHARE_BETWEEN_PLANS or steps_done >= steps + _STEPS_BETWEEN_PLANS:
            self._last_plan = self.share, steps_done
        return is_due

    @property
    def knows_pace(self) -> bool:
        return self.share >= _SHARE_BETWEEN_PLANS
