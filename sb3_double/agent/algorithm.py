"""The one agent class. It adapts the parts to SB3's training loop and to its interface."""

import contextlib
import copy
import os
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Self, Unpack

import numpy as np
import torch as th
from numpy.typing import ArrayLike
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule
from stable_baselines3.common.utils import configure_logger
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize
from stable_baselines3.dqn import DQN

from sb3_double.adapters.masks import warn_of_ignored_masks
from sb3_double.adapters.normalization import set_state
from sb3_double.adapters.wrapping import as_vec_env
from sb3_double.agent import conversion, offline, own_train, storing
from sb3_double.agent.loop import TrainingLoop
from sb3_double.agent.progress import with_progress_bar
from sb3_double.files.export import export
from sb3_double.learning.batch import Batch
from sb3_double.learning.gradient import set_rate
from sb3_double.options import NAMES, Options, described
from sb3_double.parts import values
from sb3_double.parts.actor import Observation
from sb3_double.parts.assembly import Parts
from sb3_double.parts.building import POLICIES, task_of
from sb3_double.parts.carrying import State
from sb3_double.playing import mask_evaluations
from sb3_double.replay import buffer_file
from sb3_double.saving.archive import File
from sb3_double.settings import Plan, Values, resolve

if TYPE_CHECKING:  # the methods import what they need of this folder, which would slow `import sb3_double`
    from sb3_double.assessment.offline import OfflineAssessment
    from sb3_double.assessment.online import Assessment
    from sb3_double.replay.table import Columns


class ComposedDQN(TrainingLoop):
    """DQN (Mnih et al. 2015), and the base of every agent: each of them only changes the defaults."""

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = POLICIES
    preset: ClassVar[Values] = {}
    """The values that make an agent what it is. Each acts as the keyword does, unless a keyword rules it out."""

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        if cls.train is not ComposedDQN.train:
            cls.train = own_train.watched(cls.train)  # type: ignore[method-assign]

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule | None = None,
        buffer_size: int | None = None,
        learning_starts: int | None = None,
        batch_size: int | None = None,
        tau: float | None = None,
        gamma: float | None = None,
        train_freq: int | tuple[int, str] | None = None,
        gradient_steps: int | None = None,
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        optimize_memory_usage: bool | None = None,
        n_steps: int | None = None,
        target_update_interval: int | None = None,
        exploration_fraction: float | None = None,
        exploration_initial_eps: float | None = None,
        exploration_final_eps: float | None = None,
        max_grad_norm: float | None = None,
        stats_window_size: int | None = None,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int | None = None,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        **options: Unpack[Options],
    ) -> None:
        """Takes every argument of SB3's `DQN` with the same meaning and unit, and the options below.

        An argument left at None gets a default that suits the observations, the step budget and the environments.
        """
        given = {name: value for name, value in locals().items() if name in NAMES and value is not None}
        super().__init__(policy, None, verbose=verbose or 0, device=device, _init_setup_model=False)  # type: ignore[arg-type]
        self._is_device_auto = device == "auto"
        if env is None and _init_setup_model:
            raise ValueError("A model needs an environment, or SpacesOnly(observation_space, action_space).")
        vec_env = None if env is None else self._wrap_env(maybe_make_env(env, verbose or 0), verbose or 0)
        presets = [vars(base)["preset"] for base in reversed(type(self).__mro__) if "preset" in vars(base)]
        settings = resolve(given | options, presets, task_of(vec_env, self.policy_class), Plan())
        self.adopt(Parts(settings, vec_env), _init_setup_model)

    __init__.__doc__ = f"{__init__.__doc__}{described()}"

    def _setup_model(self) -> None:
        self.parts.build(self.device, self._is_device_auto)
        self.device = self.parts.replay.device
        self._create_aliases()

    @staticmethod
    def _wrap_env(env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        return as_vec_env(env, verbose, monitor_wrapper)

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        env = self._wrap_env(env, self.verbose)
        set_state(unwrap_vec_normalize(env), self.parts.collector.normalization, is_exact=False)
        super().set_env(env, force_reset)
        warn_of_ignored_masks(self.settings, env)

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed this model's own generators and, as SB3 does, the global ones and the environment."""
        if seed is not None:
            self.parts.seed(seed)
            super().set_random_seed(seed)

    # Learning: `TrainingLoop` takes turns at `collect_rollouts` and `train`

    def learn(
        self,
        total_timesteps: int | None = None,
        callback: MaybeCallback = None,
        log_interval: int = 4,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
        *,
        seconds: float | None = None,
    ) -> Self:
        """As in SB3, with a default budget of 100,000 steps.

        :param seconds: a budget of time, which the schedules then follow. `total_timesteps` may still limit the steps.
        """
        name = tb_log_name or type(self).__name__
        if self.env is None:
            raise ValueError("This model has no environment to learn in. Pass env to load, or call set_env.")
        with self.parts.run.budget(total_timesteps, seconds) as steps, contextlib.ExitStack() as self.while_learning:
            super().learn(steps, callback, log_interval, name, reset_num_timesteps, progress_bar)
            self.learner.log.record(self.logger)
        return self

    def learn_offline(
        self,
        n_updates: int | None = None,
        callback: MaybeCallback = None,
        log_interval: int | None = 1000,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """As `learn`, but on the replay buffer alone. Each update counts as one time step.

        :param n_updates: by default, it stops once more updates no longer help on a part of the log that it holds out
        """
        steps, name = offline.budget(self.parts, n_updates, reset_num_timesteps), tb_log_name or type(self).__name__
        with offline.without_collecting(self.parts), contextlib.ExitStack() as self.while_learning:
            _, callback = self._setup_learn(steps, callback, reset_num_timesteps, name, progress_bar)
            offline.learn(self, callback, log_interval, is_open=n_updates is None)
        return self

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        self.parts.start_run(total_timesteps, reset_num_timesteps)
        self.show_settings()
        self.device = self.parts.replay.device
        self.start_time, self._num_timesteps_at_start = time.time_ns(), self.num_timesteps
        if not self._custom_logger:
            self._logger = configure_logger(self.verbose, self.tensorboard_log, tb_log_name, reset_num_timesteps)
        callback = self._init_callback(callback)
        if progress_bar:
            callback = with_progress_bar(callback, self)
        if self.settings.action_masking:
            mask_evaluations(self, callback)
        return self._total_timesteps, callback

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.parts.actor.explore(*self.parts.collector.look(), learning_starts)

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        with self.parts.workload.threads_for(batch_size):
            for batch, set_priorities in self.training_batches(gradient_steps, batch_size):
                set_priorities(self.learner.update(batch))
            self.parts.train_rivals(gradient_steps, batch_size)

    def training_batches(
        self, gradient_steps: int, batch_size: int
    ) -> Iterator[tuple[Batch, Callable[[th.Tensor], None]]]:
        """For a `train` of your own: each update's batch, and a function that takes its rows' new priorities.

        Meanwhile it keeps up the learning rate, the statistics of `standardize`, the count of updates and the log.
        """
        if not hasattr(self, "_logger"):  # called without `learn`
            self._logger = configure_logger()
        if self.parts.can_train():
            self._update_learning_rate(self.learner.optimizers)
            yield from self.parts.batches(gradient_steps, batch_size, self.logger)

    def _update_learning_rate(self, optimizers: list[th.optim.Optimizer] | th.optim.Optimizer) -> None:
        self.logger.record("train/learning_rate", rate := self.parts.run.learning_rate())
        set_rate(optimizers if isinstance(optimizers, list) else [optimizers], rate)

    def dump_logs(self) -> None:
        self.learner.log.record(self.logger)
        super().dump_logs()

    def add_episodes(self, episodes: Iterable[object], *, columns: "Columns | None" = None) -> None:
        """Put logged episodes into the replay buffer: all of them, or after an error none.

        :param episodes: a Minari dataset, or objects or dicts with its fields `observations`, `actions`, `rewards`,
            `terminations` and `truncations`, or a pandas table with a row for each step
        :param columns: for each field, the table's columns, if they do not have the usual names
        """
        from sb3_double.parts.logged import add_episodes  # pandas is slow to import

        add_episodes(self.parts.replay, episodes, columns)

    # Acting

    def predict(
        self,
        observation: Observation,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: ArrayLike | None = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """Act as the option `acting` says. Unless `deterministic`, explore by ε and by the layers' noise.

        :param state: for an agent with memory, what the last call returned, or None at first
        :param episode_start: true for each observation that starts an episode, whose memory is then cleared
        :param action_masks: true for each legal action. A Dict observation may hold it under "action_mask".
        """
        return self.parts.actor.predict(observation, state, episode_start, deterministic, action_masks)

    def q_values(
        self,
        observation: Observation,
        state: State = None,
        episode_start: ArrayLike | None = None,
        action_masks: ArrayLike | None = None,
    ) -> np.ndarray:
        """Expected returns `[estimators, batch, actions]`, for the arguments that `predict` takes at this step.

        Joint actions are in the order of `np.ndindex`. With branches, the last axis has each dial's positions end to
        end, and a value is that of the position, with the other dials at their best.
        """
        return values.q_values(
            self.q_net, self.parts.actor.situation(observation, state, episode_start, action_masks)[0]
        )

    def action_value(
        self,
        observation: Observation,
        action: object,
        state: State = None,
        episode_start: ArrayLike | None = None,
        action_masks: ArrayLike | None = None,
    ) -> np.ndarray:
        """Expected returns `[estimators, batch]` of one action for each observation, as `predict` returns it."""
        situation, _ = self.parts.actor.situation(observation, state, episode_start, action_masks)
        return values.action_value(self.q_net, situation, action)

    def return_distribution(
        self,
        observation: Observation,
        state: State = None,
        episode_start: ArrayLike | None = None,
        action_masks: ArrayLike | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Possible returns and their probabilities, each `[estimators, batch, actions, atoms or quantiles]`."""
        situation, _ = self.parts.actor.situation(observation, state, episode_start, action_masks)
        return values.return_distribution(self.q_net, situation)

    # Assessing

    def assess(
        self,
        env: GymEnv | str | None = None,
        n_episodes: int | None = None,
        *,
        max_episode_steps: int = 5_000,
        seed: int = 0,
    ) -> "Assessment":
        """Score the greedy policy beside simple ones, and look for the cause of a poor result. The run stays as it is.

        :param env: by default a copy of the training environment
        :param n_episodes: by default 20, and more of short ones
        :param max_episode_steps: longer episodes are cut
        """
        from sb3_double.assessment.online import assess

        return assess(self, self.parts, env, n_episodes, max_episode_steps, seed)

    def assess_offline(
        self, episodes: Iterable[object], *, columns: "Columns | None" = None, max_episode_steps: int | None = None
    ) -> "OfflineAssessment":
        """Estimate the greedy policy's return from episodes that it has not learned from, as `add_episodes` takes.

        :param max_episode_steps: the task's time limit, if no logged episode reaches it
        """
        from sb3_double.assessment.offline import assess_offline

        return assess_offline(self, self.parts, episodes, columns, max_episode_steps)

    def record(
        self,
        path: str | os.PathLike[str],
        env: GymEnv | str | None = None,
        n_episodes: int = 1,
        *,
        max_episode_steps: int = 1_000,
        seed: int = 0,
    ) -> None:
        """Film greedy episodes, with the actions' values beside the picture. The other arguments are those of `assess`.

        :param path: ends in `.gif`, or in `.mp4`, which needs the extra `video`
        """
        from sb3_double.assessment.film import record

        record(self, self.parts, path, env, n_episodes, max_episode_steps, seed)

    # Saving and loading

    def save(self, path: File, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        """As in SB3, but whatever happens, `path` holds either the old file or the whole new one."""
        storing.save(self, path, "model", set(exclude or ()), set(include or ()))

    @classmethod
    def load(
        cls,
        path: File,
        env: GymEnv | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        *,
        trusted: bool = False,
        **settings: Any,
    ) -> Self:
        """Open a model, or the model in a checkpoint.

        :param trusted: allow the file to run code, which only your own functions and objects in it need
        :param settings: arguments to change
        """
        return storing.load(
            cls, path, "model", env, device, settings, trusted, custom_objects, print_system_info, force_reset
        )

    def save_checkpoint(self, path: File) -> None:
        """Save the model, its replay buffer and `VecNormalize`'s statistics as one file."""
        storing.save(self, path, "checkpoint", set(), {"replay_buffer"})

    @classmethod
    def load_checkpoint(
        cls, path: File, env: GymEnv | str, device: th.device | str = "auto", *, trusted: bool = False, **settings: Any
    ) -> Self:
        """Open all of a checkpoint. Go on with `learn(model.remaining_timesteps, reset_num_timesteps=False)`."""
        return storing.load(cls, path, "checkpoint", env, device, settings, trusted)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write the greedy policy as a graph from raw observations to `action` and `q_values`.

        :param path: ends in `.onnx`, or in `.pt2` for `torch.export`
        """
        export(self.parts, path)

    def set_parameters(
        self, load_path_or_dict: File | Values, exact_match: bool = True, device: th.device | str = "auto"
    ) -> None:
        # Without the copy, torch's optimizers would go on sharing their state with the model that a dict came from.
        super().set_parameters(copy.deepcopy(storing.parameters_in(load_path_or_dict)), exact_match, device)

    def save_replay_buffer(self, path: File) -> None:
        """Save the filled part of the buffer, as safely as `save` does."""
        buffer_file.save(self.parts.replay.buffer, path)

    def load_replay_buffer(self, path: File, truncate_last_traj: bool = True, *, trusted: bool = False) -> None:
        """Replace the buffer. The model's own settings apply to it, and it grows if it must to lose nothing.

        :param trusted: allow the file to run code, as a pickle from SB3's own `DQN` needs
        """
        self.parts.replay.adopt(buffer_file.load(path, self.parts.replay.make_buffer, trusted), truncate_last_traj)

    @classmethod
    def from_dqn(cls, dqn: DQN, env: GymEnv | str | None = None, **settings: Any) -> Self:
        """This agent with a stock `DQN`'s Q-values in every estimator, and its settings, counters and buffer.

        :param env: by default the DQN's own
        :param settings: arguments to change
        """
        return conversion.from_dqn(cls, dqn, env, settings)
