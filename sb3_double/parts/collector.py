"""The training environments: where they stand, what their wrappers do, and each of their steps as a transition."""

import contextlib
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_double.adapters import normalization, stepping
from sb3_double.adapters.backlog import Backlog, Record, backlog_for
from sb3_double.adapters.masks import current_masks, prepare_for_masks, warn_of_ignored_masks, with_masks
from sb3_double.adapters.odometer import Odometer
from sb3_double.adapters.raw_inputs import describe
from sb3_double.adapters.taps import tap_vec_env
from sb3_double.adapters.workers import protect_last_observations
from sb3_double.learning.actions import ActionLayout
from sb3_double.learning.trees import Info, Rows
from sb3_double.parts.run import Run
from sb3_double.settings import Values


class Transition(NamedTuple):
    """One step of all environments, without `VecNormalize`'s work."""

    obs: Rows
    next_obs: Rows
    rewards: np.ndarray
    infos: list[Info]


class Collector:
    _raw_step: tuple[Rows, Rows, np.ndarray]

    def __init__(self, run: Run, env: VecEnv | None) -> None:
        self.run, self.env = run, env
        self.normalizer = unwrap_vec_normalize(env) if env else None
        self.last_obs: Rows | None = None
        """None if the environments must be reset before their next step."""
        self.last_raw_obs: Rows | None = None
        self._masks: np.ndarray | None = None
        self._odometer: Odometer | None = None
        self._backlog: Backlog | None = None
        self._stored_inputs: Values | None = None
        """What a file said of the wrappers, for as long as no environment knows better."""

    def prepare(self) -> None:
        """Refuse wrappers that would spoil the buffer."""
        if self.env and self.normalizer:
            normalization.require_outermost(self.normalizer, self.env)
        if self.env and self.run.settings.action_masking:
            prepare_for_masks(self.env)
        elif self.env:
            warn_of_ignored_masks(self.run.settings, self.env)
        if self.env:
            if self._odometer is None or self._odometer.env is not self.env:
                self._backlog = backlog_for(self.env)
            elif self._odometer.has_moved():
                self.last_obs = None
            # Each time, since a copy of a model has environments without taps.
            self._odometer = Odometer(protect_last_observations(self.env))

    def has_lost_its_place(self) -> bool:
        """Whether the environments are elsewhere than `last_obs` says, because someone else has used them."""
        return self.last_obs is None or (self._odometer is not None and self._odometer.has_moved())

    def reset(self) -> None:
        assert self.env is not None and self._odometer is not None
        self.last_obs = None
        self.last_obs = stepping.copied(
            stepping.checked_reset(self.env, self.normalizer, self.run.step + self.env.num_envs)
        )
        self.last_raw_obs = normalization.raw_observation(self.normalizer, self.last_obs)
        self._odometer.mark()
        self._backlog = backlog_for(self.env)

    def look(self) -> tuple[Rows, np.ndarray | None]:
        """The observations and the masks of the step that is about to be taken."""
        assert self.env is not None and self.last_obs is not None
        self._masks = current_masks(self.env, self.last_obs) if self.run.settings.action_masking else None
        return self.last_obs, self._masks

    def step(self, env: VecEnv, actions: np.ndarray | None) -> stepping.Step:
        """Callbacks run before the step is stored, and may use the environment. So all of the step is read out now."""
        normalizer = self.normalizer
        new_obs, rewards, dones, infos = stepping.checked_step(env, actions, normalizer, self.run.step + env.num_envs)
        self.run.step += env.num_envs
        new_obs = stepping.copied(new_obs)
        if normalizer is not None:
            raw_obs = normalization.raw_observation(normalizer, new_obs)
            next_obs = stepping.true_next_observation(raw_obs, dones, infos, normalizer)
            self._raw_step = raw_obs, next_obs, normalizer.get_original_reward()
        if self._odometer is not None:
            self._odometer.mark()
        if self._backlog:
            self._backlog.note_idle_steps()
        return new_obs, rewards, dones, infos

    def step_during(self, work: Callable[[], object], env: VecEnv, actions: np.ndarray) -> stepping.Step:
        """Do the work while the environments step. If it uses them, as HER's buffer does, the step ends first."""
        tap, steps = tap_vec_env(env.unwrapped), []

        def finish() -> None:
            if tap.before:
                tap.before = None
                steps.append(self.step(env, None))

        env.step_async(actions)
        tap.before = finish
        try:
            work()
        except BaseException:
            with contextlib.suppress(Exception):  # the first error is the one to report
                finish()
            raise
        finish()
        return steps[0]

    def move_on(self, step: stepping.Step, layout: ActionLayout) -> Transition:
        """Take the environments' new place, and say how they got there."""
        new_obs, rewards, dones, infos = step
        if self.normalizer is None:
            obs, raw_obs, next_obs = self.last_obs, new_obs, stepping.true_next_observation(new_obs, dones, infos, None)
        else:
            obs, (raw_obs, next_obs, rewards) = self.last_raw_obs, self._raw_step
        self.last_obs, self.last_raw_obs = new_obs, raw_obs
        self.run.has_seen_reward = self.run.has_seen_reward or bool(np.any(rewards))
        if self.env and self._masks is not None:
            infos = with_masks(self.env, infos, self._masks, next_obs, dones, layout)
        return Transition(obs, next_obs, rewards, infos)

    def for_buffer(self, record: Record) -> Record | None:
        """What to store now that this step has been taken. Only idle steps make that another one, or none."""
        return self._backlog.exchange(record) if self._backlog else record

    @property
    def inputs(self) -> Values | None:
        """The raw observations' space, and the pictures that a wrapper transposes."""
        return describe(self.env) or self._stored_inputs

    @property
    def normalization(self) -> Values | None:
        return normalization.get_state(self.normalizer) if self.normalizer else None

    def state_dict(self) -> Values:
        wrappers = {"inputs": self.inputs, "normalization": self.normalization}
        return wrappers | {"last_obs": self.last_obs, "last_raw_obs": self.last_raw_obs}

    def load_state_dict(self, state: Values, keeps_episodes: bool, is_exact: bool) -> None:
        task, self._stored_inputs = self.run.settings.task, state["inputs"]
        if self.env is None and state["normalization"]:
            self.normalizer = normalization.rebuilt(state["normalization"], task.observation_space, task.action_space)
        normalization.set_state(self.normalizer, state["normalization"], is_exact)
        if self.env is None and self.normalizer and self.normalizer.norm_obs:
            warnings.warn(
                "This model expects observations from VecNormalize. Give one to load or set_env, and it gets the "
                "stored statistics. Or pass each observation through model.get_vec_normalize_env().normalize_obs.",
                stacklevel=5,
            )
        if keeps_episodes:
            self.last_obs, self.last_raw_obs = state["last_obs"], state["last_raw_obs"]
