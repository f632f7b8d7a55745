"""The settings that contradict each other, and which of them may give way."""

from collections.abc import Iterator
from typing import NamedTuple

from stable_baselines3.common.type_aliases import TrainFrequencyUnit

from sb3_double.learning.acting import WAYS
from sb3_double.learning.targets import COMPARING_RULES
from sb3_double.networks.recall import summarized_parts
from sb3_double.options import OPTIONS
from sb3_double.replay import PrioritizedReplayBuffer, TimelineReplayBuffer
from sb3_double.replay.any_buffer import has_windows, is_foreign
from sb3_double.settings.defaults import has_gru, memory_kind
from sb3_double.settings.draft import Draft
from sb3_double.settings.optimizers import optimizer_of

_OF_OWN_BUFFER = (
    *("prioritized", "partition", "action_masking", "compress_frames", "memory", "greedy_returns"),
    "bootstrap_probability",
)


class Conflict(NamedTuple):
    """Of `may_give_way`, one returns to its default if another of the names stands higher. Else it is an error."""

    message: str
    may_give_way: tuple[str, ...] = ()
    firm: tuple[str, ...] = ()


def conflicts(settings: Draft) -> Iterator[Conflict]:
    for find in (_of_estimators, _of_parts, _of_memory, _of_buffer, _of_policy_kwargs):
        yield from find(settings)


def _either(first: str, second: str, reason: str = "") -> Conflict:
    return Conflict(reason or f"Pass {first} or {second}, not both.", (first, second))


def _of_estimators(settings: Draft) -> Iterator[Conflict]:
    count, rule = settings.n_estimators, settings.target_rule
    if count == 1:
        has_others = {
            "target_rule": rule in COMPARING_RULES,
            "acting": settings.acting in WAYS and settings.acting != "mean",
            "bootstrap_probability": settings.bootstrap_probability < 1,
        }
        for name in ("shared_layers", "identical_init", "shared_batch", "partition", "one_learner", *has_others):
            if has_others.get(name, value := getattr(settings, name)):
                yield Conflict(f"{name}={value!r} needs n_estimators of 2 or more.", (name,), ("n_estimators",))
    differ_by_chance = settings.bootstrap_probability < 1 or settings.one_learner or settings.prior_scale
    if settings.shared_batch and settings.identical_init and not differ_by_chance:
        reason = "With identical_init and shared_batch the estimators would stay equal for ever. Set one to False."
        yield _either("shared_batch", "identical_init", reason)
    if settings.shared_batch and settings.partition:
        reason = "partition gives each estimator its own transitions, so it needs shared_batch=False."
        yield _either("shared_batch", "partition", reason)


def _of_parts(settings: Draft) -> Iterator[Conflict]:
    if settings.n_atoms and settings.n_quantiles:
        yield _either("n_atoms", "n_quantiles")
    for name, option in OPTIONS.items():
        if option.needs and (value := getattr(settings, name)) is not None and not getattr(settings, option.needs):
            yield Conflict(f"{name}={value!r} has no effect without {option.needs}.", (name,), (option.needs,))
    if settings.loss and (settings.n_atoms or settings.n_quantiles):
        # The distribution is firm, or a study that gave all its agents one loss would turn C51 into plain DQN.
        reason = f"loss={settings.loss!r} is for scalar values. n_atoms and n_quantiles bring their own loss."
        yield Conflict(reason, ("loss",), ("n_atoms", "n_quantiles"))
    if settings.exploration_steps and settings.is_given("exploration_fraction"):
        yield _either("exploration_steps", "exploration_fraction")
    for name in ("train_freq", "gradient_steps"):
        if settings.is_given("updates_per_step") and settings.is_given(name):
            yield _either("updates_per_step", name)
    if settings.gamma_candidates and settings.is_given("gamma"):
        yield _either("gamma_candidates", "gamma")
    if settings.gamma_candidates and settings.objective:
        reason = (
            "gamma_candidates copies the learner, and an objective may keep state that cannot be copied. Pass gamma."
        )
        yield Conflict(reason, ("gamma_candidates",), ("objective",))
    if settings.eager and settings.compile:
        yield _either("eager", "compile", "eager=True contradicts compile=True.")
    v_min, v_max = settings.v_min, settings.v_max
    if (v_min is None) != (v_max is None) or (v_min is not None and v_min >= v_max):
        yield Conflict(f"Pass both v_min and v_max, with v_min below v_max, not {v_min} and {v_max}.")


def _of_memory(settings: Draft) -> Iterator[Conflict]:
    kind = memory_kind(settings)
    if kind in ("summary", "both") and not summarized_parts(settings.task.observation_space):
        yield Conflict(f"memory={kind!r} would store the running means of whole pictures at each step. Use 'gru'.")
    if kind == "summary" and settings.memory_window:
        yield Conflict(
            "memory_window is for memory='gru'. A summary needs no windows.", ("memory_window",), ("memory",)
        )
    if has_gru(settings) and settings.memory_window > settings.batch_size:
        yield Conflict(f"batch_size={settings.batch_size} cannot hold memory_window={settings.memory_window} steps.")
    reasons = {
        "partition": "would give each estimator only some steps of a window",
        "gamma_candidates": "has rivals, which cannot learn from each other's stored states",
    }
    for name, reason in reasons.items():
        if has_gru(settings) and getattr(settings, name):
            yield Conflict(f"{name} {reason}, so it cannot go with a GRU. Use memory='summary'.", (name,), ("memory",))


def _of_buffer(settings: Draft) -> Iterator[Conflict]:
    kind, n_envs = settings.replay_buffer_class or TimelineReplayBuffer, settings.task.n_envs
    if settings.buffer_size < n_envs:
        yield Conflict(f"buffer_size={settings.buffer_size} cannot hold one step of {n_envs} environments.")
    if n_envs > 1 and settings.train_freq.unit == TrainFrequencyUnit.EPISODE:
        yield Conflict(f"train_freq in episodes needs a single environment, not {n_envs}.")
    if issubclass(kind, PrioritizedReplayBuffer) and not settings.prioritized:
        reason = "prioritized=False contradicts replay_buffer_class=PrioritizedReplayBuffer."
        yield Conflict(reason, ("replay_buffer_class",), ("prioritized",))
    if kind in (TimelineReplayBuffer, PrioritizedReplayBuffer):
        for key in settings.replay_buffer_kwargs.keys() - {"handle_timeout_termination"}:
            yield Conflict(f"replay_buffer_kwargs cannot take {key!r}: the agent's own arguments configure the buffer.")
    if is_foreign(kind):
        if settings.action_masking and not settings.is_given("action_masking"):
            yield Conflict(f"{kind.__name__} cannot store this task's masks. Pass action_masking=False to ignore them.")
        for name in _OF_OWN_BUFFER:
            if getattr(settings, name) != OPTIONS[name].default:
                reason = f"{name} needs the default buffer's sampling, which {kind.__name__} replaces."
                yield Conflict(reason, (name,), ("replay_buffer_class",))
        if settings.n_steps > 1 and not has_windows(kind):
            reason = f"n_steps={settings.n_steps} needs n-step returns, which {kind.__name__} does not give."
            yield Conflict(reason, ("n_steps",), ("replay_buffer_class",))


def _of_policy_kwargs(settings: Draft) -> Iterator[Conflict]:
    policy_kwargs = settings.policy_kwargs
    for name in policy_kwargs.keys() & OPTIONS.keys() - {"optimizer_kwargs"}:
        yield Conflict(f"Pass {name} to the agent itself, not in policy_kwargs.")
    for name, key in (("optimizer", "optimizer_class"), ("optimizer_kwargs", "optimizer_kwargs")):
        if getattr(settings, name) is not None and key in policy_kwargs:
            yield Conflict(f"Pass {name} or policy_kwargs[{key!r}], not both.", (name,), ("policy_kwargs",))
    if settings.weight_decay and optimizer_of(settings)[1].get("weight_decay"):
        reason = "Pass weight_decay to the agent or to the optimizer, not to both."
        yield Conflict(reason, ("weight_decay",), ("optimizer_kwargs", "policy_kwargs"))
    widths = policy_kwargs.get("net_arch") or []
    if not isinstance(widths, list | tuple) or not all(hasattr(width, "__index__") and width > 0 for width in widths):
        yield Conflict(f"net_arch must be a list of layer widths above 0, not {widths!r}.")
