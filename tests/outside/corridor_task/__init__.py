"""A user's own package, with tasks whose scores are known whatever the agent does."""

import errno
import os
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil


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


class NotesSeeds(gym.Wrapper):
    def __init__(self, env, folder):
        super().__init__(env)
        self.folder = Path(folder)

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            with (self.folder / f"{os.getpid()}.seeds").open("a") as file:
                print(seed, file=file)
        return super().reset(seed=seed, options=options)


class Strict(OnlyLeft):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}

    def __init__(self, render_mode=None):
        super().__init__()
        self.render_mode = render_mode

    def step(self, action):
        if action != 0:
            raise RuntimeError("an illegal action")
        return super().step(action)

    def render(self):
        return np.zeros((16, 16, 3), np.uint8)


class Dials(Corridor):
    """Nested observations, two dials, and masks in `info` that leave the first dial only its last position."""

    observation_space = gym.spaces.Tuple([Corridor.observation_space, gym.spaces.Dict(key=gym.spaces.Discrete(2))])
    action_space = gym.spaces.MultiDiscrete([3, 2])

    def reset(self, **kwargs):
        return (super().reset(**kwargs)[0], {"key": 0}), {"action_mask": np.array([0, 0, 1, 1, 1])}

    def step(self, action):
        assert action[0] == 2
        obs, *rest, _ = super().step(action[1])
        return (obs, {"key": 1}), *rest, {"action_mask": np.array([0, 0, 1, 1, 1])}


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
            if order == "ENOSPC":
                raise OSError(errno.ENOSPC, "No space left on device")
            if order == "SIGKILL":
                psutil.Process().kill()
            if order == "wait":
                await_stop(self.fuse.with_name("waiting").touch)
            elif order == "SIGUSR2":  # as SLURM warns a job
                await_stop(lambda: os.kill(os.getppid(), signal.SIGUSR2))
            else:
                signal.raise_signal(getattr(signal, order))
        return super().step(action)


def await_stop(provoke):
    answers = []
    handler = signal.signal(signal.SIGTERM, lambda *answer: answers.append(answer))
    provoke()
    while not answers:
        time.sleep(0.01)
    signal.signal(signal.SIGTERM, handler)
    signal.raise_signal(signal.SIGTERM)


gym.register("Corridor-v0", Corridor)
gym.register("OnlyLeft-v0", OnlyLeft)
gym.register("Dials-v0", Dials)
gym.register("Strict-v0", Strict)
