"""The rules for unset options. They follow the kind of observation and the run, never the environment's name.

Each function has the name of its option, and its docstring is the reason that `verbose=1` prints. An option without a
rule has the constant in `options.py`. A preset may have a value or a rule of its own for any option.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Literal

from gymnasium import spaces

from sb3_double.learning.dials import Dials
from sb3_double.learning.masks import mask_keys
from sb3_double.learning.memory import Memory, summary_width
from sb3_double.networks.extractors import GridExtractor, is_grid, is_picture
from sb3_double.networks.policies import CnnPolicy, MultiInputPolicy
from sb3_double.networks.q_network import USUAL_WIDTH
from sb3_double.networks.recall import make_memory, summarized_parts
from sb3_double.settings.draft import DEFAULT_TIMESTEPS, Draft, HasOptions, Origin, Rule
from sb3_double.settings.optimizers import default_decay, optimizer_of

RULES: dict[str, Rule] = {}

_LONG_RUN_ON_GRIDS = 160_000
"""Longer runs get a lower rate. At the full one, they stall until it has nearly decayed."""
_FIRST_STAGE = {"vectors": 20_000, "grids": 100_000, "pictures": 250_000}
_WIDEST_SUMMARY = 256
_SMALLEST_BUFFER, _LARGEST_BUFFER, _LARGEST_BUFFER_BYTES = 10_000, 1_000_000, 8 * 10**9


def _rule(origin: Origin, *follows: str) -> Callable[[Callable[[Draft], object]], Rule]:
    return lambda choose: RULES.setdefault(choose.__name__, Rule(choose, origin, follows))


def _arrays(settings: HasOptions) -> list[spaces.Space]:
    space = settings.task.observation_space
    return list(space.values()) if isinstance(space, spaces.Dict) else [space]


def observation_kind(settings: HasOptions) -> Literal["vectors", "grids", "pictures"]:
    """A grid counts as a vector unless our convolution reads it."""
    if any(map(is_picture, _arrays(settings))):
        return "pictures"
    extractor = settings.policy_kwargs.get("features_extractor_class")
    is_ours = extractor is GridExtractor or (
        extractor is None and settings.task.policy_class in (CnnPolicy, MultiInputPolicy)
    )
    return "grids" if is_ours and any(map(is_grid, _arrays(settings))) else "vectors"


def explores_by_itself(settings: HasOptions) -> bool:
    return settings.noisy or settings.acting == "episode"


def dials_of(settings: HasOptions) -> Dials:
    return Dials(settings.task.action_space, settings.bins)


def has_many_actions(settings: HasOptions) -> bool:
    return bool(settings.coupled or dials_of(settings).is_ordered.any())


def memory_kind(settings: HasOptions) -> Literal[False, "summary", "gru", "both"]:
    """A summary needs no learning and no windows, but it cannot tell what to keep of a picture or of many numbers."""
    if settings.memory is not True:
        return settings.memory
    parts = summarized_parts(settings.task.observation_space)
    if not parts or summary_width(parts) > _WIDEST_SUMMARY:
        return "gru"
    return "summary" if observation_kind(settings) == "vectors" else "both"


def has_gru(settings: HasOptions) -> bool:
    return memory_kind(settings) in ("gru", "both")


def memory_of(settings: HasOptions) -> Memory | None:
    if not settings.memory:
        return None
    task, n_cores = settings.task, 1 if settings.shared_layers else settings.n_estimators
    return make_memory(memory_kind(settings), task.observation_space, dials_of(settings), n_cores, settings.width)


# By the task and the other options


@_rule("default", "memory_window")
def batch_size(settings: Draft) -> int:
    """64 for vectors, and 32 for grids and pictures. A GRU needs several windows."""
    if has_gru(settings):
        usual = 128 if any(map(is_picture, _arrays(settings))) else 256
        return max(usual, 4 * settings.memory_window) if settings.is_given("memory_window") else usual
    return 32 if any(map(is_grid, _arrays(settings))) else 64


@_rule("default", "batch_size")
def memory_window(settings: Draft) -> int | None:
    """A GRU's gradient reaches back so far, and a quarter more."""
    return min(32, settings.batch_size) if has_gru(settings) else None


@_rule("default")
def updates_per_step(settings: Draft) -> float:
    """One update in 4 steps, or in 16 for the larger batches of a GRU."""
    return 1 / 16 if has_gru(settings) else 1 / 4


@_rule("default", "n_atoms")
def layer_norm(settings: Draft) -> bool | str:
    """All hidden layers, but 'inner' on Box vectors without atoms or coupled dials, to keep the values steady."""
    is_smooth = all(isinstance(part, spaces.Box) and not is_grid(part) for part in _arrays(settings))
    return "inner" if is_smooth and not settings.n_atoms and not settings.coupled else True


@_rule("default")
def branching(settings: Draft) -> bool | None:
    """Several dials get branches if they have over 64 joint actions."""
    dials = dials_of(settings)
    return dials.n_joint > 64 if len(dials.sizes) > 1 else None


@_rule("default")
def coupled(settings: Draft) -> bool | None:
    """Independent branches cannot represent dials that share a budget."""
    return settings.branching or None


@_rule("default")
def action_masking(settings: Draft) -> bool:
    """On if the environment has action_masks, or a mask in its observation."""
    return settings.task.has_mask_method or bool(mask_keys(settings.task.observation_space))


@_rule("default", "n_atoms", "n_quantiles")
def loss(settings: Draft) -> str | None:
    """The squared error learns the mean of the returns."""
    return None if settings.n_atoms or settings.n_quantiles else "mse"


@_rule("default")
def priority_alpha(settings: Draft) -> float | None:
    """As in Schaul et al. 2016."""
    return {"proportional": 0.6, "rank": 0.7}.get(settings.prioritized)


@_rule("default")
def priority_beta(settings: Draft) -> float | None:
    """As in Schaul et al. 2016."""
    return {"proportional": 0.4, "rank": 0.5}.get(settings.prioritized)


@_rule("default", "noisy")
def noisy_sigma(settings: Draft) -> float | None:
    """As in Fortunato et al. 2018."""
    return 0.5 if settings.noisy else None


@_rule("default", "noisy", "acting")
def exploration_final_eps(settings: Draft) -> float:
    """0.05, or 0 where noisy layers or each episode's estimator explore."""
    return 0.0 if explores_by_itself(settings) else 0.05


@_rule("default", "optimizer", "optimizer_kwargs")
def weight_decay(settings: Draft) -> float:
    """It stands in for the optimizer's own default, which would otherwise come on top."""
    kind, arguments = optimizer_of(settings)
    return 0.0 if "weight_decay" in arguments else default_decay(kind)


@_rule("default", "gamma_candidates")
def gamma(settings: Draft) -> float:
    """0.99, or of gamma_candidates the one that has earned the most. That is the largest, until another does better."""
    return max(settings.gamma_candidates or [0.99])


# By the run


def _budget(settings: HasOptions) -> int:
    """With `exploration_steps`, nothing depends on how the first 100,000 steps are divided into calls of `learn`."""
    plan = settings.plan
    if settings.exploration_steps:
        return max(DEFAULT_TIMESTEPS, 5 * settings.exploration_steps, plan.steps_on_ramp + plan.steps)
    return plan.steps


def _earlier_steps(settings: HasOptions) -> int:
    return 0 if settings.exploration_steps else settings.plan.earlier_steps


def planned_steps(settings: HasOptions) -> int:
    """Of all runs, at the end of this one."""
    return _earlier_steps(settings) + _budget(settings)


def first_stage(settings: HasOptions) -> int:
    """A budget that nobody means to use up is run in stages, of which each doubles the steps so far."""
    return _FIRST_STAGE[observation_kind(settings)]


@_rule("run", "exploration_fraction")
def exploration_max_steps(settings: Draft) -> int | None:
    """A run in stages cannot spend a fraction of its budget on exploring."""
    is_limited = settings.plan.is_stage and not settings.is_given("exploration_fraction")
    return first_stage(settings) // 2 if is_limited else None


@_rule("run", "exploration_final_eps", "noisy", "acting")
def exploration_initial_eps(settings: Draft) -> float:
    """1, but the final ε if the agent explores in another way, or after offline learning has found a policy."""
    return settings.exploration_final_eps if explores_by_itself(settings) or settings.plan.follows_offline else 1.0


@_rule("run", "prioritized")
def priority_beta_steps(settings: Draft) -> int | None:
    """As exploration_steps."""
    return settings.exploration_steps if settings.prioritized else None


@_rule("run")
def learning_rate(settings: Draft) -> float:
    """By the kind of observation, the width and the budget. Atoms double it, and offline learning lowers it after."""
    if any(map(is_picture, _arrays(settings))):
        rate = 5e-4
    elif any(map(is_grid, _arrays(settings))):
        rate = 1e-3 * math.sqrt(_LONG_RUN_ON_GRIDS / max(_budget(settings), _LONG_RUN_ON_GRIDS))
    else:
        rate = 2e-3 * USUAL_WIDTH / max(settings.width or 0, USUAL_WIDTH)
    if settings.n_atoms:
        rate *= 2  # logits have further to go than values
    if settings.plan.follows_offline:
        rate *= 1 / 20  # at the full rate, the first updates without the conservative penalty wreck the policy
    return rate


@_rule("run", "learning_rate")
def learning_rate_steps(settings: Draft) -> int | None:
    """An unset rate falls over the budget, or over 500 steps if that is more."""
    return None if settings.is_given("learning_rate") else max(_budget(settings), 500)


def _updates_per_vector_step(settings: Draft) -> Fraction:
    return Fraction(settings.updates_per_step).limit_denominator(1_000) * settings.task.n_envs


@_rule("run", "gradient_steps", "updates_per_step", "n_envs")
def train_freq(settings: Draft) -> int:
    """The fewest steps of all environments that earn whole updates, or SB3's 4 with your gradient_steps."""
    return 4 if settings.is_given("gradient_steps") else _updates_per_vector_step(settings).denominator


@_rule("run", "train_freq", "updates_per_step", "n_envs")
def gradient_steps(settings: Draft) -> int:
    """As many as updates_per_step asks for with any number of environments, or SB3's 1 with your train_freq."""
    return 1 if settings.is_given("train_freq") else _updates_per_vector_step(settings).numerator


@_rule("run")
def learning_starts(settings: Draft) -> int:
    """A thirtieth of the budget or a sixth of exploration_steps, and at most 20,000. Going on never lengthens it."""
    plan = settings.plan
    steps = min(settings.exploration_steps // 6 if settings.exploration_steps else _budget(settings) // 30, 20_000)
    return steps if plan.warm_up is None else min(plan.warm_up, max(steps, plan.first_step))


@_rule("run", "n_envs")
def buffer_size(settings: Draft) -> int:
    """buffer_fraction of all steps, from 10,000 to a million or 8 GB of observations, and room for any log."""
    earlier, n_logged = _earlier_steps(settings), settings.plan.n_logged
    share = 1 if n_logged else settings.buffer_fraction  # a log would be the first to go
    wanted = max(round(share * planned_steps(settings)), _SMALLEST_BUFFER)
    if earlier:  # growing copies the buffer, so a run in many pieces doubles it
        wanted = _SMALLEST_BUFFER * 2 ** math.ceil(math.log2(wanted / _SMALLEST_BUFFER))
    step_bytes = sum(math.prod(part.shape or ()) * part.dtype.itemsize for part in _arrays(settings) if part.dtype)
    step_bytes += 4 * memory.size if (memory := memory_of(settings)) else 0
    size = min(wanted, _LARGEST_BUFFER, _LARGEST_BUFFER_BYTES // max(step_bytes, 1))
    return max(size, 4 * settings.n_steps * settings.task.n_envs) + n_logged


@_rule("run", "updates_per_step", "train_freq", "gradient_steps")
def target_update_interval(settings: Draft) -> int:
    """0.8 times the square root of all steps, or less with many updates for each step or several target copies."""
    haste = max(4 * settings.updates_per_step, 1) ** 0.5 * (settings.n_targets + 1) / 2
    return max(round(0.8 * planned_steps(settings) ** 0.5 / haste), 1)
