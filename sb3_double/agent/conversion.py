"""Turns SB3's own `DQN` into one of our agents."""

import copy

import torch as th
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.dqn.policies import QNetwork as StockQNetwork
from torch import nn

from sb3_double.agent.attributes import COUNTERS
from sb3_double.agent.storing import Agent
from sb3_double.networks.extractors import NatureConvolutions
from sb3_double.networks.layers import PerSlice
from sb3_double.networks.q_network import QNetwork
from sb3_double.options import NAMES, read_option
from sb3_double.parts.assembly import Parts
from sb3_double.parts.building import own_policy
from sb3_double.replay.foreign import copy_transitions
from sb3_double.settings import Choice, Plan, Task, Values, resolve

_STOCK_BUFFERS = (ReplayBuffer, DictReplayBuffer, NStepReplayBuffer)
# Copies of one network that also shared their minibatches would never come to differ.
_AS_IN_SB3 = {"standardize": False, "layer_norm": False, "shared_batch": False}


def from_dqn(cls: type[Agent], dqn: DQN, env: GymEnv | str | None, changes: Values) -> Agent:
    if type(getattr(dqn, "q_net", None)) is not StockQNetwork:
        raise TypeError(f"from_dqn takes SB3's DQN with its standard Q-network, not this {type(dqn).__name__}.")
    changes = dict(changes)
    device = changes.pop("device", dqn.device)
    model = cls(policy=dqn.policy_class, env=env or dqn.env, device=device, _init_setup_model=False)  # type: ignore[arg-type]
    n_envs = model.env.num_envs if model.env else dqn.n_envs
    task = Task(dqn.observation_space, dqn.action_space, n_envs, own_policy(dqn.policy_class, dqn.observation_space))
    task = task._replace(has_mask_method=model.settings.task.has_mask_method)
    values = _settings_of(dqn) | _AS_IN_SB3 | {"identical_init": True}
    kept = {name: Choice(read_option(name, value), "user") for name, value in values.items()}
    settings = resolve(
        {"n_estimators": model.settings.n_estimators} | changes, model.settings.presets, task, Plan(), kept
    )
    for name in (
        "dueling",
        "n_atoms",
        "n_quantiles",
        "shared_bias",
        "standardize",
        "layer_norm",
        "memory",
        "prior_scale",
    ):
        if value := getattr(settings, name):
            raise ValueError(f"A DQN's weights do not fit a network with {name}={value!r}.")

    parts = Parts(settings, model.env)
    counters = {field: copy.copy(getattr(dqn, name)) for name, field in COUNTERS.items()}
    progress = min(1 - counters["progress_remaining"], 1.0)
    parts.run.load_state_dict(counters | {"ramps": {"exploration": {"fraction": progress}}})
    parts.run.change(settings, changes)
    model.adopt(parts)
    _copy_weights(dqn.q_net, model.q_net)
    for target in model.learner.policy.networks[1:]:
        _copy_weights(dqn.q_net_target, target)
    if dqn.replay_buffer is not None and dqn.n_envs == n_envs and not settings.action_masking:
        copy_transitions(dqn.replay_buffer, parts.replay.buffer)
    return model


def _settings_of(dqn: DQN) -> Values:
    settings = {name: getattr(dqn, name) for name in NAMES if name in vars(dqn) and name != "exploration_schedule"}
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
