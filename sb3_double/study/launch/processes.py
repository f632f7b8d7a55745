"""Does each piece of work in a process of its own, so that no crash reaches another."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.context import BaseContext
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Protocol

_SLOW_IMPORTS = ["sb3_double.study.run.training", "torch._dynamo"]  # torch imports the latter for its first optimizer
_CAN_FORK = sys.platform == "linux"  # the system libraries of macOS crash after a fork
_MAX_WAITED_FOR = 60  # Windows' limit; the others are looked at every second


class Work(Protocol):
    @property
    def log(self) -> Path:
        """Gets the output, and tells this work from any other."""

    @property
    def can_resume(self) -> bool: ...

    def __call__(self) -> None: ...

    def died(self, cause: str) -> None:
        """Called from outside when the process has ended badly."""


def run_locally(works: Sequence[Work], jobs: int, show_progress: Callable[[], None]) -> None:
    context = multiprocessing.get_context("forkserver" if _CAN_FORK else "spawn")
    if _CAN_FORK:
        context.set_forkserver_preload(_SLOW_IMPORTS)
    # Closing it asks the workers to stop. On Windows, `terminate` would leave them no time for a checkpoint.
    workers_end, lifeline = context.Pipe(duplex=False)
    waiting = deque(works)
    running: dict[BaseProcess, Work] = {}
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                work = waiting.popleft()
                running[start(context, work, workers_end)] = work
            wait([process.sentinel for process in running][:_MAX_WAITED_FOR], timeout=1)
            for process in [process for process in running if not process.is_alive()]:
                note_exit(process, running.pop(process))
                process.close()
            show_progress()
    finally:
        lifeline.close()  # our agents answer with a checkpoint
        for process in running:
            process.join()


def start(context: BaseContext, work: Work, *lifelines: object) -> BaseProcess:
    process = context.Process(target=_work_in_child, args=(work, lifelines))  # type: ignore[attr-defined]
    process.start()
    return process


def note_exit(process: BaseProcess, work: Work) -> None:
    code = process.exitcode
    if code and code != -signal.SIGTERM:
        cause = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"ended with code {code}"
        work.died(f"Its process {cause}" + (", perhaps for lack of memory." if code == -9 else "."))


def _work_in_child(work: Work, lifelines: Sequence[Connection]) -> None:
    # Ctrl-C and SLURM's warning reach every process. The parent answers both by asking it to stop.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(signal, "SIGUSR2"):
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_stop_with_parent, args=(lifelines,), daemon=True).start()
    work.log.parent.mkdir(parents=True, exist_ok=True)
    # A Windows console's own streams cannot write to a file.
    log = sys.stdout = sys.stderr = work.log.open("a", buffering=1, encoding="utf-8", errors="backslashreplace")
    os.dup2(log.fileno(), 1)
    os.dup2(log.fileno(), 2)
    work()


def _stop_with_parent(lifelines: Sequence[Connection]) -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    wait([parent.sentinel, *lifelines])
    signal.raise_signal(signal.SIGTERM)
