"""ALE's own vector environment, which emulates and preprocesses in C++ threads, as an SB3 `VecEnv`."""

from typing import Any

import gymnasium as gym
import numpy as np
from ale_py.vector_env import AtariVectorEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from sb3_double.adapters.gymnasium_vector import GymnasiumVecEnv

EMULATOR_SETTINGS = ("game", "repeat_action_probability", "full_action_space", "max_num_frames_per_episode")


class NativeAtariVecEnv(GymnasiumVecEnv):
    """Stacks of four 84×84 grey frames, four emulator frames a step. It needs no further wrapper.

    As under SB3's `Monitor`, `info["episode"]` has the unclipped score of a whole game.

    :param env_id: such as `"ALE/Pong-v5"`. It sets the sticky actions, the action set and the frame cap.
    :param terminal_on_life_loss: a lost life ends the episode, and the next one goes on with the same game
    :param clip_reward: replace each reward with its sign
    :param ale_kwargs: for ALE's `AtariVectorEnv`, such as `num_threads`, `noop_max` or `full_action_space`
    """

    def __init__(
        self,
        env_id: str,
        n_envs: int = 1,
        *,
        terminal_on_life_loss: bool = True,
        clip_reward: bool = True,
        **ale_kwargs: Any,
    ) -> None:
        registered = gym.spec(env_id).kwargs
        if "game" not in registered or "frameskip" not in registered:
            raise ValueError(f"{env_id} is no Atari game.")
        for name in ale_kwargs.keys() & {"episodic_life", "life_loss_info", "reward_clipping", "batch_size"}:
            raise ValueError(f"{name} is not supported. Lives and rewards have terminal_on_life_loss and clip_reward.")
        self.env_id, self.ale_kwargs = env_id, ale_kwargs
        self.terminal_on_life_loss, self.clip_reward = terminal_on_life_loss, clip_reward
        # ALE's `episodic_life` restarts the whole game at each lost life, and its clipping would hide the score.
        ale_kwargs = {name: registered[name] for name in EMULATOR_SETTINGS} | ale_kwargs
        super().__init__(
            AtariVectorEnv(
                num_envs=n_envs, autoreset_mode="SameStep", episodic_life=False, reward_clipping=False, **ale_kwargs
            )
        )

    def __deepcopy__(self, memo: dict[int, object]) -> "NativeAtariVecEnv":
        """New emulators with the same settings."""
        options = {"terminal_on_life_loss": self.terminal_on_life_loss, "clip_reward": self.clip_reward}
        return NativeAtariVecEnv(self.env_id, self.num_envs, **options, **self.ale_kwargs)

    def step_wait(self) -> VecEnvStepReturn:
        before = self.present_infos
        obs, rewards, dones, infos = super().step_wait()
        for env, info in enumerate(infos if self.terminal_on_life_loss else ()):
            if not dones[env] and 0 < info["lives"] < before[env]["lives"]:
                dones[env], info["terminal_observation"] = True, obs[env]  # type: ignore[index]
        return obs, np.sign(rewards) if self.clip_reward else rewards, dones, infos
