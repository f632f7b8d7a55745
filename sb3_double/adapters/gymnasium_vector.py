"""A vector environment of Gymnasium's kind, such as `gym.make_vec`'s, ALE's or EnvPool's, as an SB3 `VecEnv`."""

import time
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import concatenate, create_empty_array
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn

from sb3_double.learning.trees import Info, Rows
from sb3_double.networks.nesting import flat_space, flattened, is_nested, require_arrays
from sb3_double.replay.timeline import rows_of

IDLE_KEY = "is_idle"
"""In the `info` of a step that only restarted its environment."""
_HALVES_OF_STEP = ("step_async", "step_wait"), ("send", "recv")


class GymnasiumVecEnv(VecEnv):
    """An agent adds it itself. You need it to put SB3's wrappers or callbacks around such an environment.

    Most of those spend a step on a reset, and cannot be reset one by one. There, each episode gets an idle step at its
    end, which pays nothing and has the `done`. Our agents store no idle step, but SB3's own would.
    """

    def __init__(self, vector: VectorEnv) -> None:
        self.vector, base, space = vector, vector.unwrapped, vector.single_observation_space
        # ALE writes its mode into metadata that all vector environments share.
        mode = getattr(base, "autoreset_mode", None) or vector.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(mode)
        # Others ignore or refuse `reset_mask`, and without shared memory a worker resets twice.
        can_reset_some = isinstance(vector, AsyncVectorEnv) and vector.shared_memory
        self.has_idle_steps = self._mode == AutoresetMode.NEXT_STEP and not can_reset_some
        self.halves_of_step = next((names for names in _HALVES_OF_STEP if hasattr(type(vector), names[0])), ())
        """The methods that start a step elsewhere and wait for it, if there are any."""
        require_arrays(space)
        self._paths = frozenset(space := flat_space(space)) if is_nested(space) else None
        self._has_singles = isinstance(base, SyncVectorEnv | AsyncVectorEnv)
        super().__init__(vector.num_envs, space, vector.single_action_space)
        # A monitor further in has the scores before any wrapper changed them.
        self._keeps_scores = not self.has_attr("episode_returns")
        self._started_at = time.time()

    def reset(self) -> Rows:
        seed = self._seeds[0] and self._seeds[0] % (2**31 - self.num_envs)  # ALE takes signed 32-bit seeds
        obs, info = self.vector.reset(seed=seed, options=self._options[0] or None)
        self._reset_seeds()
        self._reset_options()
        obs = self._flat(obs)
        if (n_rows := len(next(iter(obs.values())) if isinstance(obs, dict) else obs)) != self.num_envs:
            raise ValueError(f"Only {n_rows} of {self.num_envs} environments answered. Leave batch_size unset.")
        self.reset_infos = self.present_infos = self._as_list(info)
        """Of the states that the environments are in."""
        self._scores, self._lengths = np.zeros(self.num_envs), np.zeros(self.num_envs, np.int64)
        self.is_idle = self.is_ending = self.has_terminated = np.zeros(self.num_envs, bool)
        """Where the latest step was an idle one, where the next will be, and where that follows a termination."""
        self._last_infos: dict[int, Info] = {}
        return obs

    def step_async(self, actions: np.ndarray) -> None:
        if (actions := np.asarray(actions)).dtype == object:
            batch: Any = create_empty_array(self.action_space, self.num_envs)
            self._actions = concatenate(self.action_space, actions, batch)
        else:
            self._actions = actions.astype(self.action_space.dtype, copy=False)
        if self.halves_of_step:
            getattr(self.vector, self.halves_of_step[0])(self._actions)

    def step_wait(self) -> VecEnvStepReturn:
        obs, rewards, terminated, truncated, info = (
            getattr(self.vector, self.halves_of_step[1])() if self.halves_of_step else self.vector.step(self._actions)
        )
        obs, dones = self._flat(obs), np.logical_or(terminated, truncated)
        self.present_infos = self._as_list(info)
        infos = self.present_infos.copy()
        self._scores += rewards
        self._lengths += 1
        ended = dones.nonzero()[0].tolist()
        for env in ended:
            infos[env] = self._last_info(env, infos[env], obs)
            infos[env]["TimeLimit.truncated"] = not terminated[env]
        if self.has_idle_steps:
            dones, self.has_terminated = self._delay_ends(dones, infos), np.array(terminated, bool)
        elif ended and self._mode != AutoresetMode.SAME_STEP:
            obs, info = self.vector.reset(options={"reset_mask": dones.copy()})
            obs, first_infos = self._flat(obs), self._as_list(info)
            for env in ended:
                self.present_infos[env] = first_infos[env]
        for env in dones.nonzero()[0].tolist():
            self.reset_infos[env], self._scores[env], self._lengths[env] = self.present_infos[env], 0, 0
        return obs, np.array(rewards, np.float32), dones, infos

    def _last_info(self, env: int, info: Info, obs: Rows) -> Info:
        """Of an episode that has just ended, in SB3's form."""
        if ("final_obs" in info) != (self._mode == AutoresetMode.SAME_STEP):
            raise ValueError(
                f"This vector environment does not reset by {self._mode}, which alone gives info['final_obs']. "
                "Put its true mode into metadata['autoreset_mode']."
            )
        last_obs = self._flat(info["final_obs"]) if "final_obs" in info else rows_of(obs, env)
        last = info | info.get("final_info", {})
        last["terminal_observation"] = deepcopy(last_obs) if isinstance(last_obs, dict) else np.array(last_obs)
        if self._keeps_scores:
            seconds = time.time() - self._started_at
            last["episode"] = {"r": float(self._scores[env]), "l": int(self._lengths[env]), "t": seconds}
        return last

    def _delay_ends(self, is_ending: np.ndarray, infos: list[Info]) -> np.ndarray:
        """SB3 wants an episode's end together with the next one's first observation, which comes a step later."""
        self.is_idle, self.is_ending = self.is_ending, is_ending
        for env in self.is_idle.nonzero()[0].tolist():
            infos[env] = self._last_infos.pop(env) | {IDLE_KEY: True}
        for env in is_ending.nonzero()[0].tolist():
            last = self._last_infos[env] = infos[env]
            infos[env] = {key: value for key, value in last.items() if key not in ("terminal_observation", "episode")}
        return self.is_idle.copy()

    def _flat(self, obs: Rows) -> Rows:
        return obs if self._paths is None else flattened(obs, self._paths)

    def _as_list(self, info: Info | list[Info]) -> list[Info]:
        """Gymnasium has a column for each key, and under "_key" the environments that gave a value."""
        if isinstance(info, list):
            return info
        infos: list[Info] = [{} for _ in range(self.num_envs)]
        for key, column in info.items():
            if key.startswith("_") and key[1:] in info:
                continue
            if isinstance(column, dict):
                column = self._as_list(column)
            elif not isinstance(column, np.ndarray) or column.shape[:1] != (self.num_envs,):
                column = [column] * self.num_envs
            for env in np.flatnonzero(info[f"_{key}"]) if f"_{key}" in info else range(self.num_envs):
                infos[env][key] = column[env]
        return infos

    def close(self) -> None:
        self.vector.close()

    def get_images(self) -> Sequence[np.ndarray | None]:
        return [np.asarray(frame) for frame in self.vector.render() or ()]

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        """SB3's evaluation asks this to learn whether `info["episode"]` marks the end of a game."""
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]

    def _holders(self, name: str) -> Iterator[VectorEnv]:
        """The layers of the vector environment that have this attribute themselves."""
        layers = [self.vector]
        while isinstance(layers[-1], VectorWrapper):
            layers.append(layers[-1].env)
        return (layer for layer in layers if hasattr(layer, name))

    def _call_singles(self, name: str, /, *args: object, **kwargs: object) -> tuple[object, ...]:
        return self.vector.unwrapped.call(name, *args, **kwargs)  # type: ignore[attr-defined]

    def _singles_have(self, name: str) -> bool:
        """To ask for an attribute that a worker lacks would end it."""
        return self._has_singles and all(self._call_singles("has_wrapper_attr", name))

    def has_attr(self, attr_name: str) -> bool:
        return any(self._holders(attr_name)) or self._singles_have(attr_name)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if self._singles_have(attr_name):
            values = self._call_singles("get_wrapper_attr", attr_name)
        else:
            values = (getattr(next(self._holders(attr_name), self.vector), attr_name),) * self.num_envs
        return [values[env] for env in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: object, indices: VecEnvIndices = None) -> None:
        self._require_all(indices)
        if self._has_singles:
            self._call_singles("set_wrapper_attr", attr_name, value)
        else:
            setattr(next(self._holders(attr_name), self.vector), attr_name, value)

    def env_method(self, method_name: str, *args: object, indices: VecEnvIndices = None, **kwargs: object) -> list[Any]:
        self._require_all(indices)
        if not self._singles_have(method_name):
            raise AttributeError(f"This vector environment holds no single environments with a {method_name!r}.")
        return list(self._call_singles(method_name, *args, **kwargs))

    def _require_all(self, indices: VecEnvIndices) -> None:
        if list(self._get_indices(indices)) != list(range(self.num_envs)):
            raise ValueError("Gymnasium's vector environments cannot be addressed one by one. Use SB3's make_vec_env.")
