"""Builds an agent's policy and buffer from its settings, and checks that its environment suits them."""

import warnings
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import TrainFrequencyUnit
from stable_baselines3.common.utils import FloatSchedule, check_for_correct_spaces
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize
from stable_baselines3.her import HerReplayBuffer

from sb3_double.adapters.masks import prepare_for_masks
from sb3_double.adapters.normalization import require_outermost
from sb3_double.networks.extractors import GridExtractor
from sb3_double.networks.policies import CnnPolicy, MlpPolicy, MultiInputPolicy
from sb3_double.networks.q_network import NETWORK_OPTIONS
from sb3_double.networks.seeding import DrawingFrom
from sb3_double.options import OPTIMIZERS
from sb3_double.replay import TimelineReplayBuffer
from sb3_double.replay.source import share_horizon, source_kind
from sb3_double.saving.codec import Withheld
from sb3_double.settings import Settings
from sb3_double.settings.defaults import has_only_grids, has_pictures


def unbuilt(cls: Any, policy: Any, env: Any, task: tuple[Any, Any], n_envs: int, device: Any) -> Any:
    """A model for these spaces, with or without an environment, that awaits `_setup_model`."""
    model = cls(policy=policy, env=env, device=device, _init_setup_model=False)
    if model.env is None:
        model.n_envs = n_envs
    else:
        check_for_correct_spaces(model.env, *task)
    # Equal Dict spaces may order their keys differently, and the weights follow the stored order.
    model.observation_space, model.action_space = task
    return model


def attach(model: Any, env: Any) -> None:
    """As SB3's constructor does, which for a DQN would refuse all but `Discrete` actions."""
    env = model.env = model._wrap_env(maybe_make_env(env, model.verbose), model.verbose)
    model.observation_space, model.action_space, model.n_envs = env.observation_space, env.action_space, env.num_envs
    model._vec_normalize_env = unwrap_vec_normalize(env)
    if isinstance(env.observation_space, spaces.Dict) and model.policy_class in (MlpPolicy, CnnPolicy):
        model.policy_class = MultiInputPolicy


def own_policy(policy: str | type[BasePolicy]) -> str | type[BasePolicy]:
    stock_names = {kind: name for name, kind in DQN.policy_aliases.items()}
    if isinstance(policy, str) or issubclass(policy, MlpPolicy):
        return policy
    if policy not in stock_names:
        raise ValueError(
            f"The policy {policy.__name__} must subclass MlpPolicy, CnnPolicy or MultiInputPolicy of sb3_double."
        )
    return stock_names[policy]


def preset_for(model: Any, space: spaces.Space | None, given: dict[str, Any]) -> dict[str, Any]:
    """The agent's preset, with the values for this kind of observation."""
    for_kind = model.preset_on_pictures if has_pictures(space) else {}
    if has_only_grids(space) and _has_own_convolutions(model.policy_class, given.get("policy_kwargs")):
        for_kind = model.preset_on_grids
    if any((model.preset | given).get(name) for name in ("loss", "objective")):
        # It may have been written for plain values, or bring rewards of its own.
        for_kind = {name: value for name, value in for_kind.items() if name not in ("n_atoms", "explore_until_reward")}
    return model.preset | for_kind


def _has_own_convolutions(policy: type[BasePolicy], policy_kwargs: Any) -> bool:
    chosen = policy_kwargs.get("features_extractor_class") if isinstance(policy_kwargs, dict) else None
    return chosen is GridExtractor or (chosen is None and policy in (CnnPolicy, MultiInputPolicy))


def check_environment(env: VecEnv | None, n_envs: int, settings: Settings) -> None:
    if settings.buffer_size < n_envs:
        raise ValueError(f"buffer_size={settings.buffer_size} cannot hold one step of {n_envs} environments.")
    if n_envs > 1 and settings.train_freq.unit == TrainFrequencyUnit.EPISODE:
        raise ValueError(f"train_freq in episodes needs a single environment, not {n_envs}.")
    if env is not None and (normalizer := unwrap_vec_normalize(env)) is not None:
        require_outermost(normalizer, env)
    if env is not None and settings.action_masking:
        prepare_for_masks(env)


def warn_if_target_follows_every_step(n_envs: int, settings: Settings) -> None:
    if n_envs > settings.target_update_interval and "target_update_interval" in settings.given:
        warnings.warn(
            "The number of environments used is greater than the target network update interval "
            f"({n_envs} > {settings.target_update_interval}), so the target is copied at every step of them all.",
            stacklevel=4,
        )


def make_policy(model: Any, seed: int) -> MlpPolicy:
    settings = model.settings
    kwargs = settings.policy_kwargs | {name: getattr(settings, name) for name in NETWORK_OPTIONS}
    if settings.optimizer is not None:
        kwargs["optimizer_class"] = OPTIMIZERS.get(settings.optimizer, settings.optimizer)
    if settings.optimizer_kwargs is not None:
        kwargs["optimizer_kwargs"] = settings.optimizer_kwargs
    lr_schedule = FloatSchedule(0.0 if isinstance(settings.learning_rate, Withheld) else settings.learning_rate)
    with DrawingFrom(seed):
        return model.policy_class(model.observation_space, model.action_space, lr_schedule, **kwargs)


def make_buffer(model: Any, buffer_size: int, generator: np.random.Generator) -> ReplayBuffer:
    settings = model.settings
    kind, kwargs = settings.replay_buffer_class or TimelineReplayBuffer, dict(settings.replay_buffer_kwargs)
    if isinstance(kind, Withheld):  # a stand-in, which `learn` refuses to train with
        kind, kwargs = TimelineReplayBuffer, {}
    if issubclass(kind, HerReplayBuffer):
        kwargs["env"] = model.env
    buffer = kind(
        buffer_size,
        model.observation_space,
        model.action_space,
        device=model.device,
        n_envs=model.n_envs,
        optimize_memory_usage=settings.optimize_memory_usage,
        **kwargs | source_kind(kind).buffer_arguments(settings, generator),
    )
    share_horizon(buffer, settings)
    return buffer
