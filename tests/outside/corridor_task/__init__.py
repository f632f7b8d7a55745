"""A user's own package, with tasks whose scores are known whatever the agent does."""

import os
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np


class Corridor(gym.Env):
    """Pays `pay` at each of `length` steps, `bonus` for action 1, and up to `luck` by the seed."""

    observation_space = gym.spaces.Box(0, 100, (1,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, pay=1.0, length=5, bonus=0.0, luck=0.0):
        self.pay, self.length, self.bonus, self.luck = pay, length, bonus, luck
        np.random.random()  # as a task that lays out its map with the global generator

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.position += 1
        reward = self.pay + self.bonus * action + self.luck * self.np_random.random()
        return np.array([self.position % 100], np.float32), reward, self.position == self.length, False, {}


class OnlyLeft(Corridor):
    def action_masks(self):
        return np.array([True, False])


class Always(gym.ActionWrapper):
    def __init__(self, env, action):
        super().__init__(env)
        self.forced = action

    def action(self, action):
        return self.forced


class Trouble(gym.Wrapper):
    """At its `at`-th step it uses up the file `fuse`, if that exists, and does what the file says."""

    def __init__(self, env, fuse, at):
        super().__init__(env)
        self.fuse, self.steps_left = Path(fuse), at

    def step(self, action):
        self.steps_left -= 1
        if self.steps_left == 0 and self.fuse.exists():
            order = self.fuse.read_text()
            self.fuse.unlink()
            if order in ("ValueError", "FloatingPointError"):
                raise {"ValueError": ValueError, "FloatingPointError": FloatingPointError}[order]("a planted fault")
            if order == "SIGUSR2":  # as SLURM warns a job
                warn_parent_and_await_its_answer()
            else:
                os.kill(os.getpid(), getattr(signal, order))
        return super().step(action)


def warn_parent_and_await_its_answer():
    answers = []
    handler = signal.signal(signal.SIGTERM, lambda *answer: answers.append(answer))
    os.kill(os.getppid(), signal.SIGUSR2)
    while not answers:
        time.sleep(0.01)
    signal.signal(signal.SIGTERM, handler)
    handler(*answers[0])


gym.register("Corridor-v0", Corridor)
gym.register("OnlyLeft-v0", OnlyLeft)
