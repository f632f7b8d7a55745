"""Play greedily, and record what the agent predicted and what it got."""

from typing import Any

import numpy as np
import torch as th
from sb3_contrib import QRDQN
from stable_baselines3 import DQN
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnv

from sb3_double.adapters.masks import KEY, current_masks, prepare_for_masks
from sb3_double.agent.algorithm import ComposedDQN
from sb3_double.learning.actions import ActionLayout
from sb3_double.overestimation.environment import evaluation_env
from sb3_double.overestimation.result import Episode, Overestimation, summarize
from sb3_double.replay.buffer import NEXT_MASKS_KEY
from sb3_double.validation import whole

MAX_EPISODE_STEPS = 5_000


def measure_overestimation(
    model: BaseAlgorithm,
    env: GymEnv | None = None,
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
    check_model(model)
    n_episodes = whole("n_episodes", n_episodes, 1)
    max_episode_steps = whole("max_episode_steps", max_episode_steps, 1)
    episodes: list[Episode] = []
    with evaluation_env(model, env, seed) as vec_env:
        # Whole rounds: taking the first episodes to finish would favour the short ones.
        while (missing := n_episodes - len(episodes)) > 0:
            episodes += _play_round(model, vec_env, min(missing, vec_env.num_envs), max_episode_steps)
    return summarize(episodes, model.gamma)  # type: ignore[attr-defined]


def check_model(model: BaseAlgorithm) -> None:
    if not isinstance(model, DQN | QRDQN):
        raise TypeError(f"overestimation is measured on DQN, QRDQN and sb3_double's agents, not {type(model).__name__}")


def _play_round(model: Any, env: VecEnv, n_episodes: int, max_steps: int) -> list[Episode]:
    """Play one episode in each of the first ``n_episodes`` environments."""
    layout = model.q_net.layout if isinstance(model, ComposedDQN) else ActionLayout(model.action_space)
    masking = getattr(model, "action_masking", False)
    if masking:
        prepare_for_masks(env)
    episodes = [Episode() for _ in range(n_episodes)]
    playing = dict(enumerate(episodes))
    observations = env.reset()
    actions, values = _greedy(model, layout, observations, current_masks(env, observations) if masking else None)
    for _ in range(max_steps):
        observations, rewards, dones, infos = env.step(actions)
        for index, episode in list(playing.items()):
            episode.values.append(values[index])
            episode.rewards.append(float(rewards[index]))
            if dones[index]:
                del playing[index]
                if infos[index].get("TimeLimit.truncated"):
                    info, last = infos[index], infos[index]["terminal_observation"]
                    masks = (info[NEXT_MASKS_KEY] if NEXT_MASKS_KEY in info else last[KEY]) if masking else None
                    episode.cut_value = float(_greedy(model, layout, last, masks)[1].mean())
        if not playing:
            break
        actions, values = _greedy(model, layout, observations, current_masks(env, observations) if masking else None)
    for index, episode in playing.items():
        episode.cut_value = float(values[index].mean())
    return episodes


def _greedy(
    model: Any, layout: ActionLayout, observations: Any, masks: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The greedy actions, and their values ``[batch, estimators]``."""
    values = _output_values(model, observations).astype(float)
    scores = values.mean(axis=0)
    if masks is not None:
        scores = np.where(layout.legal_outputs(layout.checked_masks(masks, len(scores))), scores, -np.inf)
    best = layout.best(scores)
    return layout.action_of(best).astype(layout.dtype), np.take_along_axis(values, best[None], 2).mean(2).T


@th.no_grad()
def _output_values(model: Any, observations: Any) -> np.ndarray:
    if hasattr(model, "q_values") and not getattr(model, "branching", False):
        return model.q_values(observations)
    model.policy.set_training_mode(False)
    tensor, _ = model.policy.obs_to_tensor(observations)
    if isinstance(model, ComposedDQN):
        return model.q_net.values(tensor).cpu().numpy()
    q = model.quantile_net(tensor).mean(dim=1) if isinstance(model, QRDQN) else model.q_net(tensor)
    return q[None].cpu().numpy()
