"""`VecNormalize` in training: the buffer keeps raw values, which are normalised afresh when sampled."""

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_double.adapters.wrapping import StandIn
from sb3_double.learning.trees import Rows
from sb3_double.validation import Values

Statistics = dict[str, tuple[np.ndarray, np.ndarray, float]]
"""The mean, the variance and the count of each of its trackers."""


def require_outermost(normalizer: VecNormalize, env: VecEnv) -> None:
    """Its statistics must fit the observations that the agent stores."""
    if not normalizer.norm_obs:
        return
    inner, outer = normalizer.observation_space, env.observation_space
    pairs = [(inner, outer)]
    if isinstance(inner, spaces.Dict) and isinstance(outer, spaces.Dict):
        pairs = [(inner[key], outer[key]) for key in normalizer.norm_obs_keys or ()]
    for normalized, seen in pairs:
        if normalized.shape != seen.shape:
            raise ValueError(
                f"VecNormalize sees observations of shape {normalized.shape}, but the agent gets {seen.shape}. "
                "Apply VecNormalize last, after VecFrameStack and VecTransposeImage, or pass norm_obs=False."
            )


def raw_observation(normalizer: VecNormalize | None, obs: Rows) -> Rows:
    """The latest observation without normalisation, but with the work of any wrapper outside it."""
    if normalizer is None or not normalizer.norm_obs:
        return obs
    original = normalizer.get_original_obs()
    return obs | {key: original[key] for key in normalizer.norm_obs_keys or ()} if isinstance(obs, dict) else original


def _trackers(normalizer: VecNormalize) -> dict[str, RunningMeanStd]:
    observations = vars(normalizer).get("obs_rms", {})
    by_key = observations if isinstance(observations, dict) else {"": observations}
    return {"returns": normalizer.ret_rms} | {f"observations/{key}": tracker for key, tracker in by_key.items()}


def get_statistics(normalizer: VecNormalize) -> Statistics:
    """No copy is needed: SB3 replaces these arrays and never writes into them."""
    return {name: (tracker.mean, tracker.var, tracker.count) for name, tracker in _trackers(normalizer).items()}


def set_statistics(normalizer: VecNormalize, statistics: Statistics) -> None:
    trackers = _trackers(normalizer)
    if trackers.keys() != statistics.keys():
        raise ValueError(f"VecNormalize tracks {list(trackers)}, but the saved statistics are of {list(statistics)}.")
    for name, tracker in trackers.items():
        tracker.mean, tracker.var, tracker.count = statistics[name]


def get_state(normalizer: VecNormalize) -> Values:
    names = "norm_obs", "norm_reward", "clip_obs", "clip_reward", "gamma", "epsilon"
    return {"settings": {name: getattr(normalizer, name) for name in names}, "statistics": get_statistics(normalizer)}


def rebuilt(state: Values, observation_space: spaces.Space, action_space: spaces.Space) -> VecNormalize:
    """A wrapper that can take this state, for a model without an environment."""
    keys = [name.removeprefix("observations/") for name in state["statistics"] if name != "returns"]
    env = StandIn(observation_space, action_space)
    return VecNormalize(env, **state["settings"], norm_obs_keys=keys if keys and keys != [""] else None)


def set_state(normalizer: VecNormalize | None, state: Values | None, is_exact: bool = True) -> None:
    """:param is_exact: the run goes on, so even a wrapper that only evaluation would need is refused"""
    if normalizer is None or state is None:
        if (normalizer or state) and (is_exact or (state and state["settings"]["norm_obs"])):
            raise ValueError(f"The model was trained {'with' if state else 'without'} VecNormalize, unlike this env.")
        return
    for name, value in state["settings"].items():
        if (own := getattr(normalizer, name)) != value and (is_exact or name in ("norm_obs", "clip_obs")):
            raise ValueError(f"The model was trained with VecNormalize({name}={value}), but this env has {own}.")
    # A wrapper that has seen more than the model's was loaded or trained on purpose.
    if is_exact or _count(get_statistics(normalizer)) <= _count(state["statistics"]):
        set_statistics(normalizer, state["statistics"])


def _count(statistics: Statistics) -> float:
    return max(count for *_, count in statistics.values())
