"""Builds the model and the environments of one run, with the Zoo's `ExperimentManager`."""

import copy
from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_double.study.plan.runs import Run
from sb3_double.validation import Values
from sb3_double.zoo.manager import Manager


class RunBuilder(Manager):
    def __init__(
        self, run: Run, device: str, packages: list[str], folders: Sequence[str] = (), logs_episodes: bool = True
    ) -> None:
        cell = run.cell
        args = Namespace(algo=cell.algo, env=cell.env, seed=run.seed, n_timesteps=cell.n_timesteps)
        args.gym_packages, args.module_folders, args.edition = packages, list(folders), cell.edition
        options = {"eval_freq": -1, "verbose": 0, "eval_env_kwargs": cell.evaluation["env_kwargs"]}
        super().__init__(args, cell.algo, cell.env, "", seed=run.seed, device=device, **options)
        self.run, self._logs_episodes = run, logs_episodes
        self.save_path, self.params_path = str(run.folder), str(run.folder / self.env_name)

    def block(self, added_wrappers: Sequence[object] = ()) -> Values:
        return copy.deepcopy(self.run.cell.settings)

    def create_envs(self, n_envs: int, eval_env: bool = False, no_log: bool = False) -> VecEnv:
        return super().create_envs(n_envs, eval_env, no_log or not self._logs_episodes)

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
        outer = self.env_wrapper or (lambda env: env)
        return self._create_envs_with(lambda env: outer(innermost(env)), n_envs, eval_env=True, no_log=True)
