"""What agents learn from the logs of a hand-made rule, which takes a random action with some chance.

python benchmarks/logs.py scores [--d3rlpy PYTHON] [--seeds 0 1 2 3 4] [--logs expert] [--set conservative=0]
python benchmarks/logs.py online [--seeds 0 1 2 3 4]
python benchmarks/logs.py verdicts [--tasks Warehouse Acrobot-v1] [--seed 0]
"""

import argparse
import pickle
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
import torch as th
from arguments import add_commands, add_seeds, add_settings
from stable_baselines3.common.callbacks import BaseCallback
from tasks.logged import TASKS, log_return, logged, played
from tasks.problems import Problem, mean_return

import sb3_double
from sb3_double import AutoDQN

N_UPDATES = 5_000
CHANCES = {
    "CartPole-v1": {"random": 1.0, "middling": 0.6, "expert": 0.0},
    "LunarLander-v3": {"random": 1.0, "middling": 0.3, "expert": 0.0},
}

ONLINE_TASK, SCORED_STEPS = "LunarLander-v3", (1, 2_000, 5_000, 10_000, 20_000)

TUNING = ["Warehouse", "LunarLander-v3", "CartPole-v1", "Docking"]
HELD_OUT = ["Acrobot-v1", "Reservoir", "Battery", "Machine"]
POLICIES = {  # by the chance of a random action in the log: the penalty and the number of updates
    0.0: [(0.3, 1_000), (0.0, 500)],
    0.3: [(0.3, 2_000), (0.02, 1_500), (0.002, 2_000), (0.0, 300)],
    1.0: [(0.01, 1_500), (0.01, 50)],
}
JUDGES, N_HELD_OUT_STEPS = (0.1, 0.5), 8_000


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
    script = Path(__file__).with_name("d3rlpy_peer.py")
    layers, seconds = pickle.loads(subprocess.run([python, script], input=job, capture_output=True, check=True).stdout)

    def act(rows: np.ndarray) -> np.ndarray:
        for depth, (weight, bias) in enumerate(layers):
            rows = (rows.clip(0) if depth else rows) @ np.transpose(weight) + bias
        return rows.argmax(1)

    return act, seconds


def scores(args: argparse.Namespace) -> None:
    """The greedy return after learning from 20,000 logged steps, and updates per second, beside `DiscreteCQL`."""
    print("agent,task,log,seed,return,updates_per_second")
    for seed in args.seeds:
        for env_id in args.envs:
            for log in args.logs:
                episodes = logged(env_id, CHANCES[env_id][log], seed)
                print(f"The log itself,{env_id},{log},{seed},{log_return(episodes):.1f},")
                results = {args.settings.get("agent", "AutoDQN"): ours(env_id, episodes, seed, **args.settings)}
                if args.d3rlpy:
                    results["DiscreteCQL"] = theirs(args.d3rlpy, episodes, seed)
                for name, (act, seconds) in results.items():
                    problem = Problem(lambda env_id=env_id: gym.make(env_id), 0)
                    result = mean_return(problem, lambda _, rows, act=act: act(np.array(rows)))
                    print(f"{name},{env_id},{log},{seed},{result:.1f},{N_UPDATES / seconds:.0f}", flush=True)


class Scoring(BaseCallback):
    def _on_step(self) -> bool:
        if self.num_timesteps in SCORED_STEPS:
            label = "offline" if self.num_timesteps == 1 else f"{self.num_timesteps // 1_000}k steps"
            print(f"{ONLINE_TASK},{self.model.seed},{label},{played(ONLINE_TASK, self.model).mean():.1f}", flush=True)
        return True


def online(args: argparse.Namespace) -> None:
    """The greedy return on LunarLander after learning from a middling log, and then as the agent goes on online."""
    print("task,seed,after,return")
    for seed in args.seeds:
        model = AutoDQN("MlpPolicy", ONLINE_TASK, seed=seed, device="cpu")
        model.add_episodes(logged(ONLINE_TASK, CHANCES[ONLINE_TASK]["middling"], seed))
        model.learn_offline().learn(SCORED_STEPS[-1], Scoring())


def policies(task: str, seed: int) -> Iterator[AutoDQN]:
    for chance, settings in POLICIES.items():
        env, episodes = TASKS[task][0](), logged(task, chance, seed, 10_000)
        for penalty, n_updates in settings:
            model = AutoDQN(getattr(env, "policy", "MlpPolicy"), env, conservative=penalty, seed=seed, device="cpu")
            model.add_episodes(episodes)
            yield model.learn_offline(n_updates)


def pairs(task: str, seed: int) -> Iterator[dict[str, object]]:
    logs = {chance: logged(task, chance, 1_000 + seed, N_HELD_OUT_STEPS) for chance in JUDGES}
    for index, model in enumerate(policies(task, seed)):
        truth = played(task, model, n_episodes=50)
        for chance, episodes in logs.items():
            result, own = model.assess_offline(episodes), [episode["rewards"].sum() for episode in episodes]
            row = {"task": task, "policy": index, "log": chance, "truth": truth.mean(), "log_return": result.log_return}
            row |= {"error": np.hypot(pd.Series(truth).sem(), pd.Series(own).sem()), "estimate": result.estimate}
            yield row | dict(zip(("low", "high"), result.interval, strict=True)) | {"verdict": result.verdict}


def summary(rows: pd.DataFrame) -> dict[str, str]:
    """Of one task.

    A policy is clearly better or worse than a log if their returns differ by three standard errors, and by a twentieth
    of the range of the task's policies.
    """
    gain, margin = rows.truth - rows.log_return, np.maximum(3 * rows.error, np.ptp(rows.truth) / 20)
    better, worse = rows.verdict[gain > margin], rows.verdict[gain < -margin]
    ranks = [own.truth.corr(own.estimate, method="spearman") for _, own in rows.groupby("log")]
    return {
        "Better, and called so": f"{(better == 'better').sum()} of {len(better)}",
        "Worse, but called better": f"{(worse == 'better').sum()} of {len(worse)}",
        "Rank correlation": f"{np.mean(ranks):.2f}",
        "Interval holds": f"{rows.truth.between(rows.low, rows.high).sum()} of {len(rows)}",
    }


def verdicts(args: argparse.Namespace) -> None:
    """How often `assess_offline` is right: eight policies of each task, judged by two logs that none learned from."""
    for task in args.tasks:
        rows = pd.DataFrame(pairs(task, args.seed))
        print(rows.to_csv(index=False, header=task == args.tasks[0], float_format="%.6g"), end="", flush=True)
        print(task, summary(rows), file=sys.stderr)


def main() -> None:
    commands = add_commands(parser := argparse.ArgumentParser(description=__doc__), scores, online, verdicts)
    add_seeds(commands[scores], 5)
    add_settings(commands[scores])
    commands[scores].add_argument("--envs", nargs="+", default=list(CHANCES), choices=CHANCES)
    commands[scores].add_argument("--logs", nargs="+", default=["random", "middling", "expert"])
    commands[scores].add_argument("--d3rlpy", metavar="PYTHON", help="of its own environment, since it pins Gymnasium")
    add_seeds(commands[online], 5)
    commands[verdicts].add_argument("--tasks", nargs="+", default=TUNING + HELD_OUT, choices=TASKS)
    commands[verdicts].add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    th.set_num_threads(1)
    args.command(args)


if __name__ == "__main__":
    main()
