"""Writes the marked tables of results.md from the files in studies/results: python docs/result_tables.py"""

import re
from pathlib import Path

import pandas as pd

PAGE = Path(__file__).with_name("results.md")
RESULTS = PAGE.parents[1] / "studies" / "results"
MARKED = re.compile(r"(<!-- table: (\w+) -->\n\n)(?:\|.*\n)*")

# File: the columns that name a table's rows, the one that names its columns, and the one with the figures.
TABLES = {
    "auto": (["task", "timesteps"], "agent", "score"),
    "auto_held_out": (["task"], "agent", "score"),
    "auto_ablation": (["agent"], "task", "score"),
    "auto_pixels": (["task", "timesteps"], "agent", "score"),
    "dials": (["agent", "steps"], "task", "profit"),
    "offline": (["task", "log"], "agent", "return"),
}


def number(value: float, largest: float) -> str:
    return f"{value:,.{2 if largest < 2 else 1 if largest < 50 else 0}f}".replace("-", "−")


def cell(values: pd.Series) -> str:
    """The median, and the range if the seeds differ."""
    low, median, high = (number(value, abs(values.median())) for value in values.quantile([0, 0.5, 1]))
    return median if low == high else f"{median} ({low} to {high})"


def table(name: str) -> str:
    rows, column, figure = TABLES[name]
    runs = pd.read_csv(RESULTS / f"{name}.csv")
    columns = list(runs[column].unique())
    lines = [[*(row.replace("timesteps", "steps").capitalize() for row in rows), *columns]]
    lines.append(["---"] * len(lines[0]))
    for keys, group in runs.groupby(rows, sort=False):
        cells = {each: cell(values) for each, values in group.groupby(column)[figure]}
        labels = [key if isinstance(key, str) else f"{key:,}" for key in keys]
        lines.append([*labels, *(cells.get(each, "not run") for each in columns)])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def with_tables(page: str) -> str:
    return MARKED.sub(lambda found: found[1] + table(found[2]), page)


if __name__ == "__main__":
    PAGE.write_text(with_tables(PAGE.read_text("utf-8")), "utf-8")
