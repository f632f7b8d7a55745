"""An environment that pays the rewards the agent learns from, and whose use leaves training as it was."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium.wrappers import NormalizeObservation, NormalizeReward
from stable_baselines3.common.atari_wrappers import EpisodicLifeEnv
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.preprocessing import get_obs_shape
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecNormalize, unwrap_vec_normalize

from sb3_double.adapters.workers import protect_last_observations
from sb3_double.adapters.wrapping import with_flat_observations
from sb3_double.overestimation.copying import copy_of

Wrappers = tuple[type[gym.Wrapper], ...]
VALUE_CHANGING_WRAPPERS: Wrappers = gym.RewardWrapper, NormalizeReward, NormalizeObservation, EpisodicLifeEnv
NORMALIZATION = "norm_obs", "norm_obs_keys", "obs_rms", "clip_obs", "norm_reward", "ret_rms", "clip_reward", "epsilon"


class OtherWrappersError(ValueError):
    """An environment is not wrapped as in training."""


@contextmanager
def evaluation_env(
    model: BaseAlgorithm, env: GymEnv | str | None, seed: int | None, alike: Wrappers = VALUE_CHANGING_WRAPPERS
) -> Iterator[VecEnv]:
    """Lend ``env``, or a copy of the training environment, normalised as in training.

    :param alike: the wrappers that both must have, or neither
    """
    if isinstance(env, str):
        with closing(gym.make(env)) as made, evaluation_env(model, made, seed, alike) as lent:
            yield lent
        return
    if not isinstance(env, gym.Env | gym.vector.VectorEnv | VecEnv | None):
        raise TypeError(f"expected a Gymnasium environment or an SB3 VecEnv, got {env!r}")
    flat = None if env is None else with_flat_observations(env)
    vec_env: VecEnv | None = DummyVecEnv([lambda: flat]) if isinstance(flat, gym.Env) else flat
    training = model.get_env()
    with ExitStack() as stack:
        stack.enter_context(global_generators_kept())
        if training is not None and (vec_env is None or _share_a_task(vec_env, training)):
            vec_env = stack.enter_context(copy_of(training))
            if seed is None:
                seed = int(np.random.default_rng([model.seed or 0, model.num_timesteps]).integers(2**30))
        elif vec_env is None:
            raise ValueError("the model has no environment to copy: pass one")
        elif training is not None:
            _check_wrappers(vec_env, training, alike)
        if vec_env.action_space != model.action_space:
            raise ValueError(
                f"the environment's actions {vec_env.action_space} are not the model's {model.action_space}"
            )
        protect_last_observations(vec_env)
        if seed is not None:
            vec_env.seed(seed)
        yield stack.enter_context(_normalized(vec_env, model.get_vec_normalize_env()))


@contextmanager
def global_generators_kept() -> Iterator[None]:
    # Some environments draw from the generators that SB3 explores and samples with.
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with th.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _share_a_task(first: VecEnv, second: VecEnv) -> bool:
    def identities(base: VecEnv) -> set[int]:
        return {id(env.unwrapped) for env in base.envs} if isinstance(base, DummyVecEnv) else {id(base)}

    return bool(identities(first.unwrapped) & identities(second.unwrapped))


def _check_wrappers(env: VecEnv, training: VecEnv, alike: Wrappers) -> None:
    bases = env.unwrapped, training.unwrapped
    if not all(isinstance(base, DummyVecEnv | SubprocVecEnv) and not getattr(base, "closed", False) for base in bases):
        return
    for wrapper in alike:
        if env.env_is_wrapped(wrapper, 0) != training.env_is_wrapped(wrapper, 0):
            raise OtherWrappersError(
                f"only one of the evaluation and training environments has a wrapper of type {wrapper.__name__}, so "
                "returns and values would not compare: wrap both alike, or pass no environment to measure on a copy"
            )


@contextmanager
def _normalized(env: VecEnv, training: VecNormalize | None) -> Iterator[VecEnv]:
    """Apply the training statistics, frozen. Evaluation environments often keep stale ones, or raw rewards."""
    normalizer = unwrap_vec_normalize(env)
    if normalizer is None:
        if training is None:
            yield env
            return
        if training.norm_obs and get_obs_shape(training.observation_space) != get_obs_shape(env.observation_space):
            raise ValueError("the environment needs a VecNormalize wrapper in the same place as in training")
        env = normalizer = VecNormalize(env, norm_obs=False)
    own = vars(normalizer).copy()
    source = own if training is None else vars(training)
    vars(normalizer).update({name: source[name] for name in NORMALIZATION if name in source}, training=False)
    try:
        yield env
    finally:
        vars(normalizer).update(own)
