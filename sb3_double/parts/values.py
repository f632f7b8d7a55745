"""An agent's values in a situation, as its users ask for them."""

import numpy as np
import torch as th
from numpy.typing import ArrayLike
from torch import Tensor

from sb3_double.learning.actions import dials
from sb3_double.networks.q_network import QNetwork
from sb3_double.parts.actor import Situation


@th.no_grad()
def _outputs(network: QNetwork, situation: Situation) -> Tensor:
    """`[estimators, batch, outputs, atoms]`"""
    network.set_training_mode(False)
    return network.outputs_at(network.as_tensors(situation.obs), network.as_tensors(situation.memories))


def q_values(network: QNetwork, situation: Situation) -> np.ndarray:
    return network.action_values(network.returns.mean(_outputs(network, situation))).cpu().numpy()


def action_value(network: QNetwork, situation: Situation, action: ArrayLike) -> np.ndarray:
    space = network.action_space
    sizes, starts = dials(space)
    positions = np.asarray(action, np.int64).reshape(-1, len(sizes)) - starts
    if ((positions < 0) | (positions >= sizes)).any():
        raise ValueError(f"The actions {action!s} are not all in {space}.")
    values = network.returns.mean(_outputs(network, situation)).cpu().numpy()
    return np.take_along_axis(values, network.layout.choice_of(positions)[None], 2).mean(2)


def return_distribution(network: QNetwork, situation: Situation) -> tuple[np.ndarray, np.ndarray]:
    values, probabilities = network.returns.distribution(_outputs(network, situation))
    return values.cpu().numpy().copy(), probabilities.cpu().numpy()
