"""What SB3's wrappers do to an observation on its way to the agent. A model's file keeps it, for `export`."""

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecNormalize, VecTransposeImage

from sb3_double.adapters.wrapping import StandIn
from sb3_double.validation import Values


def parts_of(space: spaces.Space) -> dict[str, spaces.Space]:
    """A single array has the key ""."""
    return dict(space.spaces) if isinstance(space, spaces.Dict) else {"": space}


def before_normalizing(space: spaces.Space, normalizer: VecNormalize | None) -> spaces.Space:
    """`VecNormalize` declares a picture to be floats within its clipping range, in a Dict even for its inner task."""
    if normalizer is None or not normalizer.norm_obs:
        return space
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, before_normalizing(part, normalizer)) for key, part in space.items()])
    limit = normalizer.clip_obs
    is_redeclared = len(space.shape or ()) == 3 and space == spaces.Box(-limit, limit, space.shape)
    return spaces.Box(0, 255, space.shape, np.uint8) if is_redeclared else space


def describe(env: VecEnv | None) -> Values | None:
    """The raw `space`, and the keys of the pictures that are `transposed`. None if there is no real environment."""
    if env is None or isinstance(env.unwrapped, StandIn):
        return None
    transposed: list[str] = []
    normalizer = None
    while isinstance(env, VecEnvWrapper):
        inner = env.venv.observation_space
        if isinstance(env, VecNormalize):
            normalizer = env
        elif isinstance(env, VecTransposeImage):
            transposed = [key for key, part in parts_of(inner).items() if is_image_space(part) and not env.skip]
        elif inner != env.observation_space:  # such as a stack of frames, which a graph cannot keep
            break
        env = env.venv
    return {"space": before_normalizing(env.observation_space, normalizer), "transposed": transposed}
