"""Contestants that run a study or make a report, and the least that a script of one's own would do."""

import contextlib
import io
import json
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from timing import Run, repeated

from sb3_double import DoubleDQN
from sb3_double.study.cli import main
from sb3_double.study.plan.folder import write_cells
from sb3_double.study.plan.runs import Cell, Record

from .calls import FOLDER

AGENTS, N_TASKS, N_SEEDS, N_POINTS = ("dqn", "double_dqn", "dn_ddql"), 10, 10, 20


def _command(*arguments: object) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        assert main([str(argument) for argument in arguments]) == 0


def empty_runs() -> Run:
    """Each run starts, makes one update, plays one episode and saves its model."""
    content = {"algos": "double_dqn", "envs": "CartPole-v1", "n_timesteps": 20}
    content |= {"gym_packages": "sb3_double.envs"}  # as for a task of one's own
    content |= {"hyperparams": {"learning_starts": 16}, "evaluation": {"points": 1, "final_episodes": 1}}

    def study(n_runs: int) -> None:
        folder = Path(tempfile.mkdtemp(dir=FOLDER.name))
        (folder / "study.yml").write_text(json.dumps(content | {"seeds": n_runs}))
        _command("study", folder / "study.yml", "--out", folder / "runs", "--device", "cpu")

    return study


def thousands_of_steps() -> Run:
    return lambda count: DoubleDQN("MlpPolicy", "CartPole-v1", seed=0, device="cpu").learn(1_000 * count)


def _made_up_results() -> Path:
    root = Path(tempfile.mkdtemp(dir=FOLDER.name))
    rng, seeds = np.random.default_rng(0), list(range(N_SEEDS))
    cells = [
        Cell(agent, f"Game {task}", agent, f"Game{task}-v0", f"{agent}/{task}", {"n_timesteps": N_POINTS}, {}, seeds)
        for task in range(N_TASKS)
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
    return root


def reporting() -> Run:
    root = _made_up_results()
    return repeated(lambda: _command("report", root))


def plotting() -> Run:
    """Reads the runs, and saves one figure of their mean curves."""
    root, n_rows = _made_up_results(), N_TASKS // 5

    def plot() -> None:
        figure = Figure((13, 1.9 * n_rows))
        for task in range(N_TASKS):
            ax = figure.add_subplot(n_rows, 5, task + 1, title=f"Game {task}")
            for agent in AGENTS:
                records = [json.loads(path.read_bytes()) for path in (root / agent).glob(f"{task}_*/run.json")]
                scores = [[point["scores"] for point in record["evaluations"]] for record in records]
                ax.plot(np.mean(scores, axis=(0, 2)))
        for kind in ("png", "pdf"):
            figure.savefig(io.BytesIO(), format=kind, dpi=150)

    return repeated(plot)
