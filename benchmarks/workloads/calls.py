"""Contestants that repeat one call, other than `learn`."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import ReplayBuffer
from timing import Run, repeated

from .environments import Free
from .training import equal_model

FOLDER = tempfile.TemporaryDirectory()


def adding_a_log(agent: Any) -> Run:
    """For stock DQN, it joins the episodes' arrays and copies them into SB3's buffer, with no check."""
    rng, size, length = np.random.default_rng(0), 1_000_000, 500
    steps = {"actions": rng.integers(4, size=length), "rewards": rng.random(length)}
    steps |= dict.fromkeys(("terminations", "truncations"), np.arange(length) == length - 1)
    episodes = [steps | {"observations": rng.random((length + 1, 8), np.float32)} for _ in range(size // length)]
    model = equal_model(agent, Free(1), buffer_size=size)

    def copy() -> None:
        buffer = ReplayBuffer(size, model.observation_space, model.action_space)
        buffer.observations[:, 0] = np.concatenate([each["observations"][:-1] for each in episodes])
        buffer.next_observations[:, 0] = np.concatenate([each["observations"][1:] for each in episodes])
        for array, field in zip((buffer.actions, buffer.rewards, buffer.dones, buffer.timeouts), steps, strict=True):
            array.ravel()[:] = np.concatenate([each[field] for each in episodes])

    def add() -> None:
        model.replay_buffer.reset()
        model.add_episodes(episodes)

    return repeated(copy if agent is DQN else add)


def predicting(agent: Any) -> Run:
    model, obs = equal_model(agent), np.zeros(4, np.float32)
    return repeated(lambda: model.predict(obs, deterministic=True))


def _saved(agent: Any) -> tuple[Any, Path]:
    model, path = equal_model(agent, Free(1024), buffer_size=1024).learn(1024), Path(FOLDER.name, agent.__name__)
    model.save(path)
    return model, path


def saving(agent: Any) -> Run:
    model, path = _saved(agent)
    return repeated(lambda: model.save(path))


def loading(agent: Any) -> Run:
    _, path = _saved(agent)
    return repeated(lambda: agent.load(path))


def importing(agent: Any) -> Run:
    return repeated(lambda: subprocess.run([sys.executable, "-c", f"import {agent.__module__}"], check=True))
