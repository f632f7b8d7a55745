"""Lets the Zoo's evaluations, `enjoy` and `record_video` play our agents, with masks and the user's own classes."""

import functools
import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from sb3_contrib.common.maskable.utils import get_action_masks
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.vec_env import VecEnv

from sb3_double.presets import AGENTS


class _Masked:
    """Stands in for a model where the caller of `predict` knows nothing of masks."""

    def __init__(self, model: Any, env: VecEnv) -> None:
        self._model, self._env = model, env

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        return self._model.predict(*args, **{"action_masks": get_action_masks(self._env)} | kwargs)


class MaskEvaluations(BaseCallback):
    """Gives the masks to the evaluations among a run's callbacks."""

    def _on_training_start(self) -> None:
        for callback in self.locals["callback"].callbacks:
            if isinstance(callback, EvalCallback):
                callback.model = _Masked(self.model, callback.eval_env)  # type: ignore[assignment]

    def _on_step(self) -> bool:
        return True


def for_our_agents_too(create_test_env: Callable[..., VecEnv], algos: dict[str, Any]) -> Callable[..., VecEnv]:
    """The Zoo's commands make their environment with this function, and then call `ALGOS[algo].load`.

    They offer no hook, so the calling command gets an `ALGOS` of its own. Any other caller notices nothing.
    """

    @functools.wraps(create_test_env)
    def create(*args: Any, **kwargs: Any) -> VecEnv:
        env, command = create_test_env(*args, **kwargs), sys._getframe(1).f_globals
        if getattr(command.get("__spec__"), "name", "") in ("rl_zoo3.enjoy", "rl_zoo3.record_video"):
            if isinstance(kind := kwargs["hyperparams"].get("replay_buffer_class"), type):
                kwargs["hyperparams"]["replay_buffer_class"] = kind.__name__  # `enjoy` searches it as text
            # The command has just run whatever the run's config.yml says, so the run's model adds no risk.
            trusted = bool(kwargs["stats_path"]) and Path(kwargs["stats_path"], "config.yml").is_file()
            loaders = {name: functools.partial(_load, algos[name], env, trusted=trusted) for name in AGENTS}
            command["ALGOS"] = algos | {name: SimpleNamespace(load=load) for name, load in loaders.items()}
        return env

    return create


def _load(agent: Any, played_env: VecEnv, *args: Any, **kwargs: Any) -> Any:
    kwargs.pop("env", None)  # which only training needs
    model = agent.load(*args, **kwargs)
    return _Masked(model, played_env) if model.action_masking else model
