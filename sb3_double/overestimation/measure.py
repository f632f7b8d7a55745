"""Play greedily, and record what the agent predicted and what it got."""

from typing import Any

import numpy as np
import torch as th
from sb3_contrib import QRDQN
from stable_baselines3 import DQN
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvObs

from sb3_double.adapters.gymnasium_vector import IDLE_KEY
from sb3_double.adapters.stepping import true_next_observation
from sb3_double.overestimation.environment import evaluation_env
from sb3_double.overestimation.result import Episode, Overestimation, summarize
from sb3_double.playing import State, Turn, choose, play, uses_masks
from sb3_double.replay.buffer import NEXT_MASKS_KEY
from sb3_double.validation import whole

MAX_EPISODE_STEPS = 5_000
_ROWS_VALUED_AT_ONCE = 64


def measure_overestimation(
    model: BaseAlgorithm,
    env: GymEnv | str | None = None,
    n_episodes: int = 10,
    *,
    max_episode_steps: int = MAX_EPISODE_STEPS,
    seed: int | None = None,
) -> Overestimation:
    """
    Compare the value predicted at each greedy step with the discounted return that followed.

    :param model: One of this package's agents, SB3's ``DQN`` or sb3-contrib's ``QRDQN``.
    :param env: An environment wrapped as in training; ``VecNormalize`` is taken care of. If it is left out,
        or is the training environment, a copy of the training environment is used.
    :param n_episodes: Episodes as the agent sees them: where a lost life ends one, lives.
    :param max_episode_steps: Longer episodes are cut, as by a time limit.
    :param seed: Seeds the environment. By default a copy is seeded from the model's seed and step count.
    """
    model = checked_agent(model)
    n_episodes = whole("n_episodes", n_episodes, 1)
    max_episode_steps = whole("max_episode_steps", max_episode_steps, 1)
    episodes: list[Episode] = []
    with evaluation_env(model, env, seed) as vec_env:
        # Whole rounds: taking the first episodes to finish would favour the short ones.
        while (missing := n_episodes - len(episodes)) > 0:
            episodes += _play_round(model, vec_env, min(missing, vec_env.num_envs), max_episode_steps)
    return summarize(episodes, model.gamma)


def checked_agent(model: BaseAlgorithm) -> DQN | QRDQN:
    if not isinstance(model, DQN | QRDQN):
        raise TypeError(f"overestimation is measured on DQN, QRDQN and sb3_double's agents, not {type(model).__name__}")
    return model


def _play_round(model: DQN | QRDQN, env: VecEnv, n_episodes: int, max_steps: int) -> list[Episode]:
    """Play one episode in each of the first ``n_episodes`` environments."""
    episodes = [Episode() for _ in range(n_episodes)]
    is_playing = np.arange(env.num_envs) < n_episodes
    values: list[np.ndarray] = []
    unvalued: list[Turn] = []
    for step, turn in enumerate(play(model, env), 1):
        for index in is_playing.nonzero()[0].tolist():
            if IDLE_KEY not in turn.infos[index]:
                episodes[index].rewards.append(float(turn.rewards[index]))
        if turn.dones.any() or step == max_steps:
            timed_out = turn.dones & [bool(info.get("TimeLimit.truncated")) for info in turn.infos]
            has_ended = is_playing & (turn.dones | (step == max_steps))
            if (is_cut := has_ended & (timed_out | ~turn.dones)).any():
                last_values = _values_after(model, turn, timed_out)
                for index in is_cut.nonzero()[0]:
                    episodes[index].cut_value = float(last_values[:, index].mean())
            is_playing &= ~has_ended
        unvalued.append(turn)
        if not is_playing.any() or len(unvalued) * env.num_envs >= _ROWS_VALUED_AT_ONCE:
            values += _values_of(model, unvalued)
            unvalued.clear()
        if not is_playing.any():
            break
    for index, episode in enumerate(episodes):
        episode.values = [of_step[:, index] for of_step in values[: len(episode.rewards)]]
    return episodes


def _values_of(model: DQN | QRDQN, turns: list[Turn]) -> list[np.ndarray]:
    """Of the actions taken in each turn. One pass for many turns is far quicker than a pass for each."""
    rows = _joined(
        [(turn.observations, turn.actions, turn.earlier_state, turn.episode_starts, turn.masks) for turn in turns]
    )
    return np.hsplit(_action_values(model, *rows), len(turns))


def _joined(items: list[Any]) -> Any:  # noqa: ANN401  # it has the form of each item
    if isinstance(items[0], dict):
        return {key: _joined([item[key] for item in items]) for key in items[0]}
    if isinstance(items[0], tuple):
        return tuple(_joined(list(parts)) for parts in zip(*items, strict=True))
    return None if items[0] is None else np.concatenate(items)


def _values_after(model: DQN | QRDQN, turn: Turn, timed_out: np.ndarray) -> np.ndarray:
    """Of the actions that the agent would take next, if no time limit had reset an environment."""
    observations = true_next_observation(turn.new_observations, timed_out, turn.infos, None)
    masks = None  # `predict` finds those that only the observations hold
    if uses_masks(model) and NEXT_MASKS_KEY in turn.infos[0]:
        masks = np.array([info[NEXT_MASKS_KEY] for info in turn.infos])
    starts = turn.dones & ~timed_out
    actions, _ = choose(model, observations, turn.state, starts, True, masks)
    return _action_values(model, observations, actions, turn.state, starts, masks)


@th.no_grad()
def _action_values(
    model: DQN | QRDQN,
    observations: VecEnvObs,
    actions: np.ndarray,
    state: State,
    starts: np.ndarray,
    masks: np.ndarray | None,
) -> np.ndarray:
    """``[estimators, rows]``"""
    if hasattr(model, "action_value"):
        return model.action_value(observations, actions, state, starts, masks).astype(float)
    tensor, _ = model.policy.obs_to_tensor(observations)  # type: ignore[arg-type]
    values = model.quantile_net(tensor).mean(dim=1) if isinstance(model, QRDQN) else model.q_net(tensor)
    return values.cpu().numpy()[None, np.arange(len(actions)), actions].astype(float)
