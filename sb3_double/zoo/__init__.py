"""Makes the agents available in RL Zoo. Importing `rl_zoo3` calls `register` by itself."""

import importlib
import re
import sys
from importlib.util import find_spec

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm

import sb3_double.envs  # noqa: F401  (registers the tasks with exact answers)
from sb3_double.presets import AGENTS

_MINATAR_GAMES = ("asterix", "breakout", "freeway", "seaquest", "space_invaders")


def register() -> None:
    """Add the agents, their hyperparameter files and their search spaces to the Zoo. Calling it again is harmless."""
    # Not at the top: the Zoo's import is what brings us here.
    from rl_zoo3 import utils
    from rl_zoo3.exp_manager import ExperimentManager
    from rl_zoo3.utils import ALGOS

    from sb3_double.zoo.agents import add_agent, is_dotted
    from sb3_double.zoo.playing import for_our_agents_too

    for name, agent in AGENTS.items():
        add_agent(name, agent)
    # The Zoo's parsers accept only known names. The class itself is imported once a command needs it.
    for name in filter(is_dotted, re.findall(r"--algo[ =](\S+)", " ".join(sys.argv))):
        ALGOS.setdefault(name, BaseAlgorithm)  # type: ignore[type-abstract]
    ExperimentManager.__new__ = _manager_for  # type: ignore[assignment]
    if not hasattr(utils.get_model_path, "__wrapped__"):
        utils.get_model_path = for_our_agents_too(utils.get_model_path)
    register_minatar()


def _manager_for(cls: type, args: object = None, algo: str | None = None, *rest: object, **named: object) -> object:
    """Our agents get our subclass. The Zoo's own algorithms, and other people's subclasses, run untouched."""
    from rl_zoo3.exp_manager import ExperimentManager

    from sb3_double.zoo.agents import add_own_agent, is_dotted

    if cls is not ExperimentManager or not (algo in AGENTS or is_dotted(algo)):
        return object.__new__(cls)
    from sb3_double.zoo.manager import Manager

    if algo not in AGENTS:
        add_own_agent(str(algo))
    return object.__new__(Manager)


def register_minatar() -> None:
    """Under the ids of MinAtar's own `register_envs`, which would import its plotting libraries in every run."""
    if find_spec("minatar") is None:
        return
    for game in _MINATAR_GAMES:
        for version in (0, 1):
            env_id = f"MinAtar/{game.title().replace('_', '')}-v{version}"
            if env_id not in gym.registry:
                gym.register(
                    env_id, "minatar.gym:BaseEnv", kwargs={"game": game, "use_minimal_action_set": version == 1}
                )


# Now, or one of this package's modules would import the Zoo, whose hook needs that module before it is complete.
importlib.import_module("rl_zoo3")
