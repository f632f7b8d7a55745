"""The optimizer, which may be named by an option or, as in SB3, in `policy_kwargs`."""

import inspect
from collections.abc import Callable

import torch as th

from sb3_double.options import OPTIMIZERS
from sb3_double.settings.draft import HasOptions

MakeOptimizer = Callable[..., th.optim.Optimizer]


def optimizer_of(settings: HasOptions) -> tuple[MakeOptimizer | None, dict[str, object]]:
    """Its class, unless that is left to the policy, and the arguments that were given for it."""
    kind = OPTIMIZERS.get(settings.optimizer, settings.optimizer) or settings.policy_kwargs.get("optimizer_class")
    return kind, settings.optimizer_kwargs or settings.policy_kwargs.get("optimizer_kwargs") or {}


def default_decay(kind: MakeOptimizer | None) -> float:
    parameter = inspect.signature(kind).parameters.get("weight_decay") if kind else None
    return parameter.default if parameter and isinstance(parameter.default, float) else 0.0
