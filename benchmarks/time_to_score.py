"""The CPU seconds until a greedy policy first reaches a score: `AutoDQN` beside the Zoo's tuned agents and SBX.

python benchmarks/time_to_score.py [vector grid picture hidden continuous] [--seeds 3]

Each run is a new process on one core, built by RL Zoo. Its time counts from the start of Python, and leaves out the
evaluations. A peer is stopped at five times our median. SBX joins if the `peers` extra is installed, with the Zoo's
settings for SB3's agent of the same name.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from importlib.util import find_spec
from statistics import median
from typing import Any

OURS, PATIENCE = "auto_dqn", 5
N_EPISODES = 10
GROWTH, SHORTEST_GAP = 0.1, 0.5
"""An evaluation follows whenever the time has grown by this share, and by so many seconds."""


@dataclass
class Task:
    env_id: str
    score: float
    budget: int
    """Of steps, for `AutoDQN`. A peer has its tuned one."""
    peers: list[str]
    our_settings: dict[str, Any] = field(default_factory=dict)


GRID_VIEW = {"env_wrapper": "minigrid.wrappers.ImgObsWrapper"}
TASKS = {
    "vector": Task("CartPole-v1", 475, 30_000, ["dqn", "ppo", "sbx.dqn", "sbx.ppo"]),
    "grid": Task("MiniGrid-DoorKey-5x5-v0", 0.9, 100_000, ["ppo", "sbx.ppo"], GRID_VIEW),
    "picture": Task("PongNoFrameskip-v4", 18, 250_000, ["dqn", "ppo", "sbx.dqn"]),
    "hidden": Task("CartPoleNoVel-v1", 475, 30_000, ["ppo_lstm"], {"memory": True}),
    "continuous": Task("Pendulum-v1", -200, 20_000, ["sac", "ppo", "sbx.sac"]),
}


def run(task: Task, agent: str, seed: int, limit: float) -> float:
    """In the run's own process. The seconds are infinite if the budget or the limit came first."""
    from timing import use_one_core

    use_one_core()
    import rl_zoo3.import_envs  # noqa: F401
    from rl_zoo3.exp_manager import ExperimentManager
    from rl_zoo3.utils import ALGOS
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import sync_envs_normalization

    class Stopwatch(BaseCallback):
        seconds, due, excluded = math.inf, 0.0, 0.0

        def _on_step(self) -> bool:
            if (now := time.process_time() - self.excluded) < self.due:
                return True
            if self.model.get_vec_normalize_env():
                sync_envs_normalization(self.training_env, evaluation_env)
            evaluation_env.seed(1_000 + seed)
            # Three episodes show most policies to be too weak.
            if all(evaluate_policy(self.model, evaluation_env, n)[0] >= task.score for n in (3, N_EPISODES)):
                self.seconds = now
            self.due, self.excluded = now + max(GROWTH * now, SHORTEST_GAP), time.process_time() - now
            return math.isinf(self.seconds) and now < limit

    library, _, algo = agent.rpartition(".")
    if library:
        import sbx

        ALGOS[algo] = getattr(sbx, algo.upper())
    own = {"n_timesteps": task.budget, "hyperparams": task.our_settings} if agent == OURS else {}
    with tempfile.TemporaryDirectory() as folder:
        manager = ExperimentManager(
            argparse.Namespace(), algo, task.env_id, folder, seed=seed, eval_freq=-1, verbose=0, device="cpu", **own
        )
        model, watch = manager.setup_experiment()[0], Stopwatch()
        before = time.process_time()
        evaluation_env = manager.create_envs(1, eval_env=True, no_log=True)
        watch.excluded = time.process_time() - before
        model.learn(manager.n_timesteps, watch)
    return watch.seconds


def in_new_processes(kind: str, agent: str, n_seeds: int, limit: float) -> list[float]:
    def one(seed: int) -> float:
        command = [sys.executable, __file__, kind, "--run", agent, str(seed), str(limit)]
        result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
        if result.returncode:
            sys.exit(f"{agent} failed on the {kind} task:\n{result.stderr}")
        return float(result.stdout.split()[-1])

    return [one(seed) for seed in range(n_seeds)]


def compare(kind: str, n_seeds: int) -> None:
    task, ours = TASKS[kind], math.inf
    for agent in [OURS, *(peer for peer in task.peers if find_spec("sbx") or not peer.startswith("sbx."))]:
        times = in_new_processes(kind, agent, n_seeds, PATIENCE * ours)
        ours = median(times) if agent == OURS else ours
        seeds = ", ".join("not reached" if math.isinf(each) else f"{each:.1f}" for each in times)
        ratio = "" if agent == OURS or math.isinf(median(times)) else f"{median(times) / ours:.2f}"
        print(f"| {task.env_id} to {task.score:g} | {agent} | {seeds} | {ratio} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(TASKS), metavar="|".join(TASKS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--run", nargs=3, metavar=("AGENT", "SEED", "LIMIT"), help="make one run in this process")
    args = parser.parse_args()
    if args.run:
        agent, seed, limit = args.run
        print(run(TASKS[args.kinds[0]], agent, int(seed), float(limit)))
        return
    print("| Task | Agent | CPU seconds of each seed | Median over ours |\n|---|---|---|---|")
    for kind in args.kinds:
        compare(kind, args.seeds)


if __name__ == "__main__":
    main()
