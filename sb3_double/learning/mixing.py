"""Notices an objective that compares the estimators row by row, although each of them has other states there."""

import contextlib
import copy
from typing import Any

import torch as th
from torch import Tensor

from sb3_double.learning.batch import Batch, Noise
from sb3_double.learning.loss import Loss


def refuse_mixed_states(loss: Loss, batch: Batch, noise: Noise) -> None:
    """The first estimator's losses must not change if the others' minibatches come in another order."""
    mixes_states = False
    if len(batch.rewards) > 1:
        # A user's code may keep state or draw numbers, so copies run it. The update itself reports any other fault.
        with contextlib.suppress(Exception), th.random.fork_rng([]):
            plain, again, rolled = (_first_losses(loss, each, noise) for each in (batch, batch, _rolled(batch)))
            mixes_states = _agree(plain, again) and not _agree(plain, rolled)
    if mixes_states:
        raise ValueError(
            f"{type(loss.objective).__name__} combines a step's first axis, where each estimator has other states. "
            "Use q_values_of_all, next_q_values_of_all or next_target_q_values_of_all, or pass shared_batch=True."
        )


@th.no_grad()
def _first_losses(loss: Loss, batch: Batch, noise: Noise) -> list[Tensor]:
    twin = copy.deepcopy(loss, {id(loss.read_progress): loss.read_progress})
    step = twin.step(batch, noise)
    total, row_losses, targets = twin.objective(step)
    return [total, row_losses[0], targets[0]]


def _agree(first: list[Tensor], second: list[Tensor]) -> bool:
    return all(bool((a - b).abs().max() <= 1e-4 * a.abs().max()) for a, b in zip(first, second, strict=True))


def _rolled(batch: Batch) -> Batch:
    count, size = batch.rewards.shape

    def rolled(field: Any, is_flat: bool) -> Any:
        if not isinstance(field, Tensor):
            return field and {key: rolled(part, is_flat) for key, part in field.items()}
        rows = field.unflatten(0, (count, size)) if is_flat else field
        return th.cat([rows[:1], rows[1:].roll(1, 1)]).reshape(field.shape)

    by_minibatch = "actions", "rewards", "discounts", "weights", "places", "last_places"
    flat = "observations", "next_observations", "masks", "next_masks", "memories", "next_memories"
    return batch._replace(**{name: rolled(getattr(batch, name), name in flat) for name in by_minibatch + flat})
