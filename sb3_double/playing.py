"""Evaluation that knows about masks and nested observations, which SB3's own does not."""

from collections.abc import Iterator
from typing import Any

from stable_baselines3.common import evaluation
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, EvalCallback
from stable_baselines3.common.vec_env import VecEnv

from sb3_double.adapters.masks import current_masks, prepare_for_masks
from sb3_double.adapters.wrapping import as_vec_env


class Masked:
    """Stands in for a model where the caller of `predict` knows nothing of masks."""

    def __init__(self, model: Any, env: VecEnv) -> None:
        prepare_for_masks(env)
        vars(self).update(_model=model, _env=env)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_model"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._model, name, value)

    def predict(self, observation: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("action_masks") is None:
            kwargs["action_masks"] = current_masks(self._env, observation)
        return self._model.predict(observation, *args, **kwargs)


def evaluate_policy(model: Any, env: Any, *args: Any, **kwargs: Any) -> Any:
    """SB3's function of this name, for any environment that the agent can learn in. It obeys the masks."""
    vec_env = env if isinstance(env, VecEnv) else as_vec_env(env)
    player = Masked(model, vec_env) if getattr(model, "action_masking", False) else model
    return evaluation.evaluate_policy(player, vec_env, *args, **kwargs)


def mask_evaluations(model: Any, callback: BaseCallback) -> None:
    """Give the masks to the evaluations among a run's callbacks."""
    for each in _all_of(callback):
        if isinstance(each, EvalCallback):
            each.model = Masked(model, each.eval_env)  # type: ignore[assignment]


def _all_of(callback: BaseCallback) -> Iterator[BaseCallback]:
    yield callback
    children = callback.callbacks if isinstance(callback, CallbackList) else [getattr(callback, "callback", None)]
    for child in children:
        if isinstance(child, BaseCallback):
            yield from _all_of(child)
