"""The replay buffer's speed over that of SB3's, in adding, sampling, filling, saving and loading.

python benchmarks/buffers.py [--fill 10000000]
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.save_util import load_from_pkl, save_to_pkl
from timing import interleaved, seconds, spread, use_one_core

from sb3_double import TimelineReplayBuffer
from sb3_double.replay import buffer_file
from sb3_double.replay.buffer import Terms

ACTIONS, BATCH_SIZE, CAPACITY = spaces.Discrete(4), 128, 200_000


def floats(count: int) -> spaces.Box:
    return spaces.Box(-1, 1, (count,))


def keys(count: int) -> spaces.Dict:
    return spaces.Dict({f"key{index}": floats(4) for index in range(count)})


# Name: the observation space, the number of environments, and n.
WORKLOADS = {
    "4 floats, 1 environment": (floats(4), 1, 1),
    "4 floats, 1 environment, 3 steps": (floats(4), 1, 3),
    "8 floats, 512 environments": (floats(8), 512, 1),
    "8 floats, 1,024 environments": (floats(8), 1024, 1),
    "8 floats, 1,024 environments, 3 steps": (floats(8), 1024, 3),
    "12 keys, 128 environments": (keys(12), 128, 1),
    "50 keys, 1 environment": (keys(50), 1, 1),
    "50 keys, 128 environments": (keys(50), 128, 1),
}


def buffers(space: spaces.Space, n_envs: int, n_steps: int, size: int) -> tuple[Any, Any]:
    kind = DictReplayBuffer if isinstance(space, spaces.Dict) else NStepReplayBuffer if n_steps > 1 else ReplayBuffer
    pair: Any = [each(size, space, ACTIONS, "cpu", n_envs) for each in (TimelineReplayBuffer, kind)]
    for buffer in pair:
        buffer.n_steps = n_steps
    return pair


def adder(buffer: Any) -> Callable[[int], None]:
    """Steps follow on from each other, but for every fiftieth, and 2% of them end an episode."""
    rng, n_envs = np.random.default_rng(0), buffer.n_envs

    def observe(space: Any) -> Any:
        if isinstance(space, spaces.Dict):
            return {key: observe(part) for key, part in space.items()}
        return rng.random((n_envs, *space.shape), np.float32)

    seen, infos = [observe(buffer.observation_space) for _ in range(51)], [{} for _ in range(n_envs)]
    actions, rewards = rng.integers(4, size=n_envs), rng.random(n_envs, np.float32)
    steps = [(seen[i], seen[i + 1], actions, rewards, rng.random(n_envs) < 0.02, infos) for i in range(50)]

    def add(count: int) -> None:
        for index in range(count):
            buffer.add(*steps[index % 50])

    return add


def repeated(function: Callable[[], object]) -> Callable[[int], None]:
    def run(count: int) -> None:
        for _ in range(count):
            function()

    return run


def speedup(ours: Callable[[int], object], stock: Callable[[int], object], count: int) -> str:
    rates = interleaved({"ours": ours, "stock": stock}, count, rounds=9)
    return spread(rates["ours"] / rates["stock"])


def row(space: spaces.Space, n_envs: int, n_steps: int, folder: Path) -> list[str]:
    ours, stock = buffers(space, n_envs, n_steps, CAPACITY)
    rng, own_file, stock_file = np.random.default_rng(0), folder / "ours.pkl", folder / "stock.pkl"

    def load() -> None:
        buffer_file.load(own_file, lambda _: TimelineReplayBuffer(CAPACITY, space, ACTIONS, "cpu", n_envs), False)

    adding = speedup(adder(ours), adder(stock), CAPACITY // n_envs // 9 + 1)
    tasks = [
        (lambda: next(ours.batches(1, BATCH_SIZE, rng, Terms())), lambda: stock.sample(BATCH_SIZE), 200),
        (lambda: buffer_file.save(ours, own_file), lambda: save_to_pkl(stock_file, stock), 1),
        (load, lambda: load_from_pkl(stock_file), 1),
    ]
    return [adding, *(speedup(repeated(own), repeated(theirs), count) for own, theirs, count in tasks)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fill", type=int, default=10_000_000)
    size = parser.parse_args().fill
    use_one_core()
    print("| Observations | Add | Sample | Save | Load |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name, workload in WORKLOADS.items():
            print(f"| {name} | {' | '.join(row(*workload, Path(folder)))} |", flush=True)
    ours, stock = (seconds(adder(buffer), size // 1024) for buffer in buffers(floats(8), 1024, 1, size))
    print(f"Filling {size:,} transitions of 8 floats takes {ours:.1f} s, and {stock:.1f} s with SB3's buffer.")


if __name__ == "__main__":
    main()
