"""From observations to an agent's actions, for collecting and for `predict`."""

from typing import Any

import numpy as np
import torch as th

from sb3_double.learning.exploration import epsilon_greedy


def as_batch(model: Any, observation: Any) -> tuple[Any, bool]:
    """The rows, and whether there was a batch. Rows as the environment gives them stay arrays, which is quicker."""
    space = model.observation_space
    if type(observation) is np.ndarray and observation.dtype == space.dtype:
        if observation.shape == space.shape:
            return observation[None], False
        if observation.shape[1:] == space.shape and len(observation) in (1, model.n_envs):
            return observation, True
    return model.policy.obs_to_tensor(observation)


def act(
    model: Any, obs: Any, epsilon: float, rng: np.random.Generator | None, masks: Any, holds: bool = False
) -> np.ndarray:
    """Greedy without a generator. With one, each row has its own coin and its own noise."""
    n_rows = len(next(iter(obs.values())) if isinstance(obs, dict) else obs)

    def score() -> np.ndarray:
        noise = [model.q_net.draw_noise(rng, n_rows)] if rng and model.noisy else []
        return model.learner.scores(obs, *noise)

    layout = model.q_net.layout
    legal = None if masks is None else layout.legal_outputs(layout.checked_masks(masks, n_rows))
    choices, explorers = epsilon_greedy(score, layout, n_rows, epsilon, rng, legal)
    if holds and rng:
        choices = model.holds.apply(choices, explorers, legal, model.longest_hold, rng)
    return layout.action_of(choices).astype(layout.dtype, copy=False)


@th.no_grad()
def outputs(model: Any, observation: Any) -> th.Tensor:
    network = model.policy.q_net
    network.set_training_mode(False)
    return network.outputs(network.preprocess(model.policy.obs_to_tensor(observation)[0]))
