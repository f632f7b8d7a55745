"""Atari preprocessing that is the same under every environment id."""

from typing import Any

import gymnasium as gym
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
