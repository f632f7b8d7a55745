"""The `sb3-double` command: comparisons of agents, their reports, and searches for settings."""

import os
from pathlib import Path

import pandas as pd


def read_tables(folder: str | os.PathLike[str], *more: str | os.PathLike[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The report's `runs.csv` and `curves.csv` as data frames, read from the runs themselves.

    :param folder: a study's folder, or a log folder of RL Zoo
    :return: a row for each run, and a row for each run and evaluation point
    """
    # Not at the top, since every worker of a study imports this package.
    from sb3_double.study.report.analysis import analyse
    from sb3_double.study.report.frames import curve_table, run_table

    analysis = analyse([Path(each) for each in (folder, *more)])
    return run_table(analysis), curve_table(analysis)
