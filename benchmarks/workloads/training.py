"""Contestants that train."""

from functools import partial
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import SubprocVecEnv
from timing import Run, learning, on_another_core, seconds

from sb3_double import AutoDQN, BootstrappedDQN, DoubleDQN

from .environments import Busy

CARTPOLE = "CartPole-v1"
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


class OwnExtractor(BaseFeaturesExtractor):
    def __init__(self, space: spaces.Box) -> None:
        super().__init__(space, 64)
        self.layer = th.nn.Linear(space.shape[0], 64)

    def forward(self, obs: th.Tensor) -> th.Tensor:
        return self.layer(obs).relu()


def equal_model(agent: Any, env: Any = CARTPOLE, **settings: Any) -> Any:
    """It makes one update on 32 rows per 4 steps of all environments. Our agents have SB3's network."""
    if agent is not DQN:
        settings = {
            "standardize": False,
            "layer_norm": False,
            "loss": "huber" if agent is DoubleDQN else None,
        } | settings
    is_dict = isinstance(getattr(env, "observation_space", None), spaces.Dict)
    return agent("MultiInputPolicy" if is_dict else "MlpPolicy", env, **SETTINGS | settings)


def at_equal_settings(agent: Any, env: Any = CARTPOLE, **settings: Any) -> Run:
    """Trains for so many steps of all environments."""
    model = equal_model(agent, env, **settings)
    return lambda steps: model.learn(steps * model.n_envs, reset_num_timesteps=False)


def with_own_extractor(agent: Any) -> Run:
    return at_equal_settings(agent, policy_kwargs={"features_extractor_class": OwnExtractor})


def with_slow_worker(overlap: bool) -> Run:
    """A worker's step takes as long as the 16 updates that follow it."""
    with on_another_core():
        env = make_vec_env(
            CARTPOLE, wrapper_class=Busy, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "spawn"}
        )
    model = equal_model(DoubleDQN, env, train_freq=1, gradient_steps=16, overlap=overlap).learn(40)
    env.set_attr("seconds", min(seconds(model.train, 16, 32) for _ in range(20)))
    return learning(model)


def with_defaults(agent: Any, task: str, policy: str = "MlpPolicy", **settings: Any) -> Run:
    """It has trained for 256 steps, so that the warm-up and the first rollout are over."""
    return learning(agent(policy, task, seed=0, device="cpu", **settings).learn(256))


def auto(task: str, **settings: Any) -> Run:
    """`AutoDQN` as in a long run, once ε has fallen and γ is chosen."""
    return with_defaults(AutoDQN, task, gamma=0.99, learning_starts=50, exploration_steps=50, **settings)


def updating(n_estimators: int) -> Run:
    model = BootstrappedDQN("MlpPolicy", CARTPOLE, n_estimators=n_estimators, seed=0, device="cpu").learn(200)
    return partial(model.train, batch_size=model.batch_size)
