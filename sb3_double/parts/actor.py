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
from sb3_double.parts.horizons import Horizons
from sb3_double.parts.learner import Learner
from sb3_double.parts.run import Run
from sb3_double.settings import Values

Observation = ArrayLike | Mapping[str, object] | tuple[object, ...]
"""One observation or a batch, in the user's own form."""
_NO_ROWS = np.zeros(0, np.int64)


def _count(obs: Rows) -> int:
    return len(next(iter(obs.values())) if isinstance(obs, dict) else obs)


class Actor:
    def __init__(self, run: Run, learner: Learner, horizons: Horizons, generators: Generators) -> None:
        self.run, self.learner, self.horizons, self.generators = run, learner, horizons, generators
        self.layout = learner.policy.q_net.layout
        self.holds = Holds(run.settings.task.n_envs, self.layout.n_branches)
        self._explorers = _NO_ROWS

    def explore(self, obs: Rows, masks: np.ndarray | None, learning_starts: int) -> np.ndarray:
        """The next actions of the training environments."""
        settings, rng = self.run.settings, self.generators.exploration
        legal, trials = (
            self._legal(masks, settings.task.n_envs),
            [*self.horizons.trials()] if self.horizons.rivals else [],
        )
        if len(trials) == settings.task.n_envs == 1:  # nobody explores
            choices, explorers = np.empty((1, self.layout.n_branches), np.int64), _NO_ROWS
        else:
            epsilon = 1.0 if self.run.is_warm_up(learning_starts) else self.run.epsilon
            choices, explorers = self._choose(self.learner, obs, legal, epsilon, rng)
            if settings.longest_hold > 1:
                choices, explorers = self.holds.apply(choices, explorers, legal, settings.longest_hold, rng)
        for learner, rows in trials:
            choices[rows] = self._choose(learner, obs, legal)[0][rows]
            others = [row for row in explorers if row not in rows]
            explorers = np.array(others if learner is self.learner else others + rows, np.int64)
        self._explorers = explorers
        return self._actions(choices)

    def observe(self, obs: Rows, next_obs: Rows) -> np.ndarray:
        """What those actions led to. Returns the environments whose action was not the agent's greedy one."""
        if self.run.settings.end_stuck_holds:
            self.holds.end_stuck(obs, next_obs)
        explorers, self._explorers = self._explorers, _NO_ROWS
        return explorers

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
        legal, rng = self._legal(masks, _count(obs)), None if deterministic else self.generators.prediction
        actions = self._actions(self._choose(self.learner, obs, legal, epsilon, rng)[0])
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

    def _legal(self, masks: ArrayLike | None, n_rows: int) -> np.ndarray | None:
        return None if masks is None else self.layout.legal_outputs(self.layout.checked_masks(masks, n_rows))

    def _choose(
        self,
        learner: Learner,
        obs: Rows,
        legal: np.ndarray | None,
        epsilon: float = 0,
        rng: np.random.Generator | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's outputs, and the rows that explored. With a generator, each has its own coin and its own noise."""
        n_rows = _count(obs)

        def score() -> np.ndarray:
            noise = [learner.policy.q_net.draw_noise(rng, n_rows)] if rng and self.run.settings.noisy else []
            return learner.scores(obs, *noise)

        return epsilon_greedy(score, self.layout, n_rows, epsilon, rng, legal)

    def _actions(self, choices: np.ndarray) -> np.ndarray:
        return self.layout.action_of(choices).astype(self.layout.dtype, copy=False)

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
