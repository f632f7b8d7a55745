"""Trains one run to its end, from its checkpoint if it has one."""

import contextlib
import json
import shutil
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch as th
from filelock import FileLock
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import KVWriter, Logger, make_output_format
from stable_baselines3.common.utils import set_random_seed

from sb3_double.agent.algorithm import ComposedDQN
from sb3_double.agent.resuming import ResumeCallback
from sb3_double.saving.atomic import replacing
from sb3_double.study.plan.imports import Imports
from sb3_double.study.plan.runs import CHECKPOINT, LOG, Record, Run
from sb3_double.study.run.builder import RunBuilder
from sb3_double.study.run.evaluation import evaluate
from sb3_double.study.run.preflight import setting_names
from sb3_double.study.run.training_log import TrainingLog
from sb3_double.validation import one_line
from sb3_double.zoo.agents import is_ours

_MAX_STEPS_BETWEEN_CHECKPOINTS = 1_000_000
_SECONDS_BETWEEN_RECORDS = 20


@dataclass(frozen=True)
class Machine:
    """What a worker needs beside a run's settings."""

    imports: Imports
    device: str
    threads: int
    tensorboard: bool = False


@dataclass(frozen=True)
class Training:
    """The work of one run."""

    run: Run
    machine: Machine

    @property
    def log(self) -> Path:
        return self.run.folder / LOG

    @property
    def can_resume(self) -> bool:
        return is_ours(self.run.cell.algo)

    def __call__(self) -> None:
        # Blocks while a worker of a killed command writes its last checkpoint.
        with FileLock(self.run.folder / ".lock"):
            record = self.run.read()
            if record.state == "finished":
                return
            try:
                self._train(record)
            except Exception as error:
                record.state, record.error = "failed", one_line(error)
                self.run.write(record)
                with self.log.open("a", encoding="utf-8") as log:
                    traceback.print_exc(file=log)
                raise

    def died(self, cause: str) -> None:
        record = self.run.read()
        if record.state in ("missing", "unfinished"):
            record.state, record.error = "failed", cause
            self.run.write(record)

    def _train(self, record: Record) -> None:
        run, checkpoint = self.run, self.run.folder / CHECKPOINT
        if record.state == "missing":
            checkpoint.unlink(missing_ok=True)  # of settings that were changed before they gave a result
        record.state, record.error = "unfinished", ""
        run.write(record)
        (imports := self.machine.imports).load()
        th.set_num_threads(self.machine.threads)
        if is_resumed := checkpoint.exists():
            _keep_episode_logs(checkpoint)
        builder = RunBuilder(run, self.machine.device, imports.packages, imports.folders)
        set_random_seed(run.seed)
        model = builder.build_model()
        assert model.env is not None
        training_log = TrainingLog()
        with contextlib.closing(model.env), contextlib.closing(self._logger(training_log, is_resumed)) as logger:
            if is_resumed and isinstance(model, ComposedDQN):
                model = type(model).load_checkpoint(checkpoint, model.env, self.machine.device, trusted=True)
                record.resumed_at.append(model.num_timesteps)
            else:
                record.seconds = record.evaluation_seconds = 0.0
                record.resumed_at, record.versions, record.devices = [], [], []
            model.set_logger(logger)
            record.devices = list(dict.fromkeys([*record.devices, str(model.device)]))
            if (versions := imports.versions()) not in record.versions:
                record.versions.append(versions)
            record.arguments = record.arguments if is_resumed else _arguments(model, run.cell.algo)

            recorder = _Recorder(builder, record, training_log, model.num_timesteps)
            callbacks = [*builder.callbacks, recorder]
            if self.can_resume:
                interval = min(recorder.due[0], _MAX_STEPS_BETWEEN_CHECKPOINTS)
                callbacks.append(ResumeCallback(checkpoint, interval))
            steps = max(run.cell.n_timesteps - model.num_timesteps, 0)
            model.learn(steps, callback=callbacks, reset_num_timesteps=not is_resumed)
            builder.save_trained_model(model)
            record.arguments = _arguments(model, run.cell.algo)  # some follow the run
            recorder.finish()
        checkpoint.unlink(missing_ok=True)

    def _logger(self, training_log: TrainingLog, is_resumed: bool) -> Logger:
        events = self.run.folder / "tensorboard"
        if not is_resumed:
            shutil.rmtree(events, ignore_errors=True)
        writers: list[KVWriter] = [make_output_format("tensorboard", str(events))] if self.machine.tensorboard else []
        return Logger(str(self.run.folder), [training_log, *writers])


class _Recorder(BaseCallback):
    """Evaluates at evenly spaced steps, and keeps the run's record up to date."""

    def __init__(self, builder: RunBuilder, record: Record, training_log: TrainingLog, first_step: int) -> None:
        super().__init__()
        self._builder, self._record, self._run = builder, record, builder.run
        self._training_log = training_log
        points = self._run.cell.evaluation["points"]
        self.due = [self._run.cell.n_timesteps * (point + 1) // points for point in range(points)]
        record.evaluations = [item for item in record.evaluations if item["timesteps"] <= first_step]
        record.training = [item for item in record.training if item["timesteps"] <= first_step]
        self._written_at = time.monotonic()

    def _on_training_start(self) -> None:
        self._write()

    def _on_step(self) -> bool:
        # The last point waits for the last update.
        while (point := len(self._record.evaluations)) < len(self.due) - 1 and self.num_timesteps >= self.due[point]:
            self._evaluate(self.due[point], self._run.cell.evaluation["episodes"])
            self._write()
        if time.monotonic() - self._written_at > _SECONDS_BETWEEN_RECORDS:
            self._write()
        return True

    def finish(self) -> None:
        # A user's callback may have ended training early.
        self._evaluate(min(self.model.num_timesteps, self.due[-1]), self._run.cell.evaluation["final_episodes"])
        evaluations = self._record.evaluations
        width = min(len(item["scores"]) for item in evaluations)
        with replacing(self._run.folder / "evaluations.npz") as file:  # for the Zoo's own plots
            steps, scores = zip(*((item["timesteps"], item["scores"][:width]) for item in evaluations), strict=True)
            np.savez(file, timesteps=steps, results=scores)
        self._record.state = "finished"
        self._write()

    def _evaluate(self, timesteps: int, n_episodes: int) -> None:
        record, started = self._record, time.monotonic()
        seconds = record.seconds + started - self._written_at - record.evaluation_seconds
        result = evaluate(self.model, self._builder, len(record.evaluations), n_episodes)
        record.evaluation_seconds = round(record.evaluation_seconds + time.monotonic() - started, 3)
        figures = {"score": np.mean(result["scores"]), "overestimation": result.get("bias"), **result.get("info", {})}
        for name, value in figures.items():
            self.logger.record(f"eval/{name}", value)
        self.model.dump_logs()
        record.evaluations.append({"timesteps": timesteps, **result})
        record.training.append({"timesteps": timesteps, "seconds": round(seconds, 3)} | self._training_log.take_means())
        print(f"Step {timesteps:,}: score {np.mean(result['scores']):.6g}", flush=True)

    def _write(self) -> None:
        now = time.monotonic()
        self._record.seconds = round(self._record.seconds + now - self._written_at, 3)
        self._record.timesteps, self._written_at = self.model.num_timesteps, now
        self._run.write(self._record)


def _keep_episode_logs(checkpoint: Path) -> None:
    """New `Monitor`s overwrite their files. Keep what they logged up to the checkpoint, under another name."""
    saved_at = checkpoint.stat().st_mtime
    for log in checkpoint.parent.glob("[0-9]*.monitor.csv"):
        lines = [line for line in log.read_bytes().splitlines(keepends=True) if line.endswith(b"\n")]
        started = json.loads(lines[0][1:])["t_start"] if lines else 0
        if kept := [line for line in lines[2:] if started + float(line.split(b",")[2]) <= saved_at]:
            with replacing(log.with_name(f"from-{started:.3f}.{log.name}")) as file:
                file.writelines(lines[:2] + kept)


def _arguments(model: BaseAlgorithm, algo: str) -> dict[str, object]:
    """The agent's arguments with their defaults filled in, which the Zoo's `config.yml` leaves out."""
    names = sorted(setting_names(algo) & vars(model).keys() - {"policy"})
    return json.loads(json.dumps({name: getattr(model, name) for name in names}, default=repr, skipkeys=True))
