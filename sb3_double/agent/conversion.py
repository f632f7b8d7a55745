"""Turns SB3's own `DQN` into one of our agents."""

from typing import Any

import torch as th
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.dqn.policies import QNetwork as StockQNetwork
from torch import nn

from sb3_double.agent.building import unbuilt
from sb3_double.agent.clock import Ramp
from sb3_double.networks.extractors import NatureConvolutions
from sb3_double.networks.layers import PerSlice
from sb3_double.networks.q_network import QNetwork
from sb3_double.options import NAMES, read_options
from sb3_double.replay.foreign import copy_transitions
from sb3_double.settings import Settings
from sb3_double.settings.defaults import defaults_for

_STOCK_BUFFERS = (ReplayBuffer, DictReplayBuffer, NStepReplayBuffer)
_COUNTERS = ("num_timesteps", "_total_timesteps", "_n_updates", "_episode_num", "_current_progress_remaining")


def from_dqn(cls: Any, dqn: DQN, env: Any, changes: dict[str, Any]) -> Any:
    if type(getattr(dqn, "q_net", None)) is not StockQNetwork:
        raise TypeError(f"from_dqn takes SB3's DQN with its standard Q-network, not this {type(dqn).__name__}.")
    changes = dict(changes)
    device = changes.pop("device", dqn.device)
    defaults = defaults_for(None, cls.preset, changes)
    # Copies of one network that also shared their minibatches would never come to differ.
    defaults |= _settings_of(dqn) | {"shared_batch": False, "standardize": False, "layer_norm": False}
    defaults["identical_init"] = (defaults | changes)["n_estimators"] > 1
    settings = Settings(read_options(defaults), NAMES).changed(changes)
    for name in ("dueling", "n_atoms", "n_quantiles", "shared_bias", "standardize", "layer_norm"):
        if value := getattr(settings, name):
            raise ValueError(f"A DQN's weights do not fit a network with {name}={value!r}.")

    model = unbuilt(
        cls, dqn.policy_class, env or dqn.env, (dqn.observation_space, dqn.action_space), dqn.n_envs, device
    )
    model.settings.adopt(settings)
    vars(model).update({name: getattr(dqn, name) for name in _COUNTERS})
    if any(name.startswith("exploration_") for name in changes):
        model.clock.start_ramp("exploration", dqn.num_timesteps)
    elif dqn.num_timesteps:
        model.clock.ramps["exploration"] = Ramp(0, min(1 - dqn._current_progress_remaining, 1.0))
        model.exploration_rate = dqn.exploration_rate
    model._setup_model()
    _copy_weights(dqn.q_net, model.q_net)
    _copy_weights(dqn.q_net_target, model.q_net_target)
    if dqn.replay_buffer is not None and dqn.n_envs == model.n_envs and not model.action_masking:
        copy_transitions(dqn.replay_buffer, model.replay_buffer)
    return model


def _settings_of(dqn: DQN) -> dict[str, Any]:
    settings = {name: getattr(dqn, name) for name in NAMES if name in vars(dqn)}
    settings["policy_kwargs"] = dqn.policy_kwargs | {
        "features_extractor_class": dqn.policy.features_extractor_class,
        "net_arch": dqn.policy.net_arch,
    }
    if dqn.replay_buffer_class in _STOCK_BUFFERS:
        n_steps = dqn.replay_buffer_kwargs.get("n_steps", dqn.n_steps)
        settings |= {"replay_buffer_class": None, "replay_buffer_kwargs": {}, "n_steps": n_steps}
    return settings


@th.no_grad()
def _copy_weights(source: StockQNetwork, target: QNetwork) -> None:
    modules: list[nn.Module] = list(source.q_net)
    for extractor in (target.features_extractor, *target.other_extractors):
        if isinstance(extractor, NatureConvolutions):
            extractor.cnn.load_state_dict(source.features_extractor.get_submodule("cnn").state_dict())
        else:
            extractor.load_state_dict(source.features_extractor.state_dict())
    if isinstance(target.features_extractor, NatureConvolutions):
        modules = [*source.features_extractor.get_submodule("linear").children(), *modules]
    for linear, stacked in zip(modules[::2], [*target.head.hidden, target.head.output], strict=True):
        stacked.get_parameter("weight").copy_(linear.get_parameter("weight"))
        stacked.get_parameter("bias").copy_(linear.get_parameter("bias")[:, None])
    for activation, copies in zip(modules[1::2], target.head.activations, strict=True):
        for own in copies if isinstance(copies, PerSlice) else ():
            own.load_state_dict(activation.state_dict())
