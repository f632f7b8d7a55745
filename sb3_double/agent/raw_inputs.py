"""What SB3's wrappers do to an observation on its way to the agent. A model's file keeps it, for `export`."""

from typing import Any

from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecNormalize, VecTransposeImage

from sb3_double.agent.normalization import get_state


def parts_of(space: Any) -> dict[str, Any]:
    """A single array has the key ""."""
    return dict(space.spaces) if isinstance(space, spaces.Dict) else {"": space}


def describe(env: VecEnv | None, stored: dict[str, Any] | None) -> dict[str, Any] | None:
    """The raw `space`, the keys of the pictures that are `transposed`, and the state of any `normalization`.

    :param stored: the description in the model's file, which holds where `env` knows no better
    """
    if env is None:
        return stored
    transposed: list[str] = []
    normalization = stored and stored["normalization"]
    while isinstance(env, VecEnvWrapper):
        inner = env.venv.observation_space
        if isinstance(env, VecNormalize):
            normalization = get_state(env) if env.norm_obs else None
        elif isinstance(env, VecTransposeImage):
            transposed = [key for key, part in parts_of(inner).items() if is_image_space(part) and not env.skip]
        elif inner != env.observation_space:  # such as a stack of frames, which a graph cannot keep
            break
        env = env.venv
    return {"space": env.observation_space, "transposed": transposed, "normalization": normalization}
