"""Cuts one table, with a row for each step, into episodes. What it cannot know, it refuses with the fix."""

import itertools
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
from gymnasium import spaces

from sb3_double.learning.masks import KEY
from sb3_double.learning.trees import at, leaves, name_of, nested

Columns = Mapping[str, str | Sequence[str] | Mapping[str, str | Sequence[str]]]
"""For a field, its column or its columns in order. Observations and actions with parts have those for each part."""

_USUAL_NAMES = {
    "observations": "observation|obs|state",
    "next_observations": "next_(?:observation|obs|state)",
    "actions": "action",
    "rewards": "reward",
    "terminations": "termination|terminated|terminal",
    "truncations": "truncation|truncated|timeout",
    "dones": "done",
    "episode": "episode|episode_id",
    "step": "step|timestep|t",
    "action_probabilities": "action_prob|action_probability|action_probabilitie|propensity|propensitie",
    KEY: KEY,
    f"next_{KEY}": f"next_{KEY}",
}


class _Table:
    def __init__(self, frame: pd.DataFrame, columns: Columns) -> None:
        if unknown := columns.keys() - _USUAL_NAMES.keys():
            raise ValueError(f"columns has {sorted(unknown)}, but its keys must be among {list(_USUAL_NAMES)}.")
        self.frame, self.columns = frame.dropna(how="all"), columns
        if self.frame.empty:
            raise ValueError("The table has no rows.")

    def error(self, row: int | np.integer, fault: str) -> ValueError:
        return ValueError(f"Row {self.frame.index[row]} of the table: {fault}")

    def names(self, field: str, part: str = "") -> list[Hashable]:
        """The columns that the user names, or else those with a usual name and perhaps a number."""
        if (given := self.columns.get(field)) is not None:
            if isinstance(given, Mapping) != bool(part):
                raise ValueError(f"columns[{field!r}] must be a dict by part if, and only if, they have parts.")
            given = given.get(part, ()) if isinstance(given, Mapping) else given
            names: list[Hashable] = [given] if isinstance(given, str | int) else [*given]
            if not set(names) <= set(self.frame):
                raise self.missing(field, f"columns {names}")
            return names
        stem = f"(?:{_USUAL_NAMES[field]})s?"
        if part:
            stem = f"(?:{stem}_|{'next_' if field.startswith('next') else ''}){re.escape(_plain(part))}"
        matches = [(re.fullmatch(rf"{stem}_?(\d*)", _plain(name)), name) for name in self.frame]
        found = sorted(((int(match[1] or -1), name) for match, name in matches if match), key=lambda pair: pair[0])
        numbers, names = [number for number, _ in found], [name for _, name in found]
        if len(names) > 1 and (-1 in numbers or len(set(numbers)) < len(numbers)):
            raise ValueError(f"Each of {names} could hold the table's {field}. Choose with columns={{{field!r}: ...}}.")
        return names

    def missing(self, field: str, what: str) -> ValueError:
        return ValueError(
            f"The table has no {what}, only {list(self.frame)}. Name them with columns={{{field!r}: ...}}. If those "
            "are not its columns, check the sep and skiprows of read_csv."
        )

    def numbers(self, field: str, part: str = "") -> np.ndarray:
        """`[rows, ...]`, with NaN for an empty cell."""
        if not (names := self.names(field, part)):
            raise self.missing(field, f"columns for {field} {part}".strip())
        return np.hstack([self._column(name) for name in names])

    def shaped(self, field: str, space: spaces.Space, part: str = "") -> np.ndarray:
        values, shape = self.numbers(field, part), space.shape or ()
        if values.ndim > 2:  # the cells have their own shape, which tells the order of a picture's axes
            return values
        if values.shape[1] != np.prod(shape) or len(shape) > 2:
            raise ValueError(
                f"The columns {self.names(field, part)} hold {values.shape[1]} numbers for each row, but the {field} "
                f"are in {space}. Name the right ones with columns={{{field!r}: ...}}."
            )
        return values.reshape(-1, *shape)

    def _column(self, name: Hashable) -> np.ndarray:
        if (cells := self.frame[name].to_numpy()).dtype.kind in "biuf":
            return cells[:, None]
        rows = []
        for row, cell in enumerate(cells):
            try:
                rows.append(_numbers_in(cell))
            except (ValueError, TypeError):
                hint = "If it has a decimal comma or a thousands mark, pass decimal or thousands to read_csv."
                raise self.error(row, f"{name!r} is {cell!r}, which is no number. {hint}") from None
        widest = max(rows, key=np.size)
        for row in (row for row, each in enumerate(rows) if each.shape != widest.shape and not np.isnan(each).all()):
            raise self.error(row, f"{name!r} has {rows[row].size} numbers, where another row has {widest.size}.")
        return np.array([np.resize(each, widest.shape) for each in rows])

    def single(self, field: str) -> np.ndarray:
        return self.shaped(field, spaces.Box(-np.inf, np.inf, ())).reshape(len(self.frame))

    def flag(self, field: str) -> np.ndarray:
        values = np.nan_to_num(self.single(field)) if self.names(field) else np.zeros(len(self.frame))
        for row in np.flatnonzero((values != 0) & (values != 1)):
            raise self.error(row, f"{field} is {values[row]}, which is neither true nor false.")
        return values == 1


def _plain(name: Hashable) -> str:
    """`Obs[0]` and `obs 0` are both `obs_0`."""
    return re.sub(r"[\W_]+", "_", str(name).lower()).strip("_")


def _numbers_in(cell: object) -> np.ndarray:
    """A CSV file has an array as text in brackets."""
    if isinstance(cell, str):
        text = cell.strip().lower().replace("true", "1").replace("false", "0")
        is_array = text.startswith("[") or (text.startswith("(") and "," in text)  # to accountants, (5) is -5
        cell = re.findall(r"[^][(),\s]+", text) if is_array else text or None
    elif isinstance(cell, tuple):  # whose parts may differ in size, as those of a mask do
        return np.concatenate([_numbers_in(part) for part in cell])
    array = np.array(np.nan if cell is None or cell is pd.NA else cell, ndmin=1)
    return array if array.dtype.kind in "biuf" else array.astype(float)


def episodes_in(
    frame: pd.DataFrame, columns: Columns, parts: Mapping[str, spaces.Space], action_space: spaces.Space, masked: bool
) -> Iterator[dict[str, object]]:
    """Each episode also has the labels of its `rows`.

    :param parts: of an observation. A single array has the key "".
    :param masked: whether to read masks beside the observations
    """
    table = _Table(_with_action_parts(frame, action_space), columns)
    starts = _sort_into_episodes(table)
    actions = [table.shaped("actions", part, name_of(path)) for path, part in leaves(action_space)]
    rewards = table.single("rewards")
    terminated, has_ended = _ends(table)
    is_closing = np.isnan(rewards)  # such a row has only an episode's last observation
    for row in np.flatnonzero(is_closing != np.isnan(actions[0].reshape(len(rewards), -1)).all(1)):
        raise table.error(
            row, "its action or its reward is empty. A reward belongs in the row of the action that earned it."
        )
    starts[1:] |= is_closing[:-1] | (has_ended[:-1] & ~is_closing[1:])

    def states(prefix: str) -> dict[str, np.ndarray]:
        found = {key: table.shaped(f"{prefix}observations", part, key) for key, part in parts.items()}
        return found | ({KEY: table.numbers(prefix + KEY)} if masked else {})

    chances = table.numbers("action_probabilities") if table.names("action_probabilities") else None
    before = states("")
    after = states("next_") if any(table.names("next_observations", key) for key in parts) else None
    for key, rows in (after or {}).items():  # a row that does not go on from the one before starts an episode
        starts[1:] |= (rows[:-1] != before[key][1:]).any(tuple(range(1, rows.ndim)))

    for start, stop in itertools.pairwise([*np.flatnonzero(starts), len(starts)]):
        last = stop - 1
        # The last row is a step only if we know where it led, or need not know.
        is_step = not is_closing[last] and (after is not None or terminated[last])
        steps, final = np.arange(start, last + is_step), after if after and is_step else before
        seen = {key: np.concatenate([before[key][steps], final[key][last:stop]]) for key in before}
        yield {
            "rows": table.frame.index[np.append(steps, last)],
            "observations": seen.get("", seen),
            "infos": seen,
            "actions": nested(action_space, (part[steps] for part in actions)),
            "rewards": rewards[steps],
            "action_probabilities": None if chances is None else chances[steps],
            "terminations": (steps == last + is_step - 1) & terminated[start:stop].any(),
            "truncations": np.zeros(len(steps), bool),
        }


def _with_action_parts(frame: pd.DataFrame, space: spaces.Space) -> pd.DataFrame:
    """A column `action` of dicts or tuples becomes a column for each part."""
    if "action" not in frame or not isinstance(space, spaces.Dict | spaces.Tuple):
        return frame
    cells = frame["action"].where(frame["action"].map(lambda cell: isinstance(cell, Mapping | tuple)))
    if cells.isna().all():
        return frame
    parts = {f"action_{name_of(path)}": cells.map(partial(at, path=path), "ignore") for path, _ in leaves(space)}
    return frame.drop(columns="action").assign(**parts)


def _ends(table: _Table) -> tuple[np.ndarray, np.ndarray]:
    """The rows at which an episode really ends, and those at which it stops for any reason."""
    terminated, truncated, done = map(table.flag, ("terminations", "truncations", "dones"))
    if table.names("terminations"):
        return terminated, terminated | truncated | done
    if table.names("truncations"):
        return done & ~truncated, truncated | done
    name = next(iter(table.names("dones")), "done")
    raise ValueError(
        f"The table does not tell real ends from time limits. If a column marks real ends, pass "
        f"columns={{'terminations': {name!r}}}, and if it marks cuts, columns={{'truncations': {name!r}}}. If the task "
        "never ends, add table.assign(terminated=False), and tell its runs apart with columns={'episode': ...}."
    )


def _sort_into_episodes(table: _Table) -> np.ndarray:
    """Put the rows in order, and say which of them start an episode by the columns `episode` and `step`."""
    names, steps = table.names("episode"), table.single("step") if table.names("step") else None
    for row in np.flatnonzero(table.frame[names].isna().any(axis=1)):
        raise table.error(row, "its episode is empty. If it is that of the row above, fill the column with ffill().")
    ids = table.frame.groupby(names, sort=False).ngroup().to_numpy() if names else np.zeros(len(table.frame))
    if names and steps is not None:
        order = np.lexsort((steps, ids))
        table.frame, ids, steps = table.frame.iloc[order], ids[order], steps[order]
    for row in np.flatnonzero(np.diff(ids) < 0) + 1:
        raise table.error(row, "its episode has earlier rows elsewhere. Give their order with columns={'step': ...}.")
    starts = np.diff(ids, prepend=-1) != 0
    if steps is not None:
        starts |= (steps == steps.min()) & (not names)
        for row in np.flatnonzero(~starts[1:] & (np.diff(steps) != 1)) + 1:
            raise table.error(
                row,
                f"step {steps[row]} follows step {steps[row - 1]}. Give each unbroken stretch its own episode. If the "
                "rows do follow each other, pass columns={'step': []}.",
            )
    return starts
