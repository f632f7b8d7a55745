"""SB3's progress bar, for runs that have no environment, or whose number of steps the clock decides."""

from stable_baselines3.common.callbacks import ProgressBarCallback

from sb3_double.agent.attributes import StockAttributes


class ProgressBar(ProgressBarCallback):
    model: StockAttributes

    def _on_training_start(self) -> None:
        super()._on_training_start()
        self._counted = self.model.num_timesteps

    def _on_step(self) -> bool:
        n_steps, self._counted = self.num_timesteps - self._counted, self.num_timesteps
        self.pbar.total = self.pbar.n + n_steps + self.model.remaining_timesteps
        self.pbar.update(n_steps)
        return True
