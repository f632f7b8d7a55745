"""Times contestants in turns, on one core."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import psutil
import torch as th

Run = Callable[[int], object]
"""A contestant, which does its job so many more times: it trains for so many steps, for example."""

_CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_setaffinity") else []


def use_one_core() -> None:
    """Call before JAX is imported, which sizes its thread pool from the cores that it may use."""
    for thread in psutil.Process().threads() if _CORES else ():
        os.sched_setaffinity(thread.id, _CORES[-1:])
    th.set_num_threads(1)


@contextlib.contextmanager
def on_another_core() -> Iterator[None]:
    """The threads and processes that are started meanwhile stay off the contestants' core."""
    if _CORES:
        os.sched_setaffinity(0, _CORES[:1])
    yield
    if _CORES:
        os.sched_setaffinity(0, _CORES[-1:])


def learning(model: Any) -> Run:
    return lambda steps: model.learn(steps, reset_num_timesteps=False)


def repeated(function: Callable[[], object]) -> Run:
    def run(count: int) -> None:
        for _ in range(count):
            function()

    return run


def resident_bytes() -> int:
    return psutil.Process().memory_info().rss


def seconds(function: Callable[..., object], *args: object) -> float:
    start = time.perf_counter()
    function(*args)
    if th.cuda.is_initialized():
        th.cuda.synchronize()
    return time.perf_counter() - start


def interleaved(contestants: dict[Any, Run], count: int, rounds: int) -> dict[Any, np.ndarray]:
    """Each contestant's rate in every round. Taking turns spreads the machine's moods over all of them."""
    times = np.array([[seconds(run, count) for run in contestants.values()] for _ in range(rounds)])
    return dict(zip(contestants, count / times.T, strict=True))


def spread(ratios: np.ndarray) -> str:
    low, median, high = np.percentile(ratios, [25, 50, 75])
    return f"{median:.2f} ({low:.2f}–{high:.2f})"


def speedup(ours: Run, peer: Run, count: int, rounds: int) -> str:
    """The median ratio of their speeds, with its quartiles."""
    rates = interleaved({"ours": ours, "peer": peer}, count, rounds)
    return spread(rates["ours"] / rates["peer"])


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*titles: str) -> None:
    """Starts a Markdown table."""
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")
