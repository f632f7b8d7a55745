"""Memory and speed over a long run that wraps its buffer many times.

python benchmarks/soak.py [--steps 2000000]

Speed is a ratio to a model that has only just filled its buffer, timed in turns with the old one.
"""

import argparse

import psutil
from stable_baselines3.common.env_util import make_vec_env
from timing import interleaved, spread, use_one_core

from sb3_double import DNDDQL

PARTS, BUFFER_SIZE = 10, 10_000


def new_model() -> DNDDQL:
    options = {"prioritized": True, "n_steps": 3, "dueling": True, "exploration_steps": BUFFER_SIZE}
    env = make_vec_env("CartPole-v1", 4)
    return DNDDQL("MlpPolicy", env, buffer_size=BUFFER_SIZE, train_freq=4, seed=0, device="cpu", **options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2_000_000)
    steps = parser.parse_args().steps
    use_one_core()
    old, young = new_model(), new_model().learn(BUFFER_SIZE)
    contestants = {
        name: lambda count, model=model: model.learn(count, reset_num_timesteps=False)
        for name, model in (("old", old), ("young", young))
    }
    print("| Steps | Resident MB | Speed over the young model's |\n|---|---|---|")
    for _ in range(PARTS):
        old.learn(steps // PARTS, reset_num_timesteps=False)
        rates = interleaved(contestants, 480, rounds=9)
        megabytes = psutil.Process().memory_info().rss / 1e6
        print(f"| {old.num_timesteps:,} | {megabytes:.1f} | {spread(rates['old'] / rates['young'])} |", flush=True)
