"""What a study consists of, and the record that each run keeps of itself."""

import functools
import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from sb3_double.saving.atomic import replacing
from sb3_double.study.plan.values import suffixes
from sb3_double.validation import InputError, Values

RECORD = "run.json"
LOG = "log.txt"
CHECKPOINT = "checkpoint.zip"


@dataclass(frozen=True)
class Cell:
    """One agent on one task.

    :param agent: the name in the report, and `algo` the Zoo's
    :param task: the name in the report, and `env` Gymnasium's id
    :param folder: relative to the study's. The run of seed n is in `<folder>_<n + 1>`, as the Zoo counts from 1.
    :param settings: a whole block of a Zoo hyperparameter file
    :param edition: of the defaults and the environment seeding. Runs of two editions are never pooled.
    :param given: the settings that the user chose, if the others are the shipped ones
    :param swept: its values of the swept settings, with which `agent` and `task` end
    """

    agent: str
    task: str
    algo: str
    env: str
    folder: str
    settings: Values
    evaluation: Values
    seeds: list[int]
    edition: int = 1
    given: list[str] | None = None
    swept: dict[str, object] = field(default_factory=dict)

    @property
    def entries(self) -> tuple[str, str]:
        """The names of the agent and the task in the study file."""
        agent, task = suffixes(self.swept)
        return self.agent.removesuffix(agent), self.task.removesuffix(task)

    @property
    def n_timesteps(self) -> int:
        return self.settings["n_timesteps"]

    @property
    def identity(self) -> Values:
        """Everything that a result depends on, but the seed."""
        evaluation = {f"evaluation.{name}": value for name, value in self.evaluation.items()}
        edition = {"edition": self.edition} if self.edition > 1 else {}
        return {"algo": self.algo, "env": self.env, **self.settings, **evaluation, **edition}

    @functools.cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps(self.identity, sort_keys=True).encode()).hexdigest()[:16]

    def runs(self, root: Path) -> list["Run"]:
        return [Run(self, seed, root / f"{self.folder}_{seed + 1}") for seed in self.seeds]


@dataclass
class Record:
    """The content of `run.json`. docs/study_reference.md describes each field."""

    fingerprint: str
    state: str = "missing"
    timesteps: int = 0
    seconds: float = 0.0
    evaluation_seconds: float = 0.0
    error: str = ""
    resumed_at: list[int] = field(default_factory=list)
    versions: list[dict[str, str]] = field(default_factory=list)
    devices: list[str] = field(default_factory=list)
    arguments: Values = field(default_factory=dict)
    evaluations: list[Values] = field(default_factory=list)
    training: list[Values] = field(default_factory=list)


@dataclass(frozen=True)
class Run:
    cell: Cell
    seed: int
    folder: Path

    def __str__(self) -> str:
        return f"{self.cell.agent} on {self.cell.task}, seed {self.seed}"

    def read(self) -> Record:
        blank = Record(self.cell.fingerprint)
        if not (self.folder / RECORD).exists():
            return blank
        try:
            record = Record(**read_json(self.folder / RECORD))
        except TypeError as error:
            raise InputError(f"{self.folder / RECORD} is damaged: {error}.") from error
        if record.fingerprint == blank.fingerprint:
            return record
        if record.evaluations and (record.state == "finished" or (self.folder / CHECKPOINT).exists()):
            raise InputError(f"{self.folder} holds results of other settings. Move it away, or use another --out.")
        return blank

    @property
    def is_worth_keeping(self) -> bool:
        """Whether it has finished or can go on. Any other run starts afresh."""
        state = self.read().state
        return state == "finished" or (state != "missing" and (self.folder / CHECKPOINT).exists())

    def write(self, record: Record) -> None:
        write_json(self.folder / RECORD, asdict(record))


def read_json(path: Path) -> Any:  # noqa: ANN401
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}.") from error


def write_json(path: Path, content: object) -> None:
    with replacing(path) as file:
        file.write(json.dumps(content, indent=1).encode() + b"\n")
