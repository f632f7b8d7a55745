"""`learn_offline`: the training loop without an environment. Each update counts as one time step."""

import contextlib
from collections.abc import Iterator

from stable_baselines3.common.callbacks import BaseCallback

from sb3_double.adapters.wrapping import StandIn
from sb3_double.agent.attributes import StockAttributes
from sb3_double.parts.assembly import Parts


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


def learn(model: StockAttributes, callback: BaseCallback, log_interval: int | None) -> None:
    run, goes_on = model.parts.run, True
    callback.on_training_start({"self": model, "total_timesteps": run.last_step, "callback": callback}, {})
    while goes_on and run.remaining_steps:
        callback.on_rollout_start()
        model.train(1, run.settings.batch_size)
        run.has_learned_offline = True
        run.step += 1
        model.parts.advance(1)
        goes_on = callback.on_step()
        callback.on_rollout_end()
        if log_interval and run.step % log_interval == 0:
            model.dump_logs()
    callback.on_training_end()
    model.learner.log.record(model.logger)
