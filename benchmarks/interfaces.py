"""Speed over stock DQN's through the interfaces that `speed.py` leaves out, at equal settings on one core.

python benchmarks/interfaces.py [--rounds 9] [--only keys]

The agent is the textbook `DoubleDQN`. Both make an update on 32 rows per 4 steps of all environments. Where stock DQN
lacks a feature, it runs without it.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import DQN, HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv, VecNormalize
from timing import interleaved, on_another_core, seconds, spread, two_cores, use_one_core

from sb3_double import IQN, BootstrappedDQN, DoubleDQN, MaxminDQN, measure_overestimation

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
FOLDER = tempfile.TemporaryDirectory()

Run = Callable[[int], object]


class Free(VecEnv):
    """Environments that cost next to nothing, and whose episodes never end."""

    def __init__(self, n_envs: int, n_keys: int = 0, n_actions: int = 4, n_dials: int = 1) -> None:
        rows = np.random.default_rng(0).random((n_envs, 4 if n_keys else 8), np.float32)
        space: Any = spaces.Box(0, 1, rows.shape[1:])
        self.obs: Any = rows
        if n_keys:
            keys = [f"key{index}" for index in range(n_keys)]
            space, self.obs = spaces.Dict(dict.fromkeys(keys, space)), dict.fromkeys(keys, rows)
        actions = spaces.Discrete(n_actions) if n_dials == 1 else spaces.MultiDiscrete([n_actions] * n_dials)
        super().__init__(n_envs, space, actions)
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


class RecordableExtractor(OwnExtractor):
    recordable = True


class Masked(gym.Wrapper):
    def action_masks(self) -> np.ndarray:
        return np.ones(2, bool)


def training(agent: Any, make_env: Callable[[], VecEnv], ours: Any = None, **settings: Any) -> Run:
    """Trains for so many steps of all environments."""
    env, settings = make_env(), settings | (ours if ours and agent is not DQN else {})
    policy = "MultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else "MlpPolicy"
    model = agent(policy, env, **SETTINGS | settings)
    return lambda steps: model.learn(steps * env.num_envs, reset_num_timesteps=False)


def on_two_threads(agent: Any, **settings: Any) -> Run:
    run = training(agent, **settings)

    def threaded(steps: int) -> None:
        with two_cores():
            run(steps)

    return threaded


def from_make_vec(agent: Any, n_envs: int, **settings: Any) -> Run:
    """Stock DQN cannot take Gymnasium's vector environment, and gets SB3's."""
    return training(
        agent, partial(cartpole, n_envs) if agent is DQN else partial(gym.make_vec, "CartPole-v1", n_envs), **settings
    )


class Busy(gym.Wrapper):
    seconds = 0.0

    def step(self, action: Any) -> Any:
        end = time.process_time() + self.seconds
        while time.process_time() < end:
            pass
        return self.env.step(action)


def overlapping(agent: Any, **settings: Any) -> Run:
    """A worker's step takes as long as the 16 updates that follow it. The baseline is our own agent, in turns."""
    with on_another_core():
        env = cartpole(wrapper_class=Busy, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "spawn"})
    pace = {"train_freq": 1, "gradient_steps": 16, "overlap": agent is not DQN}
    model = DoubleDQN("MlpPolicy", env, **SETTINGS | TEXTBOOK | pace).learn(40)
    env.set_attr("seconds", min(seconds(model.train, 16, 32) for _ in range(20)))
    return lambda steps: model.learn(steps, reset_num_timesteps=False)


def with_preset(agent: Any, preset: Any, **settings: Any) -> Run:
    return training(DQN, cartpole) if agent is DQN else training(preset, cartpole, **settings | {"loss": None})


def with_continuous_actions(agent: Any, **settings: Any) -> Run:
    def in_steps(env: gym.Env) -> gym.Env:
        return gym.wrappers.TransformAction(env, lambda position: np.float32([position - 2]), spaces.Discrete(5))

    pendulum = partial(make_vec_env, "Pendulum-v1", wrapper_class=in_steps if agent is DQN else None)
    return training(agent, pendulum, **settings)


def with_dials(agent: Any, **settings: Any) -> Run:
    """Here the baseline is our own agent with one dial."""
    return training(DoubleDQN, partial(Free, 1, n_actions=5, n_dials=1 if agent is DQN else 10), **TEXTBOOK)


def adding_a_log(agent: Any, length: int, **settings: Any) -> Run:
    """The baseline joins the episodes' arrays and copies them into SB3's buffer, with no check."""
    rng, size = np.random.default_rng(0), 1_000_000
    steps = {"actions": rng.integers(4, size=length), "rewards": rng.random(length)}
    steps |= dict.fromkeys(("terminations", "truncations"), np.arange(length) == length - 1)
    episodes = [steps | {"observations": rng.random((length + 1, 8), np.float32)} for _ in range(size // length)]
    model = agent("MlpPolicy", Free(1), **settings | {"buffer_size": size})

    def copy(_: int) -> None:
        buffer = ReplayBuffer(size, model.observation_space, model.action_space)
        buffer.observations[:, 0] = np.concatenate([each["observations"][:-1] for each in episodes])
        buffer.next_observations[:, 0] = np.concatenate([each["observations"][1:] for each in episodes])
        for array, field in zip((buffer.actions, buffer.rewards, buffer.dones, buffer.timeouts), steps, strict=True):
            array.ravel()[:] = np.concatenate([each[field] for each in episodes])

    return copy if agent is DQN else lambda _: (model.replay_buffer.reset(), model.add_episodes(episodes))


def predicting(agent: Any, **settings: Any) -> Run:
    model, obs = agent("MlpPolicy", "CartPole-v1", **SETTINGS | settings), np.zeros(4, np.float32)
    return lambda calls: [model.predict(obs, deterministic=True) for _ in range(calls)]


def with_files(agent: Any, job: str, n_transitions: int = 1024, **settings: Any) -> Run:
    """Stock DQN's checkpoint is its model and its buffer."""
    model = agent("MlpPolicy", env := Free(1024), **SETTINGS | settings | {"buffer_size": n_transitions})
    path = Path(FOLDER.name, agent.__name__)
    model.learn(n_transitions).save(path)
    jobs = {"load": lambda: agent.load(path), "save": lambda: model.save(path)}
    if agent is DQN:
        jobs["checkpoint"] = lambda: (model.save(path), model.save_replay_buffer(path))
        jobs["resume"] = lambda: agent.load(path, env).load_replay_buffer(path.with_suffix(".pkl"))
    else:
        jobs["checkpoint"], jobs["resume"] = (
            partial(model.save_checkpoint, path),
            partial(agent.load_checkpoint, path, env),
        )
    if job == "resume":
        jobs["checkpoint"]()
    return lambda _: jobs[job]()


def measuring(agent: Any, **settings: Any) -> Run:
    """Stock DQN only plays the episodes, which are 200 steps long for an untrained agent."""
    model = agent("MlpPolicy", "MountainCar-v0", **SETTINGS | settings)
    measure: Any = evaluate_policy if agent is DQN else measure_overestimation
    return lambda _: measure(model, model.env, 2)


def importing(agent: Any, **settings: Any) -> Run:
    return lambda _: subprocess.run([sys.executable, "-c", f"import {agent.__module__}"], check=True)


def with_extractor(extractor: type) -> Callable[..., Run]:
    return partial(training, make_env=cartpole, policy_kwargs={"features_extractor_class": extractor})


cartpole, WIDE = partial(make_vec_env, "CartPole-v1"), {"net_arch": [1024, 1024]}
bits = partial(make_vec_env, BitFlippingEnv, env_kwargs={"n_bits": 15, "continuous": False, "max_steps": 15})
ROWS: dict[str, Callable[..., Run]] = {
    "12 keys, 128 environments": partial(training, make_env=partial(Free, 128, 12)),
    "50 keys, 1 environment": partial(training, make_env=partial(Free, 1, 50)),
    "50 keys, 128 environments": partial(training, make_env=partial(Free, 128, 50)),
    "8 floats, 512 environments": partial(training, make_env=partial(Free, 512)),
    "8 floats, 1,024 environments": partial(training, make_env=partial(Free, 1024)),
    "8 floats, 1,024 environments, 3-step returns": partial(training, make_env=partial(Free, 1024), n_steps=3),
    "8 floats, 1,024 environments, priorities": partial(
        training, make_env=partial(Free, 1024), ours={"prioritized": True}
    ),
    "8 floats, 10,240 environments": partial(training, make_env=partial(Free, 10_240)),
    "500 actions": partial(training, make_env=partial(Free, 1, n_actions=500)),
    "64 CartPole environments": partial(training, make_env=partial(cartpole, 64)),
    "64 CartPole environments from gym.make_vec": partial(from_make_vec, n_envs=64),
    "1,024 CartPole environments from gym.make_vec": partial(from_make_vec, n_envs=1024),
    "A slow environment in a worker with overlap, beside taking turns": overlapping,
    "CartPole with memory='summary'": partial(training, make_env=cartpole, ours={"memory": "summary"}),
    "CartPole with memory='gru'": partial(training, make_env=cartpole, ours={"memory": "gru"}),
    "CartPole with MaxminDQN": partial(with_preset, preset=MaxminDQN),
    "CartPole with BootstrappedDQN": partial(with_preset, preset=BootstrappedDQN),
    "CartPole with IQN": partial(with_preset, preset=IQN),
    "Pendulum's continuous action, beside five positions": with_continuous_actions,
    "CartPole under VecNormalize": partial(training, make_env=lambda: VecNormalize(cartpole())),
    "CartPole with masks": partial(
        training, make_env=partial(cartpole, wrapper_class=Masked), ours={"action_masking": True}
    ),
    "CartPole, layers of 1,024": partial(training, make_env=cartpole, policy_kwargs=WIDE),
    "CartPole, layers of 1,024, two threads": partial(on_two_threads, make_env=cartpole, policy_kwargs=WIDE),
    "CartPole, two threads": partial(on_two_threads, make_env=cartpole),
    "CartPole, your own extractor": with_extractor(OwnExtractor),
    "CartPole, your own extractor, marked recordable": with_extractor(RecordableExtractor),
    "Bit flipping with HER": partial(training, make_env=bits, replay_buffer_class=HerReplayBuffer, learning_starts=20),
    "Ten dials of five positions, beside one dial": with_dials,
    "add_episodes, a million steps in episodes of 500": partial(adding_a_log, length=500),
    "add_episodes, a million steps in episodes of 20": partial(adding_a_log, length=20),
    "predict on one observation": predicting,
    "measure_overestimation, beside evaluate_policy": measuring,
    "Saving a model": partial(with_files, job="save"),
    "Loading a model": partial(with_files, job="load"),
    "Saving a checkpoint of a million transitions": partial(with_files, job="checkpoint", n_transitions=2**20),
    "Loading a checkpoint of a million transitions": partial(with_files, job="resume", n_transitions=2**20),
    "The import": importing,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", default="", help="run only the rows whose name matches this pattern")
    args = parser.parse_args()
    use_one_core()
    warnings.simplefilter("ignore")
    print("| Workload | Speed over stock DQN's: median (quartiles) |\n|---|---|")
    for name, build in ROWS.items():
        if re.search(args.only, name):
            pair = {"ours": build(DoubleDQN, **TEXTBOOK), "stock": build(DQN)}
            for run in pair.values():
                run(40)
            rates = interleaved(pair, 100, args.rounds)
            print(f"| {name} | {spread(rates['ours'] / rates['stock'])} |", flush=True)


if __name__ == "__main__":
    main()
