"""Add a target rule from outside the package, and compare its values with the exact ones."""

import gymnasium as gym
import numpy as np
from torch import Tensor

from sb3_double import ComposedDQN
from sb3_double.envs import NoisyGrid


def others_choose(selector: Tensor, evaluator: Tensor, learner: int) -> tuple[int, Tensor]:
    """Double learning for an ensemble: all the other estimators pick the action, and the learner's copy values it.

    The values are `[estimators, batch, actions]`. A rule returns which estimator and which action to bootstrap from.
    """
    others = [estimator for estimator in range(len(selector)) if estimator != learner]
    return learner, selector[others].mean(0).argmax(-1)


task = NoisyGrid()
for name, options in {"DQN": {}, "others_choose": {"n_estimators": 3, "target_rule": others_choose}}.items():
    model = ComposedDQN("MlpPolicy", gym.wrappers.TimeLimit(task, 100), gamma=task.gamma, seed=0, **options)
    values = model.learn(10_000).q_values(np.arange(9)).mean(0)
    print(f"{name}: the values are off by {(values.max(1) - task.optimal_q().max(1)).mean():+.2f} on average")
