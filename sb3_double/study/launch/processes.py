"""Does each piece of work in a process of its own, so that no crash reaches another."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Sequence
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, Protocol

_SLOW_IMPORTS = ["sb3_double.study.run.training", "torch._dynamo"]  # torch imports the latter for its first optimizer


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
    can_fork = "forkserver" in multiprocessing.get_all_start_methods()
    context = multiprocessing.get_context("forkserver" if can_fork else "spawn")
    context.set_forkserver_preload(_SLOW_IMPORTS)
    waiting = deque(works)
    running: dict[BaseProcess, Work] = {}
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                work = waiting.popleft()
                running[start(context, work)] = work
            wait([process.sentinel for process in running], timeout=1)
            for process in [process for process in running if not process.is_alive()]:
                note_exit(process, running.pop(process))
                process.close()
            show_progress()
    finally:
        for process in running:
            process.terminate()  # our agents answer with a checkpoint
        for process in running:
            process.join()


def start(context: Any, work: Work) -> BaseProcess:
    process = context.Process(target=_work_in_child, args=(work,))
    process.start()
    return process


def note_exit(process: BaseProcess, work: Work) -> None:
    code = process.exitcode
    if code and code != -signal.SIGTERM:
        cause = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"ended with code {code}"
        work.died(f"Its process {cause}" + (", perhaps for lack of memory." if code == -9 else "."))


def _work_in_child(work: Work) -> None:
    # Ctrl-C and SLURM's warning reach every process. The parent answers both with SIGTERM.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(signal, "SIGUSR2"):
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    work.log.parent.mkdir(parents=True, exist_ok=True)
    with work.log.open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    work()


def _stop_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)
