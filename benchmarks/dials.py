"""A warehouse with six coupled dials, 15,625 joint actions: the final greedy policy's yearly profit, beside PPO's.

python benchmarks/dials.py [--seeds 0 1 2] [--set branching=false]
"""

import argparse
import sys
from pathlib import Path

import torch as th
import yaml
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_double import AutoDQN

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from warehouse import Warehouse, old_rule, yearly_profit

N_PRODUCTS, BUDGETS = 6, (30_000, 60_000)


def profit(agent: type, steps: int, seed: int, normalize: bool = False, **settings: object) -> float:
    env = make_vec_env(lambda: Warehouse(N_PRODUCTS))
    normalizer = VecNormalize(env, norm_obs=normalize, norm_reward=normalize)
    model = agent("MlpPolicy", normalizer if normalize else env, seed=seed, device="cpu", **settings).learn(steps)
    return yearly_profit(lambda obs: model.predict(normalizer.normalize_obs(obs), deterministic=True)[0], N_PRODUCTS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    changes = {key: yaml.safe_load(text) for key, text in (pair.split("=") for pair in args.set)}
    th.set_num_threads(1)
    print("agent,steps,seed,profit")
    for steps in BUDGETS:
        print(f"The old rule,{steps},,{yearly_profit(old_rule, N_PRODUCTS):.0f}")
        for seed in args.seeds:
            print(f"AutoDQN,{steps},{seed},{profit(AutoDQN, steps, seed, **changes):.0f}", flush=True)
            print(f"PPO with VecNormalize,{steps},{seed},{profit(PPO, steps, seed, normalize=True):.0f}", flush=True)
