"""Writes the manual's marked tables from the files in studies/results: python docs/result_tables.py"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from sb3_double.statistics import mean_interval

DOCS = Path(__file__).parent
RESULTS = DOCS.parent / "studies" / "results"
MARKED = re.compile(r"(<!-- table: (\w+) -->\n\n)(?:\|.*\n)*\n?")


def number(value: float, size: float) -> str:
    decimals = 2 if abs(size) < 2 else 1 if abs(size) < 50 else 0
    return f"{value:z,.{decimals}f}".replace("-", "−")


def median_and_range(values: pd.Series) -> str:
    low, median, high = (number(value, values.median()) for value in values.quantile([0, 0.5, 1]))
    return median if low == high else f"{median} ({low} to {high})"


def mean_and_interval(values: pd.Series) -> str:
    """With half the width of Student's 95% interval."""
    mean, _, high = mean_interval(values.to_numpy())
    size = max(abs(mean), high - mean, 2)
    return f"{number(mean, size)} ± {number(high - mean, size)}"


class Table(NamedTuple):
    files: str
    """The names of the CSV files, with spaces between them."""
    rows: str
    columns: str
    figure: str
    cell: Callable[[pd.Series], str] = median_and_range
    only: str | None = None
    """Picks the runs, as a pandas query."""


SMALL = "task.str.match('CartPole|Acrobot|MiniGrid')"
PRESETS = "agent in ('DoubleDQN', 'DHDDQL', 'DNDDQL')"
OWN_ACTIONS = "SharedBudget", "Blend", "Workshop"
EQUAL_TIME = (
    "agent in ('DQN', 'Double DQN') and timesteps == 1e6 or agent in ('DH-DDQL', 'DN-DDQL') and timesteps == 6e5"
)
TABLES = {
    "auto": Table("auto auto_peers", "task", "agent", "score"),
    "auto_ablation": Table("auto_ablation", "agent", "task", "score"),
    "auto_pixels": Table("auto_minatar auto_pixels", "task", "agent", "score"),
    "held_out": Table("defaults", "task", "agent", "score", only=f"not {SMALL} and agent not in ('C51', 'DoubleDQN')"),
    "awkward": Table("awkward", "task", "agent", "score"),
    "budgets": Table("budgets", "task", "agent", "return"),
    "defaults": Table("defaults", "task", "agent", "return", only=f"{SMALL} and {PRESETS}"),
    "zoo": Table("cartpole classic", "agent", "task", "score"),
    "pong": Table("pong", "agent", "task", "score"),
    "hidden_state": Table("memory", "task", "agent", "return", only="task not in ('Wear', 'Van')"),
    "hidden_state_held_out": Table("memory", "task", "agent", "score", only="task in ('Wear', 'Van')"),
    "continuous": Table("actions", "task", "agent", "return", only=f"task not in {OWN_ACTIONS}"),
    "own_actions": Table("actions", "task", "agent", "score", only=f"task in {OWN_ACTIONS}"),
    "dials": Table("dials", "agent", "steps", "profit"),
    "offline": Table("offline", "task log", "agent", "return"),
    "going_online": Table("offline_to_online", "task", "after", "return"),
    "symptoms": Table("symptoms", "run", "figure", "value"),
    "small_bias": Table("overestimation", "agent", "task", "overestimation", mean_and_interval),
    "minatar_bias": Table("minatar", "agent", "task", "overestimation", mean_and_interval),
    "minatar_score": Table("minatar", "agent", "task", "score", mean_and_interval),
    "minatar_score_in_time": Table("minatar_curves", "agent", "task", "score", mean_and_interval, EQUAL_TIME),
}


def table(name: str) -> str:
    spec = TABLES[name]
    runs = pd.concat(pd.read_csv(RESULTS / f"{file}.csv") for file in spec.files.split())
    if spec.only:
        runs = runs.query(spec.only)
    rows, columns = spec.rows.split(), list(runs[spec.columns].unique())
    lines = [[*map(str.capitalize, rows), *map(str, columns)], ["---"] * (len(rows) + len(columns))]
    for labels, group in runs.groupby(rows, sort=False):
        cells = {column: spec.cell(values) for column, values in group.groupby(spec.columns)[spec.figure]}
        lines.append([*labels, *(cells.get(column, "no result") for column in columns)])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def with_tables(page: str) -> str:
    return MARKED.sub(lambda found: f"{found[1]}{table(found[2])}\n", page)


if __name__ == "__main__":
    for path in DOCS.glob("*.md"):
        path.write_text(with_tables(path.read_text("utf-8")), "utf-8")
