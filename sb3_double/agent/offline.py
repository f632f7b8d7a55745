"""`learn_offline`: the training loop without an environment. Each update counts as one time step."""

import contextlib
from collections.abc import Iterator

from stable_baselines3.common.callbacks import BaseCallback

from sb3_double.adapters.wrapping import StandIn
from sb3_double.agent.attributes import StockAttributes
from sb3_double.parts.assembly import Parts
from sb3_double.parts.survey import check_held_out, survey
from sb3_double.validation import whole

_FEWEST_UPDATES, _MOST_UPDATES = 10_000, 200_000


def budget(parts: Parts, n_updates: int | None, is_new: bool) -> int:
    """The most updates that the run may take."""
    if n_updates is not None:
        return whole("n_updates", n_updates, 0)
    run, buffer = parts.run, parts.replay.buffer
    if not is_new and run.settings.plan.is_offline and run.remaining_steps:
        return run.remaining_steps
    return min(max(buffer.size() * buffer.n_envs, _FEWEST_UPDATES), _MOST_UPDATES)


@contextlib.contextmanager
def without_collecting(parts: Parts) -> Iterator[None]:
    env, settings = parts.collector.env, parts.run.settings
    if not parts.replay.can_draw():
        if parts.replay.buffer.size() and settings.partition:
            raise ValueError(f"partition={settings.partition!r} leaves an estimator without data. Add more episodes.")
        raise ValueError(
            "The replay buffer has too little to learn from. Call add_episodes or load_replay_buffer first."
        )
    parts.run.is_offline = True
    # SB3's callbacks ask for an environment.
    parts.collector.env = env or parts.collector.normalizer or StandIn(*settings.task[:2])
    try:
        yield
    finally:
        parts.collector.env, parts.run.is_offline = env, False


def learn(model: StockAttributes, callback: BaseCallback, log_interval: int | None, is_open: bool) -> None:
    run, goes_on = model.parts.run, True
    if run.step == run.settings.plan.first_step or not run.offline.weight:  # or else it is resumed
        run.offline = survey(model.parts, is_open)
    callback.on_training_start({"self": model, "total_timesteps": run.last_step, "callback": callback}, {})
    while goes_on and run.remaining_steps:
        callback.on_rollout_start()
        model.train(1, run.settings.batch_size)
        run.has_learned_offline = True
        run.step += 1
        model.parts.advance(1)
        run.offline.last_step = run.steps_of_all_runs
        check_held_out(model.parts)
        goes_on = callback.on_step()
        callback.on_rollout_end()
        if log_interval and run.step % log_interval == 0:
            model.logger.record("train/conservative", run.conservative)
            model.dump_logs()
    callback.on_training_end()
    model.learner.log.record(model.logger)
