"""The simple policies that an agent should beat: random play, and the best constant action."""

import math
from collections import Counter

import numpy as np
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs

from sb3_double.assessment.episodes import Player
from sb3_double.playing import State, uses_masks
from sb3_double.statistics import mean_interval

_MOST_CANDIDATES = 32
_FIRST_EPISODES = 3


class Blind:
    """Sets the dials to these positions where that is legal, and else at random."""

    def __init__(self, agent: Player, positions: tuple[int, ...] | None = None) -> None:
        self.action_masking, self.layout, self.n_envs = uses_masks(agent.policy), agent.layout, agent.env.num_envs
        self._rng, self._preferences = np.random.default_rng(agent.seed), np.zeros(self.layout.n_outputs)
        if positions is not None:
            self._preferences[self.layout.choice_of(np.array(positions))] = 1

    def predict(
        self,
        observation: VecEnvObs,
        state: State = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, State]:
        layout, scores = self.layout, self._preferences + self._rng.random((self.n_envs, self.layout.n_outputs))
        if action_masks is not None:
            scores[~layout.legal_outputs(layout.checked_masks(action_masks, self.n_envs))] = -np.inf
        return layout.action_of(layout.best(scores)), None


def rival_of(agent: Player, positions: tuple[int, ...] | None = None) -> Player:
    return Player(Blind(agent, positions), agent.env, agent.layout, agent.max_steps, agent.seed)


def best_constant(agent: Player) -> tuple[tuple[int, ...], Player]:
    """Its positions and its player. The candidates race, so that the poor ones cost little."""
    players = {positions: rival_of(agent, positions) for positions in _candidates(agent)}
    n_episodes = min(max(_FIRST_EPISODES, len(agent.episodes) // 8), len(agent.episodes))
    while True:
        scores = {positions: player.scores(n_episodes) for positions, player in players.items()}
        best, *others = sorted(scores, key=lambda positions: -scores[positions].mean())
        if n_episodes == len(agent.episodes):
            return best, players[best]
        close = [other for other in others if not mean_interval(scores[best] - scores[other]).low > 0]
        players = {positions: players[positions] for positions in [best, *close[: len(players) // 2]]}
        n_episodes = min(2 * n_episodes, len(agent.episodes))


def _candidates(agent: Player) -> list[tuple[int, ...]]:
    """All actions, or of very many the agent's favourites and those with every dial equally far up."""
    sizes = agent.layout.dials.sizes
    if math.prod(sizes.tolist()) <= _MOST_CANDIDATES:
        return list(np.ndindex(*sizes))
    taken = Counter(tuple(positions.tolist()) for episode in agent.episodes for _, positions, _ in episode.steps)
    level = np.linspace(0, sizes - 1, _MOST_CANDIDATES // 2 + 1).round().astype(int).tolist()
    return list(dict.fromkeys([*map(tuple, level), *dict(taken.most_common(_MOST_CANDIDATES // 2))]))
