"""ALE's own vector environment, which emulates and preprocesses in C++ threads, as an SB3 `VecEnv`."""

import time
from typing import Any

import gymnasium as gym
import numpy as np
from ale_py.vector_env import AtariVectorEnv
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn

_EMULATOR_SETTINGS = ("game", "repeat_action_probability", "full_action_space", "max_num_frames_per_episode")


class NativeAtariVecEnv(VecEnv):
    """Stacks of four 84×84 grey frames, four emulator frames a step. It needs no further wrapper.

    As under SB3's `Monitor`, `info["episode"]` has the unclipped score of a whole game.

    :param env_id: such as `"ALE/Pong-v5"`. It sets the sticky actions, the action set and the frame cap.
    :param terminal_on_life_loss: a lost life ends the episode, and the next one goes on with the same game
    :param clip_reward: replace each reward with its sign
    :param ale_kwargs: for ALE's `AtariVectorEnv`, such as `num_threads`, `noop_max` or `full_action_space`
    """

    render_mode = None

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
        self._ale = AtariVectorEnv(
            num_envs=n_envs,
            autoreset_mode="SameStep",
            episodic_life=False,
            reward_clipping=False,
            **{name: registered[name] for name in _EMULATOR_SETTINGS} | ale_kwargs,
        )
        self._started_at = time.time()
        super().__init__(n_envs, self._ale.single_observation_space, self._ale.single_action_space)

    def __deepcopy__(self, memo: dict[int, Any]) -> "NativeAtariVecEnv":
        """New emulators with the same settings."""
        options = {"terminal_on_life_loss": self.terminal_on_life_loss, "clip_reward": self.clip_reward}
        return NativeAtariVecEnv(self.env_id, self.num_envs, **options, **self.ale_kwargs)

    def reset(self) -> np.ndarray:
        # ALE takes signed 32-bit seeds, and -1 for none.
        seeds = np.array([-1 if seed is None else seed % 2**31 for seed in self._seeds])
        obs, info = self._ale.reset(seed=seeds)
        self._reset_seeds()
        self._lives, self._scores, self._lengths = info["lives"], np.zeros(self.num_envs), np.zeros(self.num_envs, int)
        return obs

    def step_async(self, actions: np.ndarray) -> None:
        self._ale.send(np.asarray(actions, np.int64))

    def step_wait(self) -> VecEnvStepReturn:
        obs, rewards, terminated, truncated, info = self._ale.recv()
        game_over = terminated | truncated
        lost_life = self.terminal_on_life_loss & ~game_over & (info["lives"] > 0) & (info["lives"] < self._lives)
        self._lives = info["lives"]
        self._scores += rewards
        self._lengths += 1
        infos: list[dict[str, Any]] = [{"TimeLimit.truncated": bool(cut)} for cut in truncated & ~terminated]
        for env in np.flatnonzero(lost_life):
            infos[env]["terminal_observation"] = obs[env]
        for env in np.flatnonzero(game_over):
            game = {"r": float(self._scores[env]), "l": int(self._lengths[env]), "t": time.time() - self._started_at}
            infos[env] |= {"terminal_observation": info["final_obs"][env], "episode": game}
            self._scores[env] = self._lengths[env] = 0
        return obs, (np.sign(rewards) if self.clip_reward else rewards).astype(np.float32), game_over | lost_life, infos

    def close(self) -> None:
        self._ale.close()

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        """SB3's evaluation asks this to learn whether `info["episode"]` marks the end of a game."""
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: object, indices: VecEnvIndices = None) -> None:
        raise AttributeError(f"The emulators are no Python objects, so {attr_name!r} cannot be set on them.")

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        raise AttributeError(f"The emulators are no Python objects, so they have no {method_name!r}.")
