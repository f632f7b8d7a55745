"""The Zoo's `ExperimentManager` for our agents: it finds our files, and mends the Zoo's faults on their way."""

import contextlib
import copy
import re
import shutil
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from pprint import pprint
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import optuna
import torch as th
from filelock import FileLock
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.utils import ALGOS, get_callback_list, get_latest_run_id
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_double.agent.algorithm import ComposedDQN
from sb3_double.agent.resuming import ResumeCallback
from sb3_double.options import NAMES
from sb3_double.parts.hardware import leave_a_core_free
from sb3_double.validation import InputError, one_line, whole
from sb3_double.zoo.agents import is_ours, own_keywords, own_preset, parent_name, with_classes
from sb3_double.zoo.blocks import HYPERPARAMS, Block, find_block, listed, overridden
from sb3_double.zoo.environments import atari_arguments, policy_for, stacked_before_normalizing, with_flat_observations
from sb3_double.zoo.lineage import EDITION, EarlierRun, open_curve, plain_arguments
from sb3_double.zoo.native_twin import NativeTwin, twin_arguments
from sb3_double.zoo.seeds import FIRST_EVALUATION_SEED, OwnSeeds
from sb3_double.zoo.yaml_input import read_number

_SCHEDULES = {"learning_rate", "clip_range", "clip_range_vf", "delta_std"}  # the Zoo takes any text for a linear one
_UNSET_BY_NULL = ("learning_rate", "n_envs", "frame_stack")  # the Zoo takes no None for these


def require_device(name: th.device | str) -> None:
    """SB3 would train on the CPU in silence."""
    device = th.device("cpu" if name == "auto" else name)
    backend = th.get_device_module(device)
    if not backend.is_available() or (device.index or 0) >= backend.device_count():
        raise RuntimeError(f"This machine has no device {name} that torch can use.")


class Manager(ExperimentManager):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        folder = HYPERPARAMS if is_ours(self.algo) else Path(self.config).parent
        self.config = kwargs.get("config") or str(folder / f"{parent_name(self.algo)}.yml")
        self._has_step_count, self._has_config = self.n_timesteps > 0, bool(kwargs.get("config"))
        for name, _, typed in (argument.partition(":") for argument in sys.argv):
            if name in (self.custom_hyperparams or {}) | self.env_kwargs:
                read_number(name, typed)  # the Zoo has taken `buffer_size:100.000` for a hundred
        self._earlier = EarlierRun(self.trained_agent, self.env_name) if self.continue_training else None
        if self._earlier and self._earlier.is_checkpoint and self._earlier.settings["seed"] is not None:
            self.seed = self.args.seed = self._earlier.settings["seed"]

    def block(self, added_wrappers: Sequence[object] = ()) -> Block:
        """The file's settings for this task, with the command line's changes."""
        block, env_id = self._block_in_file(), self.env_name.gym_id
        if self.storage and self.study_name and self.trial_id is not None:
            block = overridden(block, self.load_trial(self.storage, self.study_name, self.trial_id))
        preset = getattr(ALGOS[self.algo], "preset", None)
        block = overridden(overridden({}, block, preset), self.custom_hyperparams or {}, preset)
        block = {
            name: read_number(name, value)
            for name, value in block.items()
            if value is not None or name not in _UNSET_BY_NULL
        }
        if self._has_step_count:
            block["n_timesteps"] = self.n_timesteps
        for name in block.keys() & {"n_timesteps", "n_envs", "frame_stack"}:
            block[name] = whole(name, block[name], 1)
        # A tuned file already has the wrappers that it was tuned with.
        wrappers = listed(block.get("env_wrapper"))
        if added := [wrapper for wrapper in added_wrappers if wrapper not in wrappers]:
            block["env_wrapper"] = wrappers + added
        if self.env_kwargs:
            block["env_kwargs"] = (block.get("env_kwargs") or {}) | self.env_kwargs
        with self._blaming_one_of({name: block.get(name) for name in ("env_wrapper", "vec_env_wrapper")}):
            if self._is_atari:
                block["env_kwargs"] = atari_arguments(env_id, block)
            if "policy" not in block and not self._earlier:
                block = with_flat_observations(env_id, block) if is_ours(self.algo) else block
                block["policy"] = policy_for(env_id, block)
        return block

    def _block_in_file(self) -> Block:
        env_id, earlier = self.env_name.gym_id, self._earlier
        if earlier and earlier.config and not self._has_config:
            return earlier.config
        family = ["minatar", "default"] if "minatar" in self.entry_point(env_id) else ["default"]
        block = find_block(self.config, [env_id, *(["atari"] if self._is_atari else family)])
        if not earlier:
            changed = {} if self._has_config else own_preset(self.algo)
            return {name: block[name] for name in overridden(block, changed) if name not in changed}
        # A stored agent keeps each of its settings that the user does not change. The other keys are the Zoo's.
        agents_own = {*NAMES, *own_keywords(self.algo), "policy"}
        kept = {name: value for name, value in earlier.config.items() if name in agents_own}
        return overridden(kept, {name: block[name] for name in block if self._has_config or name not in agents_own})

    def read_hyperparameters(self) -> tuple[Block, Block]:
        block = stacked_before_normalizing(self.block()) if is_ours(self.algo) else self.block()
        if "n_timesteps" not in block:
            raise ValueError(f"Set n_timesteps in {self.config}, or pass -n.")
        self.args.env_kwargs = dict(block.get("env_kwargs") or {})  # `record_video` reads only these
        self.eval_env_kwargs = self.args.env_kwargs | (self._eval_env_kwargs_args or {})
        self._twin = twin_arguments(self.env_name.gym_id, block) if self.vec_env_class is DummyVecEnv else None
        self._changes = self._earlier.changes(block) if self._earlier else set()
        print("Hyperparameters (a search overrides those that it tunes):")
        pprint(block)
        # The Zoo writes into the dicts that it gets.
        copied = {name: dict(value) if isinstance(value, dict) else value for name, value in block.items()}
        return copied | {"env_kwargs": self.args.env_kwargs}, OrderedDict(sorted(block.items()))

    def _preprocess_hyperparams(self, hyperparams: Block) -> tuple[Any, ...]:
        rate = hyperparams.get("learning_rate")
        schedule = {"learning_rate": hyperparams.pop("learning_rate")} if callable(rate) else {}  # the Zoo refuses one
        for name in hyperparams.keys() & _SCHEDULES:
            if isinstance(text := hyperparams[name], str) and not re.fullmatch(r"lin(ear)?_[\d.][-+\d.eE]*", text):
                raise InputError(f"{name} must be a number, or a falling one such as lin_1e-3, not {text!a}.")
        hyperparams = with_classes(hyperparams)
        with self._blaming_one_of(hyperparams):
            arguments, *rest = super()._preprocess_hyperparams(dict(hyperparams))
        if isinstance(arguments.get("policy_kwargs"), dict):
            arguments["policy_kwargs"] = with_classes(arguments["policy_kwargs"])
        if is_ours(self.algo) and "n_quantiles" in (arguments.get("policy_kwargs") or {}):  # as in qrdqn.yml
            arguments.setdefault("n_quantiles", arguments["policy_kwargs"].pop("n_quantiles"))
        return arguments | schedule, *rest

    @contextlib.contextmanager
    def _blaming_one_of(self, settings: Block) -> Iterator[None]:
        """The Zoo's errors do not say which setting it could not import or evaluate, so it then gets each alone."""
        try:
            yield
        except Exception:
            self.verbose = 0
            for name, value in settings.items():
                try:
                    super()._preprocess_hyperparams({"n_timesteps": 1, name: value})
                except Exception as error:
                    raise InputError(f"{name} cannot be {value!r}: {one_line(error)}") from error
            raise

    def create_envs(self, n_envs: int, eval_env: bool = False, no_log: bool = False) -> VecEnv:
        inner, seed = self.env_wrapper or (lambda env: env), self.seed

        def wrap(env: gym.Env) -> gym.Env:
            return OwnSeeds(inner(env), seed, FIRST_EVALUATION_SEED if eval_env else 0)

        return self._create_envs_with(wrap, n_envs, eval_env, no_log)

    def _create_envs_with(
        self, wrap: Callable[[gym.Env], gym.Env], n_envs: int, eval_env: bool, no_log: bool
    ) -> VecEnv:
        manager = copy.copy(self)  # trials may run in threads
        manager.env_wrapper = wrap
        if self._twin and not eval_env:
            twin = NativeTwin(self.env_name.gym_id, n_envs, None if no_log else self.save_path, **self._twin)
            manager.vec_env_class = lambda wrapped_games: twin  # type: ignore[assignment]
            if getattr(self.args, "num_threads", 0) < 0:  # `train` was not told how many
                leave_a_core_free()
        return ExperimentManager.create_envs(manager, n_envs, eval_env, no_log)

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

    def setup_experiment(self) -> tuple[BaseAlgorithm, Block] | None:
        require_device(self.device)
        result = super().setup_experiment()
        if result is None:
            shutil.rmtree(self.save_path)  # a search saves no model, and `enjoy` would pick this folder
            return None
        for callback in self.callbacks:
            if isinstance(callback, ResumeCallback):
                callback.path = Path(self.save_path) / callback.path
        self._record(*result)
        return result

    def _save_config(self, saved_hyperparams: Block) -> None:
        """`_record` does this, once the model can tell what is trained."""

    def _record(self, model: BaseAlgorithm, config: Block) -> None:
        args, earlier = vars(self.args), self._earlier
        args.setdefault("edition", EDITION)
        args["arguments"] = plain_arguments(model, set(NAMES)) if is_ours(self.algo) else {}
        args |= {"device": str(model.device), "total_timesteps": model.num_timesteps + self.n_timesteps}
        if earlier:
            assert isinstance(model, ComposedDQN)
            is_unchanged = bool(earlier.config) and not self._changes
            is_same_run = earlier.is_checkpoint and is_unchanged and self.n_timesteps == model.remaining_timesteps
            args |= earlier.handed_on(args, model.num_timesteps, is_same_run)
            config["n_timesteps"] = earlier.config["n_timesteps"] if is_same_run else self.n_timesteps
        if self.tensorboard_log:
            curve = earlier.args.get("tensorboard_curve") if earlier else None
            args["tensorboard_curve"] = open_curve(model, self.tensorboard_log, curve)
        with contextlib.suppress(UnicodeEncodeError):  # it ends with the command line, in the system's encoding
            super()._save_config(config)

    def _load_pretrained_agent(self, hyperparams: Block, env: VecEnv) -> BaseAlgorithm:
        agent, earlier = ALGOS[self.algo], self._earlier
        assert earlier is not None and issubclass(agent, ComposedDQN)
        if "policy" in self._changes & earlier.config.keys():
            raise ValueError(f"The policy cannot change: {earlier.path} has a {earlier.config['policy']}.")
        given = {name: hyperparams[name] for name in self._changes & hyperparams.keys() - {"policy"}}
        # `load` takes every value for a change, and would start the schedule that it belongs to anew.
        changes = {name: value for name, value in given.items() if value != earlier.settings.get(name, ...)}
        trusted = bool(earlier.config)  # reading that has run its code, so the model beside it adds no risk
        changes |= {"trusted": trusted, "tensorboard_log": self.tensorboard_log, "verbose": self.verbose}
        if not earlier.is_checkpoint:
            model = agent.load(earlier.path, env, self.device, seed=self.seed, **changes)
            if (buffer := Path(earlier.path).with_name("replay_buffer.pkl")).exists():
                model.load_replay_buffer(buffer, self.truncate_last_trajectory, trusted=trusted)
            return model
        model = agent.load_checkpoint(earlier.path, env, self.device, **changes)
        if not self._has_step_count:
            self.n_timesteps = model.remaining_timesteps
        return model

    def learn(self, model: BaseAlgorithm) -> None:
        def learn(total_timesteps: int, **kwargs: Any) -> None:
            # The Zoo has no way to keep the step count, which would restart ε and the warm-up.
            model.learn(total_timesteps, reset_num_timesteps=not self.continue_training, **kwargs)
            # It evaluates only at multiples of --eval-freq, so the model that it saves would have no score.
            for callback in self.callbacks:
                if isinstance(callback, EvalCallback) and model.num_timesteps not in callback.evaluations_timesteps:
                    callback.eval_freq = 1
                    callback.on_step()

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
        # Optuna cannot resume a trial, and all trials would write one checkpoint into the working folder.
        self.specified_callbacks = [
            entry
            for entry in listed(self.specified_callbacks)
            if not isinstance(get_callback_list({"callback": [entry]})[0], ResumeCallback)
        ]
        if self._hyperparams.pop("exploration_steps", None):
            raise ValueError("The search tunes exploration_fraction, so remove exploration_steps from the block.")
        if self.storage is not None and self.storage.startswith("sqlite:///"):
            # Two workers would both create the tables of a new file.
            with FileLock(self.storage.removeprefix("sqlite:///").partition("?")[0] + ".lock"):
                optuna.storages.RDBStorage(self.storage)
        super().hyperparameters_optimization()
