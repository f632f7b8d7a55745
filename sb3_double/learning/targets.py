"""Bootstrap rules: which estimator, at which action, values the next state.

A rule gets the next states' expected values under the selecting and the evaluating networks, each
`[estimators, batch, actions]` with illegal actions at -inf, and the index of the estimator that is
learning. It returns indices and no values, so that it serves scalars and distributions alike.

Where the estimators share a batch, a rule of this file serves all of them at once: `learner` is then `[estimators, 1]`.
"""

import pkgutil
from collections.abc import Callable
from typing import TypeVar

import torch as th
from torch import Tensor

Choice = tuple[Tensor | int, Tensor]
"""The estimator (one for all rows, or `[batch]`) and the action (`[batch]`) to bootstrap from.

Floats in the first place, `[estimators]` or `[estimators, batch]`, are the weights of a mixture of the estimators.
"""

TargetRule = Callable[[Tensor, Tensor, int], Choice]
Function = TypeVar("Function")


def own(selector: Tensor, evaluator: Tensor, learner: Tensor | int) -> Choice:
    """Each estimator bootstraps from itself."""
    return learner, (selector if isinstance(learner, Tensor) else selector[learner]).argmax(-1)


def double(selector: Tensor, evaluator: Tensor, learner: Tensor | int) -> Choice:
    """The learner picks the action, and the mean of the others values it; alone, it does both."""
    count, action = len(selector), own(selector, evaluator, learner)[1]
    if count <= 2:
        return (learner + 1) % count, action
    members = th.arange(count, device=action.device).view(-1, *[1] * action.dim())
    return (members != learner) / (count - 1), action


def min_of_max(selector: Tensor, evaluator: Tensor, learner: Tensor | int) -> Choice:
    """Each estimator picks its own action, and the lowest of their values counts."""
    actions = selector.argmax(-1, keepdim=True)
    lowest = evaluator.gather(-1, actions).argmin(0, keepdim=True)
    return lowest.flatten(), actions.gather(0, lowest).flatten()


def td3(selector: Tensor, evaluator: Tensor, learner: Tensor | int) -> Choice:
    """The first estimator picks the action, and its lowest value counts."""
    return _lowest_at(evaluator, selector[0].argmax(-1))


def maxmin(selector: Tensor, evaluator: Tensor, learner: Tensor | int) -> Choice:
    """The action whose lowest value is highest."""
    return _lowest_at(evaluator, selector.amin(0).argmax(-1))


def redq(selector: Tensor, evaluator: Tensor, learner: Tensor | int, pair: Tensor) -> Choice:
    """The mean picks the action, and the lower value of a random pair counts. Each update draws one `pair`."""
    lower, actions = _lowest_at(evaluator[pair], selector.sum(0).argmax(-1))
    return pair[lower], actions


def _lowest_at(values: Tensor, actions: Tensor) -> Choice:
    rows = th.arange(len(actions), device=actions.device)
    return values[:, rows, actions].argmin(0), actions


RULES: dict[str, Callable[..., Choice]] = {rule.__name__: rule for rule in (double, own, min_of_max, td3, maxmin, redq)}
COMPARING_RULES = "min_of_max", "td3", "maxmin", "redq"


def find_function(option: str, value: str | Function, built_in: dict[str, Function]) -> Function:
    """:param value: a function, a name in `built_in`, or a dotted name"""
    if not isinstance(value, str):
        return value
    try:
        return built_in.get(value) or pkgutil.resolve_name(value)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"{option}={value!r} cannot be imported: {error}") from error


def find_rule(rule: str | TargetRule) -> TargetRule:
    return find_function("target_rule", rule, RULES)
