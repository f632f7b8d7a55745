"""Four deep agents on the noisy grid, against the exact Q*. Writes deep.png in a few minutes."""

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
import torch as th
from matplotlib.figure import Figure

from sb3_double import DHDDQL, DNDDQL, ComposedDQN, DoubleDQN
from sb3_double.envs import FiniteMDPEnv

AGENTS = {"DQN": ComposedDQN, "Double DQN": DoubleDQN, "DH-DDQL": DHDDQL, "DN-DDQL": DNDDQL}
SEEDS = range(5)
RECORD_EVERY = 500


def simulate(agent: type[ComposedDQN], seed: int, env_id: str = "NoisyGrid-v0", n_steps: int = 20_000) -> np.ndarray:
    """The error of max Q, averaged over the states, as training goes on."""
    env = gym.make(env_id)
    task = env.unwrapped
    assert isinstance(task, FiniteMDPEnv)
    model = agent(
        "MlpPolicy",
        env,
        gamma=task.gamma,
        learning_rate=1e-3,
        batch_size=32,
        buffer_size=n_steps,
        learning_starts=RECORD_EVERY,
        train_freq=4,
        target_update_interval=100,
        # Random behaviour gives every agent the same kind of data, so that only the targets differ.
        exploration_final_eps=1.0,
        standardize=False,
        layer_norm=False,
        seed=seed,
        device="cpu",
    )
    states, optimal_values = np.arange(task.mdp.n_states), task.optimal_q().max(axis=-1)
    errors = []
    while model.num_timesteps < n_steps:
        model.learn(RECORD_EVERY, reset_num_timesteps=False)
        errors.append(np.mean(model.q_values(states).mean(axis=0).max(axis=-1) - optimal_values))
    return np.array(errors)


def draw(errors: dict[str, np.ndarray]) -> Figure:
    """:param errors: ``[seeds, points]`` for each agent."""
    figure, axes = plt.subplots(1, len(errors), figsize=(11, 3.4), sharey=True, layout="constrained")
    for ax, (name, error) in zip(axes, errors.items(), strict=True):
        steps = RECORD_EVERY * (np.arange(error.shape[1]) + 1)
        ax.plot(steps, error.T, color="C0", alpha=0.4, linewidth=0.8)
        ax.plot(steps, np.median(error, axis=0), color="C0", linewidth=2.2, label="Median of seeds")
        ax.axhline(0, color="black", linestyle="--", linewidth=1, label="Exact")
        ax.set(xlabel="Step", title=name)
    axes[0].set_ylabel("max Q − max Q*, mean over states")
    axes[-1].legend(frameon=False)
    return figure


if __name__ == "__main__":
    th.set_num_threads(1)
    errors = {}
    for name, agent in AGENTS.items():
        errors[name] = np.array([simulate(agent, seed) for seed in SEEDS])
        print(f"{name}: mean error over training, by seed: {errors[name].mean(axis=1).round(2)}")
    draw(errors).savefig("deep.png")
