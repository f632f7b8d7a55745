"""An agent's values in a situation, as its users ask for them."""

import numpy as np
import torch as th
from torch import Tensor

from sb3_double.learning.passes import Pass
from sb3_double.networks.q_network import QNetwork
from sb3_double.parts.actor import Situation


def _run(network: QNetwork, situation: Situation) -> tuple[Pass, Tensor | None]:
    network.set_training_mode(False)
    obs, legal, memories = map(network.as_tensors, situation[:3])
    return network.run_on(obs, memories), None if legal is None else legal[None]


@th.no_grad()
def _outputs(network: QNetwork, situation: Situation) -> Tensor:
    made, legal = _run(network, situation)
    return network.readout.acting_outputs(made, legal)


def q_values(network: QNetwork, situation: Situation) -> np.ndarray:
    return network.action_values(network.returns.mean(_outputs(network, situation))).cpu().numpy()


def joint_q_values(network: QNetwork, situation: Situation) -> np.ndarray:
    """Of the estimators' mean, whose other dials are at the best of that mean."""
    return network.action_values(network.returns.mean(_outputs(network, situation)).mean(0)).cpu().numpy()


@th.no_grad()
def action_value(network: QNetwork, situation: Situation, action: object) -> np.ndarray:
    (made, legal), layout = _run(network, situation), network.layout
    choices = network.as_tensors(layout.choice_of(layout.dials.positions_of(action)))
    if len(choices) not in (1, n_rows := made.raw.shape[1]) and n_rows > 1:
        raise ValueError(f"There are {len(choices)} actions for {n_rows} observations.")
    if n_rows < len(choices):  # one observation serves for all
        made = Pass(made.raw.expand(-1, len(choices), -1, -1), made.features.expand(-1, len(choices), -1), None)
    returns = network.readout.returns_of(made, choices.expand(1, made.raw.shape[1], -1), legal)
    return network.returns.mean(returns).cpu().numpy()


def return_distribution(network: QNetwork, situation: Situation) -> tuple[np.ndarray, np.ndarray]:
    values, probabilities = network.returns.distribution(_outputs(network, situation))
    return values.cpu().numpy().copy(), probabilities.cpu().numpy()
