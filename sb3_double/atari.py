"""Atari preprocessing that is the same under every environment id."""

from typing import Any

import cv2
import gymnasium as gym
import numpy as np
from stable_baselines3.common import atari_wrappers


class AtariWrapper(atari_wrappers.AtariWrapper):
    """SB3's wrapper and arguments, but it refuses to skip frames on top of the emulator's own skipping.

    On `ALE/Pong-v5` SB3's would silently advance 16 frames a step.
    """

    def __init__(self, env: gym.Env, **kwargs: Any) -> None:
        spec = env.unwrapped.spec
        own_skip = spec.kwargs.get("frameskip", 4) if spec else 1
        if own_skip != 1 and kwargs.get("frame_skip", 4) != 1:
            raise ValueError(f"The emulator already skips frames (frameskip={own_skip}). Create it with frameskip=1.")
        super().__init__(env, **kwargs)


class NativeAtariWrapper(AtariWrapper):
    """Gives the pixels of ALE's vector environment, which turns two frames grey before it takes their maximum.

    If it is a Zoo block's only wrapper, our agents train on that environment, and are evaluated on this one.
    """

    def __init__(self, env: gym.Env, **kwargs: Any) -> None:
        super().__init__(gym.wrappers.TransformObservation(env, _grey_in_three_channels, None), **kwargs)


def _grey_in_three_channels(frame: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
