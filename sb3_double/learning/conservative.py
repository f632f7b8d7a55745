"""Conservative Q-learning (Kumar, Zhou, Tucker and Levine 2020), which distrusts the actions that the data lacks."""

import torch as th
from torch import Tensor

from sb3_double.learning.step import ILLEGAL, Step

_LIGHTEST, _HEAVIEST = 0.01, 0.3


def offline_weight(gamma: float) -> float:
    """Errors add up over the horizon, so the default grows with it: from about 10 steps to 100."""
    horizon = 1 / max(1 - gamma, 0.01)
    return max(_HEAVIEST * (horizon / 100) ** 1.5, _LIGHTEST)


def conservative_penalty(step: Step) -> Tensor:
    """`[estimators, batch]`: a soft maximum of Q over the legal actions, less the value of the action taken.

    Its temperature is one typical reward, as in the paper's Atari games. A higher one inflates the logged actions.
    """
    temperature = step.passes.returns.typical_reward
    return temperature * _log_sum_exp_less_taken(step, step.q_values / temperature)


def _log_sum_exp_less_taken(step: Step, values: Tensor) -> Tensor:
    layout = step.passes.layout
    if step.passes.batch.masks is not None:
        values = values.where(step.masks, ILLEGAL)
    if layout.n_branches == 1:
        return -step.taken(values.log_softmax(-1))
    # The sum over all combinations of the dials is the product of each dial's sum.
    columns = layout.columns_of_dial
    is_own = columns - layout.offsets[:, None] == th.arange(columns.shape[1], device=columns.device)
    by_dial = (values[..., columns] / layout.n_branches).where(is_own, ILLEGAL)
    return by_dial.logsumexp(-1).sum(-1) - step.taken(values)
