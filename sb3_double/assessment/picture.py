"""The picture of an assessment."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from sb3_double.parts.curve import Curve
from sb3_double.statistics import mean_interval

_LOOKS = {"agent": ("Greedy\nagent", "C0"), "random": ("Random\nplay", "0.45"), "constant": ("Constant\naction", "C1")}


def draw(scores: dict[str, np.ndarray], curve: Curve, causes: list[str]) -> Figure:
    figure = Figure((8, 3.4), layout="constrained")
    training, after = figure.subplots(1, 2, sharey=True, width_ratios=[5, 3])
    training.set(title="Training episodes, with their exploring", xlabel="Steps", ylabel="Return")
    after.set(title="Fresh episodes, and mean", xlim=(-0.5, len(scores) - 0.5))
    if curve.steps:
        smooth = pd.Series(curve.returns).rolling(1 + len(curve.steps) // 15, min_periods=1, center=True).mean()
        training.scatter(curve.steps, curve.returns, 6, "C0", alpha=0.3, linewidths=0)
        training.plot(curve.steps, smooth, "C0")
        training.xaxis.set_major_formatter(EngFormatter(sep=""))
    else:
        training.text(0.5, 0.5, "No Monitor saw a training episode end", ha="center", transform=training.transAxes)
        training.set_xticks([])
    for place, (name, own) in enumerate(scores.items()):
        (mean, _, high), colour = mean_interval(own), _LOOKS[name][1]
        after.scatter(place + np.linspace(-0.3, 0.3, len(own)), own, 8, colour, alpha=0.4, linewidths=0)
        after.errorbar(place, mean, high - mean, fmt="o", color="black", markerfacecolor=colour, capsize=4)
        if name != "agent":
            training.axhline(mean, color=colour, linestyle="--", linewidth=1)
    after.set_xticks(range(len(scores)), [_LOOKS[name][0] for name in scores])
    for ax in figure.axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(axis="y", color="0.92")
        ax.set_axisbelow(True)
    if causes:
        figure.suptitle(f"Findings: {'; '.join(causes)}", color="C3", fontsize=10)
    return figure
