"""Small studies on a task from outside the package."""

import json
from pathlib import Path

import yaml

from sb3_double.study.cli import main
from sb3_double.study.plan.folder import write_cells
from sb3_double.study.plan.runs import Cell, Record

OUTSIDE = Path(__file__).parent / "outside"
SMALL = {
    "algos": "double_dqn",
    "envs": "Corridor-v0",
    "gym_packages": "corridor_task",
    "seeds": 1,
    "n_timesteps": 200,
    "hyperparams": {"learning_starts": 50, "buffer_size": 500, "train_freq": 10},
    "evaluation": {"points": 4, "episodes": 2, "final_episodes": 3},
}


def write_study(folder, **changes):
    path = folder / "study.yml"
    path.write_text(yaml.safe_dump(SMALL | changes))
    return path


def study(folder, *options, **changes):
    return main(["study", str(write_study(folder, **changes)), "--out", str(folder / "runs"), *options])


def record(folder, run="double_dqn/Corridor-v0_1"):
    return json.loads((folder / "runs" / run / "run.json").read_text())


def trouble(folder, order, at):
    (folder / "fuse").write_text(order)
    return {"corridor_task.Trouble": {"fuse": str(folder / "fuse"), "at": at}}


def error_line(capsys):
    (line,) = capsys.readouterr().err.splitlines()
    return line


def made_up_study(root, curves, biases=None):
    """`curves[agent, env]` has a list of scores for each seed, or the name of the state in which that run stopped."""
    cells = []
    for number, ((agent, env), seeds) in enumerate(curves.items()):
        cells.append(Cell(agent, env, "dqn", env, f"{number}/run", {"n_timesteps": 1200}, {}, list(range(len(seeds)))))
        for run, curve in zip(cells[-1].runs(root), seeds, strict=True):
            stored = Record(run.cell.fingerprint, curve if isinstance(curve, str) else "finished")
            for point, score in enumerate([1e6] if isinstance(curve, str) else curve):
                bias = {"bias": biases[agent, env][run.seed][point]} if biases else {}
                step = 1200 * (point + 1) // len(curve)
                stored.evaluations.append({"timesteps": step, "scores": [score], "epsilon": 0.0, **bias})
            if stored.state != "missing":
                run.write(stored)
    write_cells(root, cells)
