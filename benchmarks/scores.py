"""What agents learn with no arguments: the final greedy policy's mean return over 30 episodes, for each seed.

python benchmarks/scores.py [--agents DNDDQL PPO] [--tasks Reservoir CartPole] [--seeds 0 1 2] [--set layer_norm=true]

`score` is 0 for random play or the best single action, whichever does better, and 1 for the task's rule.
MiniGrid, Highway, POPGym and MuJoCo need the `peers` extra.
"""

import argparse
import importlib
import time
from typing import Any

import numpy as np
import torch as th
from arguments import add_seeds, add_settings
from stable_baselines3.common.env_util import make_vec_env
from tasks.everyday import HELD_OUT
from tasks.problems import PROBLEMS, Problem, bounds, in_other_units, mean_return


def evaluate(problem: Problem, model: Any) -> tuple[float, float]:
    """The mean return, and the score."""

    state = None

    def greedy(envs: list[Any], rows: list[Any]) -> np.ndarray:
        nonlocal state
        batch = (
            {key: np.array([row[key] for row in rows]) for key in rows[0]} if type(rows[0]) is dict else np.array(rows)
        )
        actions, state = model.predict(batch, state, np.full(len(rows), state is None), deterministic=True)
        return actions

    result, (low, high) = mean_return(problem, greedy), bounds(problem)
    return result, (result - low) / (high - low)


def train(problem: Problem, agent_name: str, seed: int, seconds: float | None = None, **settings: Any) -> Any:
    libraries = map(importlib.import_module, ("sb3_double", "stable_baselines3", "sb3_contrib"))
    agent = next(getattr(library, agent_name) for library in libraries if hasattr(library, agent_name))
    env, policy = make_vec_env(problem.make, problem.n_envs), problem.policy
    if policy == "CnnPolicy" and not hasattr(agent, "preset"):  # SB3's convolutions refuse floats and small images
        shape, dtype = env.observation_space.shape, env.observation_space.dtype
        policy = policy if dtype == np.uint8 and shape[0] >= 36 else "MlpPolicy"
    policy = policy.replace("Policy", "LstmPolicy") if agent_name == "RecurrentPPO" else policy
    model = agent(policy, env, seed=1000 * seed, device="cpu", **settings)
    if seconds:
        deadline = time.process_time() + seconds
        return model.learn(10**9, lambda *_: time.process_time() < deadline)
    if problem.is_stopped:
        return model.learn(10**9, lambda *_: model.num_timesteps < problem.budget)
    return model.learn(problem.budget)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", nargs="+", default=["DoubleDQN", "DHDDQL", "DNDDQL"])
    parser.add_argument("--tasks", nargs="+", default=[task.__name__ for task in HELD_OUT], choices=PROBLEMS)
    add_seeds(parser, 10)
    add_settings(parser)
    parser.add_argument("--units", nargs=2, type=float, metavar=("OBS_GAIN", "REWARD_GAIN"))
    parser.add_argument("--seconds", type=float, help="CPU time, in place of the budget of steps. It is for peers.")
    args = parser.parse_args()
    th.set_num_threads(1)
    print("agent,task,seed,return,score,cpu_seconds")
    for seed in args.seeds:
        for task in args.tasks:
            problem = in_other_units(PROBLEMS[task], *args.units) if args.units else PROBLEMS[task]
            for name in args.agents:
                start = time.process_time()
                model = train(problem, name, seed, args.seconds, **args.settings)
                seconds, (result, score) = time.process_time() - start, evaluate(problem, model)
                print(f"{name},{task},{seed},{result:.6g},{score:.3f},{seconds:.0f}", flush=True)
