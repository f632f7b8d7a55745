"""Writes the manual's marked tables from the files in studies/results: python docs/result_tables.py"""

import math
import re
import statistics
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
    prepare: Callable[[pd.DataFrame], pd.DataFrame] = pd.DataFrame
    """From the files' rows to one row for each run."""


def with_budgets(runs: pd.DataFrame) -> pd.DataFrame:
    seeds = runs.groupby(["task", "agent"]).seed.transform("size")
    return runs.assign(steps=runs.timesteps.map("{:,}".format), seeds=seeds.astype(str))


def times_to_goal(evaluations: pd.DataFrame) -> pd.DataFrame:
    """The time is infinite for a run that was stopped before its goal."""
    last = evaluations.groupby(["task", "agent", "seed"], sort=False).last().reset_index()
    times = last.seconds.where(last.score >= last.goal, math.inf)
    return last.assign(time=times, task=last.task + " to " + last.goal.map("{:g}".format).str.replace("-", "−"))


def median_time(seconds: pd.Series) -> str:
    return "not reached" if math.isinf(median := statistics.median(seconds)) else number(median, median)


NEVER_TUNED = "task.str.contains('FrozenLake|LavaGap|PositionOnlyPendulum|MountainCarContinuous|Reacher')"
SHORT = "task.str.match('CliffWalking|Highway|Acrobot|CartPole|Lander[0-9S]')"
CONTINUOUS = "task in ('Pendulum', 'LanderContinuous', 'BipedalWalker')"
EQUAL_TIME = (
    "agent in ('DQN', 'Double DQN') and timesteps == 1e6 or agent in ('DH-DDQL', 'DN-DDQL') and timesteps == 6e5"
)
TABLES = {
    "auto": Table("auto", "task steps seeds", "agent", "score", only=f"not {NEVER_TUNED}", prepare=with_budgets),
    "never_tuned": Table("auto", "task steps seeds", "agent", "score", only=NEVER_TUNED, prepare=with_budgets),
    "awkward": Table(
        "scores", "task", "agent", "score", only=f"agent == 'AutoDQN' and not {SHORT} and not {CONTINUOUS}"
    ),
    "continuous": Table("scores", "task", "agent", "return", only=CONTINUOUS),
    "budgets": Table("scores", "task", "agent", "return", only=f"agent == 'AutoDQN' and {SHORT}"),
    "time_to_score": Table("time_to_score", "agent", "task", "time", median_time, prepare=times_to_goal),
    "zoo": Table("cartpole classic", "agent", "task", "score"),
    "pong": Table("pong", "agent", "task", "score"),
    "offline": Table("offline", "task log", "agent", "return"),
    "symptoms": Table("symptoms", "run", "figure", "value"),
    "small_bias": Table("overestimation", "agent", "task", "overestimation", mean_and_interval),
    "minatar_bias": Table("minatar", "agent", "task", "overestimation", mean_and_interval),
    "minatar_score": Table("minatar", "agent", "task", "score", mean_and_interval),
    "minatar_score_in_time": Table("minatar_curves", "agent", "task", "score", mean_and_interval, EQUAL_TIME),
}


def table(name: str) -> str:
    spec = TABLES[name]
    runs = spec.prepare(pd.concat(pd.read_csv(RESULTS / f"{file}.csv") for file in spec.files.split()))
    if spec.only:
        runs = runs.query(spec.only)
    rows, columns = spec.rows.split(), list(runs[spec.columns].unique())
    lines = [[*map(str.capitalize, rows), *map(str, columns)], ["---"] * (len(rows) + len(columns))]
    for labels, group in runs.groupby(rows, sort=False):
        cells = {column: spec.cell(values) for column, values in group.groupby(spec.columns)[spec.figure]}
        lines.append([*labels, *(cells.get(column, "—") for column in columns)])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def with_tables(page: str) -> str:
    return MARKED.sub(lambda found: f"{found[1]}{table(found[2])}\n", page)


if __name__ == "__main__":
    for path in DOCS.glob("*.md"):
        path.write_text(with_tables(path.read_text("utf-8")), "utf-8")
