"""Small tasks whose optimal action values are known exactly. Importing this package registers them."""

import gymnasium as gym

from sb3_double.envs.mdp import FiniteMDP, FiniteMDPEnv, Outcome, value_iteration
from sb3_double.envs.tasks import MaximizationBias, NoisyGrid, Roulette, WengGrid

__all__ = [
    "FiniteMDP",
    "FiniteMDPEnv",
    "MaximizationBias",
    "NoisyGrid",
    "Outcome",
    "Roulette",
    "WengGrid",
    "value_iteration",
]

gym.register("MaximizationBias-v0", f"{__name__}:MaximizationBias")
# The papers have no time limit, but a greedy agent that walks into a wall or always bets would never finish.
gym.register("NoisyGrid-v0", f"{__name__}:NoisyGrid", max_episode_steps=100)
gym.register("Roulette-v0", f"{__name__}:Roulette", max_episode_steps=100)
gym.register("WengGrid-v0", f"{__name__}:WengGrid", max_episode_steps=100)
