"""Memory per Atari transition beside stock DQN's, and speed, as the buffer fills.

python benchmarks/memory.py [--game MsPacman] [--compress] [--sizes 100000 1000000]

The buffers are filled by repeating 10,000 steps of random play. Each repeat is stored anew.
"""

import argparse
import itertools

import numpy as np
import psutil
from contestants import WARM_UP, Workload, sb3_model
from stable_baselines3 import DQN
from timing import interleaved, spread, use_one_core

from sb3_double import DoubleDQN

RECORDED_STEPS = 10_000


def resident_bytes() -> int:
    return psutil.Process().memory_info().rss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--game", default="MsPacman")
    parser.add_argument("--compress", action="store_true")
    parser.add_argument("--sizes", nargs="+", type=int, default=[100_000, 1_000_000])
    args = parser.parse_args()
    use_one_core()
    workload = Workload(f"{args.game}NoFrameskip-v4", steps_per_round=40)
    stock = sb3_model(DQN, workload, "cpu", buffer_size=RECORDED_STEPS, learning_starts=RECORDED_STEPS)
    played = stock.learn(RECORDED_STEPS).replay_buffer
    columns = played.observations, played.next_observations, played.actions, played.rewards, played.dones
    stock_bytes = sum(column.nbytes for column in columns) / RECORDED_STEPS

    memory, contestants = {}, {}
    for size in args.sizes:
        model = sb3_model(DoubleDQN, workload, "cpu", buffer_size=size, compress_frames=args.compress)
        before = resident_bytes()
        for step in itertools.islice(itertools.cycle(range(RECORDED_STEPS)), size):
            model.replay_buffer.add(*(column[step] for column in columns), [{}])
        memory[size] = (resident_bytes() - before) / size
        model.learn(WARM_UP + workload.steps_per_round)
        contestants[size] = lambda steps, model=model: model.learn(steps, reset_num_timesteps=False)
    rates = interleaved(contestants, workload.steps_per_round, rounds=15)

    print("| Transitions | GB per million | Ratio to SB3's | Steps/s | Ratio to the smallest |\n|---|---|---|---|---|")
    for size, rate in rates.items():
        gigabytes, share, speed = memory[size] / 1e3, memory[size] / stock_bytes, spread(rate / rates[args.sizes[0]])
        print(f"| {size:,} | {gigabytes:.2f} | {share:.3f} | {np.median(rate):.0f} | {speed} |")


if __name__ == "__main__":
    main()
