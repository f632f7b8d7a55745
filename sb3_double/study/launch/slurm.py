"""Does work as SLURM job arrays, through submitit."""

import math
import multiprocessing
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from multiprocessing.process import BaseProcess
from pathlib import Path

import submitit
from submitit.helpers import DelayedSubmission

from sb3_double.study.launch.processes import Work, note_exit, start
from sb3_double.study.plan.runs import read_json, write_json
from sb3_double.validation import InputError, Values, one_line, whole

_DEFAULTS: Values = {"job_name": "sb3-double", "time": 240, "signal_delay_s": 120, "stderr_to_stdout": True}
_MAX_TIMEOUTS = 100
_MAX_ARRAY = 1000  # SLURM's default limit
_MEMORY_MARGIN = 1.5
_SECONDS_BETWEEN_LOOKS = 10
_SECONDS_UNTIL_KILLED = 60
_SECONDS_TO_START = 600  # at most, with imports from a network file system


@dataclass
class Job:
    """:param seconds_to_work: until SLURM warns of the time limit, after which `seconds_to_stop` are left"""

    work: Work
    seconds_to_work: float
    seconds_to_stop: float
    n_timeouts: int = 0

    def __call__(self) -> None:
        self.started = time.monotonic()
        # Submitit's signal handler can run in the middle of an update, so the work needs a process of its own.
        self.process: BaseProcess = start(multiprocessing.get_context("fork"), self.work)
        try:
            self.process.join()
        finally:
            self.process.terminate()
        note_exit(self.process, self.work)
        if self.process.exitcode == -signal.SIGTERM:
            time.sleep(_SECONDS_UNTIL_KILLED)  # a preempted job that ends by itself would count as complete
        if self.process.exitcode:
            raise RuntimeError(f"The work did not finish: see {self.work.log}")

    def checkpoint(self) -> DelayedSubmission | None:
        """What submitit requeues after a warning. It would take an early warning of the limit for a preemption."""
        if not hasattr(self, "process"):
            return DelayedSubmission(self)
        worked = time.monotonic() - self.started
        is_time_limit = worked >= min(0.8 * self.seconds_to_work, self.seconds_to_work - _SECONDS_TO_START)
        n_timeouts = self.n_timeouts + is_time_limit
        self.process.terminate()
        self.process.join(0.8 * self.seconds_to_stop)  # after that, the previous checkpoint has to do
        allowed = _MAX_TIMEOUTS if self.work.can_resume else 0  # a fresh start would meet the limit again
        return DelayedSubmission(replace(self, n_timeouts=n_timeouts)) if n_timeouts <= allowed else None


def run_on_slurm(
    works: Sequence[Work], root: Path, parameters: Values, memory: int, show_progress: Callable[[], None]
) -> None:
    """Submit what is not in the queue yet, and wait for all of it. The jobs outlive this process."""
    for command in ("sbatch", "squeue", "srun"):
        if shutil.which(command) is None:
            raise InputError(f"--slurm needs the command {command}, which is not on the PATH.")
    parameters = _DEFAULTS | parameters
    for name in ("time", "signal_delay_s"):
        parameters[name] = whole(f"SLURM's {name}", parameters[name], 1, 10**7)
    seconds_to_stop = parameters["signal_delay_s"]
    if (seconds_to_work := 60 * parameters["time"] - seconds_to_stop) <= 0:
        raise InputError("SLURM's time, in minutes, must be longer than signal_delay_s.")
    if not parameters.keys() & {"mem", "mem_per_cpu", "mem_per_gpu"}:
        parameters["mem"] = f"{math.ceil(memory * _MEMORY_MARGIN / 2**20)}M"
    # Submitit fills in the % codes of a folder's name, and so does SLURM.
    if "%" in str(root):
        raise InputError(f"SLURM cannot write its logs to a path with a % in it, as {root} has.")
    executor = submitit.SlurmExecutor(root / "slurm", max_num_timeout=_MAX_TIMEOUTS)
    try:
        executor.update_parameters(**parameters)
    except (ValueError, TypeError, AssertionError) as error:
        raise InputError(f"Submitit refuses the SLURM settings: {one_line(error)}") from error

    ledger = root / "slurm" / "jobs.json"
    job_ids = read_json(ledger) if ledger.exists() else {}
    queued = _queued()
    if queued is None:
        raise InputError("squeue fails, so SLURM seems to be down.")
    fresh = [work for work in works if job_ids.get(str(work.log)) not in queued]
    for first in range(0, len(fresh), _MAX_ARRAY):
        array = fresh[first : first + _MAX_ARRAY]
        try:
            jobs = executor.submit_array([Job(work, seconds_to_work, seconds_to_stop) for work in array])
        except RuntimeError as error:
            raise InputError(f"SLURM refuses the jobs: {one_line(error)}") from error
        job_ids |= {str(work.log): job.job_id for work, job in zip(array, jobs, strict=True)}
        write_json(ledger, job_ids)
    ours = {job_ids[str(work.log)] for work in works}
    arrays = " ".join(sorted({job_id.partition("_")[0] for job_id in ours}))
    print(f"Submitted {len(fresh)} jobs; {len(works) - len(fresh)} were in the queue already.")
    print(f"They go on if this command ends. `scancel {arrays}` stops them. SLURM's logs: {root / 'slurm'}", flush=True)
    while (queued := _queued()) is None or ours & queued:
        show_progress()
        time.sleep(_SECONDS_BETWEEN_LOOKS)


def _queued() -> set[str] | None:
    """None while the controller does not answer. Submitit's own job states need accounting, which is optional."""
    command = ["squeue", "--me", "--all", "--noheader", "--array", "--format=%i"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    return None if result.returncode else set(result.stdout.split())
