"""What a study costs beside its training, and what a report costs, in CPU time.

python benchmarks/study_costs.py [--tasks 57]

The report is of made-up results: 3 agents with 10 seeds and 20 evaluation points on each task.
"""

import argparse
import contextlib
import io
import json
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import psutil
import torch as th
from matplotlib.figure import Figure

from sb3_double import DoubleDQN
from sb3_double.study.cli import main
from sb3_double.study.plan.folder import write_cells
from sb3_double.study.plan.runs import Cell, Record

N_RUNS, N_STEPS = 10, 20_000
AGENTS, N_SEEDS, N_POINTS = ("dqn", "double_dqn", "dn_ddql"), 10, 20


def cpu_seconds(function: Callable[..., object], *args: object) -> float:
    """Of this process and of all that it starts."""

    def total() -> float:
        own = psutil.Process()
        return sum(sum(process.cpu_times()[:4]) for process in (own, *own.children(recursive=True)))

    start = total()
    with contextlib.redirect_stdout(io.StringIO()):
        function(*args)
    return total() - start


def command(*arguments: object) -> None:
    assert main([str(argument) for argument in arguments]) == 0


def empty_study(folder: Path, n_runs: int) -> None:
    """Each run starts, makes one update, plays one episode and saves its model."""
    content = {"algos": "double_dqn", "envs": "CartPole-v1", "seeds": n_runs, "n_timesteps": 20}
    content |= {"gym_packages": "sb3_double.envs"}  # as for a task of one's own
    content |= {"hyperparams": {"learning_starts": 16}, "evaluation": {"points": 1, "final_episodes": 1}}
    (folder / "study.yml").write_text(json.dumps(content))
    command("study", folder / "study.yml", "--out", folder / f"{n_runs} runs", "--device", "cpu")


def train() -> None:
    DoubleDQN("MlpPolicy", "CartPole-v1", seed=0, device="cpu").learn(N_STEPS)


def make_up_results(root: Path, n_tasks: int) -> None:
    rng, seeds = np.random.default_rng(0), list(range(N_SEEDS))
    cells = [
        Cell(agent, f"Game {task}", agent, f"Game{task}-v0", f"{agent}/{task}", {"n_timesteps": N_POINTS}, {}, seeds)
        for task in range(n_tasks)
        for agent in AGENTS
    ]
    for run in (run for cell in cells for run in cell.runs(root)):
        record = Record(run.cell.fingerprint, "finished")
        for step in range(1, N_POINTS + 1):
            scores = rng.normal(step, 5, 10).tolist()
            record.evaluations.append({"timesteps": step, "scores": scores, "epsilon": 0.0, "bias": rng.normal()})
            record.training.append({"timesteps": step, "seconds": step + rng.random(), "train/loss": rng.random()})
        run.write(record)
    write_cells(root, cells)


def plain_plot(root: Path, n_tasks: int) -> None:
    """The least that a script of one's own would do: read the runs, and save one figure of their mean curves."""
    figure = Figure((13, 1.9 * -(-n_tasks // 5)))
    for task in range(n_tasks):
        ax = figure.add_subplot(-(-n_tasks // 5), 5, task + 1, title=f"Game {task}")
        for agent in AGENTS:
            records = [json.loads(path.read_bytes()) for path in (root / agent).glob(f"{task}_*/run.json")]
            ax.plot(np.mean([[point["scores"] for point in record["evaluations"]] for record in records], axis=(0, 2)))
    for kind in ("png", "pdf"):
        figure.savefig(io.BytesIO(), format=kind, dpi=150)


def rows(n_tasks: int = 57) -> Iterator[tuple[str, str]]:
    th.set_num_threads(1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cpu_seconds(empty_study, folder, 1)  # the imports are paid once for a study
        cost = cpu_seconds(empty_study, folder, N_RUNS) / N_RUNS
        steps = cost / cpu_seconds(train) * N_STEPS
        yield "A study's fixed cost per run", f"as much as {steps:,.0f} steps of `DoubleDQN` on CartPole ({cost:.2f} s)"

        seconds = []
        for count in (1, max(n_tasks // 10, 1), n_tasks):  # the first pays for the imports
            make_up_results(root := folder / f"report {len(seconds)}", count)
            seconds.append(cpu_seconds(command, "report", root))
        ratio, growth = seconds[2] / cpu_seconds(plain_plot, root, n_tasks), seconds[2] / seconds[1]
        text = f"{ratio:.1f} times one plain figure of their curves ({seconds[2]:.0f} s)"
        yield f"A report of {n_tasks} tasks", f"{text}; {growth:.1f} times a report of {max(n_tasks // 10, 1)} tasks"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=57)
    n_tasks = parser.parse_args().tasks
    print("| Workload | CPU time |\n|---|---|")
    for row in rows(n_tasks):
        print(f"| {' | '.join(row)} |", flush=True)
