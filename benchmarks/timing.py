"""Times contestants in turns, on one core."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator

import numpy as np
import psutil
import torch as th

_CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_setaffinity") else []


def _use_cores(count: int) -> None:
    for thread in psutil.Process().threads() if _CORES else ():
        os.sched_setaffinity(thread.id, _CORES[-count:])
    th.set_num_threads(count)


def use_one_core() -> None:
    """Call before JAX is imported, which sizes its thread pool from the cores that it may use."""
    _use_cores(1)


@contextlib.contextmanager
def two_cores() -> Iterator[None]:
    _use_cores(2)
    yield
    _use_cores(1)


@contextlib.contextmanager
def on_another_core() -> Iterator[None]:
    """The threads and processes that are started meanwhile stay off the contestants' core."""
    if _CORES:
        os.sched_setaffinity(0, _CORES[:1])
    yield
    if _CORES:
        os.sched_setaffinity(0, _CORES[-1:])


def seconds(function: Callable[..., object], *args: object) -> float:
    start = time.perf_counter()
    function(*args)
    if th.cuda.is_initialized():
        th.cuda.synchronize()
    return time.perf_counter() - start


def interleaved(contestants: dict[str, Callable[[int], object]], count: int, rounds: int) -> dict[str, np.ndarray]:
    """Each contestant's rate in every round. Taking turns spreads the machine's moods over all of them."""
    times = np.array([[seconds(run, count) for run in contestants.values()] for _ in range(rounds)])
    return dict(zip(contestants, count / times.T, strict=True))


def spread(ratios: np.ndarray) -> str:
    low, median, high = np.percentile(ratios, [25, 50, 75])
    return f"{median:.2f} ({low:.2f} to {high:.2f})"
