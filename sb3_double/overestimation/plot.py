"""Predicted value against true return over training."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from sb3_double.overestimation.callback import FILE_NAME

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_overestimation(runs: str | Path | Iterable[str | Path], ax: "Axes | None" = None) -> "Axes":
    """
    Draw one agent's predicted value and true return: the median over seeds, in a band from 10% to 90%.

    :param runs: Files of :class:`OverestimationCallback`, or folders to search for them. Each file is one
        seed. Only the timesteps that all of them measured are drawn.
    :param ax: Where to draw; by default a new figure.
    """
    import matplotlib.pyplot as plt
    import pandas as pd

    files = _find_files([runs] if isinstance(runs, str | Path) else runs)
    seeds = [pd.read_csv(file, index_col="timesteps") for file in files]
    table = pd.concat(seeds, axis="columns", join="inner", keys=range(len(seeds)))
    if table.empty:
        raise ValueError("the runs have no measured timestep in common: do eval_freq and n_envs agree?")
    if ax is None:
        _, ax = plt.subplots(layout="constrained")
    for column, label in {"predicted": "Predicted value", "actual": "True return"}.items():
        low, median, high = table.xs(column, axis="columns", level=1).quantile([0.1, 0.5, 0.9], axis=1).to_numpy()
        (line,) = ax.plot(table.index, median, label=label)
        ax.fill_between(table.index, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    ax.set(xlabel="Timesteps", ylabel="Discounted return")
    ax.legend(frameon=False)
    return ax


def _find_files(runs: Iterable[str | Path]) -> list[Path]:
    files: set[Path] = set()
    for run in map(Path, runs):
        found = [run] if run.is_file() else list(run.rglob(FILE_NAME))
        if not found:
            raise FileNotFoundError(f"no {FILE_NAME} in {run}")
        files.update(file.resolve() for file in found)
    if not files:
        raise ValueError("runs is empty")
    return sorted(files)
