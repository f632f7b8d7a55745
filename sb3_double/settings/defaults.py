"""The values of unset arguments. They depend on the kind of observation, never on the environment's name."""

from typing import Any

from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_double.networks.extractors import is_grid
from sb3_double.schedules import StepSchedule

DEFAULT_TIMESTEPS = 100_000

COMMON: dict[str, Any] = {
    "tau": 1.0,
    "gamma": 0.99,
    "train_freq": 4,
    "gradient_steps": 1,
    "replay_buffer_class": None,
    "replay_buffer_kwargs": {},
    "optimize_memory_usage": False,
    "n_steps": 1,
    "exploration_fraction": 0.1,
    "exploration_initial_eps": 1.0,
    "max_grad_norm": 10.0,
    "stats_window_size": 100,
    "tensorboard_log": None,
    "policy_kwargs": {},
    "verbose": 0,
    "seed": None,
    "n_estimators": 1,
    "selector": "target",
    "evaluator": "target",
    "target_rule": "double",
    "shared_layers": 0,
    "identical_init": False,
    "shared_batch": False,
    "partition": None,
    "loss": None,
    "optimizer": None,
    "optimizer_kwargs": None,
    "dueling": False,
    "shared_bias": False,
    "exploration_steps": None,
    "evaluation_eps": None,
    "prioritized": False,
    "priority_alpha": None,
    "priority_beta": None,
    "priority_beta_steps": None,
    "n_atoms": None,
    "v_min": None,
    "v_max": None,
    "n_quantiles": None,
    "noisy": False,
    "noisy_sigma": None,
    "action_masking": False,
    "compile": False,
    "eager": False,
    "precision": "float32",
    "compress_frames": False,
}

SMALL_TASK: dict[str, Any] = {
    "learning_rate": StepSchedule(2e-3, 5e-5, DEFAULT_TIMESTEPS),
    "buffer_size": 10_000,
    "learning_starts": 1_000,
    "batch_size": 64,
    "target_update_interval": 250,
    "exploration_fraction": 0.2,
    "exploration_final_eps": 0.05,
}

# MinAtar's DQN (Young and Tian 2019), but with Adam and an update per 4 steps.
GRID: dict[str, Any] = {
    "learning_rate": 2.5e-4,
    "buffer_size": 100_000,
    "learning_starts": 5_000,
    "batch_size": 32,
    "target_update_interval": 1_000,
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
    "exploration_final_eps": 0.1,
    "optimizer": "rmsprop",
    "optimizer_kwargs": {"alpha": 0.95, "centered": True, "eps": 0.1 / 32},
}


def defaults_for(
    space: spaces.Space | None, preset: dict[str, Any], preset_on_images: dict[str, Any]
) -> dict[str, Any]:
    parts = list(space.values()) if isinstance(space, spaces.Dict) else [space] if space is not None else []
    if any(is_image_space(part) for part in parts):
        return COMMON | ATARI | preset | preset_on_images
    return COMMON | (GRID if any(is_grid(part) for part in parts) else SMALL_TASK) | preset
