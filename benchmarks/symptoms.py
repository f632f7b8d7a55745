"""The runs behind docs/not_learning.md: `AutoDQN` on CartPole with one fault each, and what its log then shows.

python benchmarks/symptoms.py [--seeds 0 1 2]
"""

import argparse
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from arguments import add_seeds
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import KVWriter, Logger
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack

from sb3_double import AutoDQN, evaluate_policy

STEPS = 30_000
LOGGED = "rollout/ep_rew_mean", "train/q_mean"


def without_velocities(env: gym.Env) -> gym.Env:
    return gym.wrappers.TransformObservation(env, lambda obs: obs[::2], gym.spaces.Box(-np.inf, np.inf, (2,)))


RUNS: dict[str, dict[str, Any]] = {
    "no fault": {},
    "no velocities": {"wrapper": without_velocities},
    "no velocities and 4 frames": {"wrapper": without_velocities, "frames": 4},
    "gamma=0.5": {"gamma": 0.5},
    "gamma=1 and a target copy at each update": {"gamma": 1, "target_update_interval": 4},
    "learning_rate=0.1": {"learning_rate": 0.1},
    "target_update_interval=10_000": {"target_update_interval": 10_000},
    "exploration_final_eps=0.7": {"exploration_final_eps": 0.7},
}


class LastFigures(KVWriter):
    def write(self, key_values: dict[str, Any], key_excluded: Any, step: int = 0) -> None:
        self.figures = {key: key_values.get(key) for key in LOGGED}


def cartpole(seed: int, wrapper: Any, frames: int) -> VecEnv:
    env = make_vec_env("CartPole-v1", seed=seed, wrapper_class=wrapper)
    return VecFrameStack(env, frames) if frames > 1 else env


def figures(seed: int, wrapper: Any = None, frames: int = 1, **settings: Any) -> dict[str, float]:
    model = AutoDQN("MlpPolicy", cartpole(seed, wrapper, frames), seed=seed, device="cpu", **settings)
    model.set_logger(Logger(None, [log := LastFigures()]))
    model.learn(STEPS)
    return {"greedy score": evaluate_policy(model, cartpole(1000 + seed, wrapper, frames), 20)[0]} | log.figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_seeds(parser, 3)
    th.set_num_threads(1)
    print("run,seed,figure,value")
    for seed in parser.parse_args().seeds:
        for name, settings in RUNS.items():
            for figure, value in figures(seed, **settings).items():
                print(f"{name},{seed},{figure},{value:.6g}", flush=True)
