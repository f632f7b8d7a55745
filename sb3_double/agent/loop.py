"""The loop of `learn`, with SB3's hooks and with the local names that SB3's callbacks read."""

import functools
import math

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.type_aliases import RolloutReturn, TrainFreq
from stable_baselines3.common.utils import should_collect_more_steps
from stable_baselines3.common.vec_env import VecEnv

from sb3_double.adapters.stepping import Step
from sb3_double.adapters.workers import steps_elsewhere
from sb3_double.agent.attributes import StockAttributes
from sb3_double.learning.trees import Info, Rows


class TrainingLoop(StockAttributes):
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
        """One rollout, after which SB3 calls `train`.

        With `overlap`, it goes on until the last of the run, and makes each rollout's updates during the next one.
        """
        run = self.parts.run
        while True:
            rollout = self._collect(
                env, callback, train_freq, replay_buffer, action_noise, learning_starts, log_interval
            )
            if rollout.continue_training or not run.remaining_steps:
                self._make_owed_updates(run.owed_updates)  # those for which this rollout was too short
            settings = run.settings
            if not (settings.overlap and rollout.continue_training and run.remaining_steps and steps_elsewhere(env)):
                return rollout
            env, replay_buffer = self.env or env, self.parts.replay.buffer  # a callback may have replaced them
            train_freq, learning_starts = settings.train_freq, settings.learning_starts
            if run.step > learning_starts:
                n_updates = settings.gradient_steps
                run.owed_updates = n_updates if n_updates >= 0 else rollout.episode_timesteps

    def _make_owed_updates(self, n_updates: int) -> None:
        if n_updates:
            self.parts.run.owed_updates -= n_updates
            self.train(gradient_steps=n_updates, batch_size=self.parts.run.settings.batch_size)

    def _step_while_updating(self, env: VecEnv, actions: np.ndarray, n_collected: int) -> Step:
        """Each step gets an equal share, if this rollout is as long as the last. So timing never changes a run."""
        run = self.parts.run
        share = math.ceil(run.owed_updates / max(run.rollout_steps // env.num_envs - n_collected, 1))
        return self.parts.collector.step_during(functools.partial(self._make_owed_updates, share), env, actions)

    def _collect(
        self,
        env: VecEnv,
        callback: BaseCallback,
        train_freq: TrainFreq,
        replay_buffer: ReplayBuffer,
        action_noise: ActionNoise | None,
        learning_starts: int,
        log_interval: int | None,
    ) -> RolloutReturn:
        """SB3's loop, with the same local names for callbacks. A stop loses no step, and the next call goes on."""
        callback.on_rollout_start()
        run, collector, continue_training = self.parts.run, self.parts.collector, True
        num_collected_steps, num_collected_episodes = run.unfinished_rollout
        while continue_training and should_collect_more_steps(train_freq, num_collected_steps, num_collected_episodes):
            # SB3 runs past the budget to finish a rollout, so that short calls would add up to more than one long one.
            if run.step >= run.last_step and (run.settings.exploration_steps or run.deadline):
                continue_training = False
                break
            if collector.has_lost_its_place():
                self.parts.start_episodes()
            with self.parts.workload.threads_for(env.num_envs):
                actions, buffer_actions = self._sample_action(learning_starts, action_noise, env.num_envs)
            try:
                if run.owed_updates:
                    new_obs, rewards, dones, infos = self._step_while_updating(env, actions, num_collected_steps)
                else:
                    new_obs, rewards, dones, infos = collector.step(env, actions)
                num_collected_steps += 1
                callback.update_locals(locals())
                continue_training = bool(callback.on_step())
                self._update_info_buffer(infos, dones)
                self._store_transition(replay_buffer, buffer_actions, new_obs, rewards, dones, infos)
            except BaseException:
                collector.last_obs = None  # the environments have moved on, so the next `learn` must reset them
                raise
            self._on_step()
            for idx, done in enumerate(dones.tolist()):
                if done:
                    self.parts.actor.end_episodes(idx)
                    num_collected_episodes += 1
                    run.n_episodes += 1
                    # Of several logs in one step, which would have the same figures, only the last is written.
                    if log_interval and run.n_episodes % log_interval == 0 and dones[idx:].sum() <= log_interval:
                        self.dump_logs()
            run.unfinished_rollout = num_collected_steps, num_collected_episodes
        if continue_training:
            run.unfinished_rollout, run.rollout_steps = (0, 0), num_collected_steps * env.num_envs
            callback.on_rollout_end()
        return RolloutReturn(num_collected_steps * env.num_envs, num_collected_episodes, continue_training)

    def _store_transition(
        self,
        replay_buffer: ReplayBuffer,
        buffer_action: np.ndarray,
        new_obs: Rows,
        reward: np.ndarray,
        dones: np.ndarray,
        infos: list[Info],
    ) -> None:
        self.parts.store(replay_buffer, buffer_action, (new_obs, reward, dones, infos))

    def _on_step(self) -> None:
        self.parts.advance(self.n_envs)
        self.logger.record("rollout/exploration_rate", self.parts.run.epsilon)
