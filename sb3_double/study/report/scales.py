"""Puts each task's scores on a scale that others share.

`atari_scores.csv` has the random and human scores of 57 games with no-op starts, as tabulated in DeepMind's dqn_zoo.
"""

import contextlib
import csv
import io
import math
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ale_py
import gymnasium as gym

from sb3_double.study.errors import StudyError
from sb3_double.study.report.results import Result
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

    def __call__(self, scores: Any) -> Any:
        return (scores - self.zero) / (self.one - self.zero)


def read_reference(path: Path) -> dict[str, Scale]:
    try:
        # A table copied from a paper has typographic minus signs.
        content = unicodedata.normalize("NFKC", read_limited(path).decode("utf-8-sig")).replace("\N{MINUS SIGN}", "-")
        lines = io.StringIO(content, newline="").readlines()
        # A title or a spreadsheet's notes may stand above the header.
        top = next((n for n, line in enumerate(lines) if _is_header(line)), 0)
        reader = csv.reader(lines[top:], delimiter=max(",;\t", key="".join(lines[top : top + 1]).count))
        rows = [(top + reader.line_num, [text.strip() for text in row]) for row in reader if "".join(row).strip()]
    except (UnicodeDecodeError, csv.Error) as error:
        raise StudyError(f"{path} must be a CSV file in UTF-8: {error}.") from error
    header = [name.lower() for name in rows[0][1]] if rows else []
    if any(header.count(name) != 1 for name in _COLUMNS):
        raise StudyError(f"{path} must start with the columns game, random and human, not {header}.")
    scales = {}
    numbers = [row[header.index(name)] for _, row in rows[1:] if len(row) == len(header) for name in _COLUMNS[1:]]
    marks = {mark for text in numbers if len(found := _readings(text)) == 1 for mark in found}
    for line, row in rows[1:]:
        if len(row) != len(header):
            raise StudyError(f"{path}, line {line}: {len(row)} values for {len(header)} columns.")
        game, *texts = (row[header.index(name)] for name in _COLUMNS)
        zero, one = (_number(text, marks, f"{path}, line {line}") for text in texts)
        if not -math.inf < zero < one < math.inf:
            raise StudyError(f"{path}, line {line}: random and human must be rising numbers like 1234.5, not {texts}.")
        if not _key(game):
            raise StudyError(f"{path}, line {line}: the game has no name.")
        if _key(game) in scales:
            raise StudyError(f"{path}, line {line}: {game!r} is listed twice.")
        scales[_key(game)] = Scale(HUMAN, zero, one)
    return scales


def _is_header(line: str) -> bool:
    return set(_COLUMNS) <= {name.strip().strip('"') for name in re.split("[,;\t]", line.lower())}


def _readings(text: str) -> dict[str, float]:
    """The number under each decimal mark that makes sense of it."""
    readings, digits = {}, re.sub(r"(?<=\d)[ '’](?=\d{3})", "", text)
    for mark, grouping in (".,", ",."):
        if re.fullmatch(rf"[-+]?([1-9]\d{{0,2}}([{grouping}]\d{{3}})+|\d*)([{mark}]\d*)?([eE][-+]?\d+)?", digits):
            with contextlib.suppress(ValueError):
                readings[mark] = float(digits.replace(grouping, "").replace(mark, "."))
    return readings


def _number(text: str, marks: set[str], place: str) -> float:
    """:param marks: the decimal marks that the table's other numbers show"""
    readings = _readings(text)
    if len(set(readings.values())) < 2:
        return next(iter(readings.values()), math.nan)
    if len(marks) != 1:
        both = " or ".join(f"{number:g}" for number in readings.values())
        raise StudyError(f"{place}: {text} may be {both}. Use no thousands separator, and other than three decimals.")
    return readings[next(iter(marks))]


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
