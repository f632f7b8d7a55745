"""A worker of a search: it takes trials from the shared storage until there are enough."""

import errno
import gc
import shutil
import traceback
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from filelock import BaseFileLock, FileLock, Timeout
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

from sb3_double.study.run.training import Machine, Training
from sb3_double.study.tune.space import SearchSpace
from sb3_double.validation import one_line

STORAGE = "optuna.log"
STUDY_NAME = "tune"
ENDED = TrialState.COMPLETE, TrialState.PRUNED
_TRIALS_BEFORE_PRUNING = 5
_MAX_FAILURES = 3
_QUICK_EVALUATION = {"points": 5, "final_episodes": 10, "overestimation": False}


def open_storage(root: Path) -> JournalStorage:
    """A journal, since SQLite is not safe on the network file systems of clusters."""
    lock: Any = _JournalLock(root / STORAGE)
    return JournalStorage(JournalFileBackend(str(root / STORAGE), lock))


class _JournalLock:
    """Held around each append. Optuna's own lock needs a symbolic link, which Windows refuses, and outlives a kill."""

    def __init__(self, journal: Path) -> None:
        self._journal, self._lock = journal, FileLock(journal.with_name(".journal.lock"))

    def acquire(self) -> bool:
        self._lock.acquire()
        # A full disk leaves half a line, and anything written after it would spoil the journal for good.
        with self._journal.open("r+b") as file:
            file.seek(max(self._journal.stat().st_size - 1, 0))
            if file.read(1) not in (b"", b"\n"):
                file.truncate(self._journal.read_bytes().rfind(b"\n") + 1)
        return True

    def release(self) -> None:
        self._lock.release()


class _BelowMedian(optuna.pruners.BasePruner):
    """Judges the mean of all seeds so far. Under Optuna's `MedianPruner`, a lucky first seed saves a trial."""

    def prune(self, study: optuna.Study, trial: optuna.trial.FrozenTrial) -> bool:
        n_seeds = trial.last_step
        complete = [other.intermediate_values for other in study.get_trials(False, [TrialState.COMPLETE])]
        if n_seeds is None or len(means := [v[n_seeds] for v in complete if n_seeds in v]) < _TRIALS_BEFORE_PRUNING:
            return False
        return bool(trial.intermediate_values[n_seeds] < np.median(means))


@dataclass(frozen=True)
class Searching:
    space: SearchSpace
    root: Path
    n_trials: int
    machine: Machine
    number: int
    can_resume = True

    @property
    def log(self) -> Path:
        return self.root / "workers" / f"{self.number}.txt"

    def __call__(self) -> None:
        self.machine.imports.load()
        storage, failures = open_storage(self.root), 0
        while failures < _MAX_FAILURES and (claim := self._claim(storage)):
            trial, lock = claim
            try:
                failures += not self._try(trial)
            finally:
                lock.release()
            gc.collect()  # a model and its callbacks refer to each other, and hold a buffer

    def died(self, cause: str) -> None:
        print(f"Worker {self.number} has stopped. {cause} See {self.log}")

    def _claim(self, storage: JournalStorage) -> tuple[optuna.Trial, BaseFileLock] | None:
        """A trial that a killed worker left behind, or else a new one. Its lock shows that a worker has it."""
        with FileLock(self.root / "trials" / ".lock"):
            study_id = storage.get_study_id_from_name(STUDY_NAME)
            trials = storage.get_all_trials(study_id, deepcopy=False)
            study = optuna.load_study(
                study_name=STUDY_NAME,
                storage=storage,
                # One seed for all would have every worker try the same settings.
                sampler=optuna.samplers.TPESampler(seed=len(trials), multivariate=True, constant_liar=True),
                pruner=_BelowMedian(),
            )
            for number in [trial.number for trial in trials if trial.state == TrialState.RUNNING]:
                if lock := self._lock(number):
                    trial_id = storage.get_trial_id_from_study_id_trial_number(study_id, number)
                    if storage.get_trial(trial_id).state == TrialState.RUNNING:  # it may just have ended
                        return optuna.Trial(study, trial_id), lock
                    lock.release()
            if sum(trial.state != TrialState.FAIL for trial in trials) >= self.n_trials:
                return None
            trial = study.ask()
            lock = self._lock(trial.number)
            assert lock is not None
            return trial, lock

    def _lock(self, number: int) -> BaseFileLock | None:
        lock = FileLock(self.root / "trials" / str(number) / ".lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return None
        return lock

    def _try(self, trial: optuna.Trial) -> bool:
        """Tell whether the trial ended without a fault."""
        folder = self.root / "trials" / str(trial.number)
        try:
            cell = self.space.cell(trial)
            trial.set_user_attr("settings", cell.settings)
            scores: list[np.floating] = []
            for run in replace(cell, evaluation=cell.evaluation | _QUICK_EVALUATION).runs(folder):
                if scores and trial.should_prune():
                    raise optuna.TrialPruned
                Training(run, self.machine)()
                # Two evaluations tell a steady agent from one that happens to end well.
                scores.append(np.mean([np.mean(item["scores"]) for item in run.read().evaluations[-2:]]))
                trial.report(float(np.mean(scores)), len(scores))
            trial.study.tell(trial, float(np.mean(scores)))
        except (optuna.TrialPruned, FloatingPointError) as reason:
            if not isinstance(reason, optuna.TrialPruned):
                trial.set_user_attr("diverged", one_line(reason))
            trial.study.tell(trial, state=TrialState.PRUNED)
        except Exception as error:
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise  # no fault of the trial, which goes on once there is room
            traceback.print_exc()
            trial.set_user_attr("error", f"{one_line(error)} See {self.log}")
            trial.study.tell(trial, state=TrialState.FAIL)
            return False
        shutil.rmtree(folder / self.space.base.folder.partition("/")[0], ignore_errors=True)
        return True
