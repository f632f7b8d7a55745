"""Lets the Zoo's `enjoy` and `record_video` play our agents, with masks and the user's own classes."""

import functools
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from rl_zoo3.utils import ALGOS
from stable_baselines3.common.vec_env import VecEnv

from sb3_double.agent.algorithm import ComposedDQN
from sb3_double.playing import Masked
from sb3_double.zoo.agents import add_own_agent, is_dotted
from sb3_double.zoo.lineage import read_record


def for_our_agents_too(create_test_env: Callable[..., VecEnv]) -> Callable[..., VecEnv]:
    """The Zoo's commands make their environment with this function, and then call `ALGOS[algo].load`.

    They offer no hook, so the calling command gets an `ALGOS` of its own. Any other caller notices nothing.
    """

    @functools.wraps(create_test_env)
    def create(*args: Any, **kwargs: Any) -> VecEnv:
        caller = sys._getframe(1)  # noqa: SLF001
        command = caller.f_globals
        if getattr(command.get("__spec__"), "name", "") not in ("rl_zoo3.enjoy", "rl_zoo3.record_video"):
            return create_test_env(*args, **kwargs)
        algo = caller.f_locals["algo"]
        # The command has just run whatever the run's config.yml says, so the run's model and modules add no risk.
        if trusted := bool(kwargs["stats_path"]) and Path(kwargs["stats_path"], "config.yml").is_file():
            sys.path += read_record(Path(kwargs["stats_path"], "args.yml")).get("module_folders", [])
        if is_dotted(algo):
            add_own_agent(algo)
        env = create_test_env(*args, **kwargs)
        if isinstance(kind := kwargs["hyperparams"].get("replay_buffer_class"), type):
            kwargs["hyperparams"]["replay_buffer_class"] = kind.__name__  # `enjoy` searches it as text
        command["ALGOS"] = dict(ALGOS)
        if issubclass(agent := ALGOS[algo], ComposedDQN):
            command["ALGOS"][algo] = SimpleNamespace(load=functools.partial(_load, agent, env, trusted=trusted))
        return env

    return create


def _load(agent: type[ComposedDQN], played_env: VecEnv, *args: Any, **kwargs: Any) -> ComposedDQN | Masked:
    kwargs.pop("env", None)  # which only training needs
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This model expects observations from VecNormalize")  # the Zoo sees to that
        model = agent.load(*args, **kwargs)
    return Masked(model, played_env) if model.settings.action_masking else model
