"""The one agent class. It joins SB3's training loop to the settings, the clock, the batch source and the learner."""

import contextlib
import copy
import functools
import os
import secrets
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Self, Unpack

import numpy as np
import torch as th
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, RolloutReturn, Schedule, TrainFreq
from stable_baselines3.common.utils import FloatSchedule, configure_logger, should_collect_more_steps
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize
from stable_baselines3.dqn import DQN

from sb3_double.adapters import stepping
from sb3_double.adapters.masks import current_masks, has_mask_key, mask_in, with_masks
from sb3_double.adapters.normalization import get_statistics, raw_observation, set_state, set_statistics
from sb3_double.adapters.wrapping import as_vec_env
from sb3_double.agent import acting, building, conversion, logged, model_file, offline, own_train, planning
from sb3_double.agent.attributes import expose_settings
from sb3_double.agent.clock import Clock
from sb3_double.files.export import export
from sb3_double.learning.actions import dials
from sb3_double.learning.batch import Batch
from sb3_double.learning.exploration import Holds
from sb3_double.learning.step import Progress
from sb3_double.learning.targets import find_rule
from sb3_double.networks.policies import CnnPolicy, MlpPolicy, MultiInputPolicy
from sb3_double.networks.q_network import QNetwork
from sb3_double.options import NAMES, Options, described
from sb3_double.playing import mask_evaluations
from sb3_double.replay import buffer_file
from sb3_double.replay.source import BatchSource, share_horizon, source_kind
from sb3_double.saving.archive import File
from sb3_double.settings import Settings
from sb3_double.settings.defaults import DEFAULT_TIMESTEPS, defaults_for, defaults_for_actions, defaults_for_run
from sb3_double.training.hardware import warn_if_bfloat16_is_slower
from sb3_double.training.learner import Learner
from sb3_double.training.return_range import set_range
from sb3_double.validation import whole

Observation = np.ndarray | dict[str, Any] | tuple[Any, ...]

_GENERATORS = ("exploration", "prediction", "replay", "noise", "setup")


@expose_settings
class ComposedDQN(DQN):
    """DQN (Mnih et al. 2015), and the base of every agent: each of them only changes the defaults."""

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MlpPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }
    preset: ClassVar[dict[str, Any]] = {}
    """The defaults that make an agent what it is."""
    preset_on_grids: ClassVar[dict[str, Any]] = {}
    """Those that differ where our convolution reads a grid."""
    preset_on_pictures: ClassVar[dict[str, Any]] = {}

    q_net: QNetwork  # type: ignore[assignment]
    q_net_target: QNetwork  # type: ignore[assignment]
    action_space: Any
    replay_buffer: ReplayBuffer
    _while_learning: contextlib.ExitStack
    _stored_normalization: dict[str, Any] | None = None
    """A file's `VecNormalize` statistics, while there is no environment to give them to."""
    _masks: np.ndarray | None = None
    """Those of the step that is being taken."""
    _stored_inputs: dict[str, Any] | None = None

    if TYPE_CHECKING:  # each option is an attribute too

        def __getattr__(self, name: str) -> Any: ...

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.train is not ComposedDQN.train:
            cls.train = own_train.watched(cls.train)  # type: ignore[method-assign]

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str,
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
        optimize_memory_usage: bool = False,
        n_steps: int | None = None,
        target_update_interval: int | None = None,
        exploration_fraction: float | None = None,
        exploration_initial_eps: float | None = None,
        exploration_final_eps: float | None = None,
        max_grad_norm: float | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        **options: Unpack[Options],
    ) -> None:
        """Takes every argument of SB3's `DQN` with the same meaning and unit, and the options below.

        An argument left at None gets a default that suits the observations, the step budget and the environments.
        """
        given = {name: value for name, value in locals().items() if name in NAMES and value is not None}
        given |= options
        super().__init__(building.own_policy(policy), None, verbose=verbose, device=device, _init_setup_model=False)  # type: ignore[arg-type]
        if env is not None:
            building.attach(self, env)
        space = self.observation_space if self.env else None
        preset = building.preset_for(self, space, given)
        fixed = preset.keys() - {"longest_hold"}  # which gives way after offline learning
        self.settings = Settings(defaults_for(space, preset, given), fixed).changed(given)
        self.clock = Clock(self.settings)
        self._generators: dict[str, np.random.Generator] = {}
        find_rule(self.settings.target_rule)
        if space is not None:
            self.settings.derive(defaults_for_run(self.settings, space, self.n_envs, DEFAULT_TIMESTEPS))
        self._follow_settings(NAMES)
        if _init_setup_model:
            self._setup_model()

    __init__.__doc__ = f"{__init__.__doc__}{described()}"

    # Building

    def _setup_model(self) -> None:
        if not hasattr(self, "action_space"):
            raise ValueError("A model needs an environment, or SpacesOnly(observation_space, action_space).")
        vars(self.settings).update(defaults_for_actions(self.settings, self.action_space))
        self._follow_settings(NAMES)
        building.check_environment(self.env, self.n_envs, self.settings)
        building.warn_if_target_follows_every_step(self.n_envs, self.settings)
        self._seed(self.seed)
        self.replay_buffer = self._make_replay_buffer()
        policy = building.make_policy(self, int(self._generators["setup"].integers(2**63)))
        self.learner = Learner(policy.to(self.device), self.settings, self._generators)
        self._create_aliases()
        self.holds = Holds(self.n_envs, self.q_net.layout.n_branches)
        if self.v_min is not None:
            set_range([self.q_net, self.q_net_target], self.v_min, self.v_max)
        if self.precision == "bfloat16" and self.env is not None:
            warn_if_bfloat16_is_slower(self.q_net, self.device)

    @staticmethod
    def _wrap_env(env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        return as_vec_env(env, verbose, monitor_wrapper)

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        env = self._wrap_env(env, self.verbose)
        if self._stored_normalization:
            set_state(unwrap_vec_normalize(env), self._stored_normalization, is_exact=False)
        super().set_env(env, force_reset)
        self._stored_normalization = None

    def _follow_settings(self, names: Iterable[str]) -> None:
        """These settings are new. Show them as attributes, and rebuild what SB3 keeps of them."""
        vars(self).update(changed := {name: getattr(self.settings, name) for name in names})
        self._stats_window_size = self.stats_window_size
        if "learning_rate" in changed:
            self._setup_lr_schedule()
        if any(name.startswith("exploration_") for name in changed):
            self.exploration_schedule = self.clock.exploration_schedule()
        if "loss" in changed and self.loss and "learner" in vars(self):
            self.q_net.returns.huber = self.loss == "huber"
        if "seed" in changed and "learner" in vars(self):
            self._seed(self.seed)

    def _setup_lr_schedule(self) -> None:
        vars(self)["lr_schedule"] = FloatSchedule(self.learning_rate)

    def _seed(self, seed: int | None) -> None:
        # Adding the steps keeps a loaded run from meeting the first episodes again.
        self._unused_seed = None if seed is None else (seed + self.num_timesteps) % 2**32
        sequence = np.random.SeedSequence(secrets.randbits(128) if seed is None else self._unused_seed)
        children = sequence.spawn(len(_GENERATORS))
        self._generators.update(zip(_GENERATORS, map(np.random.default_rng, children), strict=True))
        if self._unused_seed is not None:
            self.action_space.seed(self._unused_seed)
            if self.env is not None:
                self.env.seed(self._unused_seed)

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed this model's own generators and, as SB3 does, the global ones and the environment."""
        if seed is not None:
            self._seed(seed)
            super().set_random_seed(seed)

    def _make_replay_buffer(self, buffer_size: int | None = None) -> ReplayBuffer:
        return building.make_buffer(self, buffer_size or self.buffer_size, self._generators["setup"])

    @property  # type: ignore[override]
    def policy(self) -> MlpPolicy:
        return self.learner.policy

    @policy.setter
    def policy(self, policy: MlpPolicy) -> None:
        self.learner.policy = policy

    @property
    def batch_source(self) -> BatchSource:
        """Draws the batches that `learner.update` takes."""
        buffer, generator = self.replay_buffer, self._generators["replay"]
        kind = source_kind(type(buffer))
        return kind(buffer, self.settings, generator, self._vec_normalize_env, self.clock.beta)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_while_learning"}

    # Learning: SB3's loop takes turns at `collect_rollouts` and `train`

    def learn(
        self,
        total_timesteps: int = DEFAULT_TIMESTEPS,
        callback: MaybeCallback = None,
        log_interval: int = 4,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """As in SB3, with a default budget of 100,000 steps."""
        steps = whole("total_timesteps", total_timesteps, 0)
        # A callback that needs to clean up after an error too, as SB3's cannot, puts its context here.
        with contextlib.ExitStack() as self._while_learning:
            super().learn(
                steps, callback, log_interval, tb_log_name or type(self).__name__, reset_num_timesteps, progress_bar
            )
            self.learner.log.record(self.logger)
        return self

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        if self.env is None:
            raise ValueError("This model has no environment to learn in. Pass env to load, or call set_env.")
        building.check_environment(self.env, self.n_envs, self.settings)
        planning.prepare_run(self, total_timesteps, reset_num_timesteps)
        resets_envs = reset_num_timesteps or self._last_obs is None
        if resets_envs:
            self.batch_source.truncate()
            self.holds.steps_left[:] = 0

        normalizer = self._vec_normalize_env
        statistics = normalizer and get_statistics(normalizer)
        # SB3's off-policy layer would only add its truncation of the buffer, which makes the last step terminal.
        vars(self)["optimize_memory_usage"] = False
        try:
            result = super()._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)
        finally:
            self._follow_settings(["optimize_memory_usage"])
        if resets_envs:
            self._remember(self._last_obs)
            try:
                stepping.require_finite("observation", self._last_original_obs, self.num_timesteps + self.n_envs)
            except ValueError:
                self._last_obs = None
                if normalizer and statistics:
                    set_statistics(normalizer, statistics)
                raise
        return result

    def _init_callback(self, callback: MaybeCallback, progress_bar: bool = False) -> BaseCallback:
        callback = super()._init_callback(callback, progress_bar)
        if self.action_masking:
            mask_evaluations(self, callback)
        return callback

    def collect_rollouts(
        self,
        env: VecEnv,
        callback: BaseCallback,
        train_freq: TrainFreq,
        replay_buffer: ReplayBuffer,
        action_noise: ActionNoise | None = None,
        learning_starts: int = 0,
        log_interval: int | None = None,
    ) -> RolloutReturn:
        """SB3's loop, with the same local names for callbacks. A stop loses no step, and the next call goes on."""
        callback.on_rollout_start()
        num_collected_steps, num_collected_episodes = self.clock.unfinished_rollout
        continue_training = True
        while continue_training and should_collect_more_steps(train_freq, num_collected_steps, num_collected_episodes):
            # SB3 runs past the budget to finish a rollout, so that short calls would add up to more than one long one.
            if self.num_timesteps >= self._total_timesteps and self.exploration_steps:
                continue_training = False
                break
            actions, buffer_actions = self._sample_action(learning_starts, action_noise, env.num_envs)
            try:
                new_obs, rewards, dones, infos = stepping.checked_step(
                    env, actions, self._vec_normalize_env, self.num_timesteps + env.num_envs
                )
                self.num_timesteps += env.num_envs
                num_collected_steps += 1
                callback.update_locals(locals())
                continue_training = bool(callback.on_step())
                self._update_info_buffer(infos, dones)
                self._store_transition(replay_buffer, buffer_actions, new_obs, rewards, dones, infos)
            except BaseException:
                self._last_obs = None  # the environments have moved on, so the next `learn` must reset them
                raise
            self._update_current_progress_remaining(self.num_timesteps, self._total_timesteps)
            self._on_step()
            for idx, done in enumerate(dones.tolist()):
                if done:
                    self.holds.steps_left[idx] = 0
                    num_collected_episodes += 1
                    self._episode_num += 1
                    if log_interval is not None and self._episode_num % log_interval == 0:
                        self.dump_logs()
            self.clock.unfinished_rollout = num_collected_steps, num_collected_episodes
        if continue_training:
            self.clock.unfinished_rollout = 0, 0
            callback.on_rollout_end()
        return RolloutReturn(num_collected_steps * env.num_envs, num_collected_episodes, continue_training)

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        assert self.env is not None
        is_warm_up = self.clock.is_warm_up(self.num_timesteps, learning_starts)
        self._masks = current_masks(self.env, self._last_obs) if self.action_masking else None
        epsilon, rng = 1.0 if is_warm_up else self.exploration_rate, self._generators["exploration"]
        actions = acting.act(self, self._last_obs, epsilon, rng, self._masks, holds=self.longest_hold > 1)
        return actions, actions.copy()  # a wrapper may write into the one that it gets

    def _store_transition(
        self,
        replay_buffer: ReplayBuffer,
        buffer_action: np.ndarray,
        new_obs: Any,
        reward: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        normalizer = self._vec_normalize_env
        obs: Any = self._last_obs if normalizer is None else self._last_original_obs
        self._remember(new_obs)
        next_obs = stepping.true_next_observation(self._last_original_obs, dones, infos, normalizer)
        raw_reward = reward if normalizer is None else normalizer.get_original_reward()
        self.clock.has_seen_reward = self.clock.has_seen_reward or bool(np.any(raw_reward))
        if self._masks is not None:
            infos = with_masks(infos, self._masks, next_obs, dones, self.q_net.layout)
        if self.end_stuck_holds:
            self.holds.end_stuck(obs, next_obs)
        replay_buffer.add(obs, next_obs, buffer_action, raw_reward, dones, infos)

    def _remember(self, obs: Any) -> None:
        self._last_obs = stepping.copied(obs)
        self._last_original_obs = raw_observation(self._vec_normalize_env, self._last_obs)

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        self._current_progress_remaining = self.clock.progress_remaining(num_timesteps, total_timesteps)

    def _on_step(self) -> None:
        self._n_calls += 1
        self._advance(self.n_envs)
        self.logger.record("rollout/exploration_rate", self.exploration_rate)

    def _advance(self, n_steps: int) -> None:
        if self.clock.advance(self.num_timesteps, n_steps, self._total_timesteps):
            self.learner.copy_target()
        self.exploration_rate = self.clock.epsilon(self.exploration_schedule)

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        for batch, set_priorities in self.training_batches(gradient_steps, batch_size):
            set_priorities(self.learner.update(batch))

    def training_batches(
        self, gradient_steps: int, batch_size: int
    ) -> Iterator[tuple[Batch, Callable[[th.Tensor], None]]]:
        """For a `train` of your own: each update's batch, and a function that takes its rows' new priorities.

        Meanwhile it keeps up the learning rate, the statistics of `standardize`, the count of updates and the log.
        """
        if not hasattr(self, "_logger"):  # called without `learn`
            planning.require_trainable(self)
            self._logger = configure_logger()
        source, learner = self.batch_source, self.learner
        if self._is_refilling() or not source.can_draw():
            return
        self._update_learning_rate(learner.optimizers)
        learner.progress = Progress(self.num_timesteps, self._current_progress_remaining)
        copy_interval = self.clock.updates_between_copies(self.n_envs)
        for index, (batch, slots) in enumerate(source.batches(gradient_steps, batch_size)):
            if copy_interval and index and index % copy_interval == 0:
                learner.copy_target()
            if self.clock.awaits_reward:  # a log, a loaded buffer or HER may have one before the environment does
                self.clock.has_seen_reward = bool(batch.rewards.any())
            learner.observe(batch)
            yield batch, functools.partial(source.update_priorities, slots)
            self._n_updates += 1
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        if self.prioritized:
            self.logger.record("train/priority_beta", self.current_beta)
        learner.log.record_when_cheap(self.logger)

    def _is_refilling(self) -> bool:
        """A run that goes on without its buffer first fills a new one, with the policy that it has learned."""
        needed = min(max(self.learning_starts, self.batch_size), self.num_timesteps - self.n_envs)
        has_enough = self.learner.is_offline or self.replay_buffer.full
        return not has_enough and self.replay_buffer.size() * self.n_envs < needed

    def _update_learning_rate(self, optimizers: list[th.optim.Optimizer] | th.optim.Optimizer) -> None:
        rate = self.clock.learning_rate(self.lr_schedule, self.num_timesteps, self._current_progress_remaining)
        self.logger.record("train/learning_rate", rate)
        for optimizer in optimizers if isinstance(optimizers, list) else [optimizers]:
            for group in optimizer.param_groups:
                group["lr"] = rate

    def dump_logs(self) -> None:
        self.learner.log.record(self.logger)
        super().dump_logs()

    @property
    def remaining_timesteps(self) -> int:
        """The steps that the last call of `learn` did not get to."""
        return max(self._total_timesteps - self.num_timesteps, 0)

    @property
    def current_beta(self) -> float:
        """The exponent of the importance weights at this step."""
        return self.clock.beta

    # Learning from logs

    def add_episodes(self, episodes: Iterable[Any]) -> None:
        """Put logged episodes into the replay buffer: all of them, or after an error none.

        :param episodes: a Minari dataset, or objects or dicts with its fields `observations`, `actions`, `rewards`,
            `terminations` and `truncations`
        """
        logged.add_episodes(self, episodes)

    def learn_offline(
        self,
        n_updates: int,
        callback: MaybeCallback = None,
        log_interval: int | None = 1000,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """As `learn`, but on the replay buffer alone. Each update counts as one time step."""
        count, name = whole("n_updates", n_updates, 0), tb_log_name or type(self).__name__
        offline.learn_offline(self, count, callback, log_interval, name, reset_num_timesteps, progress_bar)
        return self

    # Acting

    def predict(
        self,
        observation: Observation,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """Act on the mean of the estimators. Unless `deterministic`, explore by ε and by the layers' noise.

        :param action_masks: true for each legal action. A Dict observation may hold it under "action_mask".
        """
        obs, is_batch = acting.as_batch(self, observation)
        if action_masks is None and self.action_masking and has_mask_key(self.observation_space):
            action_masks = mask_in(obs, self.q_net.layout.mask_width).numpy(force=True)
        if action_masks is None and self.action_masking:
            warnings.warn(
                "predict got no action_masks, so it may choose illegal actions. "
                "Evaluate with sb3_double.evaluate_policy, which passes them.",
                stacklevel=2,
            )
        epsilon = self.exploration_rate if self.evaluation_eps is None else self.evaluation_eps
        actions = acting.act(
            self, obs, epsilon, None if deterministic else self._generators["prediction"], action_masks
        )
        return actions if is_batch else actions.squeeze(0), state

    def q_values(self, observation: Observation) -> np.ndarray:
        """Expected returns `[estimators, batch, actions]`, for observations as `predict` takes them.

        Joint actions are in the order of `np.ndindex`. With branches, the last axis has each dial's positions end to
        end, and a value is that of the position, with the other dials at the estimator's best.
        """
        network = self.policy.q_net
        return network.action_values(network.returns.mean(acting.outputs(self, observation))).cpu().numpy()

    def action_value(self, observation: Observation, action: Any) -> np.ndarray:
        """Expected returns `[estimators, batch]` of one action for each observation, as `predict` returns it."""
        network = self.policy.q_net
        values = network.returns.mean(acting.outputs(self, observation)).cpu().numpy()
        sizes, starts = dials(self.action_space)
        positions = np.asarray(action, np.int64).reshape(-1, len(sizes)) - starts
        if ((positions < 0) | (positions >= sizes)).any():
            raise ValueError(f"The actions {action} are not all in {self.action_space}.")
        return np.take_along_axis(values, network.layout.choice_of(positions)[None], 2).mean(2)

    def return_distribution(self, observation: Observation) -> tuple[np.ndarray, np.ndarray]:
        """Possible returns and their probabilities, each `[estimators, batch, actions, atoms or quantiles]`."""
        values, probabilities = self.policy.q_net.returns.distribution(acting.outputs(self, observation))
        return values.cpu().numpy().copy(), probabilities.cpu().numpy()

    @property
    def return_range(self) -> tuple[float, float] | None:
        """The lowest and the highest atom of a categorical agent, once they are known."""
        returns: Any = self.policy.q_net.returns
        return tuple(returns.atoms[[0, -1]].tolist()) if self.n_atoms and returns.has_range else None

    # Saving and loading

    def save(self, path: File, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        """As in SB3, but whatever happens, `path` holds either the old file or the whole new one."""
        model_file.save(self, path, "model", set(exclude or ()), set(include or ()))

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
        :param settings: arguments to change. Any of exploration's starts a new ε schedule.
        """
        return model_file.load(
            cls, path, "model", env, device, settings, trusted, custom_objects, print_system_info, force_reset
        )

    def save_checkpoint(self, path: File) -> None:
        """Save the model, its replay buffer and `VecNormalize`'s statistics as one file."""
        model_file.save(self, path, "checkpoint", set(), {"replay_buffer"})

    @classmethod
    def load_checkpoint(
        cls, path: File, env: GymEnv | str, device: th.device | str = "auto", *, trusted: bool = False, **settings: Any
    ) -> Self:
        """Open all of a checkpoint. Go on with `learn(model.remaining_timesteps, reset_num_timesteps=False)`."""
        return model_file.load(cls, path, "checkpoint", env, device, settings, trusted)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write the greedy policy as a graph from raw observations to `action` and `q_values`.

        :param path: ends in `.onnx`, or in `.pt2` for `torch.export`
        """
        export(self, path)

    def set_parameters(
        self, load_path_or_dict: Any, exact_match: bool = True, device: th.device | str = "auto"
    ) -> None:
        is_file = not isinstance(load_path_or_dict, dict)
        parameters = model_file.read_parameters(load_path_or_dict) if is_file else load_path_or_dict
        # Torch's optimizers would go on sharing their state with the model that the dict came from.
        super().set_parameters(copy.deepcopy(parameters), exact_match, device)

    def save_replay_buffer(self, path: File) -> None:
        """Save the filled part of the buffer, as safely as `save` does."""
        buffer_file.save(self.replay_buffer, path)

    def load_replay_buffer(self, path: File, truncate_last_traj: bool = True, *, trusted: bool = False) -> None:
        """Replace the buffer. The model's own settings apply to it, and it grows if it must to lose nothing.

        :param trusted: allow the file to run code, as a pickle from SB3's own `DQN` needs
        """
        self._adopt_buffer(buffer_file.load(path, self._make_replay_buffer, trusted), truncate_last_traj)

    def _adopt_buffer(self, buffer: ReplayBuffer, truncate: bool = True) -> None:
        self.replay_buffer = buffer
        share_horizon(buffer, self.settings)
        if truncate:
            self.batch_source.truncate()
        if buffer.buffer_size != self.buffer_size // self.n_envs:
            vars(self.settings)["buffer_size"] = buffer.buffer_size * self.n_envs
            self._follow_settings(["buffer_size"])

    @classmethod
    def from_dqn(cls, dqn: DQN, env: GymEnv | str | None = None, **settings: Any) -> Self:
        """This agent with a stock `DQN`'s Q-values in every estimator, and its settings, counters and buffer.

        :param env: by default the DQN's own
        :param settings: arguments to change
        """
        return conversion.from_dqn(cls, dqn, env, settings)
