"""Weng et al.: Double Q-learning at twice the step size, averaged, has Q-learning's error. Writes step_size.png."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from sb3_double.envs import WengGrid
from sb3_double.tabular import DoubleQLearning, QLearning

RECORD_EVERY = 500


def simulate(
    n_runs: int = 100, n_steps: int = 100_000, initial_q: ArrayLike = 0.0, seed: int = 0
) -> dict[str, np.ndarray]:
    """The squared distance from Q*, ``[points, runs]``, under uniformly random behaviour."""
    task = WengGrid()

    def q_history(learner_class: type[QLearning], gain: float) -> np.ndarray:
        learner = learner_class(
            task,
            gamma=task.gamma,
            step_size=lambda visits, step: gain / (step + 10_000),
            epsilon=1,
            initial_weights=initial_q,
            n_runs=n_runs,
            seed=seed,
        )
        return np.array([learner.learn(RECORD_EVERY).q for _ in range(n_steps // RECORD_EVERY)])

    single, double = q_history(QLearning, 1000), q_history(DoubleQLearning, 2000)
    estimates = {
        "Q-learning": single[:, :, 0],
        "Double, twice the step size: one estimator": double[:, :, 0],
        "Double, twice the step size: average of both": double.mean(axis=2),
    }
    return {name: np.square(q - task.optimal_q()).sum(axis=(-2, -1)) for name, q in estimates.items()}


def draw(errors: dict[str, np.ndarray]) -> Figure:
    figure, (absolute, relative) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
    for name, error in errors.items():
        steps = RECORD_EVERY * (np.arange(len(error)) + 1)
        absolute.semilogy(steps, error.mean(axis=1), label=name)
        relative.plot(steps, error.mean(axis=1) / errors["Q-learning"].mean(axis=1))
    absolute.set(xlabel="Step", title="Mean squared distance from Q*")
    relative.set(xlabel="Step", title="The same, relative to Q-learning")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


if __name__ == "__main__":
    errors = simulate()
    for name, error in errors.items():
        print(f"{name}: {error[-len(error) // 5 :].mean():.5f} over the last fifth")
    draw(errors).savefig("step_size.png")
