"""Track overestimation during training."""

import csv
from pathlib import Path

import gymnasium as gym
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import unwrap_wrapper
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from sb3_double.adapters.workers import map_envs
from sb3_double.overestimation.environment import evaluation_env
from sb3_double.overestimation.measure import MAX_EPISODE_STEPS, checked_agent, measure_overestimation
from sb3_double.overestimation.result import Overestimation
from sb3_double.validation import whole

FILE_NAME = "overestimation.csv"


class OverestimationCallback(BaseCallback):
    """
    Runs :func:`measure_overestimation` during training. Results go to SB3's logger under ``overestimation/``,
    to ``overestimation.csv``, and to ``self.results``, by timestep.

    :param eval_env: By default, a fresh copy of the training environment for each measurement.
    :param eval_freq: Timesteps between measurements, summed over environments like ``total_timesteps``.
    :param n_eval_episodes: Episodes in each measurement.
    :param max_episode_steps: Longer episodes are cut, as by a time limit.
    :param log_path: The file's folder. By default that of the training ``Monitor`` files, which in the Zoo
        is the run's folder, or else the logger's. ``self.file`` is the file's path once training starts.
    """

    def __init__(
        self,
        eval_env: GymEnv | None = None,
        eval_freq: int = 10_000,
        n_eval_episodes: int = 10,
        max_episode_steps: int = MAX_EPISODE_STEPS,
        log_path: str | Path | None = None,
        verbose: int = 0,
    ) -> None:
        super().__init__(verbose)
        self.eval_env, self.log_path = eval_env, log_path
        self.eval_freq = whole("eval_freq", eval_freq, 1)
        self.n_eval_episodes = whole("n_eval_episodes", n_eval_episodes, 1)
        self.max_episode_steps = whole("max_episode_steps", max_episode_steps, 1)
        self.results: dict[int, Overestimation] = {}
        self.file: Path | None = None

    def _on_training_start(self) -> None:
        # Fail now, not at the first measurement.
        checked_agent(self.model)
        with evaluation_env(self.model, self.eval_env, seed=None):
            pass
        self._previous_timesteps = self.num_timesteps
        self.results = {step: result for step, result in self.results.items() if step <= self.num_timesteps}
        folder = self.log_path or self._monitor_folder() or self.logger.get_dir()
        self.file = None if folder is None else Path(folder) / FILE_NAME
        if self.file is not None:
            _keep_rows_until(self.file, self.num_timesteps)

    def _on_step(self) -> bool:
        if self.num_timesteps // self.eval_freq > self._previous_timesteps // self.eval_freq:
            self._measure()
        self._previous_timesteps = self.num_timesteps
        return True

    def _measure(self) -> None:
        result = self.results[self.num_timesteps] = measure_overestimation(
            self.model, self.eval_env, self.n_eval_episodes, max_episode_steps=self.max_episode_steps
        )
        columns = {
            "bias": result.bias,
            "predicted": result.predicted,
            "actual": result.actual,
            "bias_low": result.interval[0],
            "bias_high": result.interval[1],
            "unobserved": result.unobserved,
            **{f"bias_estimator_{index}": bias for index, bias in enumerate(result.estimator_biases)},
        }
        if self.file is not None:
            _append_row(self.file, {"timesteps": self.num_timesteps, **columns})
        for name, value in columns.items():
            self.logger.record(f"overestimation/{name}", value)
        self.logger.record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.dump(self.num_timesteps)
        if self.verbose >= 1:
            print(f"Step {self.num_timesteps}: predicted {result.predicted:.3g}, actual {result.actual:.3g}")

    def _monitor_folder(self) -> Path | None:
        base = self.training_env.unwrapped
        return map_envs(_monitor_folder, base)[0] if isinstance(base, DummyVecEnv | SubprocVecEnv) else None


def _monitor_folder(env: gym.Env) -> Path | None:
    monitor = unwrap_wrapper(env, Monitor)
    writer = monitor.results_writer if isinstance(monitor, Monitor) else None
    return Path(writer.file_handler.name).parent if writer else None


def _keep_rows_until(file: Path, timesteps: int) -> None:
    """A continued run keeps its history; a new one starts the file afresh."""
    file.parent.mkdir(parents=True, exist_ok=True)
    if file.exists():
        lines = file.read_bytes().splitlines(keepends=True)
        kept = [line for line in lines[1:] if line.endswith(b"\n") and int(line.partition(b",")[0]) <= timesteps]
        if not kept:
            file.unlink()
        elif len(kept) < len(lines) - 1:
            file.write_bytes(b"".join([lines[0], *kept]))


def _append_row(file: Path, row: dict[str, float]) -> None:
    with file.open("a", newline="") as stream:
        writer = csv.DictWriter(stream, list(row))
        if stream.tell() == 0:
            writer.writeheader()
        writer.writerow(row)
