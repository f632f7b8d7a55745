"""Notices an objective that compares the estimators row by row, although each of them has other states there."""

import contextlib
import copy
from typing import Any

import torch as th
from torch import Tensor

from sb3_double.learning.batch import Batch, Noise
from sb3_double.learning.loss import Loss

_BY_MINIBATCH = "actions", "rewards", "discounts", "weights", "places", "last_places"
_BY_ROW = "observations", "next_observations", "masks", "next_masks", "memories", "next_memories"


def refuse_mixed_states(loss: Loss, batch: Batch, noise: Noise) -> None:
    """The first estimator's losses must not change if the others' minibatches come in another order.

    Nor must the whole loss, unless it depends on the order within a minibatch too.
    """
    mixes_states = False
    if len(batch.rewards) > 1:
        # A user's code may keep state or draw numbers, so copies run it. The update itself reports any other fault.
        with contextlib.suppress(Exception), th.random.fork_rng([]):
            batches = batch, batch, _rolled(batch, first=1), _rolled(batch, first=0)
            plain, again, others_rolled, all_rolled = (_losses(loss, each, noise) for each in batches)
            start = 0 if _agree(plain[:1], all_rolled[:1]) else 1
            mixes_states = _agree(plain, again) and not _agree(plain[start:], others_rolled[start:])
    if mixes_states:
        raise ValueError(
            f"{type(loss.objective).__name__} combines a step's first axis, where each estimator has other states. "
            "Use q_values_of_all, next_q_values_of_all or next_target_q_values_of_all, or pass shared_batch=True."
        )


@th.no_grad()
def _losses(loss: Loss, batch: Batch, noise: Noise) -> list[Tensor]:
    """The whole loss, and the first estimator's rows' losses and targets."""
    twin = copy.deepcopy(loss, {id(loss.read_progress): loss.read_progress})
    th.default_generator.manual_seed(0)
    total, row_losses, targets = twin.objective(twin.step(batch, noise))
    return [total, row_losses[0], targets[0]]


def _agree(first: list[Tensor], second: list[Tensor]) -> bool:
    return all(bool((a - b).abs().max() <= 1e-4 * a.abs().max()) for a, b in zip(first, second, strict=True))


def _rolled(batch: Batch, first: int) -> Batch:
    """Move the rows of each minibatch from this one on."""

    def rolled(field: Any, is_by_row: bool) -> Any:
        if not isinstance(field, Tensor):
            return field and {key: rolled(part, is_by_row) for key, part in field.items()}
        rows = field.unflatten(0, batch.rewards.shape) if is_by_row else field
        return th.cat([rows[:first], rows[first:].roll(1, 1)]).reshape(field.shape)

    return batch._replace(**{name: rolled(getattr(batch, name), name in _BY_ROW) for name in _BY_MINIBATCH + _BY_ROW})
