"""The progress bar, with the recent return and the time left."""

import statistics
from time import monotonic

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from stable_baselines3.common.callbacks import BaseCallback, CallbackList

from sb3_double.agent.attributes import StockAttributes

_SECONDS_BETWEEN_UPDATES = 0.2
_RECENT_EPISODES = 20


class ProgressBar(BaseCallback):
    model: StockAttributes

    def _on_training_start(self) -> None:
        self._first_step, self._next_update = self.model.num_timesteps, 0.0
        self._bar = Progress(
            *(TaskProgressColumn(), BarColumn(), TextColumn("{task.description}")),
            *(TimeRemainingColumn(elapsed_when_finished=True), TextColumn("{task.fields[time]}")),
        )
        self._task = self._bar.add_task("", time="left")
        self._logged: dict[str, float] = {}
        # After an error too, this gives the terminal back its cursor and its output.
        self.model.while_learning.enter_context(self._bar)
        self._bar.live.transient = True

    def _on_step(self) -> bool:
        self._logged |= self.logger.name_to_value  # each dump empties it
        if monotonic() >= self._next_update:
            self._update()
        return True

    def _on_training_end(self) -> None:
        self._update()
        self._bar.live.transient = False

    def _update(self) -> None:
        run, self._next_update = self.model.parts.run, monotonic() + _SECONDS_BETWEEN_UPDATES
        done = run.step - self._first_step
        self._bar.update(
            self._task,
            completed=done / max(done + run.remaining_steps, 1) * 100,
            description=f"{done:,} {'updates' if run.is_offline else 'steps'}, {self._score()}",
            time="left" if run.remaining_steps else "in all",
        )

    def _score(self) -> str:
        run = self.model.parts.run
        if run.episode_infos and not run.is_offline:
            recent = [float(episode["r"]) for episode in run.episode_infos][-_RECENT_EPISODES:]
            return f"recent return {statistics.fmean(recent):,.4g},"
        for key, name in ("eval/mean_reward", "evaluated return"), ("train/q_mean", "predicted value"):
            if key in self._logged:
                return f"{name} {self._logged[key]:,.4g},"
        return ""


def with_progress_bar(callback: BaseCallback, model: StockAttributes) -> CallbackList:
    """`callback` has been initialised, and initialising the list would do that again."""
    bar = ProgressBar()
    bar.init_callback(model)
    both = CallbackList([callback, bar])
    both.model = model
    return both
