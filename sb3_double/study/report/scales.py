"""Puts each task's scores on a scale that others share.

`atari_scores.csv` has the random and human scores of 57 games with no-op starts, as tabulated in DeepMind's dqn_zoo.
"""

import csv
import math
import re
from dataclasses import dataclass
from pathlib import Path

import ale_py
import gymnasium as gym
import numpy as np
import pandas as pd

from sb3_double.study.report.results import Result
from sb3_double.validation import IN_THOUSANDS, InputError
from sb3_double.zoo.yaml_input import read_limited

gym.register_envs(ale_py)

ATARI_SCORES = Path(__file__).with_name("atari_scores.csv")
HUMAN, RANGE = "human-normalised", "range-normalised"
_COLUMNS = ("game", "random", "human")


@dataclass(frozen=True)
class Scale:
    kind: str
    zero: float
    one: float

    def __call__(self, scores: np.ndarray | float) -> np.ndarray:
        return (np.asarray(scores) - self.zero) / (self.one - self.zero)


def read_reference(path: Path) -> dict[str, Scale]:
    try:
        lines = read_limited(path).decode("utf-8-sig").splitlines() or [""]
        # A title or a spreadsheet's notes may stand above the header.
        names = (re.split(r'\s*[",;\t]\s*', line.strip().lower()) for line in lines)
        top = next((number for number, found in enumerate(names) if set(_COLUMNS) <= set(found)), 0)
        header, *rows = csv.reader(lines[top:], delimiter=max(",;\t", key=lines[top].count))
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{path} must be a CSV file in UTF-8: {error}.") from error
    header = [name.strip().lower() for name in header]
    if any(header.count(name) != 1 for name in _COLUMNS):
        raise InputError(f"{path} must start with the columns game, random and human, not {header}.")
    scales = {}
    for line, row in enumerate(rows, top + 2):
        if not "".join(row).strip():
            continue
        if len(row) != len(header):
            raise InputError(f"{path}, line {line}: {len(row)} values for {len(header)} columns.")
        game, *texts = (row[header.index(name)].strip() for name in _COLUMNS)
        zero, one = (_number(text, f"{path}, line {line}") for text in texts)
        if not -math.inf < zero < one < math.inf:
            raise InputError(f"{path}, line {line}: random and human must be rising numbers like 1234.5, not {texts}.")
        if not _key(game) or _key(game) in scales:
            raise InputError(f"{path}, line {line}: the game {game!r} has no name, or is listed twice.")
        scales[_key(game)] = Scale(HUMAN, zero, one)
    return scales


def _number(text: str, place: str) -> float:
    text = text.replace("\N{MINUS SIGN}", "-")  # as copied from a paper
    if IN_THOUSANDS.fullmatch(text):
        raise InputError(f"{place}: {text} is ambiguous. Use no thousands separator, and other than three decimals.")
    return pd.to_numeric(text.replace(",", "."), errors="coerce")


def scale_of(results: list[Result], reference: dict[str, Scale], minimize: bool) -> Scale | None:
    """For the finished runs of one task. None if it has no reference, and all of its scores are the same."""
    env = results[0].env
    spec = gym.registry.get(env)
    # MinAtar's games have the same names, and other scores.
    game = spec.kwargs["game"] if spec and "AtariEnv" in str(spec.entry_point) else env
    if scale := reference.get(_key(env)) or reference.get(_key(game)):
        return scale
    seen = [score for result in results for score in result.scores.values()]
    worst, best = sorted([min(seen), max(seen)], reverse=minimize)
    return Scale(RANGE, worst, best) if worst != best else None


def _key(name: str) -> str:
    """Papers write Ms. Pac-Man, MsPacman and ms_pacman."""
    return re.sub(r"[\W_]", "", name.lower())
