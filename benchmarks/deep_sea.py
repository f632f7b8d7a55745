"""How soon an agent solves Deep Sea, the test of exploration in bsuite (Osband et al. 2020).

python benchmarks/deep_sea.py [--agent BootstrappedDQN] [--size 30] [--episodes 10000] [--seeds 0 1 2 3 4]

As there, a run has solved it once over a tenth of all its episodes have reached the treasure. It then stops.
"""

import argparse

import torch as th
from arguments import add_seeds, add_settings
from tasks.deep_sea import DeepSea

import sb3_double

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agent", default="BootstrappedDQN")
    parser.add_argument("--size", type=int, default=30)
    parser.add_argument("--episodes", type=int, default=10_000)
    add_seeds(parser, 5)
    add_settings(parser)
    args = parser.parse_args()
    th.set_num_threads(1)
    print("agent,size,seed,first_find,episodes,solved")
    for seed in args.seeds:
        env = DeepSea(args.size, seed)
        model = getattr(sb3_double, args.agent)("MlpPolicy", env, seed=seed, device="cpu", **args.settings)
        model.learn(args.size * args.episodes, lambda *_, env=env: not env.is_solved)
        print(args.agent, args.size, seed, *env.finds[:1] or [""], env.n_episodes, env.is_solved, sep=",", flush=True)
