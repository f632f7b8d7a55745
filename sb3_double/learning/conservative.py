"""Conservative Q-learning (Kumar, Zhou, Tucker and Levine 2020), which distrusts the actions that the data lacks."""

import torch as th
from torch import Tensor

from sb3_double.learning.step import ILLEGAL, Step


def conservative_penalty(step: Step) -> Tensor:
    """`[estimators, batch]`: log Σ exp Q over the legal actions, less the value of the action taken."""
    layout, values = step.passes.layout, step.q_values
    if step.passes.batch.masks is not None:
        values = values.where(step.masks, ILLEGAL)
    if layout.n_branches == 1:
        return -step.taken(values.log_softmax(-1))
    # The sum over all combinations of the dials is the product of each dial's sum.
    columns = layout.columns_of_dial
    is_own = columns - layout.offsets[:, None] == th.arange(columns.shape[1], device=columns.device)
    by_dial = (values[..., columns] / layout.n_branches).where(is_own, ILLEGAL)
    return by_dial.logsumexp(-1).sum(-1) - step.taken(values)
