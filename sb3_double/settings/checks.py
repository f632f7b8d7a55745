"""Joins the caller's arguments with the defaults, and refuses those that contradict each other."""

from typing import Any

from sb3_double.options import NETWORK_OPTIONS
from sb3_double.replay import PrioritizedReplayBuffer, TimelineReplayBuffer
from sb3_double.replay.foreign import has_windows, is_foreign
from sb3_double.settings.values import read_values

Settings = dict[str, Any]

# Each part, and the options that mean nothing without it.
_PARTS = {
    "prioritized": ("priority_alpha", "priority_beta", "priority_beta_steps"),
    "n_atoms": ("v_min", "v_max"),
    "noisy": ("noisy_sigma",),
}
_BETWEEN_ESTIMATORS = {"shared_layers": 0, "identical_init": False, "shared_batch": False, "partition": None}


def resolve(arguments: Settings, defaults: Settings) -> Settings:
    """All settings of an agent. A default gives way to whatever the caller asked for."""
    given = read_values(_lift_buffer_arguments(arguments))
    defaults = read_values(defaults)
    settings = defaults | _implied_by(given, defaults) | given

    for part, dependents in _PARTS.items():
        if defaults[part] and not settings[part]:  # an ablation takes the part's own options with it
            settings |= dict.fromkeys(dependents)
    if settings["prioritized"]:
        alpha, beta = (0.7, 0.5) if settings["prioritized"] == "rank" else (0.6, 0.4)
        _fill(settings, priority_alpha=alpha, priority_beta=beta, priority_beta_steps=given.get("exploration_steps"))
    if settings["noisy"]:
        _fill(settings, noisy_sigma=0.5)
    if not settings["n_atoms"] and not settings["n_quantiles"]:
        _fill(settings, loss="mse")

    if given.get("exploration_steps") and "exploration_fraction" in given:
        raise ValueError("Pass exploration_steps or exploration_fraction, not both.")
    for check in (_check_estimators, _check_parts, _check_buffer, _check_policy_kwargs):
        check(settings)
    return settings


def _fill(settings: Settings, **values: Any) -> None:
    settings.update({name: value for name, value in values.items() if settings[name] is None})


def _lift_buffer_arguments(arguments: Settings) -> Settings:
    """Read `PrioritizedReplayBuffer` and its keyword arguments as the options that they stand for."""
    kind = arguments.get("replay_buffer_class")
    if not (isinstance(kind, type) and issubclass(kind, PrioritizedReplayBuffer)):
        return arguments
    kwargs = dict(arguments.get("replay_buffer_kwargs") or {})
    lifted = {"prioritized": True}
    for key, option in (("alpha", "priority_alpha"), ("beta", "priority_beta"), ("prioritized", "prioritized")):
        if key in kwargs:
            if option in arguments:
                raise ValueError(f"Pass {option} or replay_buffer_kwargs[{key!r}], not both.")
            lifted[option] = kwargs.pop(key)
    return lifted | arguments | {"replay_buffer_kwargs": kwargs}


def _implied_by(given: Settings, defaults: Settings) -> Settings:
    implied: Settings = {}
    if given.get("n_estimators") == 1:
        implied |= _BETWEEN_ESTIMATORS
    if "exploration_fraction" in given:
        implied["exploration_steps"] = None
    if given.get("n_quantiles"):
        implied["n_atoms"] = None
    if given.get("prioritized", defaults["prioritized"]) != defaults["prioritized"]:
        implied |= {"priority_alpha": None, "priority_beta": None}
    policy_kwargs = given.get("policy_kwargs", {})
    if "optimizer_class" in policy_kwargs or "optimizer_kwargs" in policy_kwargs:
        implied |= {"optimizer": None, "optimizer_kwargs": None}
    elif given.get("optimizer", defaults["optimizer"]) != defaults["optimizer"]:
        implied["optimizer_kwargs"] = None
    return implied


def without_epsilon_if_noisy(arguments: Settings, defaults: Settings) -> Settings:
    """Noisy layers replace ε-greedy exploration, unless the caller asks for both."""
    if not arguments.get("noisy", defaults["noisy"]):
        return defaults
    return defaults | {
        "exploration_initial_eps": arguments.get("exploration_final_eps", 0.0),
        "exploration_final_eps": 0.0,
    }


def _check_estimators(settings: Settings) -> None:
    count, rule = settings["n_estimators"], settings["target_rule"]
    if count == 1:
        for name in _BETWEEN_ESTIMATORS:
            if settings[name]:
                raise ValueError(f"{name}={settings[name]!r} needs n_estimators of 2 or more.")
        if rule in ("min_of_max", "td3", "maxmin"):
            raise ValueError(f"target_rule={rule!r} compares estimators, so it needs n_estimators of 2 or more.")
    if count > 2 and rule in ("double", "min_of_max", "td3"):
        raise ValueError(f"n_estimators={count} needs target_rule='maxmin' or your own: {rule!r} is defined for 2.")
    if settings["shared_batch"] and settings["identical_init"]:
        raise ValueError(
            "With identical_init=True and shared_batch=True the estimators would stay equal for ever. "
            "Set one of them to False."
        )
    if settings["shared_batch"] and settings["partition"]:
        raise ValueError("partition gives each estimator its own transitions, so it needs shared_batch=False.")


def _check_parts(settings: Settings) -> None:
    for part, dependents in _PARTS.items():
        for name in dependents:
            if settings[name] is not None and not settings[part]:
                raise ValueError(f"{name}={settings[name]!r} has no effect without {part}.")
    if settings["n_atoms"] and settings["n_quantiles"]:
        raise ValueError("Pass n_atoms for a categorical distribution or n_quantiles for quantiles, not both.")
    if settings["loss"] and (settings["n_atoms"] or settings["n_quantiles"]):
        raise ValueError(
            f"loss={settings['loss']!r} is for scalar values. n_atoms and n_quantiles bring their own loss."
        )
    if settings["eager"] and settings["compile"]:
        raise ValueError("eager=True contradicts compile=True.")
    v_min, v_max = settings["v_min"], settings["v_max"]
    if (v_min is None) != (v_max is None) or (v_min is not None and v_min >= v_max):
        raise ValueError(f"Pass both v_min and v_max, with v_min below v_max, not {v_min} and {v_max}.")


def _check_buffer(settings: Settings) -> None:
    kind = settings["replay_buffer_class"] or TimelineReplayBuffer
    if issubclass(kind, PrioritizedReplayBuffer) and not settings["prioritized"]:
        raise ValueError("prioritized=False contradicts replay_buffer_class=PrioritizedReplayBuffer.")
    if kind in (TimelineReplayBuffer, PrioritizedReplayBuffer):
        for key in settings["replay_buffer_kwargs"].keys() - {"handle_timeout_termination"}:
            raise ValueError(
                f"replay_buffer_kwargs cannot take {key!r}: the agent's own arguments configure the buffer."
            )
    if is_foreign(kind):
        for name in ("prioritized", "partition", "action_masking", "compress_frames"):
            if settings[name]:
                raise ValueError(f"{name} needs the default buffer's sampling, which {kind.__name__} replaces.")
        if settings["n_steps"] > 1 and not has_windows(kind):
            raise ValueError(
                f"n_steps={settings['n_steps']} needs n-step returns, which {kind.__name__} does not give."
            )


def _check_policy_kwargs(settings: Settings) -> None:
    policy_kwargs = settings["policy_kwargs"]
    for name in (*NETWORK_OPTIONS, "noisy", "v_min", "v_max"):
        if name in policy_kwargs:
            raise ValueError(f"Pass {name} to the agent itself, not in policy_kwargs.")
    for option, key in (("optimizer", "optimizer_class"), ("optimizer_kwargs", "optimizer_kwargs")):
        if settings[option] is not None and key in policy_kwargs:
            raise ValueError(f"Pass {option} or policy_kwargs[{key!r}], not both.")
    widths = policy_kwargs.get("net_arch") or []
    if not isinstance(widths, list | tuple) or not all(hasattr(width, "__index__") and width > 0 for width in widths):
        raise ValueError(f"net_arch must be a list of layer widths above 0, not {widths!r}.")
