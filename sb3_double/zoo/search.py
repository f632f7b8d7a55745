"""Optuna search spaces.

Each parameter is an argument of the agent under its own name, and a number, so that what the Zoo prints for a trial
can go straight into a YAML block or after `--hyperparams`. Ranges are wide enough for small tasks and for Atari.
"""

from optuna import Trial

from sb3_double.agent.algorithm import ComposedDQN

_OF_ENSEMBLES: dict[str, list[float]] = {
    "n_targets": [2, 5, 10],
    "prior_scale": [1.0, 3.0, 10.0, 30.0],
    "bootstrap_probability": [0.5, 0.8, 1.0],
}


def sample(
    agent: type[ComposedDQN], trial: Trial, n_actions: int, n_envs: int, additional_args: dict[str, object]
) -> dict[str, object]:
    """After the agent come the arguments of the Zoo's own samplers."""
    trial.suggest_float("learning_rate", 3e-5, 5e-3, log=True)
    trial.suggest_categorical("batch_size", [32, 64, 128])
    trial.suggest_categorical("gamma", [0.95, 0.98, 0.99, 0.995])
    trial.suggest_categorical("train_freq", [2, 4, 8, 16])
    # One update per `train_freq` steps. A block's own number belongs to its own `train_freq`.
    trial.suggest_categorical("gradient_steps", [n_envs])
    trial.suggest_int("target_update_interval", 50, 20_000, log=True)
    if not additional_args.get("using_her_replay_buffer"):
        trial.suggest_categorical("n_steps", [1, 3, 5])
    if agent.preset.get("noisy"):
        trial.suggest_float("noisy_sigma", 0.05, 0.8, log=True)
    elif agent.preset.get("acting") != "episode":
        trial.suggest_float("exploration_fraction", 0.02, 0.5)
        trial.suggest_float("exploration_final_eps", 0.005, 0.15, log=True)
    if agent.preset.get("prioritized"):
        trial.suggest_float("priority_alpha", 0.3, 0.8)
    for name, choices in _OF_ENSEMBLES.items():
        if name in agent.preset:
            trial.suggest_categorical(name, choices)
    if agent.preset.get("implicit_quantiles"):
        trial.suggest_categorical("n_quantiles", [8, 16, 32])
    if agent.preset.get("n_estimators", 1) > 2 or agent.preset.get("one_learner"):
        trial.suggest_categorical("n_estimators", [2, 3, 5, 10])
    return dict(trial.params)
