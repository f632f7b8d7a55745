"""The cost of prioritized replay as the buffer grows: add 4 transitions, draw 32 and update their priorities.

python benchmarks/draws.py [--sizes 100000 1000000 10000000]
"""

import argparse
import itertools
import math
from collections.abc import Callable

import numpy as np
from timing import interleaved, use_one_core

from sb3_double.replay.samplers import SAMPLERS

BATCH_SIZE, NEW_PER_UPDATE, UPDATES_PER_ROUND = 32, 4, 200


def updater(kind: str, size: int) -> Callable[[int], None]:
    rng, sampler, owned = np.random.default_rng(0), SAMPLERS[kind](size, 0.6), np.ones(NEW_PER_UPDATE, bool)
    sampler.enter(np.arange(size), np.ones(size, bool))
    sampler.update(np.arange(size), rng.exponential(size=size))
    sampler.draw(BATCH_SIZE, rng)
    updates = itertools.count()

    def run(n_updates: int) -> None:
        for update in itertools.islice(updates, n_updates):
            sampler.enter((update * NEW_PER_UPDATE + np.arange(NEW_PER_UPDATE)) % size, owned)
            sampler.update(sampler.draw(BATCH_SIZE, rng), rng.exponential(size=BATCH_SIZE))

    return run


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", type=int, default=[10**5, 10**6, 10**7])
    sizes = parser.parse_args().sizes
    use_one_core()
    print("| Priorities | Transitions | µs per update | Ratio to the smallest | Ratio of the logarithms |")
    print("|---|---|---|---|---|")
    for kind in ("proportional", "rank"):
        # Long enough for the largest buffer to sort its ranks again, so that the mean includes that.
        rounds = max(sizes) // (8 * (BATCH_SIZE + NEW_PER_UPDATE) * UPDATES_PER_ROUND) + 2
        rates = interleaved({size: updater(kind, size) for size in sizes}, UPDATES_PER_ROUND, rounds)
        costs = [np.mean(1e6 / rate) for rate in rates.values()]
        for size, cost in zip(sizes, costs, strict=True):
            print(f"| {kind} | {size:,} | {cost:.0f} | {cost / costs[0]:.2f} | {math.log(size, sizes[0]):.2f} |")
