"""The workloads of `speed.py`, and each library's agent set up for them."""

from dataclasses import dataclass, field
from typing import Any

import ale_py
import gymnasium as gym
import numpy as np
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack
from timing import Run, learning, on_another_core

from sb3_double import AutoDQN
from sb3_double.native_atari import NativeAtariVecEnv
from sb3_double.networks.extractors import GridExtractor
from sb3_double.zoo import register_minatar

gym.register_envs(ale_py)
register_minatar()

EPSILON = 0.05
LEARNING_RATE = 1e-4
TARGET_INTERVAL = 1_000
WARM_UP = 256


@dataclass
class Workload:
    env_id: str
    steps_per_round: int
    batch_size: int = 32
    train_freq: int = 4
    gradient_steps: int = 1
    net_arch: list[int] = field(default_factory=list)

    @property
    def is_atari(self) -> bool:
        return "NoFrameskip" in self.env_id

    @property
    def is_grid(self) -> bool:
        return self.env_id.startswith("MinAtar/")

    def vec_env(self) -> VecEnv:
        if self.is_atari:
            return VecFrameStack(make_atari_env(self.env_id, seed=0), 4)
        return make_vec_env(self.env_id, seed=0)


WORKLOADS = {
    "small": Workload("CartPole-v1", 1_000, net_arch=[64, 64]),
    "burst": Workload("CartPole-v1", 512, batch_size=64, train_freq=256, gradient_steps=128, net_arch=[256, 256]),
    "grid": Workload("MinAtar/Breakout-v1", 200),
    "pong": Workload("PongNoFrameskip-v4", 40),
}


def sb3_model(agent: Any, workload: Workload, device: str, **options: Any) -> Any:
    """Any agent with SB3's interface: ours, SB3's, sb3-contrib's and SBX's."""
    policy_kwargs = options.pop("policy_kwargs", {}) | ({"net_arch": workload.net_arch} if workload.net_arch else {})
    if hasattr(agent, "preset"):
        options = {"standardize": False, "layer_norm": False} | options
        options.setdefault("loss", None if options.get("n_quantiles") else "huber")
    elif workload.is_grid:
        policy_kwargs |= {"features_extractor_class": GridExtractor, "net_arch": [128]}
    if agent.__module__.startswith("sbx") and workload.is_atari:
        policy_kwargs["net_arch"] = [512]
    settings = {
        "learning_rate": LEARNING_RATE,
        "buffer_size": 20_000,
        "learning_starts": WARM_UP,
        "batch_size": workload.batch_size,
        "train_freq": workload.train_freq,
        "gradient_steps": workload.gradient_steps,
        "target_update_interval": TARGET_INTERVAL,
        "exploration_initial_eps": EPSILON,
        "exploration_final_eps": EPSILON,
    }
    policy = "MlpPolicy" if workload.net_arch else "CnnPolicy"
    return agent(policy, workload.vec_env(), policy_kwargs=policy_kwargs, seed=0, device=device, **settings | options)


def sb3_style(agent: Any, workload: Workload, device: str, **options: Any) -> Run:
    return learning(sb3_model(agent, workload, device, **options))


def auto_on_atari(workload: Workload, device: str, is_native: bool = False) -> Run:
    """Not at equal settings: it has eight games at once, smaller frames and its own network."""
    env: VecEnv
    if is_native:
        with on_another_core():
            env = NativeAtariVecEnv(workload.env_id, 8, img_height=42, img_width=42, num_threads=1)
    else:
        env = VecFrameStack(make_atari_env(workload.env_id, 8, seed=0, wrapper_kwargs={"screen_size": 42}), 4)
    settings = {"learning_starts": WARM_UP, "exploration_initial_eps": EPSILON, "buffer_size": 20_000}
    model = AutoDQN("CnnPolicy", env, target_update_interval=TARGET_INTERVAL, seed=0, device=device, **settings)
    return learning(model)


def tianshou_double_dqn(workload: Workload, device: str) -> Run:
    from tianshou.algorithm import DQN
    from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
    from tianshou.algorithm.optim import AdamOptimizerFactory
    from tianshou.data import Collector, VectorReplayBuffer
    from tianshou.env import DummyVectorEnv
    from tianshou.env.atari.atari_network import DQNet
    from tianshou.utils.net.common import Net
    from tianshou.utils.torch_utils import policy_within_training_step

    env, storage = gym.make(workload.env_id), {}
    n_actions = int(env.action_space.n)
    if workload.is_atari:
        env = gym.wrappers.FrameStackObservation(gym.wrappers.ReshapeObservation(AtariWrapper(env), (84, 84)), 4)
        network, storage = (
            DQNet(4, 84, 84, n_actions),
            {"ignore_obs_next": True, "save_only_last_obs": True, "stack_num": 4},
        )
    else:
        network = Net(state_shape=env.observation_space.shape, action_shape=n_actions, hidden_sizes=workload.net_arch)
    policy = DiscreteQLearningPolicy(model=network, action_space=env.action_space, eps_training=EPSILON)
    algorithm = DQN(
        policy=policy,
        optim=AdamOptimizerFactory(lr=LEARNING_RATE),
        target_update_freq=TARGET_INTERVAL * workload.gradient_steps // workload.train_freq,
        huber_loss_delta=1.0,
    ).to(device)
    buffer = VectorReplayBuffer(20_000, 1, **storage)
    collector = Collector(algorithm, DummyVectorEnv([lambda: env]), buffer, exploration_noise=True)
    collector.reset()

    def train(steps: int) -> None:
        with policy_within_training_step(policy):
            for _ in range(steps // workload.train_freq):
                collector.collect(n_step=workload.train_freq)
                for _ in range(workload.gradient_steps if len(buffer) > WARM_UP else 0):
                    algorithm.update(buffer, workload.batch_size)

    return train


def environment_alone(workload: Workload) -> Run:
    env, rng = workload.vec_env(), np.random.default_rng(0)
    env.reset()

    def train(steps: int) -> None:
        for actions in rng.integers(env.action_space.n, size=(steps, 1)):
            env.step(actions)

    return train
