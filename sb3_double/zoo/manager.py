"""The Zoo's `ExperimentManager` for our agents: it finds our files, and mends the Zoo's faults on their way."""

import functools
import os
import shutil
from collections import OrderedDict
from pathlib import Path
from pprint import pprint
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import optuna
import yaml
from filelock import FileLock
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.utils import ALGOS, get_latest_run_id
from sb3_contrib.common.maskable.callbacks import MaskableEvalCallback
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.vec_env import VecEnv

from sb3_double.agent.resuming import ResumeCallback
from sb3_double.options import read_options
from sb3_double.saving.archive import reading
from sb3_double.validation import Real, read, whole
from sb3_double.zoo.blocks import HYPERPARAMS, find_block, overridden

_ATARI_SETTINGS = ("frameskip", "repeat_action_probability", "full_action_space", "max_num_frames_per_episode")


class Manager(ExperimentManager):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.config = kwargs.get("config") or str(HYPERPARAMS / f"{self.algo}.yml")
        self._has_step_count, self._has_config = self.n_timesteps > 0, bool(kwargs.get("config"))

    def read_hyperparameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
        hyperparams = self.block()
        print(f"Hyperparameters from {self.config} (a search overrides those that it tunes):")
        pprint(hyperparams)
        return hyperparams, OrderedDict(sorted(hyperparams.items()))

    def block(self) -> dict[str, Any]:
        """The file's settings for this task, with the command line's changes."""
        earlier = Path(self.trained_agent).parent / self.env_name / "config.yml"
        if self.continue_training and not self._has_config and earlier.is_file():
            self.config = str(earlier)
            hyperparams = dict(yaml.load(earlier.read_bytes(), yaml.UnsafeLoader))  # the Zoo writes Python's tags
        else:
            env_id = self.env_name.gym_id
            family = ["minatar", "default"] if "minatar" in self.entry_point(env_id) else ["default"]
            hyperparams = find_block(self.config, [env_id, *(["atari"] if self._is_atari else family)])
        if self.storage and self.study_name and self.trial_id is not None:
            hyperparams = overridden(hyperparams, self.load_trial(self.storage, self.study_name, self.trial_id))
        hyperparams = overridden(hyperparams, self.custom_hyperparams or {})
        self._settle_env_kwargs(hyperparams)
        for name in hyperparams.keys() & {"n_timesteps", "n_envs", "frame_stack"}:
            hyperparams[name] = whole(name, hyperparams[name], 1)
        if isinstance(rate := hyperparams.get("learning_rate"), str) and not rate.startswith("lin_"):
            hyperparams["learning_rate"] = read("learning_rate", rate, Real)  # the Zoo takes any text for a schedule
        if "policy" not in hyperparams:
            hyperparams["policy"] = self._policy_for_observations(hyperparams.get("env_kwargs") or {})
        return hyperparams

    def _policy_for_observations(self, env_kwargs: dict[str, Any]) -> str:
        with gym.make(self.env_name.gym_id, **env_kwargs) as env:
            space = env.observation_space
        if isinstance(space, gym.spaces.Dict):
            return "MultiInputPolicy"
        return "CnnPolicy" if len(space.shape or ()) == 3 else "MlpPolicy"

    def _settle_env_kwargs(self, hyperparams: dict[str, Any]) -> None:
        """The command line adds to the file's, and training, evaluation and `enjoy` all get the result."""
        env_kwargs = (hyperparams.get("env_kwargs") or {}) | self.env_kwargs
        if "stable_baselines3.common.atari_wrappers.AtariWrapper" in str(hyperparams.get("env_wrapper")):
            # It skips frames itself. On top of a v5 id's own skipping, a step would be 16 frames.
            env_kwargs["frameskip"] = self.env_kwargs.get("frameskip", 1)
        if self._is_atari:
            registered = gym.spec(self.env_name.gym_id).kwargs
            env_kwargs |= {name: registered[name] for name in _ATARI_SETTINGS if env_kwargs.get(name) is None}
        if env_kwargs:
            hyperparams["env_kwargs"] = env_kwargs
        if getattr(self.args, "env_kwargs", None):
            self.args.env_kwargs = dict(env_kwargs)  # `enjoy` prefers these to the saved block's
        self.eval_env_kwargs = env_kwargs | (self._eval_env_kwargs_args or {})

    def create_log_folder(self) -> None:
        """Claim a folder of our own, even if another run starts at the same moment."""
        Path(self.log_path).mkdir(parents=True, exist_ok=True)
        while True:
            try:
                Path(self.save_path).mkdir()
                break
            except FileExistsError:
                run_id = get_latest_run_id(self.log_path, self.env_name) + 1
                self.save_path = str(Path(self.log_path) / f"{self.env_name}_{run_id}")
        self.params_path = f"{self.save_path}/{self.env_name}"
        super().create_log_folder()

    def setup_experiment(self) -> tuple[BaseAlgorithm, dict[str, Any]] | None:
        result = super().setup_experiment()
        if result is None:
            shutil.rmtree(self.save_path)  # a search saves no model, and `enjoy` would pick this folder
            return None
        for index, callback in enumerate(self.callbacks):
            if isinstance(callback, ResumeCallback):
                callback.path = Path(self.save_path) / callback.path
            if type(callback) is EvalCallback and self._hyperparams.get("action_masking"):
                self.callbacks[index] = MaskableEvalCallback(
                    callback.eval_env,
                    callback_on_new_best=callback.callback_on_new_best,
                    best_model_save_path=self.save_path,
                    n_eval_episodes=self.n_eval_episodes,
                    log_path=self.save_path,
                    eval_freq=self.eval_freq,
                    deterministic=self.deterministic_eval,
                )
        return result

    def _load_pretrained_agent(self, hyperparams: dict[str, Any], env: VecEnv) -> BaseAlgorithm:
        with reading(self.trained_agent, "", ("model", "checkpoint")) as archive:
            is_checkpoint, stored = archive.kind == "checkpoint", archive.values("data")["settings"]
        # A checkpoint is the same run, so only the command line may change it.
        names = hyperparams.keys() & (self.custom_hyperparams or {}) if is_checkpoint else hyperparams.keys()
        given = read_options({name: hyperparams[name] for name in names - {"policy", "policy_kwargs"}})
        # Passing an unchanged exploration setting again would start a new ε schedule.
        changes = {
            name: value for name, value in given.items() if not name.startswith("exploration_") or value != stored[name]
        }
        if not is_checkpoint:
            return super()._load_pretrained_agent(changes | {"policy": None}, env)
        agent: Any = ALGOS[self.algo]
        model = agent.load_checkpoint(
            self.trained_agent, env, self.device, tensorboard_log=self.tensorboard_log, verbose=self.verbose, **changes
        )
        self.args.seed = model.seed
        if not self._has_step_count:
            self.n_timesteps = model.remaining_timesteps
        return model

    def learn(self, model: BaseAlgorithm) -> None:
        # The Zoo calls `learn` with no way to keep the step count, which would restart ε and the warm-up.
        learn = functools.partial(model.learn, reset_num_timesteps=not self.continue_training)
        super().learn(SimpleNamespace(env=model.env, learn=learn))  # type: ignore[arg-type]

    def objective(self, trial: optuna.Trial) -> float:
        """Only settings that diverge or overflow are pruned. The Zoo would hide any other error as a pruning too."""
        try:
            return super().objective(trial)
        except FloatingPointError as error:
            raise optuna.TrialPruned(str(error)) from error
        except optuna.TrialPruned as pruned:
            if pruned.__cause__ is None:
                raise
            raise pruned.__cause__ from None

    def _create_sampler(self, sampler_method: str) -> optuna.samplers.BaseSampler:
        sampler = super()._create_sampler(sampler_method)
        if self.storage is not None:
            sampler.reseed_rng()  # workers that share a study and a seed would all try the same trials
        return sampler

    def hyperparameters_optimization(self) -> None:
        if self._hyperparams.get("action_masking"):
            raise ValueError("The Zoo's search evaluates without action masks, so it cannot tune action_masking=True.")
        if self._hyperparams.pop("exploration_steps", None):
            raise ValueError("The search tunes exploration_fraction, so remove exploration_steps from the block.")
        if self.storage is not None and self.storage.startswith("sqlite:///"):
            # Two workers would both create the tables of a new file.
            with FileLock(self.storage.removeprefix("sqlite:///").partition("?")[0] + os.extsep + "lock"):
                optuna.storages.RDBStorage(self.storage)
        super().hyperparameters_optimization()
