"""Learning from logs, beside d3rlpy's `DiscreteCQL`: the final greedy policy's return, and updates per second.

python benchmarks/offline.py [--d3rlpy PYTHON] [--seeds 0 1 2 3 4] [--logs expert] [--set conservative=0]

Each log has 20,000 steps of a hand-made rule, which takes a random action with some chance. d3rlpy pins Gymnasium, so
`--d3rlpy` names the Python of an environment that has it.
"""

import argparse
import pickle
import subprocess
import time
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
import yaml
from defaults import Problem, mean_return
from offline_logs import log_return, logged

import sb3_double

N_UPDATES = 5_000
CHANCES = {
    "CartPole-v1": {"random": 1.0, "middling": 0.6, "expert": 0.0},
    "LunarLander-v3": {"random": 1.0, "middling": 0.3, "expert": 0.0},
}


def ours(env_id: str, episodes: list[Any], seed: int, agent: str = "AutoDQN", **settings: Any) -> tuple[Any, float]:
    model = getattr(sb3_double, agent)("MlpPolicy", env_id, seed=seed, device="cpu", **settings)
    model.add_episodes(episodes)
    start = time.process_time()
    model.learn_offline(N_UPDATES)
    return lambda rows: model.predict(rows, deterministic=True)[0], time.process_time() - start


def theirs(python: str, episodes: list[Any], seed: int) -> tuple[Any, float]:
    job = pickle.dumps(
        ([{name: np.asarray(x).tolist() for name, x in each.items()} for each in episodes], seed, N_UPDATES)
    )
    script = Path(__file__).with_name("offline_peer.py")
    layers, seconds = pickle.loads(subprocess.run([python, script], input=job, capture_output=True, check=True).stdout)

    def act(rows: np.ndarray) -> np.ndarray:
        for depth, (weight, bias) in enumerate(layers):
            rows = (rows.clip(0) if depth else rows) @ np.transpose(weight) + bias
        return rows.argmax(1)

    return act, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--d3rlpy", metavar="PYTHON")
    parser.add_argument("--seeds", nargs="+", type=int, default=list(range(5)))
    parser.add_argument("--envs", nargs="+", default=list(CHANCES), choices=CHANCES)
    parser.add_argument("--logs", nargs="+", default=["random", "middling", "expert"])
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    changes = {key: yaml.safe_load(text) for key, text in (pair.split("=") for pair in args.set)}
    th.set_num_threads(1)
    print("agent,task,log,seed,return,updates_per_second")
    for seed in args.seeds:
        for env_id in args.envs:
            for log in args.logs:
                episodes = logged(env_id, CHANCES[env_id][log], seed)
                print(f"The log itself,{env_id},{log},{seed},{log_return(episodes):.1f},")
                results = {changes.get("agent", "AutoDQN"): ours(env_id, episodes, seed, **changes)}
                if args.d3rlpy:
                    results["DiscreteCQL"] = theirs(args.d3rlpy, episodes, seed)
                for name, (act, seconds) in results.items():
                    problem = Problem(lambda env_id=env_id: gym.make(env_id), 0)
                    result = mean_return(problem, lambda _, rows, act=act: act(np.array(rows)))
                    print(f"{name},{env_id},{log},{seed},{result:.1f},{N_UPDATES / seconds:.0f}", flush=True)


if __name__ == "__main__":
    main()
