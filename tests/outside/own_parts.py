"""A user's own classes and functions, for a Zoo block."""

from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import nn

import sb3_double


class Extractor(FlattenExtractor):
    pass


class Policy(sb3_double.MlpPolicy):
    pass


class Buffer(sb3_double.TimelineReplayBuffer):
    pass


def activation():
    return nn.LeakyReLU(0.2)


def rule(selector, evaluator, learner):
    return 0, selector[0].argmax(-1)


def rate(progress_remaining):
    return 1e-3 * progress_remaining


hyperparams = {
    "default": {
        "n_timesteps": 40,
        "learning_starts": 20,
        "learning_rate": rate,
        "policy": "own_parts.Policy",
        "policy_kwargs": {"features_extractor_class": Extractor, "activation_fn": activation},
        "replay_buffer_class": Buffer,
        "target_rule": "own_parts.rule",
        "callback": "sb3_double.ResumeCallback",
    }
}
