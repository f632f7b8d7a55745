"""Bootstrap rules: which estimator, at which action, values the next state.

A rule gets the next states' expected values under the selecting and the evaluating networks, each
`[estimators, batch, actions]` with illegal actions at -inf, and the index of the estimator that is
learning. It returns indices and no values, so that it serves scalars and distributions alike.
"""

import pkgutil
from collections.abc import Callable

import torch as th
from torch import Tensor

Choice = tuple[Tensor | int, Tensor]
"""The estimator (one for all rows, or `[batch]`) and the action (`[batch]`) to bootstrap from."""

TargetRule = Callable[[Tensor, Tensor, int], Choice]


def double(selector: Tensor, evaluator: Tensor, learner: int) -> Choice:
    """The learner picks the action and the other estimator values it; alone, it does both."""
    return (learner + 1) % len(selector), selector[learner].argmax(-1)


def min_of_max(selector: Tensor, evaluator: Tensor, learner: int) -> Choice:
    """Each estimator picks its own action, and the lowest of their values counts."""
    actions = selector.argmax(-1, keepdim=True)
    lowest = evaluator.gather(-1, actions).argmin(0, keepdim=True)
    return lowest.flatten(), actions.gather(0, lowest).flatten()


def td3(selector: Tensor, evaluator: Tensor, learner: int) -> Choice:
    """The first estimator picks the action, and its lowest value counts."""
    return _lowest_at(evaluator, selector[0].argmax(-1))


def maxmin(selector: Tensor, evaluator: Tensor, learner: int) -> Choice:
    """The action whose lowest value is highest."""
    return _lowest_at(evaluator, selector.amin(0).argmax(-1))


def _lowest_at(values: Tensor, actions: Tensor) -> Choice:
    rows = th.arange(len(actions), device=actions.device)
    return values[:, rows, actions].argmin(0), actions


RULES: dict[str, TargetRule] = {rule.__name__: rule for rule in (double, min_of_max, td3, maxmin)}


def find_rule(rule: str | TargetRule) -> TargetRule:
    if not isinstance(rule, str):
        return rule
    try:
        return RULES.get(rule) or pkgutil.resolve_name(rule)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"target_rule={rule!r} cannot be imported: {error}") from error
