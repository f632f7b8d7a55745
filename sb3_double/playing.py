"""The one loop that plays episodes without learning. Evaluation, studies and the overestimation measure all use it."""

import warnings
from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, EvalCallback
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.type_aliases import GymEnv, PolicyPredictor
from stable_baselines3.common.vec_env import VecEnv, VecMonitor, is_vecenv_wrapped
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs

from sb3_double.adapters.masks import current_masks, prepare_for_masks, warn_of_ignored_masks
from sb3_double.adapters.wrapping import as_vec_env
from sb3_double.learning.trees import Info
from sb3_double.settings import Settings

State = tuple[np.ndarray, ...] | None
Explore = Callable[[np.ndarray, np.ndarray | None], np.ndarray]
"""From the agent's actions and the masks to the actions that are taken."""


class Turn(NamedTuple):
    """One step of all environments. One that is done has reset itself, so its new observation starts an episode."""

    observations: VecEnvObs
    earlier_state: State
    """What `predict` got with them. In the first turn it only has the right form, since every episode starts."""
    episode_starts: np.ndarray
    masks: np.ndarray | None
    actions: np.ndarray
    state: State
    """What the agent remembers after it has chosen the actions."""
    new_observations: VecEnvObs
    rewards: np.ndarray
    dones: np.ndarray
    infos: list[Info]


def uses_masks(model: PolicyPredictor) -> bool:
    return bool(getattr(model, "action_masking", False))


def play(
    model: PolicyPredictor, env: VecEnv, deterministic: bool = True, explore: Explore | None = None
) -> Iterator[Turn]:
    """Reset the environments now, and then play for as long as the caller asks for turns."""

    def turns(observations: VecEnvObs) -> Iterator[Turn]:
        state, episode_starts = None, np.ones(env.num_envs, bool)
        while True:
            masks = current_masks(env, observations) if uses_masks(model) else None
            actions, new_state = choose(model, observations, state, episode_starts, deterministic, masks)
            if explore:
                actions = explore(actions, masks)
                if hasattr(model, "parts"):  # an agent with memory must remember the action that was taken
                    new_state = model.parts.actor.having_taken(actions, new_state)
            seen, taken = deepcopy((observations, actions))  # an environment may write into both
            observations, rewards, dones, infos = env.step(actions)
            given = new_state if state is None else state, episode_starts, masks
            yield Turn(seen, *given, taken, new_state, observations, rewards, dones, infos)
            state, episode_starts = new_state, dones

    if uses_masks(model):
        prepare_for_masks(env)
    elif isinstance(settings := getattr(model, "settings", None), Settings):
        warn_of_ignored_masks(settings, env)
    return turns(env.reset())


def choose(
    model: PolicyPredictor,
    observations: VecEnvObs,
    state: State,
    episode_starts: np.ndarray,
    deterministic: bool,
    masks: np.ndarray | None,
) -> tuple[np.ndarray, State]:
    """`predict`, for any agent: SB3's own take no masks."""
    extra = {} if masks is None else {"action_masks": masks}
    return model.predict(observations, state=state, episode_start=episode_starts, deterministic=deterministic, **extra)  # type: ignore[arg-type]


def evaluate_policy(
    model: PolicyPredictor,
    env: GymEnv,
    n_eval_episodes: int = 10,
    deterministic: bool = True,
    render: bool = False,
    callback: Callable[[dict[str, Any], dict[str, Any]], None] | None = None,
    reward_threshold: float | None = None,
    return_episode_rewards: bool = False,
    warn: bool = True,
) -> tuple[float, float] | tuple[list[float], list[int]]:
    """SB3's function of this name, for any environment that the agent can learn in. It obeys the masks.

    The arguments, the results and the local names that `callback` sees are SB3's.
    """
    env = env if isinstance(env, VecEnv) else as_vec_env(env)
    is_monitor_wrapped = is_vecenv_wrapped(env, VecMonitor) or env.env_is_wrapped(Monitor)[0]
    if warn and not is_monitor_wrapped:
        warnings.warn(
            "Evaluation environment is not wrapped with a ``Monitor`` wrapper, so the scores are those of its "
            "outermost wrapper, which may change rewards or end episodes early.",
            stacklevel=2,
        )
    n_envs, turns = env.num_envs, play(model, env, deterministic)
    # Each environment has a fixed share: taking the first episodes to finish would favour the short ones.
    episode_count_targets = (n_eval_episodes + np.arange(n_envs)) // n_envs
    episode_counts, episode_starts = np.zeros(n_envs, int), np.ones(n_envs, bool)
    current_rewards, current_lengths = np.zeros(n_envs), np.zeros(n_envs, int)
    episode_rewards, episode_lengths = [], []
    while unfinished := np.flatnonzero(episode_counts < episode_count_targets).tolist():
        observations, *_, actions, states, new_observations, rewards, dones, infos = next(turns)
        current_rewards += rewards
        current_lengths += 1
        for i in unfinished:
            reward, done, info = rewards[i], dones[i], infos[i]
            episode_starts[i] = done
            if callback is not None:
                callback(locals(), globals())
            if not dones[i]:
                continue
            # A monitor knows the whole game, where a wrapper above it ends an episode at each lost life.
            game = info.get("episode") if is_monitor_wrapped else {"r": current_rewards[i], "l": current_lengths[i]}
            if game is not None:
                episode_rewards.append(game["r"])
                episode_lengths.append(game["l"])
                episode_counts[i] += 1
            current_rewards[i] = current_lengths[i] = 0
        if render:
            env.render()
    mean, deviation = np.mean(episode_rewards), np.std(episode_rewards)
    if reward_threshold is not None and not mean > reward_threshold:
        raise AssertionError(f"Mean reward below threshold: {mean:.2f} < {reward_threshold:.2f}")
    return (episode_rewards, episode_lengths) if return_episode_rewards else (mean, deviation)


class Masked:
    """Stands in for a model in other libraries' loops, which know nothing of masks."""

    _model: PolicyPredictor
    _env: VecEnv

    def __init__(self, model: PolicyPredictor, env: VecEnv) -> None:
        prepare_for_masks(env)
        vars(self).update(_model=model, _env=env)

    def __getattr__(self, name: str) -> object:
        return getattr(vars(self).get("_model"), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._model, name, value)

    def predict(self, observation: VecEnvObs, *args: Any, **kwargs: Any) -> tuple[np.ndarray, State]:
        if kwargs.get("action_masks") is None:
            kwargs["action_masks"] = current_masks(self._env, observation)
        return self._model.predict(observation, *args, **kwargs)  # type: ignore[arg-type]


def mask_evaluations(model: PolicyPredictor, callback: BaseCallback) -> None:
    """Give the masks to every evaluation among a callback and those that it holds."""
    if isinstance(callback, EvalCallback):
        callback.model = Masked(model, callback.eval_env)  # type: ignore[assignment]
    children = callback.callbacks if isinstance(callback, CallbackList) else [getattr(callback, "callback", None)]
    for child in children:
        if isinstance(child, BaseCallback):
            mask_evaluations(model, child)
