"""How several estimators choose together: from their values `[estimators, batch, actions]` to `[batch, actions]`."""

from collections.abc import Callable

import torch as th
from torch import Tensor

Acting = Callable[[Tensor], Tensor]


def mean(values: Tensor) -> Tensor:
    return values[0] if len(values) == 1 else values.sum(0)  # which ranks the actions as the mean does


def lowest(values: Tensor) -> Tensor:
    return values.amin(0)


def vote(values: Tensor) -> Tensor:
    """The mean breaks a tie."""
    votes, sums = (values == values.amax(-1, keepdim=True)).sum(0), values.sum(0)
    shortfalls = sums.amax(-1, keepdim=True) - sums
    return votes - 0.5 * shortfalls / shortfalls.amax(-1, keepdim=True).clamp(min=1e-30)


def upper_bound(values: Tensor) -> Tensor:
    """One standard deviation above the mean."""
    middle = values.mean(0)
    return middle + (values - middle).square().mean(0).sqrt()


WAYS: dict[str, Acting] = {"mean": mean, "min": lowest, "vote": vote, "ucb": upper_bound, "episode": mean}
"""With "episode", the mean acts only where no member has been drawn."""


def joint_scores(acting: Acting, values: Tensor, legal: Tensor | None, members: Tensor | None) -> Tensor:
    """:param members: for each row, the one estimator that chooses"""
    if members is not None:
        return values.gather(0, members.view(1, -1, 1).expand(1, -1, values.shape[2]))[0]
    if legal is not None and acting is not mean:  # an illegal action gets no vote, and stays finite for a deviation
        least = values.where(legal, th.inf).amin(-1, keepdim=True)
        values = values.where(legal, least - least.abs() - 1e-6)
    scores = acting(values)
    if not isinstance(scores, Tensor) or scores.shape != values.shape[1:]:
        found = list(scores.shape) if isinstance(scores, Tensor) else repr(scores)
        raise ValueError(f"acting must return a tensor [batch, actions], here {list(values.shape[1:])}, not {found}.")
    return scores
