"""Small environments and helpers that the tests share."""

import sys

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

QUICK = {"learning_starts": 20, "batch_size": 8, "buffer_size": 200, "target_update_interval": 30, "seed": 0}
QUICK_WORKERS = {"start_method": "fork" if sys.platform == "linux" else None}
TEXTBOOK = {"standardize": False, "layer_norm": False}
SMALL_NETWORK = {"net_arch": [8, 8]}

VECTOR = spaces.Box(-1, 1, (3,), np.float32)
IMAGE = spaces.Box(0, 255, (2, 36, 36), np.uint8)
GRID = spaces.Box(0, 1, (5, 5, 3), bool)
DICT = spaces.Dict({"image": IMAGE, "vector": VECTOR, "index": spaces.Discrete(4, start=2)})
NESTED = spaces.Dict(arm=spaces.Tuple([VECTOR, spaces.Dict(grip=spaces.MultiBinary(2))]), day=spaces.Discrete(7))
DIALS = spaces.MultiDiscrete([2, 4, 3], start=[5, -1, 0])


def policy_for(space):
    return (
        "MultiInputPolicy" if isinstance(space, spaces.Dict) else "CnnPolicy" if len(space.shape) == 3 else "MlpPolicy"
    )


class Noise(gym.Env):
    """Random observations, rewards, masks and episode ends. An illegal action is an error."""

    def __init__(self, space=VECTOR, first_action=0, masked=False, actions=None):
        self.observation_space, self.action_space = space, actions or spaces.Discrete(3, start=first_action)
        self.masked = masked
        if masked:
            self.action_masks = self.legal_actions
        size = getattr(self.action_space, "nvec", 2 if isinstance(actions, spaces.MultiBinary) else 3)
        self.sizes = np.broadcast_to(size, self.action_space.shape).ravel()

    def _observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.masks = [np.arange(size) != (self.np_random.integers(size) if self.masked else -1) for size in self.sizes]
        self.mask = np.concatenate(self.masks)
        return self.observation_space.sample()

    def legal_actions(self):
        return self.mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        positions = np.ravel(action - getattr(self.action_space, "start", 0))
        assert all(mask[position] for mask, position in zip(self.masks, positions, strict=True))
        terminated, truncated = self.np_random.random(2) < 0.08
        return self._observe(), float(self.np_random.uniform(-1, 1)), bool(terminated), bool(truncated), {}


class Counter(gym.Env):
    """Shows the step within the episode and pays 1. It can be told to go wrong at one step."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, length=10**9, fault=None):
        self.length, self.fault, self.total = length, fault or {}, 0

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t, self.total = self.t + 1, self.total + 1
        fault = self.fault if self.total == self.fault.get("step") else {}
        return (
            np.float32([fault.get("observation", self.t)]),
            fault.get("reward", 1.0),
            False,
            self.t >= self.length,
            {},
        )


class TwoArms(gym.Env):
    """Arm 0 pays 10 with probability 0.2, and arm 1 pays 1."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, 1.0 if action else 10.0 * (self.np_random.random() < 0.2), True, False, {}


class Chain(gym.Env):
    """Three states with chance moves, chance terminations and a time limit of three steps."""

    GAMMA = 0.8
    observation_space = spaces.Discrete(3)
    action_space = spaces.Discrete(2)

    def __init__(self, actions_matter=True, masked=False):
        # The last column is the chance of a termination.
        self.moves = np.array(
            [
                [[0.1, 0.8, 0.1, 0.0], [0.5, 0.0, 0.2, 0.3]],
                [[0.0, 0.2, 0.7, 0.1], [0.8, 0.1, 0.1, 0.0]],
                [[0.3, 0.0, 0.2, 0.5], [0.1, 0.7, 0.1, 0.1]],
            ]
        )
        self.rewards = np.array([[0.2, 0.6], [0.5, -0.3], [1.0, -0.2]])
        self.legal = np.array([[True, True], [not masked, True], [True, True]])
        if masked:
            self.action_masks = self.legal_actions
        if not actions_matter:
            self.moves[:, 1], self.rewards[:, 1] = self.moves[:, 0], self.rewards[:, 0]

    def optimal_values(self):
        q = np.zeros((3, 2))
        for _ in range(200):
            q = self.rewards + self.GAMMA * self.moves[..., :3] @ np.where(self.legal, q, -np.inf).max(1)
        return q

    def legal_actions(self):
        return self.legal[self.state]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.t = int(self.np_random.integers(3)), 0
        return self.state, {}

    def step(self, action):
        assert self.legal[self.state, action]
        reward = self.rewards[self.state, action]
        outcome = int(self.moves[self.state, action].cumsum().searchsorted(self.np_random.random()))
        self.state, self.t = outcome % 3, self.t + 1
        return self.state, reward, outcome == 3, self.t == 3, {}


class BatchNormExtractor(BaseFeaturesExtractor):
    """Notes the mode of each call, and keeps a buffer whose name SB3 would overlook."""

    def __init__(self, observation_space, features_dim=6):
        super().__init__(observation_space, features_dim)
        self.layers = nn.Sequential(nn.Linear(observation_space.shape[0], features_dim), nn.BatchNorm1d(features_dim))
        self.register_buffer("calls", th.zeros(()))
        self.modes = []

    def forward(self, obs):
        self.modes.append((self.training, th.is_grad_enabled()))
        self.calls += self.training
        return self.layers(obs)


class StopAt(BaseCallback):
    def __init__(self, step):
        super().__init__()
        self.step = step

    def _on_step(self):
        return self.num_timesteps != self.step


class Watch(BaseCallback):
    """Collects `read(model)` at every step."""

    def __init__(self, read):
        super().__init__()
        self.read, self.seen = read, []

    def _on_step(self):
        self.seen.append(self.read(self.model))
        return True


def assert_same_weights(first, second, **tolerance):
    th.testing.assert_close(first.policy.state_dict(), second.policy.state_dict(), **{"rtol": 0, "atol": 0} | tolerance)


def scramble(model):
    """Make every estimator and every target copy differ, so that mixing them up shows."""
    generator = th.Generator().manual_seed(0)
    with th.no_grad():
        for parameter in model.policy.parameters():
            change = th.randn(parameter.shape, generator=generator).to(parameter.device)
            parameter.add_(change * (parameter.abs().mean() + 0.01))


def stored(model):
    """All of a single environment's transitions, oldest first."""
    buffer = model.replay_buffer
    return buffer.transitions(buffer.timeline.newest(buffer.timeline.size))
