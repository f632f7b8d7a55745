"""From observations to an agent's actions and values, for collecting, `predict`, evaluation and export's check."""

import warnings
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import Tensor

from sb3_double.learning.exploration import Decision, Holds, epsilon_greedy, nudged
from sb3_double.learning.masks import mask_keys, masks_in
from sb3_double.learning.trees import Rows
from sb3_double.networks.rows import require_known_classes
from sb3_double.parts.carrying import ForgettingAlarm, State, carried_rows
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


def _arrays(obs: Rows | PyTorchObs) -> Rows:
    if isinstance(obs, dict):
        return {key: _arrays(part) for key, part in obs.items()}
    return obs.numpy(force=True) if isinstance(obs, Tensor) else obs


class Situation(NamedTuple):
    """All that a choice depends on."""

    obs: Rows
    legal: np.ndarray | None
    memories: np.ndarray | None
    members: np.ndarray | None = None
    """For each row, the estimator that acts in its episode, counted from 1. It is 0 until one is drawn."""


_UNKNOWN: tuple[np.ndarray | None, Decision] = None, Decision(_NO_ROWS, _NO_ROWS)
"""The memories and the decision behind a step that a subclass has chosen."""


class Actor:
    def __init__(self, run: Run, learner: Learner, horizons: Horizons, generators: Generators) -> None:
        self.run, self.learner, self.horizons, self.generators = run, learner, horizons, generators
        network = learner.policy.q_net
        self.layout, self.memory = network.layout, network.recall.memory if network.recall else None
        n_envs = run.settings.task.n_envs
        self.holds, self._alarm = Holds(n_envs, self.layout.n_branches), ForgettingAlarm()
        self.memories = np.zeros((n_envs, self.memory.size if self.memory else 0), np.float32)
        """Those of the training environments, after their last step."""
        self._has_ordered_dials = bool(self.layout.dials.is_ordered.any())
        self.members = np.zeros(n_envs, np.int64)
        self._unobserved = _UNKNOWN

    def explore(self, obs: Rows, masks: np.ndarray | None, learning_starts: int) -> tuple[np.ndarray, np.ndarray]:
        """The next actions of the training environments, for them and for the buffer."""
        settings, rng = self.run.settings, self.generators.exploration
        legal = self._legal(masks, settings.task.n_envs)
        trials = [*self.horizons.trials()] if self.horizons.rivals else []
        situation = Situation(obs, legal, self.memory.see(self.memories, obs) if self.memory else None)
        if settings.acting == "episode":
            situation = situation._replace(members=self._drawn(self.members, rng))
        if len(trials) == settings.task.n_envs == 1:  # nobody explores
            choices, explorers, hidden = np.empty((1, self.layout.n_branches), np.int64), _NO_ROWS, None
        else:
            epsilon = 1.0 if self.run.is_warm_up(learning_starts) else self.run.epsilon
            choices, explorers, hidden = self._choose(self.learner, situation, epsilon, rng)
            if settings.longest_hold > 1:
                choices, explorers = self.holds.apply(choices, explorers, legal, settings.longest_hold, rng)
            if self._has_ordered_dials:
                choices = nudged(self.layout, choices, epsilon, rng)
        for learner, rows in trials:
            choices[rows] = self._choose(learner, situation).choices[rows]
            others = [row for row in explorers if row not in rows]
            explorers = np.array(others if learner is self.learner else others + rows, np.int64)
        self._unobserved = situation.memories, Decision(choices, explorers, hidden)
        return self.layout.action_of(choices), self.layout.stored_of(choices)

    def observe(self, obs: Rows, next_obs: Rows, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """What those actions, as the buffer has them, led to. Returns who explored, and the memories that chose."""
        if self.run.settings.end_stuck_holds:
            self.holds.end_stuck(obs, next_obs)
        (memories, decision), self._unobserved = self._unobserved, _UNKNOWN
        if self.memory and memories is not None:
            positions = np.reshape(actions, (len(memories), -1)) - self.layout.starts
            self.memories = self.memory.after(memories, positions, decision.hidden)
        return decision.explorers, memories

    def end_episodes(self, envs: int | slice) -> None:
        self.holds.steps_left[envs] = self.memories[envs] = self.members[envs] = 0

    def _drawn(self, members: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if not members.all():
            members[members == 0] = 1 + rng.integers(self.run.settings.n_estimators, size=(members == 0).sum())
        return members

    def predict(
        self,
        observation: Observation,
        state: State,
        episode_start: ArrayLike | None,
        deterministic: bool,
        masks: ArrayLike | None,
    ) -> tuple[np.ndarray, State]:
        settings = self.run.settings
        situation, is_batch = self.situation(observation, state, episode_start, masks)
        if situation.legal is None and settings.action_masking:
            warnings.warn(
                "predict got no action_masks, so it may choose illegal actions. "
                "Evaluate with sb3_double.evaluate_policy, which passes them.",
                stacklevel=3,
            )
        epsilon = self.run.epsilon if settings.evaluation_eps is None else settings.evaluation_eps
        rng = None if deterministic else self.generators.prediction
        if rng and situation.members is not None:
            self._drawn(situation.members, rng)
        choices, _, hidden = self._choose(self.learner, situation, epsilon, rng)
        carried = []
        if self.memory and situation.memories is not None:
            self._alarm.check(state, episode_start)
            carried.append(self.memory.after(situation.memories, self.layout.positions_of(choices), hidden))
        if situation.members is not None:
            carried.append(situation.members[:, None])
        state = (np.hstack(carried, dtype=np.float32),) if carried else state
        actions = self.layout.action_of(choices)
        return actions if is_batch else actions[0] if self.layout.dials.is_nested else actions.squeeze(0), state

    def having_taken(self, actions: object, state: State) -> State:
        """The state that `predict` would have returned with these actions."""
        if state is None or self.memory is None:
            return state
        return (self.memory.after(state[0], self.layout.dials.positions_of(actions)),)

    def situation(
        self, observation: Observation, state: State, episode_start: ArrayLike | None, masks: ArrayLike | None
    ) -> tuple[Situation, bool]:
        """From the arguments of `predict`, and whether they hold a batch."""
        settings, memories, members = self.run.settings, None, None
        obs, is_batch = self._as_batch(observation)
        if isinstance(obs, np.ndarray):  # the policy has checked those that it made tensors of
            require_known_classes(obs, settings.task.observation_space)
        if masks is None and settings.action_masking and mask_keys(settings.task.observation_space):
            masks = masks_in(obs, settings.task.observation_space, settings.task.action_space).numpy(force=True)
        size, has_members = self.memories.shape[1], settings.acting == "episode"
        if size or has_members:
            rows = carried_rows(state, episode_start, _count(obs), size + has_members)
            memories = self.memory.see(rows[:, :size], _arrays(obs)) if self.memory else None
            members = rows[:, -1].astype(np.int64) if has_members else None
        return Situation(obs, self._legal(masks, _count(obs)), memories, members), is_batch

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
        self, learner: Learner, situation: Situation, epsilon: float = 0, rng: np.random.Generator | None = None
    ) -> Decision:
        """With a generator, each row has its own coin and its own noise."""
        (obs, legal, memories, members), layout, settings = situation, self.layout, self.run.settings
        n_rows, members = _count(obs), members - 1 if rng and members is not None else None
        needs_masks = layout.is_chained or settings.acting != "mean"

        def score(allowed: np.ndarray | None) -> np.ndarray:
            noise = learner.policy.q_net.draw_noise(rng, n_rows) if rng and settings.noisy else None
            return learner.scores(obs, noise, memories, allowed if needs_masks else None, members)

        has_core = bool(self.memory and self.memory.n_hidden)  # which must follow the steps that explore too
        return epsilon_greedy(score, layout, n_rows, epsilon, rng, legal, has_core)

    def state_dict(self) -> Values:
        return vars(self.holds) | {"memories": self.memories, "members": self.members}

    def load_state_dict(self, state: Values) -> None:
        vars(self.holds).update({name: state[name] for name in vars(self.holds) if name in state})
        self.memories, self.members = state.get("memories", self.memories), state.get("members", self.members)
