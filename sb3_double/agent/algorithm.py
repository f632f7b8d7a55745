"""The one learner behind every agent."""

import contextlib
import copy
import pkgutil
import secrets
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, Self, Unpack

import numpy as np
import torch as th
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule, TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.utils import ConstantSchedule, check_for_correct_spaces, configure_logger, set_random_seed
from stable_baselines3.dqn import DQN
from stable_baselines3.her import HerReplayBuffer

from sb3_double.agent import conversion, model_file
from sb3_double.agent.clock import ScheduledDQN
from sb3_double.agent.hardware import require_compiler, warn_if_bfloat16_is_slower
from sb3_double.agent.masks import prepare_for_masks
from sb3_double.agent.normalization import get_statistics, raw_observation, require_outermost, set_statistics
from sb3_double.agent.return_range import RangeKeeper
from sb3_double.agent.update_log import UpdateLog
from sb3_double.fast.recording import Recorded
from sb3_double.fast.step import GradientStep
from sb3_double.learning.batch import Batch
from sb3_double.learning.objective import Noise, TemporalDifferenceLoss
from sb3_double.learning.targets import RULES, TargetRule
from sb3_double.networks.policies import CnnPolicy, MlpPolicy, MultiInputPolicy
from sb3_double.options import NETWORK_OPTIONS, Options
from sb3_double.replay import TimelineReplayBuffer, buffer_file, foreign
from sb3_double.replay.transfer import to_device
from sb3_double.saving.archive import File
from sb3_double.saving.codec import Withheld
from sb3_double.settings.checks import resolve, without_epsilon_if_noisy
from sb3_double.settings.defaults import DEFAULT_TIMESTEPS, defaults_for
from sb3_double.settings.values import NAMES, OPTIMIZERS
from sb3_double.validation import whole

_GENERATORS = ("exploration", "prediction", "replay", "noise", "setup")


class ComposedDQN(ScheduledDQN):
    """DQN (Mnih et al. 2015), and the base of every agent: each of them only changes the defaults."""

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MlpPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }
    preset: ClassVar[dict[str, Any]] = {}
    """The defaults that make an agent what it is."""
    preset_on_images: ClassVar[dict[str, Any]] = {}
    """Its published Atari values, where they differ from DQN's."""

    replay_buffer: ReplayBuffer
    n_estimators: int
    selector: str
    evaluator: str
    target_rule: str | TargetRule
    shared_batch: bool
    partition: str | None
    optimizer: Any
    optimizer_kwargs: dict[str, Any] | None
    priority_alpha: float
    stats_window_size: int
    eager: bool
    v_min: float | None
    v_max: float | None
    compile: bool
    precision: str
    compress_frames: bool
    _while_learning: contextlib.ExitStack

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

        An argument left at None gets the agent's default for the kind of observation.
        """
        given = {name: value for name, value in locals().items() if name in NAMES and value is not None}
        given |= options
        super().__init__(self._own_policy(policy), env, verbose=verbose, device=device, _init_setup_model=False)  # type: ignore[arg-type]
        defaults = defaults_for(self.observation_space if self.env else None, self.preset, self.preset_on_images)
        if self.env is not None and "train_freq" not in given:
            defaults["gradient_steps"] = self.n_envs  # more environments must not mean fewer updates per step
        vars(self).update(resolve(given, without_epsilon_if_noisy(given, defaults)))
        self._rule()
        self._restart_schedules()
        if _init_setup_model:
            self._setup_model()

    __init__.__doc__ = f"{__init__.__doc__}{Options.__doc__}"

    def _own_policy(self, policy: str | type[BasePolicy]) -> str | type[BasePolicy]:
        stock_names = {kind: name for name, kind in DQN.policy_aliases.items()}
        if isinstance(policy, str) or issubclass(policy, MlpPolicy):
            return policy
        if policy not in stock_names:
            raise ValueError(
                f"The policy {policy.__name__} must subclass MlpPolicy, CnnPolicy or MultiInputPolicy of sb3_double."
            )
        return stock_names[policy]

    def _setup_model(self) -> None:
        self._setup_schedules()
        self._convert_train_freq()
        self._stats_window_size = self.stats_window_size
        self._check_env()
        self._seed(self.seed)
        self.replay_buffer = self._make_replay_buffer()
        self.policy = self._make_policy().to(self.device)
        self._create_aliases()
        self._range_keeper = RangeKeeper(self.policy, self.v_min, self.v_max)
        if self.precision == "bfloat16" and self.env is not None:
            warn_if_bfloat16_is_slower(self.q_net, self.device)
        self._gradient_step: GradientStep | None = None
        self._update_basis: list[object] = []
        self._update_log = UpdateLog()

    def _check_env(self) -> None:
        assert isinstance(self.train_freq, TrainFreq)
        if self.buffer_size < self.n_envs:
            raise ValueError(f"buffer_size={self.buffer_size} cannot hold one step of {self.n_envs} environments.")
        if self.n_envs > 1 and self.train_freq.unit == TrainFrequencyUnit.EPISODE:
            raise ValueError(f"train_freq in episodes needs a single environment, not {self.n_envs}.")
        if self.env is not None and self._vec_normalize_env is not None:
            require_outermost(self._vec_normalize_env, self.env)
        if self.env is not None and self.action_masking:
            prepare_for_masks(self.env)

    def _seed(self, seed: int | None) -> None:
        # Adding the steps keeps a loaded run from meeting the first episodes again.
        self._unused_seed = None if seed is None else (seed + self.num_timesteps) % 2**32
        sequence = np.random.SeedSequence(secrets.randbits(128) if seed is None else self._unused_seed)
        self._generators = dict(
            zip(_GENERATORS, map(np.random.default_rng, sequence.spawn(len(_GENERATORS))), strict=True)
        )
        if self._unused_seed is not None:
            self.action_space.seed(self._unused_seed)
            if self.env is not None:
                self.env.seed(self._unused_seed)

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed this model's own generators and, as SB3 does, the global ones and the environment."""
        if seed is not None:
            self._seed(seed)
            super().set_random_seed(seed)

    def _make_policy(self) -> MlpPolicy:
        kwargs = self.policy_kwargs | {name: getattr(self, name) for name in NETWORK_OPTIONS}
        if self.optimizer is not None:
            kwargs["optimizer_class"] = OPTIMIZERS.get(self.optimizer, self.optimizer)
        if self.optimizer_kwargs is not None:
            kwargs["optimizer_kwargs"] = self.optimizer_kwargs
        lr_schedule = ConstantSchedule(0.0) if isinstance(self.learning_rate, Withheld) else self.lr_schedule
        # Torch initialises layers from its global generator. Lend it our seed, and leave it as it was.
        with th.random.fork_rng(devices=[]):
            th.default_generator.manual_seed(int(self._generators["setup"].integers(2**63)))
            return self.policy_class(self.observation_space, self.action_space, lr_schedule, **kwargs)  # type: ignore[return-value]

    def _make_replay_buffer(self, buffer_size: int | None = None) -> ReplayBuffer:
        kind, kwargs = self.replay_buffer_class or TimelineReplayBuffer, dict(self.replay_buffer_kwargs)
        if isinstance(kind, Withheld):  # a stand-in, which `_prepare_update` refuses to train with
            kind, kwargs = TimelineReplayBuffer, {}
        if issubclass(kind, HerReplayBuffer):
            kwargs["env"] = self.env
        if not foreign.is_foreign(kind):
            kwargs |= {
                "n_streams": self._n_minibatches,
                "prioritized": self.prioritized,
                "alpha": self.priority_alpha or 0.0,
                "partition": self.partition,
                "action_masking": self.action_masking,
                "compress_frames": self.compress_frames,
                "seed": int(self._generators["setup"].integers(2**63)),
            }
        buffer = kind(
            buffer_size or self.buffer_size,
            self.observation_space,
            self.action_space,
            device=self.device,
            n_envs=self.n_envs,
            optimize_memory_usage=self.optimize_memory_usage,
            **kwargs,
        )
        self._share_horizon(buffer)
        return buffer

    def _share_horizon(self, buffer: Any) -> None:
        if foreign.has_windows(type(buffer)):
            buffer.gamma = self.gamma
            # SB3 documents `replay_buffer_kwargs` as the place for a custom buffer's n.
            buffer.n_steps = self.n_steps if self.n_steps > 1 else self.replay_buffer_kwargs.get("n_steps", 1)

    @property
    def _n_minibatches(self) -> int:
        return 1 if self.shared_batch else self.n_estimators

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
            self._update_log.record(self.logger)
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
        self._check_env()
        self._prepare_update()
        if isinstance(self.replay_buffer, HerReplayBuffer):
            self.replay_buffer.env = self.env
        foreign.require_room(self.replay_buffer)
        if self._unused_seed is not None:
            # For HER, dropout and environments that use the global generators. Building and loading leave them alone.
            set_random_seed(self._unused_seed, using_cuda=self.device.type == "cuda")
            self._unused_seed = None

        resets_envs = reset_num_timesteps or self._last_obs is None
        if resets_envs:
            foreign.truncate(self.replay_buffer)
        self._plan_schedules(total_timesteps, reset_num_timesteps)

        normalizer = self._vec_normalize_env
        statistics = normalizer and get_statistics(normalizer)
        # SB3's off-policy layer would only add its truncation of the buffer, which makes the last step terminal.
        optimize_memory_usage, self.optimize_memory_usage = self.optimize_memory_usage, False
        try:
            result = super()._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)
        finally:
            self.optimize_memory_usage = optimize_memory_usage
        if resets_envs:
            self._last_original_obs = raw_observation(normalizer, self._last_obs)
            try:
                self._require_finite("observation", self._last_original_obs)
            except ValueError:
                self._last_obs = None
                if normalizer and statistics:
                    set_statistics(normalizer, statistics)
                raise
        return result

    def _prepare_update(self) -> GradientStep:
        for name in ("learning_rate", "target_rule", "replay_buffer_class"):
            if isinstance(withheld := getattr(self, name), Withheld):
                raise withheld.error(name)
        if self.compile:
            require_compiler(self.device)
        rules = self.selector, self.evaluator, self._rule()
        # Recording and compiling take time, so they are kept until something that they rest on is replaced.
        basis = [*rules, self.compile, self.precision, self.eager]
        step = self._gradient_step
        if step is None or basis != self._update_basis or not step.is_for(self.q_net, self.q_net_target):
            loss = TemporalDifferenceLoss(self.q_net, self.q_net_target, *rules)
            step = self._gradient_step = GradientStep(loss, self.compile, self.precision, self.eager)
            self._update_basis = basis
            can_record = self.q_net.is_recordable and not self.eager
            self._recorded_scores = Recorded(self.q_net.scores, self.q_net) if can_record else None
        return step

    def _rule(self) -> TargetRule:
        if not isinstance(self.target_rule, str):
            return self.target_rule
        try:
            return RULES.get(self.target_rule) or pkgutil.resolve_name(self.target_rule)
        except (ImportError, AttributeError) as error:
            raise ValueError(f"target_rule={self.target_rule!r} cannot be imported: {error}") from error

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        step = self._gradient_step
        if step is None or not step.is_for(self.q_net, self.q_net_target):
            step = self._prepare_update()
        if not hasattr(self, "_logger"):
            self._logger = configure_logger()
        if not self._buffer_is_ready():
            return
        self._update_learning_rate(self.policy.optimizer)
        self._range_keeper.check(self.replay_buffer, self._vec_normalize_env, self.gamma, self.num_timesteps)
        for batch, slots in self._batches(gradient_steps, batch_size):
            errors = step(batch, self._draw_noise(), self.policy.optimizer, self.max_grad_norm)
            if self.prioritized:
                self.replay_buffer.update_priorities(slots, errors.priorities.cpu().numpy())  # type: ignore[attr-defined]
            self._n_updates += 1
            self._update_log.add(errors.figures)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        if self.prioritized:
            self.logger.record("train/priority_beta", self.current_beta)
        self._update_log.record_when_cheap(self.logger)

    def _draw_noise(self) -> Noise:
        if not self.noisy:
            return Noise()
        return Noise(*to_device([self.q_net.draw_noise(self._generators["noise"]) for _ in Noise._fields], self.device))

    def _buffer_is_ready(self) -> bool:
        """A run that goes on without its buffer first fills a new one, with the policy that it has learned."""
        buffer = self.replay_buffer
        stored = buffer.size() * self.n_envs
        if not buffer.full and stored < min(
            max(self.learning_starts, self.batch_size), self.num_timesteps - self.n_envs
        ):
            return False
        return buffer.can_draw() if isinstance(buffer, TimelineReplayBuffer) else foreign.can_draw(buffer)

    def _batches(self, n_updates: int, batch_size: int) -> Iterator[tuple[Batch, Any]]:
        buffer, normalizer = self.replay_buffer, self._vec_normalize_env
        self._share_horizon(buffer)
        if isinstance(buffer, TimelineReplayBuffer) and not foreign.is_foreign(type(buffer)):
            buffer.require_sampling(self._n_minibatches, self.prioritized, self.partition, self.action_masking)
            return buffer.batches(n_updates, batch_size, self._generators["replay"], self.current_beta, normalizer)
        return (
            (foreign.draw_batch(buffer, self._n_minibatches, batch_size, self.gamma, normalizer), None)
            for _ in range(n_updates)
        )

    def dump_logs(self) -> None:
        self._update_log.record(self.logger)
        super().dump_logs()

    @property
    def return_range(self) -> tuple[float, float] | None:
        """The lowest and the highest atom of a categorical agent, once they are known."""
        return self._range_keeper.range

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
        self._share_horizon(buffer)
        if truncate:
            foreign.truncate(buffer)
        self.replay_buffer = buffer
        if buffer.buffer_size != self.buffer_size // self.n_envs:
            self.buffer_size = buffer.buffer_size * self.n_envs

    @classmethod
    def from_dqn(cls, dqn: DQN, env: GymEnv | str | None = None, **settings: Any) -> Self:
        """This agent with a stock `DQN`'s Q-values in every estimator, and its settings, counters and buffer.

        :param env: by default the DQN's own
        :param settings: arguments to change
        """
        return conversion.from_dqn(cls, dqn, env, settings)

    @classmethod
    def _unbuilt(
        cls, policy: Any, env: GymEnv | str | None, spaces: tuple[Any, Any], n_envs: int, device: th.device | str
    ) -> Self:
        """A model for these spaces, with or without an environment, that awaits `_setup_model`."""
        model = cls(policy=policy, env=env, device=device, _init_setup_model=False)  # type: ignore[arg-type]
        if model.env is None:
            model.n_envs = n_envs
        else:
            check_for_correct_spaces(model.env, *spaces)
        # Equal Dict spaces may order their keys differently, and the weights follow the stored order.
        model.observation_space, model.action_space = spaces
        return model
