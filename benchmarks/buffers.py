"""What the replay buffer costs in time and in memory, on one core.

python benchmarks/buffers.py speed [--rounds 9] [--fill 10000000]
python benchmarks/buffers.py priorities [--sizes 100000 1000000 10000000]
python benchmarks/buffers.py memory [--game MsPacman] [--compress] [--sizes 100000 1000000]
"""

import argparse
import itertools
import math
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from arguments import add_commands
from contestants import WARM_UP, Workload, sb3_model
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.save_util import load_from_pkl, save_to_pkl
from timing import (
    Run,
    interleaved,
    learning,
    print_header,
    print_row,
    repeated,
    resident_bytes,
    seconds,
    speedup,
    spread,
    use_one_core,
)

from sb3_double import DoubleDQN, TimelineReplayBuffer
from sb3_double.replay import buffer_file
from sb3_double.replay.buffer import Terms
from sb3_double.replay.samplers import SAMPLERS

ACTIONS, BATCH_SIZE, CAPACITY = spaces.Discrete(4), 128, 200_000
DRAWN_PER_UPDATE, NEW_PER_UPDATE, UPDATES_PER_ROUND = 32, 4, 200
RECORDED_STEPS = 10_000


def floats(count: int) -> spaces.Box:
    return spaces.Box(-1, 1, (count,))


# Name: the observation space, the number of environments, and n.
WORKLOADS = {
    "4 floats, 1 environment": (floats(4), 1, 1),
    "8 floats, 1,024 environments": (floats(8), 1024, 1),
    "8 floats, 1,024 environments, 3 steps": (floats(8), 1024, 3),
    "12 keys, 128 environments": (spaces.Dict({f"key{index}": floats(4) for index in range(12)}), 128, 1),
}


def buffers(space: spaces.Space, n_envs: int, n_steps: int, size: int) -> tuple[Any, Any]:
    kind = DictReplayBuffer if isinstance(space, spaces.Dict) else NStepReplayBuffer if n_steps > 1 else ReplayBuffer
    pair: Any = [each(size, space, ACTIONS, "cpu", n_envs) for each in (TimelineReplayBuffer, kind)]
    for buffer in pair:
        buffer.n_steps = n_steps
    return pair


def adder(buffer: Any) -> Run:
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


def row(space: spaces.Space, n_envs: int, n_steps: int, folder: Path, rounds: int) -> list[str]:
    ours, stock = buffers(space, n_envs, n_steps, CAPACITY)
    rng, own_file, stock_file = np.random.default_rng(0), folder / "ours.pkl", folder / "stock.pkl"

    def load() -> None:
        buffer_file.load(own_file, lambda _: TimelineReplayBuffer(CAPACITY, space, ACTIONS, "cpu", n_envs), False)

    adding = speedup(adder(ours), adder(stock), CAPACITY // n_envs // rounds + 1, rounds)
    tasks = [
        (lambda: next(ours.batches(1, BATCH_SIZE, rng, Terms())), lambda: stock.sample(BATCH_SIZE), 200),
        (lambda: buffer_file.save(ours, own_file), lambda: save_to_pkl(stock_file, stock), 1),
        (load, lambda: load_from_pkl(stock_file), 1),
    ]
    return [adding, *(speedup(repeated(own), repeated(theirs), count, rounds) for own, theirs, count in tasks)]


def speed(args: argparse.Namespace) -> None:
    """The speed over that of SB3's buffer, in adding, sampling, saving, loading and filling."""
    print_header("Observations", "Add", "Sample", "Save", "Load")
    with tempfile.TemporaryDirectory() as folder:
        for name, workload in WORKLOADS.items():
            print_row(name, *row(*workload, Path(folder), args.rounds))
    ours, stock = (seconds(adder(buffer), args.fill // 1024) for buffer in buffers(floats(8), 1024, 1, args.fill))
    print(f"\nFilling {args.fill:,} transitions of 8 floats takes {ours:.1f} s, and {stock:.1f} s with SB3's buffer.")


def updater(kind: str, size: int) -> Run:
    rng, sampler, owned = np.random.default_rng(0), SAMPLERS[kind](size, 0.6), np.ones(NEW_PER_UPDATE, bool)
    sampler.enter(np.arange(size), np.ones(size, bool))
    sampler.update(np.arange(size), rng.exponential(size=size))
    sampler.draw(DRAWN_PER_UPDATE, rng)
    updates = itertools.count()

    def run(n_updates: int) -> None:
        for update in itertools.islice(updates, n_updates):
            sampler.enter((update * NEW_PER_UPDATE + np.arange(NEW_PER_UPDATE)) % size, owned)
            sampler.update(sampler.draw(DRAWN_PER_UPDATE, rng), rng.exponential(size=DRAWN_PER_UPDATE))

    return run


def priorities(args: argparse.Namespace) -> None:
    """The cost of prioritized replay as the buffer grows: add 4 transitions, draw 32 and update their priorities."""
    sizes = args.sizes
    print_header("Priorities", "Transitions", "µs per update", "Ratio to the smallest", "Ratio of the logarithms")
    for kind in ("proportional", "rank"):
        # Long enough for the largest buffer to sort its ranks again, so that the mean includes that.
        rounds = max(sizes) // (8 * (DRAWN_PER_UPDATE + NEW_PER_UPDATE) * UPDATES_PER_ROUND) + 2
        rates = interleaved({size: updater(kind, size) for size in sizes}, UPDATES_PER_ROUND, rounds)
        costs = [np.mean(1e6 / rate) for rate in rates.values()]
        for size, cost in zip(sizes, costs, strict=True):
            print_row(kind, f"{size:,}", f"{cost:.0f}", f"{cost / costs[0]:.2f}", f"{math.log(size, sizes[0]):.2f}")


def memory(args: argparse.Namespace) -> None:
    """Memory per Atari transition beside stock DQN's, and speed, as repeats of 10,000 random steps fill the buffer."""
    workload = Workload(f"{args.game}NoFrameskip-v4", steps_per_round=40)
    stock = sb3_model(DQN, workload, "cpu", buffer_size=RECORDED_STEPS, learning_starts=RECORDED_STEPS)
    played = stock.learn(RECORDED_STEPS).replay_buffer
    columns = played.observations, played.next_observations, played.actions, played.rewards, played.dones
    stock_bytes = sum(column.nbytes for column in columns) / RECORDED_STEPS

    our_bytes, contestants = {}, {}
    for size in args.sizes:
        model = sb3_model(DoubleDQN, workload, "cpu", buffer_size=size, compress_frames=args.compress)
        before = resident_bytes()
        for step in itertools.islice(itertools.cycle(range(RECORDED_STEPS)), size):
            model.replay_buffer.add(*(column[step] for column in columns), [{}])
        our_bytes[size] = (resident_bytes() - before) / size
        model.learn(WARM_UP + workload.steps_per_round)
        contestants[size] = learning(model)
    rates = interleaved(contestants, workload.steps_per_round, rounds=15)

    print_header("Buffer", "Transitions", "GB per million", "Steps per second", "Ratio to the smallest")
    print_row("SB3's", f"{RECORDED_STEPS:,}", f"{stock_bytes / 1e3:.2f}", "", "")
    for size, rate in rates.items():
        gigabytes, ratio = our_bytes[size] / 1e3, spread(rate / rates[args.sizes[0]])
        print_row("ours", f"{size:,}", f"{gigabytes:.2f}", f"{np.median(rate):.0f}", ratio)


def main() -> None:
    commands = add_commands(parser := argparse.ArgumentParser(description=__doc__), speed, priorities, memory)
    commands[speed].add_argument("--rounds", type=int, default=9)
    commands[speed].add_argument("--fill", type=int, default=10**7)
    commands[priorities].add_argument("--sizes", nargs="+", type=int, default=[10**5, 10**6, 10**7])
    commands[memory].add_argument("--sizes", nargs="+", type=int, default=[10**5, 10**6])
    commands[memory].add_argument("--game", default="MsPacman")
    commands[memory].add_argument("--compress", action="store_true")
    args = parser.parse_args()
    use_one_core()
    args.command(args)


if __name__ == "__main__":
    main()
