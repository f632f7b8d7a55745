"""Whether an agent withstands a long run, and being killed.

python benchmarks/endurance.py soak [--steps 2000000]
python benchmarks/endurance.py kills [--kills 100]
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
from arguments import add_commands
from stable_baselines3.common.env_util import make_vec_env
from timing import learning, print_header, print_row, resident_bytes, speedup, use_one_core

from sb3_double import DNDDQL, Rainbow

PARTS, BUFFER_SIZE = 10, 10_000
METHODS = {"save": "model.zip", "save_replay_buffer": "buffer.pkl", "save_checkpoint": "checkpoint.zip"}


def new_model() -> DNDDQL:
    options = {"prioritized": True, "n_steps": 3, "dueling": True, "exploration_steps": BUFFER_SIZE}
    env = make_vec_env("CartPole-v1", 4)
    return DNDDQL("MlpPolicy", env, buffer_size=BUFFER_SIZE, train_freq=4, seed=0, device="cpu", **options)


def soak(args: argparse.Namespace) -> None:
    """Memory and speed over a run that wraps its buffer many times, beside a model that has only just filled it."""
    use_one_core()
    old, young = new_model(), new_model().learn(BUFFER_SIZE)
    print_header("Steps", "Resident MB", "Speed over the young model's")
    for _ in range(PARTS):
        old.learn(args.steps // PARTS, reset_num_timesteps=False)
        ratio = speedup(learning(old), learning(young), 480, rounds=9)
        print_row(f"{old.num_timesteps:,}", f"{resident_bytes() / 1e6:.1f}", ratio)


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


def kills(args: argparse.Namespace) -> None:
    """Kills a process at random moments while it saves, and opens what it leaves."""
    th.set_num_threads(1)
    rng, context = random.Random(0), multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    model = Rainbow("MlpPolicy", "CartPole-v1", learning_starts=5_000, seed=0, device="cpu").learn(5_100)
    unreadable = interrupted = 0
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for method, file in METHODS.items():
            getattr(model, method)(folder / file)
        for kill in range(args.kills):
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
    print(f"{args.kills} kills: {unreadable} unreadable files.")
    print(f"{interrupted} cut a save short, and {leftovers} scraps remain.")
    raise SystemExit(bool(unreadable))


def main() -> None:
    commands = add_commands(parser := argparse.ArgumentParser(description=__doc__), soak, kills)
    commands[soak].add_argument("--steps", type=int, default=2_000_000)
    commands[kills].add_argument("--kills", type=int, default=100)
    args = parser.parse_args()
    args.command(args)


if __name__ == "__main__":
    main()
