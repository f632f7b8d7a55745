"""The greedy return on LunarLander after learning from a middling log, and then as the agent goes on online.

python benchmarks/offline_to_online.py [--seeds 0 1 2 3 4]
"""

import argparse

import torch as th
from offline_logs import logged, played
from stable_baselines3.common.callbacks import BaseCallback

from sb3_double import AutoDQN

TASK, SCORED_STEPS = "LunarLander-v3", (1, 2_000, 5_000, 10_000, 20_000)


class Scoring(BaseCallback):
    def _on_step(self) -> bool:
        if self.num_timesteps in SCORED_STEPS:
            label = "offline" if self.num_timesteps == 1 else f"{self.num_timesteps // 1_000}k steps"
            print(f"{TASK},{self.model.seed},{label},{played(TASK, self.model).mean():.1f}", flush=True)
        return True


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=list(range(5)))
    th.set_num_threads(1)
    print("task,seed,after,return")
    for seed in parser.parse_args().seeds:
        model = AutoDQN("MlpPolicy", TASK, seed=seed, device="cpu")
        model.add_episodes(logged(TASK, 0.3, seed))
        model.learn_offline().learn(SCORED_STEPS[-1], Scoring())
