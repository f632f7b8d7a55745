"""Steps per second of `NativeAtariVecEnv` over SB3's wrapped Atari, with random actions on one core.

python benchmarks/emulator.py
"""

from functools import partial

import numpy as np
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecTransposeImage
from timing import interleaved, spread, use_one_core

from sb3_double.native_atari import NativeAtariVecEnv

GAME = "PongNoFrameskip-v4"


def play(env: VecEnv, steps: int) -> None:
    for actions in np.random.default_rng(0).integers(env.action_space.n, size=(steps // env.num_envs, env.num_envs)):
        env.step(actions)


if __name__ == "__main__":
    use_one_core()
    print("| Environments | Steps/s | Ratio to the wrapped one |\n|---|---|---|")
    for n_envs in (1, 8):
        envs = {
            "native": NativeAtariVecEnv(GAME, n_envs, num_threads=1),
            "wrapped": VecTransposeImage(VecFrameStack(make_atari_env(GAME, n_envs), 4)),
        }
        for env in envs.values():
            env.reset()
        rates = interleaved({name: partial(play, env) for name, env in envs.items()}, 400, rounds=15)
        print(f"| {n_envs} | {np.median(rates['native']):,.0f} | {spread(rates['native'] / rates['wrapped'])} |")
