"""Each cure's bias against its score, with its cost. Writes cures.png from the results of studies/cures.yml."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure

RESULTS = Path(__file__).parents[1] / "studies" / "results" / "cures.csv"
MARKERS = "osD^v<>P*X"


def draw(runs: pd.DataFrame) -> Figure:
    """:param runs: a report's runs.csv"""
    tasks, costs = runs.task.unique(), runs.groupby("agent").seconds.sum()
    figure, axes = plt.subplots(1, len(tasks), figsize=(10, 4), layout="constrained", squeeze=False)
    for ax, task in zip(axes[0], tasks, strict=True):
        ax.axvline(0, color="grey", linewidth=0.8)
        for marker, (agent, own) in zip(MARKERS, runs[runs.task == task].groupby("agent", sort=False), strict=False):
            bias, score, label = own.overestimation, own.score, f"{agent}, {costs[agent] / costs['DQN']:.1f}×"
            ax.errorbar(bias.mean(), score.mean(), score.sem(), bias.sem(), marker, label=label, elinewidth=0.6)
        ax.set_xscale("symlog", linthresh=2)
        ax.set(xlabel="Bias", ylabel="Score", title=task)
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside right center", title="Time over DQN's")
    return figure


if __name__ == "__main__":
    draw(pd.read_csv(sys.argv[1] if len(sys.argv) > 1 else RESULTS)).savefig("cures.png")
