"""Sutton and Barto's Example 6.7. Writes maximization_bias.png."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from sb3_double.envs import MaximizationBias
from sb3_double.tabular import DoubleQLearning, QLearning

LEARNERS = {"Q-learning": QLearning, "Double Q-learning": DoubleQLearning}
EPSILON = 0.1


def simulate(learner_class: type[QLearning], n_runs: int = 10_000, n_episodes: int = 300, seed: int = 0) -> np.ndarray:
    """The percentage of runs that go left in each episode."""
    task = MaximizationBias()
    learner = learner_class(task, gamma=1, step_size=0.1, epsilon=EPSILON, n_runs=n_runs, seed=seed)
    lefts = np.zeros(n_episodes)
    while learner.episodes.min() < n_episodes:
        step = learner.step()
        went_left = (step.states == task.A) & (step.actions == task.LEFT)
        np.add.at(lefts, learner.episodes[went_left & (learner.episodes < n_episodes)], 1)
    return 100 * lefts / n_runs


def draw(curves: dict[str, np.ndarray]) -> Figure:
    figure, ax = plt.subplots(figsize=(7, 3.8), layout="constrained")
    for name, curve in curves.items():
        ax.plot(np.arange(len(curve)) + 1, curve, label=name)
    ax.axhline(100 * EPSILON / 2, color="black", linestyle="--", linewidth=1, label="Optimal at ε = 0.1")
    ax.set(xlabel="Episode", ylabel="Runs that go left (%)", ylim=(0, 100))
    ax.set_title("Left loses 0.1 on average, but its noise looks like a gain")
    ax.legend(frameon=False)
    return figure


if __name__ == "__main__":
    curves = {name: simulate(learner_class) for name, learner_class in LEARNERS.items()}
    for name, curve in curves.items():
        print(f"{name}: peak {curve.max():.1f}%, last 10 episodes {curve[-10:].mean():.1f}%")
    draw(curves).savefig("maximization_bias.png")
