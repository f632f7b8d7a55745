"""Conservative Q-learning (Kumar, Zhou, Tucker and Levine 2020), which distrusts the actions that the data lacks."""

import torch as th
from torch import Tensor

from sb3_double.learning.step import ILLEGAL, Step

_LIGHTEST, _HEAVIEST = 0.002, 0.3
_LONG_HORIZON, _FEW_NEIGHBOURS, _MANY_NEIGHBOURS = 100, 200, 3_000


def offline_weight(horizon: float, n_neighbours: float) -> float:
    """Errors add up over the horizon, and are small where the log has many steps from nearly the same state.

    The penalty itself sees to the rest: it lowers an action the more, the smaller its share of those steps is.
    """
    risk = min(horizon / _LONG_HORIZON, 1) * _FEW_NEIGHBOURS / min(max(n_neighbours, _FEW_NEIGHBOURS), _MANY_NEIGHBOURS)
    return max(_HEAVIEST * risk**1.5, _LIGHTEST)


def conservative_penalty(step: Step) -> Tensor:
    """`[estimators, batch]`: a soft maximum of Q over the legal actions, less the value of the action taken.

    Its temperature is one typical reward, as in the paper's Atari games. A higher one inflates the logged actions.
    """
    temperature, is_logged = step.passes.returns.typical_reward, step.passes.batch.is_logged
    penalty = temperature * _log_sum_exp_less_taken(step, step.q_values / temperature)
    # On the agent's own steps, it would teach the agent to repeat its mistakes.
    return penalty if is_logged is None else penalty * is_logged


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
