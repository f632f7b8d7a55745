"""The runs and their curves as data frames, and any table as a CSV file."""

import math

import numpy as np
import pandas as pd

from sb3_double.study.plan.values import comparable, label, shown
from sb3_double.study.report.analysis import Analysis
from sb3_double.study.report.results import BIAS, SCORE, SECONDS, Result

Row = dict[str, object]

_OWN_COLUMNS = (
    *("agent", "task", "variant", "seed", "state", "timesteps", SCORE, "normalised_score", BIAS, SECONDS, "folder"),
    *("remark", "statistic", "against", "value", "low", "high", "finished", "runs"),
)


def naming_columns(run: Result, swept: list[str]) -> Row:
    """The names as in the study file, and each swept setting. A run outside its sweep has the value it ran with."""
    row: Row = {"agent": run.agent_entry, "task": run.task_entry}
    row |= {"variant": label(run.swept)} if swept else {}
    for name in swept:
        value = comparable(run.swept[name] if name in run.swept else run.in_effect.get(name))
        is_plain = isinstance(value, int | float | None)
        row[f"sweep.{name}" if name in _OWN_COLUMNS else name] = value if is_plain else shown(value)
    return row


def run_table(analysis: Analysis) -> pd.DataFrame:
    rows = []
    for run in analysis.results:
        scale = analysis.scales.get(run.task)
        row = naming_columns(run, analysis.swept) | {"seed": comparable(run.seed), "state": run.state}
        row |= {"timesteps": run.timesteps, SCORE: run.final(SCORE)}
        row |= {"normalised_score": float(scale(run.final_score)) if scale else math.nan, BIAS: run.final(BIAS)}
        row |= {SECONDS: run.seconds, "folder": run.folder.as_posix(), "remark": run.remark}
        rows.append(row | {name: run.final(name) for name in run.curves if name not in row})
    return pd.DataFrame(rows)


def curve_table(analysis: Analysis) -> pd.DataFrame:
    runs = analysis.results
    names = pd.DataFrame(
        naming_columns(run, analysis.swept) | {"seed": comparable(run.seed), "state": run.state} for run in runs
    )
    steps = [sorted({step for curve in run.curves.values() for step in curve}) for run in runs]
    columns: dict[str, list[float]] = {"timesteps": [step for own in steps for step in own]}
    for name in dict.fromkeys([SECONDS, SCORE, BIAS, *sorted({name for run in runs for name in run.curves})]):
        curves = (run.curves.get(name, {}) for run in runs)
        columns[name] = [curve.get(step, math.nan) for curve, own in zip(curves, steps, strict=True) for step in own]
    names = names.loc[names.index.repeat(list(map(len, steps)))].reset_index(drop=True)
    return pd.concat([names, pd.DataFrame(columns)], axis=1)


def as_csv(table: pd.DataFrame) -> bytes:
    """No text is read as a formula."""

    def guarded(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value

    texts = table.select_dtypes(exclude=["number", "bool"])
    table = table.copy()
    table[texts.columns] = np.frompyfunc(guarded, 1, 1)(texts.to_numpy(object))  # pandas' map would make 1 a float
    text = table.rename(columns=guarded).to_csv(index=False, lineterminator="\r\n")
    return text.encode("utf-8-sig")  # without the mark, Excel garbles what is not ASCII
