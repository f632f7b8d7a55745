"""The agents' side towards the environment: choosing actions, and collecting transitions."""

import math
import warnings
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.type_aliases import RolloutReturn, TrainFreq
from stable_baselines3.common.utils import should_collect_more_steps
from stable_baselines3.common.vec_env import VecEnv

from sb3_double.agent.masks import checked_masks
from sb3_double.agent.normalization import get_statistics, raw_observation, set_statistics
from sb3_double.fast.recording import Recorded
from sb3_double.networks.policies import MlpPolicy
from sb3_double.networks.q_network import QNetwork
from sb3_double.replay.buffer import NEXT_MASKS_KEY

Observation = np.ndarray | dict[str, np.ndarray]


class ActingDQN(DQN):
    """`ComposedDQN` without its learning."""

    policy: MlpPolicy
    q_net: QNetwork  # type: ignore[assignment]
    q_net_target: QNetwork  # type: ignore[assignment]
    action_space: spaces.Discrete
    action_masking: bool
    noisy: bool
    evaluation_eps: float | None
    exploration_steps: int | None
    _generators: dict[str, np.random.Generator]
    _recorded_scores: Recorded | None = None
    _unfinished_rollout = (0, 0)
    """Steps and episodes collected towards the next update when training stopped."""

    def q_values(self, observation: Observation) -> np.ndarray:
        """Expected returns `[estimators, batch, actions]`, for observations as `predict` takes them."""
        with th.no_grad():
            return self.q_net.values(self._to_tensor(observation)[0]).cpu().numpy()

    def return_distribution(self, observation: Observation) -> tuple[np.ndarray, np.ndarray]:
        """Possible returns and their probabilities, each `[estimators, batch, actions, atoms or quantiles]`."""
        with th.no_grad():
            outputs = self.q_net.outputs(self.q_net.preprocess(self._to_tensor(observation)[0]))
            values, probabilities = self.q_net.returns.distribution(outputs)
        return values.cpu().numpy().copy(), probabilities.cpu().numpy()

    def predict(
        self,
        observation: Observation,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """Act on the mean of the estimators. Unless `deterministic`, explore by ε and by the layers' noise.

        :param action_masks: true for each legal action
        """
        if action_masks is None and self.action_masking:
            warnings.warn(
                "predict got no action_masks, so it may choose illegal actions. "
                "Evaluate with sb3-contrib's MaskableEvalCallback or its evaluate_policy.",
                stacklevel=2,
            )
        obs, is_batch = self._to_tensor(observation)
        epsilon = self.exploration_rate if self.evaluation_eps is None else self.evaluation_eps
        actions = self._act(obs, epsilon, None if deterministic else self._generators["prediction"], action_masks)
        return actions if is_batch else actions.squeeze(0), state

    def _to_tensor(self, observation: Observation) -> tuple[Any, bool]:
        if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict):
            self.policy.predict(observation)  # raises SB3's explanation of (obs, info)
        self.q_net.set_training_mode(False)
        return self.policy.obs_to_tensor(observation)

    def _act(self, obs: Any, epsilon: float, rng: np.random.Generator | None, masks: Any) -> np.ndarray:
        """Greedy without a generator. With one, each row has its own coin and its own noise."""
        n_rows = (next(iter(obs.values())) if isinstance(obs, dict) else obs).shape[0]
        n_actions = int(self.action_space.n)
        explorers = [row for row in range(n_rows) if rng.random() < epsilon] if rng else []
        if len(explorers) < n_rows:
            noise = [self.q_net.draw_noise(rng, n_rows)] if rng and self.noisy else []
            scores = self._scores(obs, *noise)
        else:
            scores = np.empty((n_rows, n_actions))
        if rng and explorers:
            scores[explorers] = rng.random((len(explorers), n_actions))
        if masks is not None:
            scores = np.where(checked_masks(masks, n_rows, n_actions), scores, -np.inf)
        actions, first = scores.argmax(1), self.action_space.start
        return actions + first if first else actions

    def _scores(self, obs: Any, *noise: np.ndarray) -> np.ndarray:
        if self._recorded_scores and isinstance(obs, np.ndarray):
            return self._recorded_scores(obs, *noise).numpy()
        return self.q_net.scores(*(_as_tensors(part, self.device) for part in (obs, *noise))).cpu().numpy()

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        assert self.env is not None
        actions = self._act(
            self._last_obs,
            1.0 if self.num_timesteps < learning_starts else self.exploration_rate,
            self._generators["exploration"],
            self.env.env_method("action_masks") if self.action_masking else None,
        )
        return actions, actions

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
        self.q_net.set_training_mode(False)
        callback.on_rollout_start()
        num_collected_steps, num_collected_episodes = self._unfinished_rollout
        continue_training = True
        while continue_training and should_collect_more_steps(train_freq, num_collected_steps, num_collected_episodes):
            # SB3 runs past the budget to finish a rollout, so that short calls would add up to more than one long one.
            if self.exploration_steps and self.num_timesteps >= self._total_timesteps:
                continue_training = False
                break
            actions, buffer_actions = self._sample_action(learning_starts, action_noise, env.num_envs)
            try:
                new_obs, rewards, dones, infos = self._checked_step(env, actions)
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
            for _ in range(dones.tolist().count(True)):
                num_collected_episodes += 1
                self._episode_num += 1
                if log_interval is not None and self._episode_num % log_interval == 0:
                    self.dump_logs()
            self._unfinished_rollout = num_collected_steps, num_collected_episodes
        if continue_training:
            self._unfinished_rollout = 0, 0
            callback.on_rollout_end()
        return RolloutReturn(num_collected_steps * env.num_envs, num_collected_episodes, continue_training)

    def _checked_step(
        self, env: VecEnv, actions: np.ndarray
    ) -> tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        normalizer = self._vec_normalize_env
        statistics = normalizer and get_statistics(normalizer)
        new_obs, rewards, dones, infos = env.step(actions)
        try:
            # Normalisation would clip an infinity, and spread a NaN to every environment.
            self._require_finite("reward", rewards if normalizer is None else normalizer.get_original_reward())
            self._require_finite("observation", raw_observation(normalizer, new_obs))
            for index, info in enumerate(infos):
                if (last_obs := info.get("terminal_observation")) is not None:
                    self._require_finite("observation", last_obs, index)
                if self.action_masking and not info[NEXT_MASKS_KEY].any():
                    raise ValueError(f"action_masks allows no action in environment {index}, but its episode goes on.")
        except ValueError:
            if normalizer and statistics:
                set_statistics(normalizer, statistics)
            raise
        return new_obs, rewards, dones, infos

    def _require_finite(self, name: str, values: Any, env_index: int | None = None) -> None:
        for part in values.values() if isinstance(values, dict) else (values,):
            part = np.asarray(part)
            # A sum is the quickest test, but it can also overflow.
            if part.dtype.kind != "f" or math.isfinite(np.vdot(part, part)) or np.isfinite(part).all():
                continue
            first = tuple(np.argwhere(~np.isfinite(part))[0])
            raise ValueError(
                f"Environment {first[0] if env_index is None else env_index} gave a non-finite {name} "
                f"({part[first]}) at step {self.num_timesteps + self.n_envs}. Nothing of that step was stored."
            )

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
        next_obs = raw = raw_observation(normalizer, new_obs)
        for index, done in enumerate(dones.tolist()):
            # The environment has reset itself, so `new_obs` already belongs to the next episode.
            if done and (last_obs := infos[index].get("terminal_observation")) is not None:
                next_obs = _with_row(next_obs, index, normalizer.unnormalize_obs(last_obs) if normalizer else last_obs)
        raw_reward = reward if normalizer is None else normalizer.get_original_reward()
        replay_buffer.add(obs, next_obs, buffer_action, raw_reward, dones, infos)
        self._last_obs, self._last_original_obs = new_obs, raw


def _as_tensors(values: Any, device: th.device) -> Any:
    if isinstance(values, dict):
        return {key: th.as_tensor(part, device=device) for key, part in values.items()}
    return th.as_tensor(values, device=device)


def _with_row(rows: Any, index: int, row: Any) -> Any:
    if isinstance(rows, dict):
        return {key: _with_row(part, index, row[key]) for key, part in rows.items()}
    rows = rows.copy()
    # Undoing a normalisation leaves 254.9999 where there was 255.
    rows[index] = np.rint(row) if rows.dtype.kind != "f" and np.asarray(row).dtype.kind == "f" else row
    return rows
