"""Kills a process at random moments while it saves, and opens what it leaves.

python benchmarks/kills.py [--kills 100]
"""

import argparse
import multiprocessing
import random
import sys
import tempfile
import time
from multiprocessing.synchronize import Event
from pathlib import Path

import torch as th

from sb3_double import Rainbow

METHODS = {"save": "model.zip", "save_replay_buffer": "buffer.pkl", "save_checkpoint": "checkpoint.zip"}


def save_for_ever(method: str, path: Path, started: Event) -> None:
    model = Rainbow.load_checkpoint(path.with_name(METHODS["save_checkpoint"]), "CartPole-v1", "cpu")
    started.set()
    while True:
        getattr(model, method)(path)


def count_unreadable(folder: Path, original: Rainbow) -> int:
    try:
        model = Rainbow.load(folder / METHODS["save"])
        model.load_replay_buffer(folder / METHODS["save_replay_buffer"])
        loaded = model, Rainbow.load_checkpoint(folder / METHODS["save_checkpoint"], "CartPole-v1")
    except ValueError as error:
        print(error)
        return 1
    weights = original.q_net.parameters_to_vector()
    return sum(
        (each.q_net.parameters_to_vector() != weights).any() or each.replay_buffer.size() != original.num_timesteps
        for each in loaded
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    kills = parser.parse_args().kills
    th.set_num_threads(1)
    rng, context = random.Random(0), multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    model = Rainbow("MlpPolicy", "CartPole-v1", learning_starts=5_000, seed=0, device="cpu").learn(5_100)
    unreadable = interrupted = 0
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for method, file in METHODS.items():
            getattr(model, method)(folder / file)
        for kill in range(kills):
            method, file = list(METHODS.items())[kill % len(METHODS)]
            process = context.Process(target=save_for_ever, args=(method, folder / file, started := context.Event()))
            process.start()
            if not started.wait(timeout=120):
                raise SystemExit("The saving process did not start.")
            time.sleep(rng.uniform(0.01, 0.2))
            process.kill()
            process.join()
            interrupted += any(folder.glob(f".*.{process.pid}.partial"))
            unreadable += count_unreadable(folder, model)
        leftovers = len(list(folder.glob(".*.partial")))
    print(f"{kills} kills: {unreadable} unreadable files. {interrupted} cut a save short; {leftovers} scraps remain.")
    raise SystemExit(bool(unreadable))


if __name__ == "__main__":
    main()
