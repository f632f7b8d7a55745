"""Models and checkpoints in the stored format."""

import dataclasses
import warnings
from typing import Any

import numpy as np
import stable_baselines3
import torch as th
from stable_baselines3.common.save_util import recursive_getattr, recursive_setattr
from stable_baselines3.common.utils import get_system_info

from sb3_double.agent.normalization import get_state, set_state
from sb3_double.learning.targets import RULES
from sb3_double.replay import TimelineReplayBuffer, buffer_file
from sb3_double.saving.archive import File, Reader, reading, writing
from sb3_double.saving.classes import require_proper_classes
from sb3_double.saving.codec import Withheld, all_withheld, refuse_withheld
from sb3_double.schedules import Ramp
from sb3_double.settings.checks import resolve
from sb3_double.settings.defaults import defaults_for
from sb3_double.settings.values import NAMES

# The name in the file, and the model's attribute.
_PROGRESS = {
    "num_timesteps": "num_timesteps",
    "total_timesteps": "_total_timesteps",
    "n_updates": "_n_updates",
    "n_calls": "_n_calls",
    "n_episodes": "_episode_num",
    "progress_remaining": "_current_progress_remaining",
    "progress_origin": "_progress_origin",
    "exploration_rate": "exploration_rate",
    "steps_since_target_update": "_steps_since_target_update",
    "unfinished_rollout": "_unfinished_rollout",
    "episode_infos": "ep_info_buffer",
    "episode_successes": "ep_success_buffer",
    "last_observation": "_last_obs",
    "last_original_observation": "_last_original_obs",
}
_RAMPS = {"exploration": "_exploration_ramp", "beta": "_beta_ramp"}
# Stored in another form, or rebuilt. Any attribute beyond these, the settings and the progress is the user's own.
_BUILT_IN = {
    *("policy_class", "observation_space", "action_space", "n_envs", "_generators", *_RAMPS.values()),
    *("lr_schedule", "exploration_schedule", "_gradient_step", "_range_keeper", "_update_log", "_while_learning"),
    *("_update_basis", "_recorded_scores"),
    *("_unused_seed", "start_time", "_num_timesteps_at_start", "_last_episode_starts", "_stats_window_size"),
    *("action_noise", "use_sde", "sde_sample_freq", "use_sde_at_warmup", *NAMES, *_PROGRESS.values()),
}
_NEEDED_ONLY_TO_TRAIN = ("learning_rate", "target_rule", "replay_buffer_class")
_FIXED_BY_WEIGHTS = ("n_estimators", "shared_layers", "dueling", "shared_bias", "noisy", "n_atoms", "n_quantiles")
_VARIABLES = "pytorch_variables"


def _agent_name(cls: type) -> str:
    """A user's subclass counts as the agent that it stands on."""
    return next(base.__name__ for base in cls.__mro__ if base.__module__.startswith("sb3_double."))


def save(model: Any, path: File, kind: str, exclude: set[str], include: set[str]) -> None:
    for name, tensor in model.policy.named_parameters():
        if not tensor.isfinite().all():
            raise FloatingPointError(f"Training diverged: {name} is not finite. Nothing was saved.")
    unsaved = set(model._excluded_save_params())
    if impossible := include & unsaved - {"replay_buffer"}:
        raise ValueError(f"include cannot store {sorted(impossible)}: pass them to load or set them again instead.")
    state_dict_names, variable_names = model._get_torch_save_params()
    unsaved |= exclude - include | {name.partition(".")[0] for name in state_dict_names + variable_names}

    settings = {name: getattr(model, name) for name in NAMES if name not in unsaved}
    settings["train_freq"] = model.train_freq.frequency, model.train_freq.unit.value
    normalizer = model.get_vec_normalize_env()
    data = {
        "agent": _agent_name(type(model)),
        "policy_class": model.policy_class,
        "observation_space": model.observation_space,
        "action_space": model.action_space,
        "n_envs": model.n_envs,
        "settings": settings,
        "progress": {key: getattr(model, name) for key, name in _PROGRESS.items() if name not in unsaved},
        "ramps": {key: dataclasses.asdict(getattr(model, name)) for key, name in _RAMPS.items()},
        "generators": model._generators,
        "attributes": {name: value for name, value in vars(model).items() if name not in _BUILT_IN | unsaved},
        "normalization": get_state(normalizer) if normalizer and kind == "checkpoint" else None,
    }
    with writing(path, ".zip", kind) as archive:
        archive.values("data", data)
        for name, state_dict in model.get_parameters().items():
            archive.weights(name, _without_numpy_scalars(state_dict) if "param_groups" in state_dict else state_dict)
        archive.weights(_VARIABLES, {name: recursive_getattr(model, name) for name in variable_names})
        archive.zip.writestr("_stable_baselines3_version", stable_baselines3.__version__)
        archive.zip.writestr("system_info.txt", get_system_info(print_info=False)[1])
        if "replay_buffer" in include:
            buffer_file.write(archive, model.replay_buffer)


def _without_numpy_scalars(value: Any) -> Any:
    """Torch's safe loader refuses them, and an optimizer's settings often come from NumPy."""
    if isinstance(value, dict):
        return {key: _without_numpy_scalars(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_without_numpy_scalars, value))
    return value.item() if isinstance(value, np.generic) else value


def read_parameters(path: File) -> dict[str, Any]:
    with reading(path, ".zip", ("model", "checkpoint")) as archive:
        return {name: weights for name, weights in archive.weights().items() if name != _VARIABLES}


def load(
    cls: Any,
    path: File,
    kind: str,
    env: Any,
    device: th.device | str,
    changes: dict[str, Any],
    trusted: bool,
    replacements: dict[str, Any] | None = None,
    print_system_info: bool = False,
    force_reset: bool = True,
) -> Any:
    with reading(path, ".zip", (kind, "checkpoint"), trusted) as archive:
        if print_system_info:
            print(f"== CURRENT SYSTEM INFO ==\n{get_system_info(print_info=False)[1]}")
            print(f"== SAVED MODEL SYSTEM INFO ==\n{archive.zip.read('system_info.txt').decode()}")
        data = archive.values("data")
        if data["agent"] != _agent_name(cls):
            raise ValueError(
                f"This file holds a {data['agent']}, so open it with {data['agent']}.load, not {cls.__name__}.load."
            )
        changes = _apply_replacements(data, replacements or {}) | changes
        for name in ("policy_class", "observation_space", "action_space"):
            refuse_withheld(name, data[name])
        spaces = data["observation_space"], data["action_space"]
        model = cls._unbuilt(data["policy_class"], env, spaces, data["n_envs"], device)

        changes = _restore_attributes(model, data["attributes"], changes)
        stored = defaults_for(model.observation_space, cls.preset, cls.preset_on_images) | data["settings"]
        vars(model).update(_settings(stored, changes, trusted))
        _restore_progress(model, data, changes, keeps_episode=not force_reset and model.n_envs == data["n_envs"])
        model._setup_model()
        if model.seed == stored["seed"]:
            model._generators |= data["generators"]
        _restore_weights(model, archive.weights(), stored)
        if archive.kind == kind and buffer_file.MEMBER in archive.zip.namelist():
            _restore_data(model, archive, data["normalization"], stored)
    return model


def _apply_replacements(data: dict[str, Any], replacements: dict[str, Any]) -> dict[str, Any]:
    """SB3's `custom_objects`: replace what the file has, ignore the rest, and return the settings to change."""
    for key in replacements.keys() & {"policy_class", "observation_space", "action_space"}:
        data[key] = replacements[key]
    for key in replacements.keys() & data["attributes"].keys():
        data["attributes"][key] = replacements[key]
    if "policy_kwargs" in replacements:
        data["settings"]["policy_kwargs"] = replacements["policy_kwargs"]
    return {name: value for name, value in replacements.items() if name in NAMES}


def _restore_attributes(model: Any, attributes: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Set the user's own attributes, and return the changes that are not meant for them."""
    reserved = _BUILT_IN | set(model._excluded_save_params())
    own = {
        name: changes.get(name, value)
        for name, value in attributes.items()
        if name not in reserved and not callable(getattr(type(model), name, None))
    }
    for name, value in own.items():
        for withheld in all_withheld(value):
            withheld.is_kept = True
            warnings.warn(str(withheld.error(name)), stacklevel=4)
    vars(model).update(own)
    return {name: value for name, value in changes.items() if name not in own}


def _settings(stored: dict[str, Any], changes: dict[str, Any], trusted: bool) -> dict[str, Any]:
    stored, rule = dict(stored), stored["target_rule"]
    if not trusted:
        require_proper_classes(stored)
        require_proper_classes(dict(stored["policy_kwargs"]))
        if isinstance(rule, str) and rule not in RULES:  # importing it would run code of the file's choice
            stored["target_rule"] = Withheld({"$": "import", "name": rule})
    if (
        not any(all_withheld(stored["policy_kwargs"]))
        and changes.get("policy_kwargs", stored["policy_kwargs"]) != stored["policy_kwargs"]
    ):
        raise ValueError(f"policy_kwargs cannot change on loading: the file has {stored['policy_kwargs']}.")
    later = {
        name: stored[name]
        for name in _NEEDED_ONLY_TO_TRAIN
        if isinstance(stored[name], Withheld) and name not in changes
    }
    for withheld in later.values():
        withheld.is_kept = True  # training asks about it
    for name, value in stored.items():
        if name not in changes and name not in later:
            refuse_withheld(name, value)
    if isinstance(stored["replay_buffer_class"], Withheld):
        stored["replay_buffer_class"] = None
        if "replay_buffer_class" in later:
            later["replay_buffer_kwargs"], stored["replay_buffer_kwargs"] = stored["replay_buffer_kwargs"], {}

    settings = resolve(changes, stored) | later
    if settings["prioritized"] and stored["prioritized"] and "priority_beta_steps" not in changes:
        settings["priority_beta_steps"] = stored["priority_beta_steps"]  # a new horizon for ε is none for β
    for name in _FIXED_BY_WEIGHTS:
        if settings[name] != stored[name]:
            raise ValueError(f"{name} cannot change on loading: the file's weights are for {name}={stored[name]!r}.")
    return settings


def _restore_progress(model: Any, data: dict[str, Any], changes: dict[str, Any], keeps_episode: bool) -> None:
    vars(model).update({name: data["progress"][key] for key, name in _PROGRESS.items() if key in data["progress"]})
    vars(model).update({name: Ramp(**data["ramps"][key]) for key, name in _RAMPS.items()})
    if not keeps_episode:
        model._last_obs = None
    if any(name.startswith("exploration_") for name in changes):
        model._exploration_ramp = Ramp(model.num_timesteps)


def _restore_weights(model: Any, weights: dict[str, Any], stored: dict[str, Any]) -> None:
    for name in model._get_torch_save_params()[1]:
        recursive_setattr(model, f"{name}.data", weights[_VARIABLES][name].data.to(model.device))
    del weights[_VARIABLES]
    if (model.optimizer, model.optimizer_kwargs) != (stored["optimizer"], stored["optimizer_kwargs"]):
        weights["policy.optimizer"] = model.policy.optimizer.state_dict()
    model.set_parameters(weights)
    if model.v_min is not None and (model.v_min, model.v_max) != (stored["v_min"], stored["v_max"]):
        if not np.allclose(model.return_range or (model.v_min, model.v_max), (model.v_min, model.v_max), rtol=0.01):
            warnings.warn("A new v_min and v_max stretch all learned values, until training mends them.", stacklevel=4)
        model._range_keeper.set(model.v_min, model.v_max)


def _restore_data(model: Any, archive: Reader, normalization: dict[str, Any] | None, stored: dict[str, Any]) -> None:
    normalizer = model.get_vec_normalize_env()
    if archive.kind == "checkpoint" and (normalizer is None) != (normalization is None):
        raise ValueError(
            f"The checkpoint was trained {'with' if normalization else 'without'} VecNormalize, unlike this env."
        )
    refuse_withheld("replay_buffer_class", model.replay_buffer_class)
    if not isinstance(model.replay_buffer, TimelineReplayBuffer):
        for name in ("buffer_size", "replay_buffer_kwargs"):
            if getattr(model, name) != stored[name]:
                raise ValueError(f"{name} cannot change: a stored {type(model.replay_buffer).__name__} keeps its own.")
    if normalization:
        set_state(normalizer, normalization)
    model._adopt_buffer(buffer_file.read(archive, model._make_replay_buffer))
