"""Refuses settings that contradict each other."""

from typing import Any

from sb3_double.options import OPTIONS
from sb3_double.replay import PrioritizedReplayBuffer, TimelineReplayBuffer
from sb3_double.replay.source import has_windows, is_foreign

Settings = dict[str, Any]

BETWEEN_ESTIMATORS = "shared_layers", "identical_init", "shared_batch", "partition"


def refuse_contradictions(settings: Settings) -> None:
    for check in (_check_estimators, _check_parts, _check_buffer, _check_policy_kwargs):
        check(settings)


def _check_estimators(settings: Settings) -> None:
    count, rule = settings["n_estimators"], settings["target_rule"]
    if count == 1:
        for name in BETWEEN_ESTIMATORS:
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
    for name, option in OPTIONS.items():
        if option.needs and settings[name] is not None and not settings[option.needs]:
            raise ValueError(f"{name}={settings[name]!r} has no effect without {option.needs}.")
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
    if not isinstance(kind, type):  # withheld from a file, which training will say
        return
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
    for name in policy_kwargs.keys() & OPTIONS.keys() - {"optimizer_kwargs"}:
        if OPTIONS[name].change == "never" or name in ("identical_init", "loss", "v_min", "v_max"):
            raise ValueError(f"Pass {name} to the agent itself, not in policy_kwargs.")
    for option, key in (("optimizer", "optimizer_class"), ("optimizer_kwargs", "optimizer_kwargs")):
        if settings[option] is not None and key in policy_kwargs:
            raise ValueError(f"Pass {option} or policy_kwargs[{key!r}], not both.")
    widths = policy_kwargs.get("net_arch") or []
    if not isinstance(widths, list | tuple) or not all(hasattr(width, "__index__") and width > 0 for width in widths):
        raise ValueError(f"net_arch must be a list of layer widths above 0, not {widths!r}.")
