"""Owns the buffer, which is ours or any with SB3's interface, and draws the batches from it."""

import warnings
from collections.abc import Iterator

import numpy as np
import torch as th
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.her import HerReplayBuffer

from sb3_double.learning.batch import Batch
from sb3_double.learning.masks import mask_width
from sb3_double.parts.collector import Collector
from sb3_double.parts.generators import Generators
from sb3_double.parts.members import bootstrap_masks, weighted
from sb3_double.parts.run import Run
from sb3_double.replay import TimelineReplayBuffer
from sb3_double.replay.any_buffer import as_batch, has_windows, is_foreign, truncate
from sb3_double.replay.buffer import Terms
from sb3_double.replay.foreign import reserved_bytes
from sb3_double.replay.memory import require_memory
from sb3_double.replay.units import STEPS_TO_COMPARE, UnitCheck
from sb3_double.settings import Values
from sb3_double.settings.defaults import dials_of, memory_of


class Replay:
    def __init__(self, run: Run, collector: Collector, generators: Generators, device: th.device) -> None:
        self.run, self.collector, self.generators, self.device = run, collector, generators, device
        self.memory, self.dials = memory_of(run.settings), dials_of(run.settings)
        self.buffer = self.make_buffer()
        self.n_logged = 0
        """The slots that logs have taken."""
        self._known_env: VecEnv | None = None
        self._unit_check: tuple[int, UnitCheck] | None = None
        """The step, counted over all runs, at which it is due."""

    @property
    def _own_buffer(self) -> TimelineReplayBuffer | None:
        """Only ours has priorities, masks and a part for each estimator. Users may replace it at any time."""
        buffer = self.buffer
        return buffer if isinstance(buffer, TimelineReplayBuffer) and not is_foreign(type(buffer)) else None

    def make_buffer(self, size: int | None = None) -> ReplayBuffer:
        """An empty one, of this size or of the settings'."""
        settings, task = self.run.settings, self.run.settings.task
        kind, kwargs = settings.replay_buffer_class or TimelineReplayBuffer, dict(settings.replay_buffer_kwargs)
        if issubclass(kind, HerReplayBuffer):
            kwargs["env"] = self.collector.env
        if not is_foreign(kind):
            kwargs |= {name: getattr(settings, name) for name in ("prioritized", "partition", "compress_frames")}
            kwargs |= {"n_streams": settings.n_minibatches, "action_masking": settings.action_masking}
            kwargs |= {"memory_size": self.memory.size} if self.memory else {}
            kwargs |= {"mask_width": mask_width(task.action_space)} if self.dials.is_ordered.any() else {}
            kwargs |= {"alpha": settings.priority_alpha or 0.0, "seed": self.generators.draw_seed()}
        return kind(
            size or settings.buffer_size,
            task.observation_space,
            self.dials.stored_space,
            device=self.device,
            n_envs=task.n_envs,
            optimize_memory_usage=settings.optimize_memory_usage,
            **kwargs,
        )

    def adopt(self, buffer: ReplayBuffer, truncates: bool = False) -> None:
        """Take this buffer, which may have another size than was asked for, so that nothing is lost."""
        self.buffer, settings = buffer, self.run.settings
        if buffer.buffer_size != settings.buffer_size // buffer.n_envs:
            self.run.settings = settings.with_value("buffer_size", buffer.buffer_size * buffer.n_envs)
        self.follow_settings()
        if truncates:
            truncate(buffer)

    @property
    def _n_steps(self) -> int:
        """SB3 documents `replay_buffer_kwargs` as the place for a custom buffer's n."""
        settings = self.run.settings
        return settings.n_steps if settings.n_steps > 1 else settings.replay_buffer_kwargs.get("n_steps", 1)

    def follow_settings(self) -> None:
        self._tell_buffer(self.run.settings.gamma, self._n_steps)

    def _tell_buffer(self, gamma: float, n_steps: int) -> None:
        """SB3's `sample` takes no γ and no n, and reads them from the buffer."""
        if has_windows(type(self.buffer)):
            vars(self.buffer).update(gamma=gamma, n_steps=n_steps)

    def resize(self, size: int) -> None:
        """If that is possible and loses nothing."""
        if isinstance(self.buffer, TimelineReplayBuffer):
            self.buffer.resize(size)
        self.adopt(self.buffer)

    def follow_plan(self) -> None:
        buffer, settings = self.buffer, self.run.settings
        if not settings.is_given("buffer_size"):
            self.resize(buffer.buffer_size * buffer.n_envs if self.run.is_offline else settings.buffer_size)

    def prepare(self) -> None:
        """A run is about to start."""
        buffer, run = self.buffer, self.run
        if not run.is_offline and self.collector.env is not self._known_env:
            self._known_env, own = self.collector.env, self._own_buffer
            if own and own.timeline.size >= STEPS_TO_COMPARE and run.settings.standardize:
                self._unit_check = run.steps_of_all_runs + STEPS_TO_COMPARE, UnitCheck(own.timeline)
        if isinstance(buffer, HerReplayBuffer):
            buffer.env = self.collector.env
        if reserved := reserved_bytes(buffer):
            require_memory(reserved * (1 - buffer.size() / buffer.buffer_size), buffer.buffer_size * buffer.n_envs)

    def check_units(self) -> None:
        """No scale suits observations in two units, and the old ones describe a task that is gone."""
        if self._unit_check is None or self.run.steps_of_all_runs < self._unit_check[0]:
            return
        (_, check), self._unit_check = self._unit_check, None
        if (own := self._own_buffer) and own.size() and check.finds_other_units(own.timeline):
            remedy = "Convert the log, or reset the buffer." if self.n_logged else "So the buffer starts afresh."
            warnings.warn(f"This environment's observations have other units than the buffer's. {remedy}", stacklevel=2)
            if not self.n_logged:
                own.reset()

    def can_draw(self) -> bool:
        if own := self._own_buffer:
            return own.can_draw()
        # HER samples from finished episodes only.
        return bool(self.buffer.ep_length.any() if isinstance(self.buffer, HerReplayBuffer) else self.buffer.size())

    def is_refilling(self) -> bool:
        """A run that goes on without its buffer first fills a new one, with the policy that it has learned."""
        run, buffer = self.run, self.buffer
        needed = min(max(run.settings.learning_starts, run.settings.batch_size), run.step - buffer.n_envs)
        return not run.is_offline and not buffer.full and buffer.size() * buffer.n_envs < needed

    def batches(
        self, n_updates: int, batch_size: int, gamma: float | None = None
    ) -> Iterator[tuple[Batch, np.ndarray | None]]:
        """A batch for each update, and the slots by which `update_priorities` finds its rows again.

        :param gamma: a rival's, in place of the agent's own
        """
        settings = self.run.settings
        # A short horizon gains only noise from longer windows, and the actions in a rival's windows are not its own.
        is_single = gamma is not None or settings.gamma < max(settings.gamma_candidates or [0])
        gamma, n_steps = settings.gamma if gamma is None else gamma, 1 if is_single else self._n_steps
        normalizer, window = self.collector.normalizer, settings.memory_window
        terms = Terms(gamma, n_steps, self.run.beta, normalizer, settings.greedy_returns, self.memory, window)
        if (own := self._own_buffer) is None:
            return ((self._sampled_batch(batch_size, terms), None) for _ in range(n_updates))
        sampling = settings.n_minibatches, settings.prioritized, settings.partition
        own.require_sampling(*sampling, settings.action_masking, self.memory.size if self.memory else 0)
        if settings.prioritized and own.alpha != settings.priority_alpha:
            own.set_alpha(settings.priority_alpha)
        batches = own.batches(n_updates, batch_size, self.generators.replay, terms)
        if (share := settings.bootstrap_probability) == 1:
            return batches
        return (
            (weighted(batch, bootstrap_masks(slots, settings.n_estimators, share)), slots) for batch, slots in batches
        )

    def _sampled_batch(self, batch_size: int, terms: Terms) -> Batch:
        self._tell_buffer(terms.gamma, terms.n_steps)
        # One call per estimator: HER puts real rows before relabelled ones, so halves of a sample would differ.
        samples = [self.buffer.sample(batch_size, env=terms.normalizer) for _ in range(self.run.settings.n_minibatches)]
        self.follow_settings()
        return as_batch(samples, self.buffer, terms.gamma)

    def update_priorities(self, slots: np.ndarray | None, priorities: th.Tensor) -> None:
        if self.run.settings.prioritized and slots is not None and (own := self._own_buffer):
            own.update_priorities(slots, priorities.cpu().numpy())

    def state_dict(self) -> Values:
        """The buffer is a member of its own, which only a checkpoint has."""
        return {"n_logged": self.n_logged}

    def load_state_dict(self, state: Values) -> None:
        self.n_logged = state["n_logged"]
