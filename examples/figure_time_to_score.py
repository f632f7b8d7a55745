"""Score against CPU time, beside SB3's best agent. Writes time_to_score.png from benchmarks/time_to_score.py's rows."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

RESULTS = Path(__file__).parents[1] / "studies" / "results" / "time_to_score.csv"
OURS = "auto_dqn"
NAMES = {OURS: "AutoDQN", "dqn": "DQN", "ppo": "PPO", "sac": "SAC", "ppo_lstm": "RecurrentPPO"}
KINDS = {"hidden": "Hidden state", "continuous": "Continuous actions"}


def median_curve(rows: pd.DataFrame) -> pd.Series:
    """Over the seeds, of the best score so far. A run stops at the goal, and keeps that score from then on."""
    by_seed = rows.pivot_table("score", "seconds", "seed").cummax().ffill()
    return by_seed.dropna().median(axis=1)


def best_peer(curves: dict[str, pd.Series], goal: float) -> str | None:
    """The first to reach the goal, or else the one that ends highest."""

    def rank(agent: str) -> tuple[float, float]:
        curve = curves[agent]
        return min(curve.index[curve >= goal], default=np.inf), -curve.iloc[-1]

    return min(curves.keys() - {OURS}, key=rank, default=None)


def draw(rows: pd.DataFrame) -> Figure:
    kinds = rows[rows.agent.isin(NAMES)].groupby(["kind", "task", "goal"], sort=False)
    figure, axes = plt.subplots(1, len(kinds), figsize=(2.5 * len(kinds), 2.7), layout="constrained", squeeze=False)
    for ax, ((kind, task, goal), own) in zip(axes[0], kinds, strict=True):
        curves = {agent: median_curve(runs) for agent, runs in own.groupby("agent")}
        for agent in filter(None, (OURS, best_peer(curves, goal))):
            curve = curves[agent]
            ax.plot(curve[curve.shift().fillna(-np.inf) < goal], label=NAMES[agent], drawstyle="steps-post")
        ax.axhline(goal, color="grey", linewidth=0.8, linestyle=":")
        ax.set_title(f"{KINDS.get(kind, kind.capitalize())}\n{task}", fontsize=10)
        ax.set(xlabel="CPU seconds", xlim=(0, None))
        ax.legend(fontsize=8, frameon=False)
    axes[0, 0].set_ylabel("Best score so far")
    return figure


if __name__ == "__main__":
    draw(pd.read_csv(sys.argv[1] if len(sys.argv) > 1 else RESULTS)).savefig("time_to_score.png", dpi=120)
