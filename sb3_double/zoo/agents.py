"""Agents by their names in the Zoo. A dotted name, such as `mine.Mine`, is a user's subclass of one of them."""

import functools
import importlib
import inspect
import pkgutil

import torch as th
from rl_zoo3 import exp_manager
from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER
from rl_zoo3.utils import ALGOS
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_double.agent.algorithm import ComposedDQN
from sb3_double.validation import InputError, Values, nearest_hint, one_line
from sb3_double.zoo.nesting import CLASS_KEYS
from sb3_double.zoo.search import sample


def is_dotted(name: object) -> bool:
    return isinstance(name, str) and "." in name and all(part.isidentifier() for part in name.split("."))


def is_ours(algo: str) -> bool:
    """Whether it is one of this package's agents, or a subclass of one."""
    return issubclass(ALGOS[algo], ComposedDQN)


def add_agent(name: str, agent: type[BaseAlgorithm]) -> None:
    ALGOS[name] = agent
    if issubclass(agent, ComposedDQN):
        HYPERPARAMS_SAMPLER[name] = functools.partial(sample, agent)
        HYPERPARAMS_CONVERTER[name] = lambda sampled_params: sampled_params  # already the agent's arguments
    elif (parent := parent_name(name)) in HYPERPARAMS_SAMPLER:
        HYPERPARAMS_SAMPLER[name] = HYPERPARAMS_SAMPLER[parent]
        HYPERPARAMS_CONVERTER[name] = HYPERPARAMS_CONVERTER[parent]


def add_own_agent(name: str) -> None:
    module = name.rpartition(".")[0]
    try:
        members = vars(importlib.import_module(module))
    except Exception as error:
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == module
        hint = nearest_hint(module, [found.name for found in pkgutil.iter_modules()], 0.7) if is_absent else ""
        raise InputError(f"The agent {name} cannot be imported: {one_line(error)}.{hint}") from error
    classes = {f"{module}.{key}": kind for key, kind in members.items() if isinstance(kind, type)}
    agents = [key for key, kind in classes.items() if issubclass(kind, tuple(_shipped()))]
    if name not in classes:
        raise InputError(f"The module {module} has no class {name}.{nearest_hint(name, agents, 0)}")
    if name not in agents:
        raise InputError(
            f"{name} is no subclass of an agent, such as DoubleDQN. If it is an objective, name an agent and give it "
            f"the setting `objective: {name}`."
        )
    add_agent(name, classes[name])
    for keyword, default in own_keywords(name).items():
        if default is inspect.Parameter.empty:
            raise InputError(f"Give the keyword {keyword} of {name} a default, or its saved models cannot be loaded.")


def _shipped() -> dict[type, str]:
    return {agent: name for name, agent in ALGOS.items() if not is_dotted(name)}


def parent_name(algo: str) -> str:
    """The agent whose shipped settings this one starts from."""
    shipped = _shipped()
    return next(shipped[base] for base in ALGOS[algo].__mro__ if base in shipped) if is_dotted(algo) else algo


def own_preset(algo: str) -> Values:
    """The defaults that a subclass changes, which its parent's shipped settings must not undo."""
    preset, inherited = (getattr(ALGOS[name], "preset", {}) for name in (algo, parent_name(algo)))
    return {name: value for name, value in preset.items() if value != inherited.get(name, ...)}


def own_keywords(algo: str) -> dict[str, object]:
    """The arguments that a subclass adds to its parent's, with their defaults."""
    agent, parent = ALGOS[algo], ALGOS[parent_name(algo)]
    return {
        name: parameter.default
        for base in reversed(agent.__mro__)
        if base not in parent.__mro__ and "__init__" in vars(base)
        for name, parameter in list(inspect.signature(vars(base)["__init__"]).parameters.items())[1:]
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD) and name not in ("policy", "env")
    }


def with_classes(arguments: Values) -> Values:
    """YAML can hold a class only as its name, such as `activation_fn: nn.Tanh`."""
    return {key: _find_class(key, value) if key in CLASS_KEYS else value for key, value in arguments.items()}


def _find_class(key: str, name: object) -> object:
    if not isinstance(name, str) or not (name.isidentifier() or is_dotted(name)):
        return name
    known = vars(th.nn) | vars(exp_manager)  # the latter has what the Zoo's own files may name
    first, *rest = name.split(".")
    try:
        return functools.reduce(getattr, rest, known[first]) if first in known else pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise InputError(f"{key}={name!r} cannot be imported: {error}") from error
