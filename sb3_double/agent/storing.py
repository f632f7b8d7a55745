"""Saves and loads a model: the parts' checkpoint, with what SB3 and a subclass keep beside it."""

import functools
import inspect
import warnings
from typing import Any, TypeVar

import numpy as np
import stable_baselines3
import torch as th
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.utils import get_system_info

from sb3_double.agent.attributes import COUNTERS, StockAttributes
from sb3_double.files import checkpoint, migrations
from sb3_double.options import NAMES
from sb3_double.replay import buffer_file
from sb3_double.saving.archive import File, reading, writing
from sb3_double.saving.codec import all_withheld, keep_withheld, refuse_withheld
from sb3_double.settings import Values

Agent = TypeVar("Agent", bound=StockAttributes)

_BOOKKEEPING = {
    *("parts", "while_learning", *checkpoint.TASK, "n_envs", "start_time", "_num_timesteps_at_start"),
    *("_is_device_auto", "_last_episode_starts", "_stats_window_size"),
    *("action_noise", "use_sde", "sde_sample_freq", "use_sde_at_warmup"),
}


def _agent_name(cls: type) -> str:
    """A user's subclass counts as the agent that it stands on."""
    return next(base.__name__ for base in cls.__mro__ if base.__module__.startswith("sb3_double."))


def save(model: StockAttributes, path: File, kind: str, exclude: set[str], include: set[str]) -> None:
    for name, tensor in model.policy.named_parameters():
        if not tensor.isfinite().all():
            raise FloatingPointError(f"Training diverged: {name} is not finite. Nothing was saved.")
    excluded = model.excluded_names()
    if impossible := include & excluded - {"replay_buffer"}:
        raise ValueError(f"include cannot store {sorted(impossible)}: pass them to load or set them again instead.")
    excluded |= exclude - include
    data = checkpoint.data_of(model.parts, excluded)
    data.update(agent=_agent_name(type(model)), attributes=_own_attributes(model, vars(model), excluded))
    for name in excluded & COUNTERS.keys():
        del data["run"][COUNTERS[name]]
    with writing(path, ".zip", kind) as archive:
        archive.values("data", data)
        for name, state_dict in model.get_parameters().items():
            archive.weights(name, _without_numpy_scalars(state_dict) if "param_groups" in state_dict else state_dict)
        archive.weights(checkpoint.VARIABLES, model.torch_variables())
        archive.zip.writestr("_stable_baselines3_version", stable_baselines3.__version__)
        archive.zip.writestr("system_info.txt", get_system_info(print_info=False)[1])
        if "replay_buffer" in include:
            buffer_file.write(archive, model.parts.replay.buffer)


def _own_attributes(model: StockAttributes, attributes: Values, excluded: set[str]) -> Values:
    """Those of a subclass or of the user. A file cannot replace a method or a view with one."""

    def is_own(name: str) -> bool:
        found = getattr(type(model), name, None)
        return name not in _BOOKKEEPING | excluded and not callable(found) and not isinstance(found, property)

    return {name: value for name, value in attributes.items() if is_own(name)}


def _without_numpy_scalars(value: Any) -> Any:  # noqa: ANN401
    """Torch's safe loader refuses them, and an optimizer's settings often come from NumPy."""
    if isinstance(value, dict):
        return {key: _without_numpy_scalars(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_without_numpy_scalars, value))
    return value.item() if isinstance(value, np.generic) else value


def parameters_in(source: File | Values) -> Values:
    if isinstance(source, dict):
        return source
    with reading(source, ".zip", ("model", "checkpoint")) as archive:
        return {name: weights for name, weights in archive.weights().items() if name != checkpoint.VARIABLES}


def load(
    cls: type[Agent],
    path: File,
    kind: str,
    env: GymEnv | str | None,
    device: th.device | str,
    changes: Values,
    trusted: bool,
    replacements: Values | None = None,
    print_system_info: bool = False,
    force_reset: bool = True,
) -> Agent:
    with reading(path, ".zip", (kind, "checkpoint"), trusted) as archive:
        if print_system_info:
            print(f"== CURRENT SYSTEM INFO ==\n{get_system_info(print_info=False)[1]}")
            print(f"== SAVED MODEL SYSTEM INFO ==\n{archive.zip.read('system_info.txt').decode()}")
        data = migrations.migrated(archive.values("data", may_withhold=True), archive.format)
        weights = archive.weights()
        if data["agent"] != _agent_name(cls):
            raise ValueError(
                f"This file holds a {data['agent']}, so open it with {data['agent']}.load, not {cls.__name__}.load."
            )
        changes = _apply_replacements(data, replacements or {}) | changes
        for name in checkpoint.TASK:
            refuse_withheld(name, data[name])
        model = cls(policy=data["policy_class"], env=env, device=device, _init_setup_model=False)  # type: ignore[arg-type]
        changes = _restore_own_attributes(model, data, changes)
        stored = checkpoint.Checkpoint(data, archive.format, weights, model.settings.presets, changes, trusted)
        model.adopt(stored.unbuilt_parts(model.env))
        stored.restore(model.parts, force_reset, is_exact=kind == "checkpoint")
        for name, variable in model.torch_variables().items():
            variable.data = weights[checkpoint.VARIABLES][name].data.to(model.device)
        model.set_parameters(stored.parameters(model.parts))
        if archive.kind == kind and buffer_file.MEMBER in archive.zip.namelist():
            stored.restore_buffer(model.parts, archive)
    return model


def _apply_replacements(data: Values, replacements: Values) -> Values:
    """SB3's `custom_objects`: replace what the file has, ignore the rest, and return the settings to change."""
    data.update({key: replacements[key] for key in replacements.keys() & checkpoint.TASK})
    data["attributes"].update({key: replacements[key] for key in replacements.keys() & data["attributes"].keys()})
    if "policy_kwargs" in replacements:
        data["settings"]["policy_kwargs"] = replacements["policy_kwargs"]
    # SB3's users pass a dummy for the schedule when they cannot unpickle it.
    return {name: replacements[name] for name in replacements.keys() & NAMES if name != "exploration_schedule"}


def _restore_own_attributes(model: StockAttributes, data: Values, changes: Values) -> Values:
    """Set the attributes of a subclass or the user, and return the changes that are meant for the settings."""
    stored = _own_attributes(model, data["attributes"], model.excluded_names())
    own = {name: changes.get(name, value) for name, value in stored.items()}
    for name, value in own.items():
        for withheld in all_withheld(keep_withheld(value)):
            warnings.warn(str(withheld.error(name)), stacklevel=4)
    derived = _derived_by_subclass(model, stored, changes)
    if (objective := model.settings.objective) and objective == data["settings"].get("objective"):
        derived["objective"] = objective  # the subclass names it, so it needs no trust
    vars(model).update(own)
    return derived | {name: value for name, value in changes.items() if name not in own}


def _derived_by_subclass(model: StockAttributes, attributes: Values, changes: Values) -> Values:
    """The settings that a subclass's constructor makes of new values for its own keywords."""
    parameters = inspect.signature(type(model)).parameters
    stored = {name: value for name, value in attributes.items() if name in parameters}
    if not (new := {name: changes[name] for name in changes.keys() & stored.keys()}):
        return {}
    build = functools.partial(
        type(model), policy=model.settings.task.policy_class, env=model.env, _init_setup_model=False
    )
    after = build(**stored | new).settings
    return {name: getattr(after, name) for name in after.differences(build(**stored).settings)}
