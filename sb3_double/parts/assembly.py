"""Builds the parts, and does what concerns several of them: a change of settings, and the start of a run."""

import functools
import warnings
from collections.abc import Callable, Iterator

import numpy as np
import torch as th
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import VecEnv

from sb3_double.adapters.backlog import Record
from sb3_double.adapters.stepping import Step
from sb3_double.learning.batch import Batch
from sb3_double.options import OPTIONS
from sb3_double.parts.actor import Actor
from sb3_double.parts.building import make_policy
from sb3_double.parts.collector import Collector
from sb3_double.parts.generators import Generators
from sb3_double.parts.hardware import Workload, require_compiler, warn_if_bfloat16_is_slower
from sb3_double.parts.horizons import Horizons
from sb3_double.parts.learner import Learner
from sb3_double.parts.offline_run import with_log_marked, without_held_out
from sb3_double.parts.replay import Replay
from sb3_double.parts.run import Run
from sb3_double.replay import TimelineReplayBuffer
from sb3_double.replay.any_buffer import truncate
from sb3_double.saving.codec import refuse_withheld
from sb3_double.settings import Settings, Values

_REMEDIES = {"on load": "Pass it to load or load_checkpoint", "never": "Build a new model"}


class Parts:
    replay: Replay
    learner: Learner
    horizons: Horizons
    actor: Actor
    workload: Workload

    def __init__(self, settings: Settings, env: VecEnv | None) -> None:
        self.run, self.generators = Run(settings), Generators()
        self.collector = Collector(self.run, env)
        self.withheld: Values = {}
        """The entries of a file whose code was not trusted. Training needs them, and saving passes them on."""
        self._global_seed: int | None = None

    def build(self, device: th.device, is_device_auto: bool = False) -> None:
        run, settings, generators = self.run, self.run.settings, self.generators
        self.collector.prepare()
        if settings.is_given("target_update_interval") and settings.task.n_envs > settings.target_update_interval:
            warnings.warn(
                "The number of environments used is greater than the target network update interval "
                f"({settings.task.n_envs} > {settings.target_update_interval}), so it is copied at every step.",
                stacklevel=4,
            )
        self.seed(settings.seed)
        self.replay = Replay(run, self.collector, generators, device)
        self.replay.follow_settings()
        policy = make_policy(settings, generators.draw_seed())
        self.workload = Workload(policy.q_net, settings.task.observation_space)
        if is_device_auto and self.workload.suits_one_core(settings.batch_size):
            device = self.replay.device = self.replay.buffer.device = th.device("cpu")
        self.learner = Learner(policy.to(device), run, generators)
        self.horizons = Horizons(run, self.learner, self.replay)
        self.actor = Actor(run, self.learner, self.horizons, generators)
        if settings.precision == "bfloat16" and self.collector.env is not None:
            warn_if_bfloat16_is_slower(self.learner.policy.q_net, device)

    def seed(self, seed: int | None) -> None:
        # Adding the steps keeps a loaded run from meeting the first episodes again.
        seed = self._global_seed = None if seed is None else (seed + self.run.step) % 2**32
        self.generators.seed(seed)
        if seed is not None:
            self.run.settings.task.action_space.seed(seed)
            if self.collector.env is not None:
                self.collector.env.seed(seed)

    def change(self, values: Values) -> None:
        """These values take effect at once, or none of them does."""
        settings, is_built = self.run.settings.changed(values), hasattr(self, "learner")
        changed = settings.differences(self.run.settings)
        for name in changed if is_built else ():
            if remedy := _REMEDIES.get(OPTIONS[name].change):
                raise AttributeError(f"{name} cannot change once the model is built. {remedy}.")
        self.run.change(settings, values)
        self.withheld = {name: value for name, value in self.withheld.items() if name not in values}
        if is_built:
            for learner in self.horizons.learners:
                learner.follow_settings()
            self.replay.follow_settings()
            if "gamma_candidates" in changed:
                self.horizons.start_afresh()
            if "seed" in values:
                self.seed(settings.seed)

    def start_run(self, n_steps: int, is_new: bool) -> None:
        """Check that the agent can train, and choose its unset values."""
        run, replay, device = self.run, self.replay, self.learner.policy.q_net.device
        self._require_trainable()
        if not run.is_offline:
            self.collector.prepare()
        if run.settings.compile:
            require_compiler(device)
        if device.type != replay.device.type or replay.device.index not in (None, device.index):
            replay.device = replay.buffer.device = device  # after `policy.to(device)`
            self.learner.move_to(device)
            self.horizons.start_afresh()
        before = run.settings
        if run.start(n_steps, is_new, replay.n_logged):
            replay.follow_plan()
        replay.prepare()
        names = run.settings.differences(before) if run.steps_of_all_runs else []
        if run.settings.verbose and (names or not run.steps_of_all_runs):
            print(f"Chosen for this run:\n{run.settings.explain(*names)}")
        if self._global_seed is not None:
            # For HER, dropout and environments that use the global generators. Building and loading leave them alone.
            set_random_seed(self._global_seed, using_cuda=device.type == "cuda")
            self._global_seed = None
        if not run.is_offline and (is_new or self.collector.has_lost_its_place()):
            self.start_episodes()

    def start_episodes(self) -> None:
        """Reset the environments. The episodes that they were in count as cut off."""
        truncate(self.replay.buffer)
        self.actor.end_episodes(slice(None))
        self.horizons.end_turns()
        self.collector.reset()

    def store(self, buffer: ReplayBuffer, actions: np.ndarray, step: Step) -> None:
        """The step that these actions led to."""
        _, _, dones, _ = step
        obs, next_obs, rewards, infos = self.collector.move_on(step, self.actor.layout)
        explored, memories = self.actor.observe(obs, next_obs, actions)
        record = self.collector.for_buffer(Record(obs, next_obs, actions, rewards, dones, infos, explored, memories))
        if record:
            buffer.add(record.obs, record.next_obs, record.actions, record.rewards, record.dones, record.infos)
        if record and isinstance(buffer, TimelineReplayBuffer):
            if len(record.explored) and self.run.settings.greedy_returns:
                buffer.timeline.mark_explored(record.explored)
            if record.memories is not None:
                buffer.timeline.remember(record.memories)
        for env in dones.nonzero()[0].tolist():
            is_rivals = any(env in envs for learner, envs in self.horizons.trials() if learner is not self.learner)
            if "episode" in infos[env] and not is_rivals:
                self.run.curve.add(self.run.steps_of_all_runs + len(dones), float(infos[env]["episode"]["r"]))
        if self.horizons.rivals:
            self.horizons.observe(rewards, dones)

    def train_rivals(self, n_updates: int, batch_size: int) -> None:
        if self.run.settings.gamma_candidates and self.can_train():
            self.horizons.train(n_updates, batch_size)

    def advance(self, n_steps: int) -> None:
        if self.run.advance(n_steps):
            for learner in self.horizons.learners:
                learner.copy_target()
        self.replay.check_units()
        if self.run.plan_again_if_due(self.replay.n_logged):
            self.replay.follow_plan()

    def can_train(self) -> bool:
        self._require_trainable()
        return not self.replay.is_refilling() and self.replay.can_draw()

    def _require_trainable(self) -> None:
        for name, value in self.withheld.items():
            refuse_withheld(name, value)

    def batches(
        self, n_updates: int, batch_size: int, logger: Logger
    ) -> Iterator[tuple[Batch, Callable[[th.Tensor], None]]]:
        """Each update's batch, once the learner has seen it, and a function that takes its rows' new priorities."""
        run, learner = self.run, self.learner
        for index, (batch, slots) in enumerate(self.replay.batches(n_updates, batch_size)):
            if run.is_copy_due_before(index):
                learner.copy_target()
            if run.awaits_reward:  # a log, a loaded buffer or HER may have one before the environment does
                run.has_seen_reward = bool(batch.rewards.any())
            learner.observe(batch)
            if run.is_offline and run.offline.holds_out and slots is not None:
                batch = without_held_out(batch, slots, self.replay.buffer)
            elif not run.is_offline and run.offline.weight and run.settings.conservative is None:
                batch = with_log_marked(batch, slots, self.replay.buffer, run.steps_of_all_runs - run.offline.last_step)
            yield batch, functools.partial(self.replay.update_priorities, slots)
            run.n_updates += 1
        logger.record("train/n_updates", run.n_updates, exclude="tensorboard")
        if run.settings.prioritized:
            logger.record("train/priority_beta", run.beta)
        learner.log.record_when_cheap(logger)
