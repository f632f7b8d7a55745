"""The start of a run, online or offline: checks that the agent can train, and chooses its unset values."""

import copy
from typing import Any

from stable_baselines3.common.utils import set_random_seed

from sb3_double.adapters.raw_inputs import forget_lost_normalization
from sb3_double.saving.codec import refuse_withheld
from sb3_double.settings.defaults import defaults_for_run
from sb3_double.settings.stored import NEEDED_ONLY_TO_TRAIN
from sb3_double.training.hardware import require_compiler

_DERIVED_OFFLINE = "learning_rate", "learning_rate_steps", "target_update_interval"
"""The unset values that follow the number of updates. The others concern collecting."""
_SHARE_OF_RATE_ONLINE = 1 / 20
"""At the full rate, the first updates without the conservative penalty wreck the policy."""


def prepare_run(model: Any, n_steps: int, is_new_run: bool) -> None:
    require_trainable(model)
    _follow_policys_device(model)
    forget_lost_normalization(model)
    _plan(model, n_steps, is_new_run)
    model.batch_source.prepare(model.env)
    if model._unused_seed is not None:
        # For HER, dropout and environments that use the global generators. Building and loading leave them alone.
        set_random_seed(model._unused_seed, using_cuda=model.device.type == "cuda")
        model._unused_seed = None


def require_trainable(model: Any) -> None:
    for name in (*NEEDED_ONLY_TO_TRAIN, "exploration_schedule"):
        refuse_withheld(name, vars(model)[name])
    if model.compile:
        require_compiler(model.device)


def _follow_policys_device(model: Any) -> None:
    """After `policy.to(device)`, the batches and the optimizer's state must move too."""
    device = model.policy.q_net.device
    if device.type != model.device.type or model.device.index not in (None, device.index):
        model.device = model.replay_buffer.device = device
        model.policy.optimizer.load_state_dict(model.policy.optimizer.state_dict())
        model.learner.objective.move_to(device)


def _plan(model: Any, n_steps: int, is_new_run: bool) -> None:
    clock, is_offline = model.clock, model.learner.is_offline
    is_resumed = not is_new_run and n_steps == model.remaining_timesteps and clock.is_offline_run == is_offline
    clock.is_offline_run = is_offline
    if is_new_run:
        clock.restart()
    elif not is_resumed:
        # An interrupted schedule goes on from where it is. A finished one is laid over the longer run, as in SB3.
        here = model.num_timesteps, model._current_progress_remaining
        clock.progress_origin = here if model.remaining_timesteps else (0, 1.0)
        if "learning_rate_steps" not in model.settings.given and not model.exploration_steps:
            clock.start_ramp("rate", model.num_timesteps)
    if not is_resumed:
        _derive_unset(model, n_steps, is_new_run or not model.num_timesteps)
    if not model.clock.ramps["exploration"].fraction:
        model.exploration_rate = model.exploration_initial_eps
    elif clock.has_learned_offline:
        model.exploration_rate = clock.epsilon(model.exploration_schedule)


def _derive_unset(model: Any, n_steps: int, has_warm_up: bool) -> None:
    earlier_steps, has_log = model.clock.steps_of_all_runs, model.clock.n_logged > 0
    values = defaults_for_run(model.settings, model.observation_space, model.n_envs, n_steps, earlier_steps, has_log)
    if not has_warm_up:
        del values["learning_starts"]
    if model.learner.is_offline:
        values = {name: values[name] for name in values.keys() & _DERIVED_OFFLINE}
    elif "buffer_size" not in model.settings.given:
        values["buffer_size"] = model.batch_source.make_room(values["buffer_size"] + model.clock.n_logged)
    if model.clock.has_learned_offline and not model.learner.is_offline:
        values = _going_online(model, values)
    before = copy.copy(model.settings)
    model.settings.derive(values)
    model._follow_settings(model.settings.differences(before))
    if model.verbose and (chosen := [name for name in values if name not in model.settings.given]):
        print("Chosen for this run:", ", ".join(f"{name}={values[name]:,}" for name in chosen))


def _going_online(model: Any, values: dict[str, Any]) -> dict[str, Any]:
    """Changes the unset values of a run that follows offline learning, so that a real plant meets a good policy."""
    changes = {"longest_hold": 1}
    if repr(model.exploration_schedule) == repr(model.clock.exploration_schedule()):  # not the user's own
        changes["exploration_initial_eps"] = model.exploration_final_eps
    if "learning_rate" in values:
        changes["learning_rate"] = values["learning_rate"] * _SHARE_OF_RATE_ONLINE
    return values | changes
