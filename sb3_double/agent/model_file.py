"""Models and checkpoints in the stored format."""

import functools
import inspect
import warnings
from typing import Any

import numpy as np
import stable_baselines3
import torch as th
from stable_baselines3.common.save_util import recursive_getattr, recursive_setattr
from stable_baselines3.common.torch_layers import CombinedExtractor, NatureCNN
from stable_baselines3.common.utils import get_system_info

from sb3_double.adapters.normalization import get_state, set_state
from sb3_double.adapters.raw_inputs import describe
from sb3_double.agent.building import make_policy, unbuilt
from sb3_double.networks.extractors import GridExtractor
from sb3_double.networks.policies import CnnPolicy, MultiInputPolicy
from sb3_double.networks.storable import require_fitting
from sb3_double.options import NAMES
from sb3_double.replay import TimelineReplayBuffer, buffer_file
from sb3_double.saving.archive import File, Reader, reading, writing
from sb3_double.saving.codec import all_withheld, refuse_withheld
from sb3_double.settings import stored as stored_settings
from sb3_double.settings.defaults import DEFAULT_TIMESTEPS, defaults_for, defaults_for_run
from sb3_double.training.return_range import set_range

# The name in the file, and the attribute in which SB3 keeps it.
_PROGRESS = {
    "num_timesteps": "num_timesteps",
    "total_timesteps": "_total_timesteps",
    "n_updates": "_n_updates",
    "n_calls": "_n_calls",
    "n_episodes": "_episode_num",
    "progress_remaining": "_current_progress_remaining",
    "exploration_rate": "exploration_rate",
    "episode_infos": "ep_info_buffer",
    "episode_successes": "ep_success_buffer",
    "last_observation": "_last_obs",
    "last_original_observation": "_last_original_obs",
}
_TASK = "policy_class", "observation_space", "action_space"
# Stored in another form, or rebuilt. Any attribute beyond these is the user's own.
_BUILT_IN = {
    *(*NAMES, *_PROGRESS.values(), *_TASK, "n_envs", "settings", "clock", "learner", "_generators", "_unused_seed"),
    *("lr_schedule", "exploration_schedule", "_while_learning", "start_time", "_stats_window_size"),
    *("_num_timesteps_at_start", "_last_episode_starts", "action_noise", "use_sde", "sde_sample_freq"),
    *("use_sde_at_warmup", "_stored_normalization", "_stored_inputs", "holds", "_masks"),
}
_FOLLOW_N_ENVS = "train_freq", "gradient_steps", "buffer_size"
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

    normalizer, schedule = model.get_vec_normalize_env(), model.exploration_schedule
    data = {
        "agent": _agent_name(type(model)),
        **{name: getattr(model, name) for name in (*_TASK, "n_envs")},
        **stored_settings.state_dict(model.settings, unsaved),
        "progress": {key: getattr(model, name) for key, name in _PROGRESS.items() if name not in unsaved},
        "clock": model.clock.state_dict(),
        "learner": model.learner.state_dict(),
        "holds": vars(model.holds),
        "inputs": describe(model.env, model._stored_inputs),
        "generators": model._generators,
        "own_exploration": schedule if repr(schedule) != repr(model.clock.exploration_schedule()) else None,
        "attributes": {name: value for name, value in vars(model).items() if name not in _BUILT_IN | unsaved},
        "normalization": get_state(normalizer) if normalizer and kind == "checkpoint" else model._stored_normalization,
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
        data = _in_present_format(archive.values("data"))
        if data["agent"] != _agent_name(cls):
            raise ValueError(
                f"This file holds a {data['agent']}, so open it with {data['agent']}.load, not {cls.__name__}.load."
            )
        changes = _apply_replacements(data, replacements or {}) | changes
        for name in _TASK:
            refuse_withheld(name, data[name])
        spaces = data["observation_space"], data["action_space"]
        model = unbuilt(cls, data["policy_class"], env, spaces, data["n_envs"], device)

        schedule = changes.pop("exploration_schedule", data.get("own_exploration"))
        changes = _set_by_subclass(model, data, changes) | changes
        changes = _restore_attributes(model, data["attributes"], changes)
        defaults = defaults_for(model.observation_space, cls.preset, data["settings"])
        stored = stored_settings.read(data, defaults, trusted)
        model.settings.adopt(stored_settings.changed(stored, changes))
        changed = model.settings.differences(stored)
        keeps_episode = not force_reset and model.n_envs == data["n_envs"]
        _restore_progress(model, data, changes, keeps_episode)
        if model.n_envs != data["n_envs"]:
            steps = model._total_timesteps or DEFAULT_TIMESTEPS
            values = defaults_for_run(model.settings, model.observation_space, model.n_envs, steps)
            model.settings.derive({name: values[name] for name in values.keys() & _FOLLOW_N_ENVS})
        weights = archive.weights()
        if data["learner"] is None:
            _keep_extractor_of_format_1(model, weights["policy"])
        require_fitting(lambda: make_policy(model, 0), weights["policy"])
        model._setup_model()
        if schedule and not any(name.startswith("exploration_") for name in changes):
            model.exploration_schedule = schedule
        if "seed" not in changed:
            model._generators |= data["generators"]
        if keeps_episode:
            vars(model.holds).update(data["holds"])
        _restore_weights(model, weights, data["learner"], changed)
        if data["learner"]:
            model.learner.objective.load_state_dict(data["learner"]["objective"], model.policy, model.settings, changes)
        model._stored_inputs = data["inputs"]
        _restore_normalization(model, data["normalization"], is_exact=kind == "checkpoint")
        if archive.kind == kind and buffer_file.MEMBER in archive.zip.namelist():
            _restore_data(model, archive, changed)
    return model


def _in_present_format(data: dict[str, Any]) -> dict[str, Any]:
    if "clock" in data:
        return data
    # Format 1 does not say which settings the user gave, so all of them stay.
    clock = data["progress"] | {"ramps": data["ramps"]}
    return data | {"given": NAMES, "clock": clock, "learner": None, "holds": {}, "inputs": None}


def _keep_extractor_of_format_1(model: Any, weights: dict[str, Any]) -> None:
    """Its default for float pictures, mid-sized ones and grids in a Dict was another than today's."""
    policy, kwargs = model.policy_class, model.settings.policy_kwargs
    if "features_extractor_class" in kwargs or not issubclass(policy, (CnnPolicy, MultiInputPolicy)):
        return
    try:
        require_fitting(lambda: make_policy(model, 0), weights)
    except (ValueError, TypeError):
        is_nature = "q_net.features_extractor.cnn.2.weight" in weights
        former = (
            CombinedExtractor if issubclass(policy, MultiInputPolicy) else NatureCNN if is_nature else GridExtractor
        )
        model.policy_kwargs = kwargs | {"features_extractor_class": former}


def _apply_replacements(data: dict[str, Any], replacements: dict[str, Any]) -> dict[str, Any]:
    """SB3's `custom_objects`: replace what the file has, ignore the rest, and return the settings to change."""
    for key in replacements.keys() & _TASK:
        data[key] = replacements[key]
    for key in replacements.keys() & data["attributes"].keys():
        data["attributes"][key] = replacements[key]
    if "policy_kwargs" in replacements:
        data["settings"]["policy_kwargs"] = replacements["policy_kwargs"]
    return {name: value for name, value in replacements.items() if name in NAMES}


def _set_by_subclass(model: Any, data: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """A subclass's constructor may name the objective, which then needs no trust, or derive settings from a keyword."""
    cls: Any = type(model)
    parameters = inspect.signature(cls.__init__).parameters
    stored = {name: value for name, value in data["attributes"].items() if name in parameters}
    after, names = model.settings, set()
    if new := {name: changes[name] for name in changes.keys() & stored.keys()}:
        build = functools.partial(cls, policy=data["policy_class"], env=model.env, _init_setup_model=False)
        after = build(**stored | new).settings
        names = after.differences(build(**stored).settings)
    if after.objective and after.objective == data["settings"].get("objective"):
        names.add("objective")
    return {name: getattr(after, name) for name in names}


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


def _restore_progress(model: Any, data: dict[str, Any], changes: dict[str, Any], keeps_episode: bool) -> None:
    vars(model).update({name: data["progress"][key] for key, name in _PROGRESS.items() if key in data["progress"]})
    model.clock.load_state_dict(data["clock"])
    if not keeps_episode:
        model._last_obs = None
    if any(name.startswith("exploration_") for name in changes):
        model.clock.start_ramp("exploration", model.num_timesteps)
    if changes.keys() & {"exploration_steps", "learning_rate_steps"}:  # either sets the horizon of the rate
        model.clock.start_ramp("rate", model.num_timesteps)


def _restore_weights(model: Any, weights: dict[str, Any], learner: dict[str, Any] | None, changed: set[str]) -> None:
    for name in model._get_torch_save_params()[1]:
        recursive_setattr(model, f"{name}.data", weights[_VARIABLES][name].data.to(model.device))
    del weights[_VARIABLES]
    has_new_optimizer = bool(changed & {"optimizer", "optimizer_kwargs"})
    if learner:
        model.learner.load_state_dict(learner, None if has_new_optimizer else weights["policy.optimizer"])
    if has_new_optimizer:
        weights["policy.optimizer"] = model.policy.optimizer.state_dict()
    model.set_parameters(weights)
    if model.v_min is not None and changed & {"v_min", "v_max"}:
        if not np.allclose(model.return_range or (model.v_min, model.v_max), (model.v_min, model.v_max), rtol=0.01):
            warnings.warn("A new v_min and v_max stretch all learned values, until training mends them.", stacklevel=4)
        set_range([model.q_net, model.q_net_target], model.v_min, model.v_max)


def _restore_normalization(model: Any, state: dict[str, Any] | None, is_exact: bool) -> None:
    if model.env is not None or is_exact:
        set_state(model.get_vec_normalize_env(), state, is_exact)
    elif state:
        model._stored_normalization = state
        if state["settings"]["norm_obs"]:
            warnings.warn(
                "This model expects observations from VecNormalize. Give one to load or set_env, "
                "and it gets the stored statistics.",
                stacklevel=4,
            )


def _restore_data(model: Any, archive: Reader, changed: set[str]) -> None:
    refuse_withheld("replay_buffer_class", model.replay_buffer_class)
    if not isinstance(model.replay_buffer, TimelineReplayBuffer):
        for name in changed & {"buffer_size", "replay_buffer_kwargs"}:
            raise ValueError(f"{name} cannot change: a stored {type(model.replay_buffer).__name__} keeps its own.")
    model._adopt_buffer(buffer_file.read(archive, model._make_replay_buffer))
