"""Four estimators of a maximum, as the number of actions grows. Writes estimators.png."""

from functools import partial

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from sb3_double.tabular import (
    double_estimator,
    ensemble_estimator,
    maxmin_estimator,
    single_estimator,
    thrun_schwartz_bias,
)

N_ACTIONS = np.array([1, 2, 4, 8, 16, 32, 64, 128])
GAMMA, NOISE = 0.99, 1.0


def simulate(lead: float, n_runs: int = 50_000, seed: int = 0) -> dict[str, np.ndarray]:
    """The mean error of the target when the first action is better than the others by ``lead``."""
    samples = np.random.default_rng(seed).uniform(-NOISE, NOISE, (n_runs, N_ACTIONS.max(), 4))
    samples[:, 1:] -= lead
    estimators = {
        "single, 1 sample per action": (single_estimator, samples[..., :1]),
        "single, 2 samples": (single_estimator, samples[..., :2]),
        "double, 2 samples": (double_estimator, samples[..., :2]),
        "Maxmin, 4 samples": (partial(maxmin_estimator, n_parts=4), samples),
        "EBQL, 4 samples": (partial(ensemble_estimator, n_parts=4), samples),
    }
    return {
        name: np.array([GAMMA * estimate(data[:, :n]).mean() for n in N_ACTIONS])
        for name, (estimate, data) in estimators.items()
    }


def draw(equal: dict[str, np.ndarray], unequal: dict[str, np.ndarray]) -> Figure:
    figure, axes = plt.subplots(1, 2, figsize=(9, 3.6), sharey=True, layout="constrained")
    titles = "All actions equally good", "One action better than the rest"
    for ax, biases, title in zip(axes, (equal, unequal), titles, strict=True):
        ax.axhline(0, color="grey", linewidth=0.8)
        for name, bias in biases.items():
            ax.plot(N_ACTIONS, bias, "x:" if name.startswith("EBQL") else "o-", label=name)  # it covers "double"
        ax.set(xscale="log", xlabel="Number of actions", title=title)
        ax.set_xticks(N_ACTIONS, labels=N_ACTIONS)
        ax.minorticks_off()
    n = np.geomspace(1, N_ACTIONS.max())
    axes[0].plot(n, thrun_schwartz_bias(n, NOISE, GAMMA), "k--", label="γ ε (n−1)/(n+1)")
    axes[0].set_ylabel("Bias of the target")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


if __name__ == "__main__":
    equal, unequal = simulate(lead=0), simulate(lead=0.5)
    for name in equal:
        print(f"{name}, {N_ACTIONS[-1]} actions: {equal[name][-1]:+.3f} if equal, {unequal[name][-1]:+.3f} if not")
    draw(equal, unequal).savefig("estimators.png")
