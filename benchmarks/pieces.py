"""What each piece of the fast path gains: the speed with all of them, over the speed without that one.

python benchmarks/pieces.py [small burst grid pong] [--rounds 15]
"""

import argparse
import contextlib
import warnings
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

from contestants import WARM_UP, WORKLOADS, Train, sb3_style
from timing import interleaved, spread, use_one_core

from sb3_double import DoubleDQN
from sb3_double.fast import blocks, kernels, recording, shortcuts

WITHOUT: dict[str, Callable[[], Any]] = {
    "NumPy kernels": lambda: patch.dict(kernels._TWINS, clear=True),
    "blocks": lambda: patch.object(blocks, "are_fast", lambda: False),
    "patches": lambda: patch.object(recording, "by_patches", iter),
    "reused memory": lambda: patch.object(recording, "reusing_memory", lambda ops, _: ops),
    "Adam's kernel": lambda: patch.object(shortcuts, "step_if_plain_adam", lambda _: False),
}


def contestant(name: str, switch: Callable[[], Any] = contextlib.nullcontext, **options: Any) -> Train:
    train = sb3_style(DoubleDQN, WORKLOADS[name], "cpu", **options)

    def train_switched(steps: int) -> None:
        with switch():
            train(steps)

    train_switched(WARM_UP + 2 * max(WORKLOADS[name].train_freq, 16))
    return train_switched


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), metavar="|".join(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    use_one_core()
    warnings.simplefilter("ignore")
    for name in args.workloads:
        contestants = {"all": contestant(name), "the whole folder": contestant(name, eager=True)}
        contestants |= {piece: contestant(name, switch) for piece, switch in WITHOUT.items()}
        rates = interleaved(contestants, WORKLOADS[name].steps_per_round, args.rounds)
        with_all = rates.pop("all")
        for piece, rate in rates.items():
            print(f"{name}, {piece}: {spread(with_all / rate)}", flush=True)
