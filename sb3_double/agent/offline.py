"""`learn_offline`: the training loop without an environment. Each update counts as one time step."""

import contextlib
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ProgressBarCallback
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import configure_logger

from sb3_double.adapters.wrapping import StandIn
from sb3_double.agent.planning import prepare_run


class _ProgressBar(ProgressBarCallback):
    def _on_step(self) -> bool:
        self.pbar.update()
        return True


def learn_offline(
    model: Any,
    n_updates: int,
    callback: MaybeCallback,
    log_interval: int | None,
    tb_log_name: str,
    reset_num_timesteps: bool,
    progress_bar: bool,
) -> None:
    if model.replay_buffer.size() and not model.batch_source.can_draw() and model.partition:
        raise ValueError(f"partition={model.partition!r} leaves an estimator without data. Add more episodes.")
    if not model.batch_source.can_draw():
        raise ValueError(
            "The replay buffer has too little to learn from. Call add_episodes or load_replay_buffer first."
        )
    with _offline(model), contextlib.ExitStack() as model._while_learning:
        prepare_run(model, n_updates, reset_num_timesteps)
        total_timesteps = _start_counting(model, n_updates, reset_num_timesteps)
        if not model._custom_logger:
            model._logger = configure_logger(model.verbose, model.tensorboard_log, tb_log_name, reset_num_timesteps)
        callbacks: BaseCallback = model._init_callback(callback)
        if progress_bar:
            (bar := _ProgressBar()).init_callback(model)
            callbacks = CallbackList([callbacks, bar])
            callbacks.model = model
        callbacks.on_training_start({"self": model, "total_timesteps": total_timesteps, "callback": callbacks}, {})
        goes_on = True
        while goes_on and model.num_timesteps < total_timesteps:
            callbacks.on_rollout_start()
            model.train(1, model.batch_size)
            model.clock.has_learned_offline = True
            model.num_timesteps += 1
            model._update_current_progress_remaining(model.num_timesteps, total_timesteps)
            model._advance(1)
            goes_on = callbacks.on_step()
            callbacks.on_rollout_end()
            if log_interval and model.num_timesteps % log_interval == 0:
                model.dump_logs()
        callbacks.on_training_end()
        model.learner.log.record(model.logger)


@contextlib.contextmanager
def _offline(model: Any) -> Iterator[None]:
    env, model.learner.is_offline = model.env, True
    if env is None:  # SB3's callbacks ask for one
        model.env = StandIn(model.observation_space, model.action_space)
    try:
        yield
    finally:
        model.env, model.learner.is_offline = env, False


def _start_counting(model: Any, n_updates: int, is_new_run: bool) -> int:
    """What SB3's `_setup_learn` does, but for resetting the environment."""
    if is_new_run or model.ep_info_buffer is None:
        model.ep_info_buffer, model.ep_success_buffer = (deque(maxlen=model.stats_window_size) for _ in range(2))
    if is_new_run:
        model.num_timesteps, model._episode_num, model._current_progress_remaining = 0, 0, 1.0
    model.start_time, model._num_timesteps_at_start = time.time_ns(), model.num_timesteps
    model._total_timesteps = model.num_timesteps + n_updates
    return model._total_timesteps
