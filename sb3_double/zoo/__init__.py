"""Makes the agents available in RL Zoo. Importing `rl_zoo3` calls `register` by itself."""

import functools
from importlib.util import find_spec
from typing import Any

import gymnasium as gym

import sb3_double.envs  # noqa: F401  (registers the tasks with exact answers)
from sb3_double.presets import AGENTS
from sb3_double.zoo.playing import for_our_agents_too
from sb3_double.zoo.search import sample

_MINATAR_GAMES = ("asterix", "breakout", "freeway", "seaquest", "space_invaders")


def register() -> None:
    """Add the agents, their hyperparameter files and their search spaces to the Zoo. Calling it again is harmless."""
    # Not at the top: the Zoo's import is what brings us here.
    import rl_zoo3
    from rl_zoo3.exp_manager import ExperimentManager
    from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER
    from rl_zoo3.utils import ALGOS

    for name, agent in AGENTS.items():
        ALGOS[name] = agent
        HYPERPARAMS_SAMPLER[name] = functools.partial(sample, agent)
        HYPERPARAMS_CONVERTER[name] = lambda sampled_params: sampled_params  # already the agent's arguments
    ExperimentManager.__new__ = _manager_for  # type: ignore[method-assign]
    if not hasattr(rl_zoo3.create_test_env, "__wrapped__"):
        rl_zoo3.create_test_env = rl_zoo3.utils.create_test_env = for_our_agents_too(rl_zoo3.create_test_env, ALGOS)
    register_minatar()


def _manager_for(cls: type, args: object = None, algo: str | None = None, *rest: Any, **named: Any) -> Any:
    """Our agents get our subclass. The Zoo's own algorithms, and other people's subclasses, run untouched."""
    from rl_zoo3.exp_manager import ExperimentManager

    if cls is not ExperimentManager or algo not in AGENTS:
        return object.__new__(cls)
    from sb3_double.zoo.manager import Manager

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
