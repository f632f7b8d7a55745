"""From observations to an agent's actions and values, for collecting, `predict`, evaluation and export's check."""

import warnings
from collections.abc import Mapping

import numpy as np
import torch as th
from numpy.typing import ArrayLike
from torch import Tensor

from sb3_double.adapters.stepping import Rows
from sb3_double.learning.actions import dials
from sb3_double.learning.exploration import Holds, epsilon_greedy
from sb3_double.learning.masks import mask_keys, masks_in
from sb3_double.networks.rows import require_known_classes
from sb3_double.parts.generators import Generators
from sb3_double.parts.learner import Learner
from sb3_double.parts.run import Run
from sb3_double.settings import Values

Observation = ArrayLike | Mapping[str, object] | tuple[object, ...]
"""One observation or a batch, in the user's own form."""


class Actor:
    def __init__(self, run: Run, learner: Learner, generators: Generators) -> None:
        self.run, self.learner, self.generators = run, learner, generators
        self.layout = learner.policy.q_net.layout
        self.holds = Holds(run.settings.task.n_envs, self.layout.n_branches)

    def explore(self, obs: Rows, masks: np.ndarray | None, learning_starts: int) -> np.ndarray:
        """The next actions of the training environments."""
        epsilon = 1.0 if self.run.is_warm_up(learning_starts) else self.run.epsilon
        return self._act(obs, masks, epsilon, self.generators.exploration, self.run.settings.longest_hold)

    def observe(self, obs: Rows, next_obs: Rows) -> None:
        """What those actions led to."""
        if self.run.settings.end_stuck_holds:
            self.holds.end_stuck(obs, next_obs)

    def end_episodes(self, envs: int | slice) -> None:
        self.holds.steps_left[envs] = 0

    def predict(self, observation: Observation, deterministic: bool, masks: ArrayLike | None) -> np.ndarray:
        settings = self.run.settings
        obs, is_batch = self._as_batch(observation)
        if isinstance(obs, np.ndarray):  # the policy has checked those that it made tensors of
            require_known_classes(obs, settings.task.observation_space)
        if masks is None and settings.action_masking:
            if mask_keys(settings.task.observation_space):
                masks = masks_in(obs, settings.task.observation_space, settings.task.action_space).numpy(force=True)
            else:
                warnings.warn(
                    "predict got no action_masks, so it may choose illegal actions. "
                    "Evaluate with sb3_double.evaluate_policy, which passes them.",
                    stacklevel=3,
                )
        epsilon = self.run.epsilon if settings.evaluation_eps is None else settings.evaluation_eps
        actions = self._act(obs, masks, epsilon, None if deterministic else self.generators.prediction)
        return actions if is_batch else actions.squeeze(0)

    def _as_batch(self, observation: Observation) -> tuple[Rows, bool]:
        """The rows, and whether there was a batch. Rows as the environment gives them stay arrays, which is quicker."""
        task = self.run.settings.task
        if type(observation) is np.ndarray and observation.dtype == task.observation_space.dtype:
            if observation.shape == task.observation_space.shape:
                return observation[None], False
            if observation.shape[1:] == task.observation_space.shape and len(observation) in (1, task.n_envs):
                return observation, True
        return self.learner.policy.obs_to_tensor(observation)

    def _act(
        self, obs: Rows, masks: ArrayLike | None, epsilon: float, rng: np.random.Generator | None, longest_hold: int = 1
    ) -> np.ndarray:
        """Greedy without a generator. With one, each row has its own coin and its own noise."""
        layout, n_rows = self.layout, len(next(iter(obs.values())) if isinstance(obs, dict) else obs)

        def score() -> np.ndarray:
            noise = [self.learner.policy.q_net.draw_noise(rng, n_rows)] if rng and self.run.settings.noisy else []
            return self.learner.scores(obs, *noise)

        legal = None if masks is None else layout.legal_outputs(layout.checked_masks(masks, n_rows))
        choices, explorers = epsilon_greedy(score, layout, n_rows, epsilon, rng, legal)
        if longest_hold > 1 and rng:
            choices = self.holds.apply(choices, explorers, legal, longest_hold, rng)
        return layout.action_of(choices).astype(layout.dtype, copy=False)

    @th.no_grad()
    def outputs(self, observation: Observation) -> Tensor:
        """`[estimators, batch, outputs, atoms]`"""
        policy = self.learner.policy
        policy.q_net.set_training_mode(False)
        return policy.q_net.outputs(policy.q_net.preprocess(policy.obs_to_tensor(observation)[0]))

    def q_values(self, observation: Observation) -> np.ndarray:
        network = self.learner.policy.q_net
        return network.action_values(network.returns.mean(self.outputs(observation))).cpu().numpy()

    def action_value(self, observation: Observation, action: ArrayLike) -> np.ndarray:
        space = self.run.settings.task.action_space
        sizes, starts = dials(space)
        positions = np.asarray(action, np.int64).reshape(-1, len(sizes)) - starts
        if ((positions < 0) | (positions >= sizes)).any():
            raise ValueError(f"The actions {action!s} are not all in {space}.")
        values = self.learner.policy.q_net.returns.mean(self.outputs(observation)).cpu().numpy()
        return np.take_along_axis(values, self.layout.choice_of(positions)[None], 2).mean(2)

    def return_distribution(self, observation: Observation) -> tuple[np.ndarray, np.ndarray]:
        values, probabilities = self.learner.policy.q_net.returns.distribution(self.outputs(observation))
        return values.cpu().numpy().copy(), probabilities.cpu().numpy()

    def state_dict(self) -> Values:
        return dict(vars(self.holds))

    def load_state_dict(self, state: Values) -> None:
        vars(self.holds).update({name: state[name] for name in vars(self.holds) if name in state})
