"""Whole episodes on fixed seeds, so that policies can be compared."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium.wrappers import NormalizeObservation
from stable_baselines3.common.type_aliases import GymEnv, PolicyPredictor
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize
from stable_baselines3.dqn import DQN

from sb3_double.adapters.gymnasium_vector import IDLE_KEY
from sb3_double.assessment.regression import as_table
from sb3_double.learning.actions import ActionLayout
from sb3_double.overestimation.environment import evaluation_env
from sb3_double.playing import Turn, play
from sb3_double.validation import whole

_KEPT_STEPS, _KEPT_NUMBERS = 500, 1_000


@dataclass
class Episode:
    score: float = 0.0
    length: int = 0
    is_cut: bool = False
    steps: list[tuple[np.ndarray, np.ndarray, float]] = field(default_factory=list)
    """The first ones, unless observations are large: each observation, the dials' positions, and the reward."""

    def add(self, observation: np.ndarray, positions: np.ndarray, reward: float) -> None:
        self.score += reward
        self.length += 1
        if self.length <= _KEPT_STEPS and len(observation) <= _KEPT_NUMBERS:
            self.steps.append((observation, positions, reward))


@contextmanager
def playground(model: DQN, env: GymEnv | str | None, seed: int) -> Iterator[VecEnv]:
    """It may pay other rewards than in training, as a task does without its shaping."""
    with evaluation_env(model, env, whole("seed", seed, 0), alike=(NormalizeObservation,)) as vec_env:
        yield vec_env


def seeded_turns(policy: PolicyPredictor, env: VecEnv, seed: int) -> Iterator[tuple[Turn, np.ndarray]]:
    """Each turn with its rewards before normalisation. The seeds lie far from those of training."""
    seed, normalizer = int(np.random.default_rng(seed).integers(2**30)), unwrap_vec_normalize(env)
    env.seed(seed)
    random.seed(seed)  # for environments that use the global generators, which `playground` restores
    np.random.seed(seed)
    return ((turn, normalizer.get_original_reward() if normalizer else turn.rewards) for turn in play(policy, env))


class Player:
    """Plays one policy. Its nth episode has the same seed as that of any other player."""

    def __init__(self, policy: PolicyPredictor, env: VecEnv, layout: ActionLayout, max_steps: int, seed: int) -> None:
        self.policy, self.env, self.layout, self.max_steps, self.seed = policy, env, layout, max_steps, seed
        self.episodes: list[Episode] = []

    def scores(self, n_episodes: int) -> np.ndarray:
        while len(self.episodes) < n_episodes:
            self.episodes += self._round(min(self.env.num_envs, n_episodes - len(self.episodes)))
        return np.array([episode.score for episode in self.episodes[:n_episodes]])

    def _round(self, n_episodes: int) -> list[Episode]:
        """One episode in each environment. Taking the first to finish would favour the short ones."""
        episodes = [Episode() for _ in range(n_episodes)]
        playing = dict(enumerate(episodes))
        for turn, rewards in seeded_turns(self.policy, self.env, self.seed * 2**32 + len(self.episodes)):
            seen, positions = as_table(turn.observations), self.layout.dials.positions_of(turn.actions)
            for index, episode in list(playing.items()):
                if IDLE_KEY not in (info := turn.infos[index]):
                    episode.add(seen[index], positions[index], float(rewards[index]))
                if has_ended := turn.dones[index] and not _is_lost_life(info):
                    # A monitor knows the game's score, where a wrapper above it clips the rewards.
                    episode.score = float(info.get("episode", {}).get("r", episode.score))
                episode.is_cut = not has_ended and episode.length == self.max_steps
                if has_ended or episode.is_cut:
                    del playing[index]
            if not playing:
                break
        return episodes


def _is_lost_life(info: dict[str, Any]) -> bool:
    """On Atari, that ends an episode of the agent's, but not the game."""
    return bool(info.get("lives")) and "episode" not in info and not info.get("TimeLimit.truncated")
