"""Builds an agent's policy from its settings."""

from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.utils import FloatSchedule
from stable_baselines3.common.vec_env import VecEnv

from sb3_double.adapters.masks import has_mask_method
from sb3_double.learning.acting import WAYS, Acting
from sb3_double.learning.targets import find_function
from sb3_double.networks.policies import CnnPolicy, MlpPolicy, MultiInputPolicy
from sb3_double.networks.q_network import NETWORK_OPTIONS
from sb3_double.networks.seeding import DrawingFrom
from sb3_double.settings import Settings, Task
from sb3_double.settings.defaults import dials_of, memory_kind
from sb3_double.settings.optimizers import default_decay, optimizer_of

POLICIES: dict[str, type[BasePolicy]] = {kind.__name__: kind for kind in (MlpPolicy, CnnPolicy, MultiInputPolicy)}
_MOST_JOINT_ACTIONS = 100_000


def own_policy(policy: type[BasePolicy], observation_space: spaces.Space) -> type[MlpPolicy]:
    """SB3's own policies stand for ours, and any of ours takes a Dict."""
    policy = {kind: POLICIES[name] for name, kind in DQN.policy_aliases.items()}.get(policy, policy)
    if not issubclass(policy, MlpPolicy):
        raise ValueError(
            f"The policy {policy.__name__} must subclass MlpPolicy, CnnPolicy or MultiInputPolicy of sb3_double."
        )
    is_dict = isinstance(observation_space, spaces.Dict)
    return MultiInputPolicy if is_dict and policy in (MlpPolicy, CnnPolicy) else policy


def task_of(env: VecEnv | None, policy: type[BasePolicy]) -> Task:
    """Without an environment it is a stand-in: as in SB3, a file is about to say what the task is."""
    if env is None:
        return Task(spaces.Discrete(1), spaces.Discrete(1), 1, own_policy(policy, spaces.Discrete(1)))
    policy = own_policy(policy, env.observation_space)
    return Task(env.observation_space, env.action_space, env.num_envs, policy, has_mask_method(env))


def _check_branching(settings: Settings) -> None:
    dials = dials_of(settings)
    if settings.branching and len(dials.sizes) == 1:
        raise ValueError(f"branching=True needs actions with several dimensions, not {dials.space}.")
    if settings.coupled and not settings.branching:
        raise ValueError("coupled=True is for branches, and an output for each joint action is coupled already.")
    if not settings.branching and len(dials.sizes) > 1 and dials.n_joint > _MOST_JOINT_ACTIONS:
        raise ValueError(
            f"branching=False would need an output for each of over {_MOST_JOINT_ACTIONS:,} joint actions."
        )
    if settings.action_masking and dials.is_ordered.all():
        raise ValueError(f"Masks are for discrete actions, not for {dials.space}. Pass action_masking=False.")


def acting_of(settings: Settings) -> str | Acting:
    """A network imports nothing by name, since a policy's own file may not be trusted."""
    return settings.acting if settings.acting in WAYS else find_function("acting", settings.acting, WAYS)


def make_policy(settings: Settings, seed: int) -> MlpPolicy:
    _check_branching(settings)
    task, kwargs = settings.task, settings.policy_kwargs | {name: getattr(settings, name) for name in NETWORK_OPTIONS}
    kwargs |= {"memory": memory_kind(settings), "acting": acting_of(settings), "n_targets": settings.n_targets}
    kind, arguments = optimizer_of(settings)
    if kind:
        kwargs["optimizer_class"] = kind
    if arguments or default_decay(kind):  # the option `weight_decay` has taken that default's place
        kwargs["optimizer_kwargs"] = ({"weight_decay": 0.0} if default_decay(kind) else {}) | arguments
    with DrawingFrom(seed):
        return task.policy_class(
            task.observation_space, task.action_space, FloatSchedule(settings.learning_rate), **kwargs
        )
