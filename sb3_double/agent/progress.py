"""SB3's progress bar, also for runs that have no environment or a budget of time."""

from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ProgressBarCallback
from tqdm.rich import tqdm

from sb3_double.agent.attributes import StockAttributes


class ProgressBar(ProgressBarCallback):
    model: StockAttributes

    def _on_training_start(self) -> None:
        run = self.model.parts.run
        self._first_step = run.step
        self.pbar = tqdm(total=100, unit="%") if run.deadline else tqdm(total=run.remaining_steps)

    def _on_step(self) -> bool:
        run = self.model.parts.run
        done = run.step - self._first_step
        self.pbar.update((100 * done // (done + run.remaining_steps) if run.deadline else done) - self.pbar.n)
        return True


def with_progress_bar(callback: BaseCallback, model: StockAttributes) -> CallbackList:
    """`callback` has been initialised, and initialising the list would do that again."""
    bar = ProgressBar()
    bar.init_callback(model)
    both = CallbackList([callback, bar])
    both.model = model
    return both
