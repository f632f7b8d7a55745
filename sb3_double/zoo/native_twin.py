"""Training on ALE's vector environment, in place of the wrapped games that the Zoo's other commands play."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import ResultsWriter
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from sb3_double.learning.trees import Rows
from sb3_double.native_atari import EMULATOR_SETTINGS, NativeAtariVecEnv
from sb3_double.validation import Values
from sb3_double.zoo.blocks import Block, listed
from sb3_double.zoo.seeds import spread

_WRAPPER = "sb3_double.atari.NativeAtariWrapper"
_DEFAULTS = {"screen_size": 84, "frame_skip": 4, "noop_max": 30, "terminal_on_life_loss": True, "clip_reward": True}
_FIRE = 1


def twin_arguments(env_id: str, block: Block) -> Values | None:
    """For `NativeTwin`, or None if the block asks for anything that it would leave out."""
    wrappers: list[object] = [
        {each: {}} if isinstance(each, str) else each for each in listed(block.get("env_wrapper"))
    ]
    if len(wrappers) != 1 or not isinstance(wrappers[0], dict) or _WRAPPER not in wrappers[0]:
        return None
    spec, options = gym.spec(env_id), _DEFAULTS | wrappers[0][_WRAPPER]
    given = {"obs_type": "rgb"} | spec.kwargs | (block.get("env_kwargs") or {})
    emulator = {name: given.pop(name, None) for name in EMULATOR_SETTINGS}
    is_plain_game = spec.entry_point == "ale_py.env:AtariEnv" and given == {"obs_type": "rgb", "frameskip": 1}
    has_additions = spec.max_episode_steps or spec.additional_wrappers or block.get("monitor_kwargs")
    if not is_plain_game or has_additions or options.keys() != _DEFAULTS.keys():
        return None
    side, skip = options.pop("screen_size"), options.pop("frame_skip")
    return emulator | options | {"img_height": side, "img_width": side, "frameskip": skip}


class NativeTwin(NativeAtariVecEnv):
    """Gives single frames as `NativeAtariWrapper` does, so that the Zoo stacks them and clears the stack as usual.

    The wrapper presses FIRE within a reset. No game can step alone here, so FIRE replaces each episode's first action.
    """

    def __init__(self, env_id: str, n_envs: int, log_folder: str | None, **arguments: Any) -> None:
        # One thread emulates a step in less time than a CPU needs for its updates.
        super().__init__(env_id, n_envs, stack_num=1, use_fire_reset=False, num_threads=1, **arguments)
        self._arguments = arguments
        self.observation_space = gym.spaces.Box(0, 255, (arguments["img_height"], arguments["img_width"], 1), np.uint8)
        self._has_fire = self.vector.ale.get_action_set()[_FIRE].name == "FIRE"  # type: ignore[attr-defined]
        header: dict[str, float | str] = {"t_start": self._started_at, "env_id": env_id}
        self._log = ResultsWriter(str(Path(log_folder, "0")), header) if log_folder else None

    def __deepcopy__(self, memo: dict[int, object]) -> "NativeTwin":
        return NativeTwin(self.env_id, self.num_envs, None, **self._arguments)

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        """ALE counts up from the seed, so neighbouring runs would share games."""
        return super().seed(seed and spread(seed))

    def reset(self) -> np.ndarray:
        self._is_starting = np.ones(self.num_envs, bool)
        return np.moveaxis(super().reset(), -3, -1)

    def step_async(self, actions: np.ndarray) -> None:
        super().step_async(np.where(self._is_starting & self._has_fire, _FIRE, actions))

    def step_wait(self) -> VecEnvStepReturn:
        frames: Rows
        frames, rewards, dones, infos = super().step_wait()
        self._is_starting = dones.copy()
        for info in (infos[env] for env in dones.nonzero()[0]):
            info["terminal_observation"] = np.moveaxis(info["terminal_observation"], -3, -1)
            if game := info.get("episode"):
                game["l"] *= self._arguments["frameskip"]  # the Zoo's monitors count frames
                if self._log:
                    self._log.write_row(game)
        return np.moveaxis(frames, -3, -1), rewards, dones, infos

    def close(self) -> None:
        super().close()
        if self._log:
            self._log.close()
