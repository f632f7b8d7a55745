"""The Zoo's `ExperimentManager`, as studies use it: to look up a block of settings, and to build a run from one."""

import contextlib
import copy
import importlib
import io
import sys
from argparse import Namespace
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_double import zoo
from sb3_double.study.errors import StudyError, one_line
from sb3_double.study.runs import Run
from sb3_double.study.yaml_input import parse_yaml, read_limited
from sb3_double.zoo.manager import Manager


@dataclass(frozen=True)
class Imports:
    """The user's packages, and the folders to look in after the installed ones. Every worker loads them."""

    packages: list[str]
    folders: list[str]

    def load(self) -> None:
        zoo.register()
        sys.path += [folder for folder in self.folders if folder not in sys.path]
        for package in self.packages:
            try:
                importlib.import_module(package)
            except Exception as error:
                raise StudyError(f"The package {package!r} cannot be imported: {one_line(error)}") from error


def read_block(
    algo: str, env: str, conf: Path | None, hyperparams: dict[str, Any], env_kwargs: dict[str, Any]
) -> dict[str, Any]:
    """The settings that the Zoo would train with. Stock algorithms get our manager's mended lookup too."""
    if conf is not None:
        if conf.suffix not in (".yml", ".yaml"):
            raise StudyError(f"conf must be a .yml or .yaml file, not {conf}.")
        parse_yaml(read_limited(conf), str(conf))  # for its limits and its messages
    config = str(conf or ExperimentManager(Namespace(), algo, env, "").config)
    manager = Manager(Namespace(), algo, env, "", hyperparams=hyperparams, env_kwargs=env_kwargs, config=config)
    with contextlib.redirect_stdout(io.StringIO()):
        block = copy.deepcopy(manager.read_hyperparameters()[0])
    if "n_timesteps" not in block:
        raise StudyError("Set n_timesteps.")
    if "stable_baselines3.common.atari_wrappers.AtariWrapper" in str(block.get("env_wrapper")):
        # It skips frames itself. On top of a v5 id's own skipping, a step would be 16 frames.
        block["env_kwargs"] = block.get("env_kwargs", {}) | {"frameskip": env_kwargs.get("frameskip", 1)}
    return block


class RunManager(Manager):
    """Builds one run from its cell's settings, in the folder that the study gave it."""

    def __init__(self, run: Run, device: str, packages: list[str]) -> None:
        cell = run.cell
        args = Namespace(
            algo=cell.algo,
            env=cell.env,
            seed=run.seed,
            n_timesteps=cell.n_timesteps,
            env_kwargs=None,
            gym_packages=packages,
            device=device,
        )
        super().__init__(args, cell.algo, cell.env, "", seed=run.seed, eval_freq=-1, verbose=0, device=device)
        self.run = run
        self.save_path, self.params_path = str(run.folder), str(run.folder / self.env_name)
        self.eval_env_kwargs = (cell.settings.get("env_kwargs") or {}) | cell.evaluation["env_kwargs"]

    def read_hyperparameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
        settings = self.run.cell.settings
        return copy.deepcopy(settings), OrderedDict(sorted(settings.items()))

    def create_log_folder(self) -> None:
        Path(self.params_path).mkdir(parents=True, exist_ok=True)

    def build_model(self) -> BaseAlgorithm:
        built = self.setup_experiment()
        assert built is not None
        model = built[0]
        # SB3 explores with this space's generator. If the task's class holds the space, each new instance reseeds it.
        model.action_space = copy.deepcopy(model.action_space)
        return model

    def create_evaluation_envs(self, n_envs: int, innermost: Callable[[gym.Env], gym.Env]) -> VecEnv:
        """Wrapped as in training, with one more wrapper beneath the others."""
        manager = copy.copy(self)
        outer = self.env_wrapper or (lambda env: env)
        manager.env_wrapper = lambda env: outer(innermost(env))
        return manager.create_envs(n_envs, eval_env=True)
