"""The CPU seconds until a policy first reaches a score: `AutoDQN` beside the Zoo's tuned agents and SBX.

python benchmarks/time_to_score.py [vector grid picture hidden continuous] [--seeds 0 1 2] [--patience 5] [--peers ppo]

It prints a row of CSV for each evaluation, which `examples/figure_time_to_score.py` draws. Each run is a new process
on one core, built by RL Zoo. Its time counts from the start of Python, and leaves out the evaluations. SBX joins if the
`peers` extra is installed, with the Zoo's settings for SB3's agent of the same name.
"""

import argparse
import contextlib
import math
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from importlib.util import find_spec
from statistics import median

OURS = "auto_dqn"
N_EPISODES, N_EPISODES_TO_CONFIRM = 3, 10
GROWTH = 0.1
"""An evaluation follows whenever the time has grown by this share."""


@dataclass
class Task:
    env_id: str
    goal: float
    budget: int
    """Of steps, for `AutoDQN`. A peer has its tuned one."""
    peers: list[str]
    our_settings: dict[str, object] = field(default_factory=dict)
    shortest_gap: float = 0.5
    """The seconds between two evaluations."""


GRID_VIEW: dict[str, object] = {"env_wrapper": "minigrid.wrappers.ImgObsWrapper"}
TASKS = {
    "vector": Task("CartPole-v1", 475, 30_000, ["dqn", "ppo", "sbx.dqn", "sbx.ppo"]),
    "grid": Task("MiniGrid-DoorKey-5x5-v0", 0.9, 100_000, ["ppo", "sbx.ppo"], GRID_VIEW, shortest_gap=2),
    "picture": Task("PongNoFrameskip-v4", 18, 250_000, ["dqn", "ppo", "sbx.dqn"], shortest_gap=40),
    "hidden": Task("CartPoleNoVel-v1", 475, 30_000, ["ppo_lstm"], {"memory": True}),
    "continuous": Task("Pendulum-v1", -200, 20_000, ["sac", "ppo", "sbx.sac"]),
}


def run(task: Task, agent: str, seed: int, limit: float) -> list[tuple[float, float]]:
    """In the run's own process. The seconds and the score of each evaluation, up to the goal or the limit."""
    from timing import use_one_core

    use_one_core()
    import rl_zoo3.import_envs  # noqa: F401
    from rl_zoo3.exp_manager import ExperimentManager
    from rl_zoo3.utils import ALGOS
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import sync_envs_normalization

    curve: list[tuple[float, float]] = []

    class Stopwatch(BaseCallback):
        due = excluded = 0.0

        def _on_step(self) -> bool:
            return time.process_time() - self.excluded < self.due or self.evaluate()

        def _on_training_end(self) -> None:
            if self.num_timesteps >= manager.n_timesteps:
                self.evaluate()

        def evaluate(self) -> bool:
            """Returns whether the run should go on."""
            now = time.process_time() - self.excluded
            if self.model.get_vec_normalize_env():
                sync_envs_normalization(self.training_env, evaluation_env)
            evaluation_env.seed(1_000 + seed)
            # The Zoo lets PPO sample on MiniGrid and Atari, where its greedy choice can get stuck.
            is_greedy = manager.deterministic_eval or "ppo" not in algo
            for n_episodes in N_EPISODES, N_EPISODES_TO_CONFIRM:
                if (score := evaluate_policy(self.model, evaluation_env, n_episodes, is_greedy)[0]) < task.goal:
                    break
            curve.append((now, score))
            self.due, self.excluded = now + max(GROWTH * now, task.shortest_gap), time.process_time() - now
            return score < task.goal and now < limit

    library, _, algo = agent.rpartition(".")
    if library:
        import sbx

        ALGOS[algo] = getattr(sbx, algo.upper())
    own = {"n_timesteps": task.budget, "hyperparams": task.our_settings} if agent == OURS else {}
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        manager = ExperimentManager(
            argparse.Namespace(), algo, task.env_id, folder, seed=seed, eval_freq=-1, verbose=0, device="cpu", **own
        )
        model, watch = manager.setup_experiment()[0], Stopwatch()
        before = time.process_time()
        evaluation_env = manager.create_envs(1, eval_env=True, no_log=True)
        watch.excluded = time.process_time() - before
        model.learn(manager.n_timesteps, watch)
    return curve


def seconds_to_goal(kind: str, agent: str, seed: int, limit: float) -> float:
    """Makes the run in a new process, and prints its rows."""
    command, task = [sys.executable, __file__, kind, "--run", agent, str(seed), str(limit)], TASKS[kind]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
    if result.returncode:
        sys.exit(f"{agent} failed on the {kind} task:\n{result.stderr}")
    curve = [[*map(float, line.split()[1:])] for line in result.stdout.splitlines() if line.startswith("point")]
    for seconds, score in curve:
        print(f"{kind},{task.env_id},{task.goal:g},{agent},{seed},{seconds:.2f},{score:.4g}", flush=True)
    return next((seconds for seconds, score in curve if score >= task.goal), math.inf)


def compare(kind: str, seeds: list[int], patience: float, only: list[str] | None) -> None:
    limit = patience * median(seconds_to_goal(kind, OURS, seed, math.inf) for seed in seeds)
    for peer in TASKS[kind].peers:
        if (only is None or peer in only) and (find_spec("sbx") or not peer.startswith("sbx.")):
            n_misses = 0
            for seed in seeds:
                n_misses += math.isinf(seconds_to_goal(kind, peer, seed, limit))
                if n_misses > len(seeds) / 2:  # the other seeds cannot change the median
                    break


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(TASKS), metavar="|".join(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--patience", type=float, default=5, help="stop a peer at so many times our median")
    parser.add_argument("--peers", nargs="*", help="run only these")
    parser.add_argument("--run", nargs=3, metavar=("AGENT", "SEED", "LIMIT"), help="make one run in this process")
    args = parser.parse_args()
    if args.run:
        agent, seed, limit = args.run
        for seconds, score in run(TASKS[args.kinds[0]], agent, int(seed), float(limit)):
            print("point", seconds, score)
        return
    print("kind,task,goal,agent,seed,seconds,score")
    for kind in args.kinds:
        compare(kind, args.seeds, args.patience, args.peers)


if __name__ == "__main__":
    main()
