"""Makes what users pass as `env` into a VecEnv that SB3 can train on."""

import copy
import functools
from typing import Any, NoReturn

import gymnasium as gym
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv, VectorEnv
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from sb3_double.adapters.gymnasium_vector import GymnasiumVecEnv
from sb3_double.adapters.workers import protect_last_observations, quicken_copies
from sb3_double.learning.trees import Rows
from sb3_double.networks.nesting import flat_space, flattened, is_nested, require_arrays


class SpacesOnly(gym.Env):
    """Stands in for the environment of an agent that learns from logged data alone."""

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *args: object, **kwargs: object) -> NoReturn:
        raise ValueError("This model knows only its spaces. Call learn_offline, or give it an environment by set_env.")

    step = reset


class StandIn(DummyVecEnv):
    """For those parts of SB3 that ask for an environment where a model has none."""

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        super().__init__([lambda: SpacesOnly(copy.deepcopy(observation_space), action_space)])


class FlattenNested(gym.ObservationWrapper, gym.utils.RecordConstructorArgs):
    """Turns Tuples and nested Dicts into one flat Dict, and leaves other observations as they are.

    An agent adds it to a single environment itself. SB3's `make_vec_env` needs it as `wrapper_class`.
    """

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)
        self.paths = None
        if is_nested(env.observation_space):
            self.observation_space = space = flat_space(env.observation_space)
            self.paths = frozenset(space)

    def observation(self, observation: object) -> object:
        return observation if self.paths is None else flattened(observation, self.paths)


class _VecFlattenTuple(VecEnvWrapper):
    def __init__(self, venv: VecEnv) -> None:
        space = flat_space(venv.observation_space)
        if any("/" in path for path in space):
            raise ValueError("A VecEnv cannot carry nested observations. Wrap each environment in FlattenNested.")
        super().__init__(venv, space)
        self.paths = frozenset(space)

    def reset(self) -> Rows:
        return flattened(self.venv.reset(), self.paths)

    def step_wait(self) -> VecEnvStepReturn:
        obs, rewards, dones, infos = self.venv.step_wait()
        for info in infos:
            if "terminal_observation" in info:
                info["terminal_observation"] = flattened(info["terminal_observation"], self.paths)
        return flattened(obs, self.paths), rewards, dones, infos


def with_flat_observations(env: GymEnv | VectorEnv) -> GymEnv:
    if type(env) is SyncVectorEnv:  # only a loop over single environments, as SB3's is
        return DummyVecEnv([functools.partial(_monitored, single) for single in env.envs])
    if isinstance(env, VectorEnv):
        return GymnasiumVecEnv(env)
    require_arrays(env.observation_space)
    if not is_nested(env.observation_space):
        return env
    return _VecFlattenTuple(env) if isinstance(env, VecEnv) else FlattenNested(env)


def _monitored(env: gym.Env) -> Any:
    return with_flat_observations(env if is_wrapped(env, Monitor) else Monitor(env))


def as_vec_env(env: Any, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
    """:param env: also a data set, or anything else that has the two spaces and cannot step"""
    if not hasattr(env, "step") and hasattr(env, "observation_space") and hasattr(env, "action_space"):
        env = SpacesOnly(env.observation_space, env.action_space)
    if isinstance(env, gym.Env | VecEnv | VectorEnv):
        env = with_flat_observations(env)
    elif hasattr(env, "possible_agents"):
        raise ValueError(
            "This is a PettingZoo game for several players, and an agent learns for one. Wrap it in a gymnasium.Env "
            "whose step makes that player's move and then the other players' moves."
        )
    vec_env = BaseAlgorithm._wrap_env(env, verbose, monitor_wrapper)  # noqa: SLF001
    return quicken_copies(protect_last_observations(vec_env))
