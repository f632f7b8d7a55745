"""The settings of a block that follow from its task and its wrappers."""

import contextlib
import re
from typing import Any

import gymnasium as gym
from rl_zoo3.utils import get_wrapper_class
from stable_baselines3.common.env_util import make_vec_env

from sb3_double.networks.nesting import is_nested
from sb3_double.zoo.blocks import Block, listed

_ATARI_SETTINGS = ("frameskip", "repeat_action_probability", "full_action_space", "max_num_frames_per_episode")
_skips_frames: dict[str, bool] = {}  # by wrappers, since a study would start the emulator for each game and agent


def with_flat_observations(env_id: str, block: Block) -> Block:
    """As a wrapper in the block, the flattening of Tuples and nested Dicts reaches every command of the Zoo."""
    wrap = get_wrapper_class(block) or (lambda env: env)
    with wrap(gym.make(env_id, **block.get("env_kwargs") or {})) as env:
        if not is_nested(env.observation_space):
            return block
    return block | {"env_wrapper": [*listed(block.get("env_wrapper")), "sb3_double.FlattenNested"]}


def policy_for(env_id: str, block: Block) -> str:
    """For the observations that the agent gets, after every wrapper."""
    env = make_vec_env(
        gym.spec(env_id).make, env_kwargs=block.get("env_kwargs"), wrapper_class=get_wrapper_class(block)
    )
    with contextlib.closing(env):
        wrap: Any = get_wrapper_class(block, "vec_env_wrapper")
        space = (wrap(env) if wrap else env).observation_space
    if isinstance(space, gym.spaces.Dict):
        return "MultiInputPolicy"
    return "CnnPolicy" if len(space.shape or ()) == 3 else "MlpPolicy"


def atari_arguments(env_id: str, block: Block) -> Block:
    """The emulator's whole protocol. It skips no frames if a wrapper does, or a step would be 16 of them."""
    given = block.get("env_kwargs") or {}
    if _wrappers_skip_frames(env_id, block):
        if given.get("frameskip") not in (None, 1):
            raise ValueError(f"A wrapper already skips frames, so remove frameskip={given['frameskip']}.")
        given = given | {"frameskip": 1}
    registered = gym.spec(env_id).kwargs
    return given | {name: registered[name] for name in _ATARI_SETTINGS if given.get(name) is None}


def _wrappers_skip_frames(env_id: str, block: Block) -> bool:
    if (wrap := get_wrapper_class(block)) is None:
        return False
    if (key := repr(block["env_wrapper"])) not in _skips_frames:
        arguments = (block.get("env_kwargs") or {}) | {"frameskip": 1, "repeat_action_probability": 0.0}
        with wrap(gym.make(env_id, **arguments)) as env:
            emulator = env.get_wrapper_attr("ale")
            env.reset(seed=0)
            first_frame = emulator.getFrameNumber()
            env.step(0)
            _skips_frames[key] = emulator.getFrameNumber() - first_frame > 1
    return _skips_frames[key]


def stacked_before_normalizing(block: Block) -> Block:
    """Our buffer keeps raw observations, so `VecNormalize` must come last. The Zoo stacks frames after it.

    Every command of the Zoo applies a `vec_env_wrapper` before it.
    """
    normalize = block.get("normalize")  # a flag, a dict, or Python's text of a dict
    if "frame_stack" not in block or normalize in (None, False) or re.search(r"norm_obs\W+False", str(normalize)):
        return block
    block, wrappers = dict(block), listed(block.get("vec_env_wrapper"))
    stacking = {"stable_baselines3.common.vec_env.VecFrameStack": {"n_stack": block.pop("frame_stack")}}
    return block | {"vec_env_wrapper": wrappers if stacking in wrappers else [*wrappers, stacking]}
