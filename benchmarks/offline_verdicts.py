"""How often `assess_offline` is right: eight policies of each task, each judged by two logs that none has learned from.

python benchmarks/offline_verdicts.py [--tasks Warehouse Acrobot-v1] [--seed 0]

A policy is clearly better or worse than a log if their returns differ by three standard errors, and by a twentieth of
the range of the task's policies.
"""

import argparse
import sys
from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch as th
from offline_logs import TASKS, logged, played

from sb3_double import AutoDQN

TUNING = ["Warehouse", "LunarLander-v3", "CartPole-v1", "Docking"]
HELD_OUT = ["Acrobot-v1", "Reservoir", "Battery", "Machine"]
POLICIES = {  # by the chance of a random action in the log: the penalty and the number of updates
    0.0: [(0.3, 1_000), (0.0, 500)],
    0.3: [(0.3, 2_000), (0.02, 1_500), (0.002, 2_000), (0.0, 300)],
    1.0: [(0.01, 1_500), (0.01, 50)],
}
JUDGES, N_HELD_OUT_STEPS = (0.1, 0.5), 8_000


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
    """Of one task."""
    gain, margin = rows.truth - rows.log_return, np.maximum(3 * rows.error, np.ptp(rows.truth) / 20)
    better, worse = rows.verdict[gain > margin], rows.verdict[gain < -margin]
    ranks = [own.truth.corr(own.estimate, method="spearman") for _, own in rows.groupby("log")]
    return {
        "Better, and called so": f"{(better == 'better').sum()} of {len(better)}",
        "Worse, but called better": f"{(worse == 'better').sum()} of {len(worse)}",
        "Rank correlation": f"{np.mean(ranks):.2f}",
        "Interval holds": f"{rows.truth.between(rows.low, rows.high).sum()} of {len(rows)}",
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=TUNING + HELD_OUT, choices=TASKS)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    th.set_num_threads(1)
    for task in args.tasks:
        rows = pd.DataFrame(pairs(task, args.seed))
        print(rows.to_csv(index=False, header=task == args.tasks[0], float_format="%.6g"), end="", flush=True)
        print(task, summary(rows), file=sys.stderr)
