"""Builds the model and the environments of one run, with the Zoo's `ExperimentManager`."""

import copy
from argparse import Namespace
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_double.study.plan.runs import Run
from sb3_double.zoo.manager import Manager


class RunBuilder(Manager):
    def __init__(self, run: Run, device: str, packages: list[str]) -> None:
        cell = run.cell
        args = Namespace(algo=cell.algo, env=cell.env, seed=run.seed, n_timesteps=cell.n_timesteps, env_kwargs=None)
        args.gym_packages, args.device = packages, device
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
        builder = copy.copy(self)
        outer = self.env_wrapper or (lambda env: env)
        builder.env_wrapper = lambda env: outer(innermost(env))
        return builder.create_envs(n_envs, eval_env=True)
