"""The final CartPole return of agents built with no arguments: the mean of 20 greedy episodes, for each seed.

python benchmarks/defaults.py [--agents DoubleDQN DNDDQL DHDDQL] [--seeds 0 1 2]
"""

import argparse

import torch as th
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import sb3_double

EVALUATION_SEED = 10_000

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", nargs="+", default=["DoubleDQN", "DNDDQL", "DHDDQL"])
    parser.add_argument("--seeds", nargs="+", type=int, default=list(range(10)))
    args = parser.parse_args()
    th.set_num_threads(1)
    print("agent,seed,return")
    for seed in args.seeds:
        for name in args.agents:
            model = getattr(sb3_double, name)("MlpPolicy", "CartPole-v1", seed=seed).learn()
            score, _ = evaluate_policy(model, make_vec_env("CartPole-v1", 20, seed=EVALUATION_SEED), 20)
            print(f"{name},{seed},{score:.1f}", flush=True)
