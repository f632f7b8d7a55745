"""The values of unset arguments. They depend on the kind of observation, never on the environment's name."""

from typing import Any

from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_double.networks.extractors import is_grid
from sb3_double.options import OPTIONS, read_options
from sb3_double.schedules import StepSchedule

DEFAULT_TIMESTEPS = 100_000

SMALL_TASK: dict[str, Any] = {"learning_rate": StepSchedule(2e-3, 5e-5, DEFAULT_TIMESTEPS)}

# MinAtar's DQN (Young and Tian 2019), but with Adam and an update per 4 steps.
GRID: dict[str, Any] = {
    "learning_rate": 2.5e-4,
    "buffer_size": 100_000,
    "learning_starts": 5_000,
    "batch_size": 32,
    "target_update_interval": 1_000,
    "exploration_fraction": 0.1,
    "exploration_final_eps": 0.1,
}

# Mnih et al. 2015. dqn_zoo adds 0.01/32² under the root; torch adds eps outside it, hence the square root.
ATARI: dict[str, Any] = {
    "learning_rate": 2.5e-4,
    "buffer_size": 1_000_000,
    "learning_starts": 50_000,
    "batch_size": 32,
    "target_update_interval": 10_000,
    "exploration_steps": 1_000_000,
    "exploration_fraction": 0.1,
    "exploration_final_eps": 0.1,
    "optimizer": "rmsprop",
    "optimizer_kwargs": {"alpha": 0.95, "centered": True, "eps": 0.1 / 32},
}


def defaults_for(space: spaces.Space | None, preset: dict[str, Any], on_images: dict[str, Any]) -> dict[str, Any]:
    parts = list(space.values()) if isinstance(space, spaces.Dict) else [space] if space is not None else []
    values = {name: option.default for name, option in OPTIONS.items()}
    if any(is_image_space(part) for part in parts):
        return read_options(values | ATARI | preset | on_images)
    return read_options(values | (GRID if any(is_grid(part) for part in parts) else SMALL_TASK) | preset)


def defaults_for_run(n_envs: int, given: set[str]) -> dict[str, Any]:
    """More environments must not mean fewer updates per step."""
    return {} if "train_freq" in given else {"gradient_steps": n_envs}
