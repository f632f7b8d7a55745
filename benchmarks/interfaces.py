"""Speed over stock DQN's through the interfaces that `speed.py` leaves out, at equal settings on one core.

python benchmarks/interfaces.py [--rounds 9] [--only keys]

The agent is the textbook `DoubleDQN`. Both make an update on 32 rows per 4 steps of all environments.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from timing import interleaved, spread, use_one_core

from sb3_double import DoubleDQN

SETTINGS = {
    "learning_rate": 1e-4,
    "buffer_size": 200_000,
    "learning_starts": 0,
    "batch_size": 32,
    "train_freq": 4,
    "gradient_steps": 1,
    "target_update_interval": 10_000,
    "exploration_initial_eps": 0.05,
    "exploration_final_eps": 0.05,
    "device": "cpu",
    "seed": 0,
}
TEXTBOOK = {"standardize": False, "layer_norm": False, "loss": "huber"}


class Free(VecEnv):
    """Environments that cost next to nothing, and whose episodes never end."""

    def __init__(self, n_envs: int, n_keys: int = 0, n_actions: int = 4) -> None:
        rows = np.random.default_rng(0).random((n_envs, 4 if n_keys else 8), np.float32)
        space: Any = spaces.Box(0, 1, rows.shape[1:])
        self.obs: Any = rows
        if n_keys:
            keys = [f"key{index}" for index in range(n_keys)]
            space, self.obs = spaces.Dict(dict.fromkeys(keys, space)), dict.fromkeys(keys, rows)
        super().__init__(n_envs, space, spaces.Discrete(n_actions))
        self.rest = np.ones(n_envs, np.float32), np.zeros(n_envs, bool), [{}] * n_envs

    def reset(self) -> Any:
        return self.obs

    def step_wait(self) -> Any:
        return self.obs, *self.rest

    def get_attr(self, *args: Any) -> list[None]:
        return [None] * self.num_envs

    def step_async(self, *args: Any) -> None:
        pass

    close = set_attr = env_method = env_is_wrapped = step_async


class OwnExtractor(BaseFeaturesExtractor):
    def __init__(self, space: spaces.Box) -> None:
        super().__init__(space, 64)
        self.layer = th.nn.Linear(space.shape[0], 64)

    def forward(self, obs: th.Tensor) -> th.Tensor:
        return self.layer(obs).relu()


def training(agent: Any, make_env: Callable[[], VecEnv], **settings: Any) -> Callable[[int], object]:
    """Trains for so many steps of all environments."""
    env = make_env()
    policy = "MultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else "MlpPolicy"
    model = agent(policy, env, **SETTINGS | settings)
    return lambda steps: model.learn(steps * env.num_envs, reset_num_timesteps=False)


def predicting(agent: Any, **settings: Any) -> Callable[[int], object]:
    model, obs = agent("MlpPolicy", "CartPole-v1", **SETTINGS | settings), np.zeros(4, np.float32)
    return lambda calls: [model.predict(obs, deterministic=True) for _ in range(calls)]


cartpole = partial(make_vec_env, "CartPole-v1")
ROWS: dict[str, Callable[..., Callable[[int], object]]] = {
    "12 keys, 128 environments": partial(training, make_env=partial(Free, 128, 12)),
    "50 keys, 1 environment": partial(training, make_env=partial(Free, 1, 50)),
    "50 keys, 128 environments": partial(training, make_env=partial(Free, 128, 50)),
    "8 floats, 512 environments": partial(training, make_env=partial(Free, 512)),
    "8 floats, 1,024 environments": partial(training, make_env=partial(Free, 1024)),
    "8 floats, 1,024 environments, 3-step returns": partial(training, make_env=partial(Free, 1024), n_steps=3),
    "500 actions": partial(training, make_env=partial(Free, 1, n_actions=500)),
    "64 CartPole environments": partial(training, make_env=partial(cartpole, 64)),
    "CartPole under VecNormalize": partial(training, make_env=lambda: VecNormalize(cartpole())),
    "CartPole, layers of 1,024": partial(training, make_env=cartpole, policy_kwargs={"net_arch": [1024, 1024]}),
    "CartPole, your own extractor": partial(
        training, make_env=cartpole, policy_kwargs={"features_extractor_class": OwnExtractor}
    ),
    "predict on one observation": predicting,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--only", default="", help="run only the rows whose name contains this")
    args = parser.parse_args()
    use_one_core()
    warnings.simplefilter("ignore")
    print("| Workload | Speed over stock DQN's: median (quartiles) |\n|---|---|")
    for name, build in ROWS.items():
        if args.only in name:
            pair = {"ours": build(DoubleDQN, **TEXTBOOK), "stock": build(DQN)}
            for run in pair.values():
                run(40)
            rates = interleaved(pair, 200, args.rounds)
            print(f"| {name} | {spread(rates['ours'] / rates['stock'])} |", flush=True)
