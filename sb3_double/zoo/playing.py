"""Lets the Zoo's `enjoy` and `record_video` play our agents, with masks and the user's own classes."""

import functools
import importlib
import inspect
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
from huggingface_sb3 import EnvironmentName
from rl_zoo3.utils import ALGOS, create_test_env
from stable_baselines3.common.vec_env import VecEnv

from sb3_double.agent.algorithm import ComposedDQN
from sb3_double.playing import Masked
from sb3_double.zoo.agents import add_own_agent, is_dotted
from sb3_double.zoo.lineage import read_record

FindModel = Callable[..., tuple[str, str, str]]


def for_our_agents_too(get_model_path: FindModel) -> FindModel:
    """The Zoo's commands find their run with this function, and then call `create_test_env` and `ALGOS[algo].load`.

    They offer no hook, so the calling command gets these two of its own. Any other caller notices nothing.
    """

    @functools.wraps(get_model_path)
    def find(
        exp_id: int, folder: str, algo: str, env_name: EnvironmentName, *args: object, **kwargs: object
    ) -> tuple[str, str, str]:
        found, frame = get_model_path(exp_id, folder, algo, env_name, *args, **kwargs), inspect.currentframe()
        command = frame.f_back.f_globals if frame and frame.f_back else {}
        if getattr(command.get("__spec__"), "name", "") in ("rl_zoo3.enjoy", "rl_zoo3.record_video"):
            command |= _prepared(algo, env_name, Path(found[2], env_name))
        return found

    return find


def _prepared(algo: str, env_name: EnvironmentName, records: Path) -> dict[str, object]:
    # The command will run whatever the run's config.yml says, so the run's model and modules add no risk.
    trusted = (records / "config.yml").is_file()
    recorded = read_record(records / "args.yml") if trusted else {}
    sys.path += recorded.get("module_folders", [])
    if env_name.gym_id not in gym.registry:  # `record_video` has no --gym-packages
        for package in recorded.get("gym_packages", []):
            importlib.import_module(package)
    if is_dotted(algo):
        add_own_agent(algo)
    algos: dict[str, object] = dict(ALGOS)

    def create(*args: Any, **kwargs: Any) -> VecEnv:
        env = create_test_env(*args, **kwargs)
        if isinstance(kind := kwargs["hyperparams"].get("replay_buffer_class"), type):
            kwargs["hyperparams"]["replay_buffer_class"] = kind.__name__  # `enjoy` searches it as text
        if issubclass(agent := ALGOS[algo], ComposedDQN):
            algos[algo] = SimpleNamespace(load=functools.partial(_load, agent, env, trusted=trusted))
        return env

    return {"ALGOS": algos, "create_test_env": create}


def _load(agent: type[ComposedDQN], played_env: VecEnv, *args: Any, **kwargs: Any) -> ComposedDQN | Masked:
    kwargs.pop("env", None)  # which only training needs
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This model expects observations from VecNormalize")  # the Zoo sees to that
        model = agent.load(*args, **kwargs)
    return Masked(model, played_env) if model.settings.action_masking else model
