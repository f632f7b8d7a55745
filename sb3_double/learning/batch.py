"""What replay hands to the update."""

from typing import NamedTuple

from torch import Tensor

DEVICES_WITH_FLOAT64 = "cpu", "cuda"
"""Apple's GPUs have none, so observations reach any other device as float32."""
Tensors = Tensor | dict[str, Tensor]


class Batch(NamedTuple):
    """M minibatches of B rows: one per estimator, or a single one that all estimators share."""

    observations: Tensors
    """`[M * B, ...]`, one minibatch after the other"""
    next_observations: Tensors
    """`[M * B, ...]`, at the end of each n-step window"""
    actions: Tensor
    """`[M, B]`, or `[M, B, dials]` if there are several, counted from 0"""
    rewards: Tensor
    """`[M, B]`, discounted and summed over the window"""
    discounts: Tensor
    """`[M, B]`: γ to the power of the window's length, or 0 after a termination"""
    weights: Tensor | None = None
    """`[M or estimators, B]`: importance weights, times any bootstrap masks"""
    next_masks: Tensor | None = None
    """`[M * B, positions of all dials]`, true where one is legal"""
    masks: Tensor | None = None
    """The same for `observations`"""
    is_logged: Tensor | None = None
    """`[M, B]`: if only the rows of a log get the conservative penalty, 1 for those"""
    memories: Tensor | None = None
    """`[M * B, size]`: the agent's memory, once it has seen `observations`"""
    next_memories: Tensor | None = None
    """The same for `next_observations`"""

    # For a recurrent core, the W windows of T steps that the rows lie in
    window_observations: Tensors | None = None
    """`[T * W, ...]`, one time after the other"""
    window_memories: Tensor | None = None
    """`[T * W, size]`"""
    goes_on: Tensor | None = None
    """`[T, W]`: 1 where a step follows the one before it"""
    places: Tensor | None = None
    """`[M, B]`: where each row is among the windows' steps"""
    last_places: Tensor | None = None
    """The same for the last step of its return"""


class Noise(NamedTuple):
    """An update's random draws: for each of its three passes the layers' noise and the quantiles' levels."""

    prediction: Tensor | None = None
    online: Tensor | None = None
    target: Tensor | None = None
    pair: Tensor | None = None
    """Two of the estimators, for REDQ's rule"""
