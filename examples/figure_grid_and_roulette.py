"""
Van Hasselt's noisy grid and roulette. Writes grid_and_roulette.png.

The schedules, and roulette's details, are unconfirmed: the curves are no replication of the paper's.
"""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from sb3_double.envs import FiniteMDPEnv, NoisyGrid, Roulette
from sb3_double.tabular import DoubleQLearning, QLearning, visit_decay

LEARNERS = {"Q-learning": QLearning, "Double Q-learning": DoubleQLearning}
Curves = dict[tuple[str, float], dict[str, np.ndarray]]


def simulate(task: FiniteMDPEnv, n_runs: int, n_steps: int, seed: int = 0) -> Curves:
    """For each learner and step-size power: the mean reward and the start's values, at 100 points."""
    curves = {}
    for name, learner_class in LEARNERS.items():
        for power in (1.0, 0.8):
            learner = learner_class(
                task, gamma=task.gamma, step_size=visit_decay(power), epsilon=visit_decay(0.5), n_runs=n_runs, seed=seed
            )
            points = []
            for _ in range(100):
                reward = np.mean([learner.step().rewards for _ in range(n_steps // 100)])
                start_value = learner.q[:, :, 0].mean(axis=1).max(axis=-1).mean()
                points.append((learner.num_timesteps, reward, start_value))
            curves[name, power] = dict(zip(("step", "reward", "value"), np.transpose(points), strict=True))
    return curves


def draw(grid: Curves, roulette: Curves) -> Figure:
    figure, axes = plt.subplots(1, 3, figsize=(11, 3.7), layout="constrained")
    panels = [
        (grid, "reward", 0.2, "Grid: reward per step"),
        (grid, "value", NoisyGrid().optimal_q()[0].max(), "Grid: value of the start"),
        (roulette, "value", Roulette().optimal_q().max(), "Roulette: value of the best action ($)"),
    ]
    for ax, (curves, key, optimal, title) in zip(axes, panels, strict=True):
        for (name, power), curve in curves.items():
            style = f"C{list(LEARNERS).index(name)}{'-' if power == 1 else ':'}"
            ax.plot(curve["step"], curve[key], style, label=f"{name}, step size $1/n^{{{power:g}}}$")
        ax.axhline(optimal, color="black", linestyle="--", linewidth=1, label="Optimal")
        ax.set(xlabel="Step", title=title)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


if __name__ == "__main__":
    grid = simulate(NoisyGrid(), n_runs=1_000, n_steps=10_000)
    roulette = simulate(Roulette(), n_runs=20, n_steps=50_000)
    for task, curves in {"Grid": grid, "Roulette": roulette}.items():
        for (name, power), curve in curves.items():
            print(f"{task}, {name}, 1/n^{power}: value {curve['value'][-1]:.2f}, reward {curve['reward'][-1]:.2f}")
    draw(grid, roulette).savefig("grid_and_roulette.png")
