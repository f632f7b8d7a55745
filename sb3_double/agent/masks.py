"""Action masks by sb3-contrib's convention: the environment has a method `action_masks()`."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_double.replay.buffer import NEXT_MASKS_KEY


class RecordActionMasks(gym.Wrapper):
    """Puts the legal actions after each step into its `info`.

    A target bootstraps from the last state before a time limit, and a vector environment has reset by the time
    that the agent could ask for that state's mask. Agents add this wrapper to a `DummyVecEnv` themselves.
    """

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        n_actions = self.action_space.n  # type: ignore[attr-defined]
        masks = np.ones(n_actions, bool) if terminated else np.array(self.get_wrapper_attr("action_masks")(), bool)
        return obs, reward, terminated, truncated, {**info, NEXT_MASKS_KEY: masks}


def prepare_for_masks(env: VecEnv) -> None:
    if not env.has_attr("action_masks"):
        raise ValueError("action_masking=True needs an environment with an action_masks() method.")
    if all(env.env_is_wrapped(RecordActionMasks)):
        return
    inner = env.unwrapped
    if not isinstance(inner, DummyVecEnv):
        raise ValueError(
            f"With action_masking=True, wrap each environment of a {type(inner).__name__} in "
            "sb3_double.RecordActionMasks, as with make_vec_env(..., wrapper_class=RecordActionMasks). "
            "Otherwise the mask of the last state before a time limit is lost."
        )
    inner.envs = [RecordActionMasks(single) for single in inner.envs]
