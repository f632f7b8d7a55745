"""`sb3-double study`: does the runs of a plan that are not finished yet."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from sb3_double.study.launch.launcher import Launcher
from sb3_double.study.plan.folder import cells_to_run, claimed, joined_with_stored, write_cells
from sb3_double.study.plan.runs import LOG, Run
from sb3_double.study.plan.study_file import Plan
from sb3_double.study.run.preflight import check_cells
from sb3_double.study.run.training import Machine, Training


def list_runs(plan: Plan, root: Path, launcher: Launcher) -> None:
    plan = _as_stored(plan, root)
    memory = check_cells(plan.cells)
    runs = _seed_by_seed(plan, root)
    rows, pending = [], []
    for run in runs:
        cell, state = run.cell, run.read().state
        gigabytes = memory[cell.folder] / 1e9
        rows.append((cell.agent, cell.task, run.seed, f"{cell.n_timesteps:,}", f"{gigabytes:.1f} GB", state))
        pending += [run] if state != "finished" else []
    print(pd.DataFrame(rows, columns=["agent", "task", "seed", "steps", "memory", "state"]).to_string(index=False))
    peak = launcher.peak_memory([memory[run.cell.folder] for run in pending])
    print(
        f"{len(pending):,} of {len(runs):,} runs to do, {sum(run.cell.n_timesteps for run in pending):,} steps. "
        f"{launcher.jobs or 1} at a time need up to {peak / 1e9:.1f} GB."
    )


def run_study(plan: Plan, root: Path, launcher: Launcher) -> bool:
    """Tell whether every run has finished."""
    asked, plan = plan.cells, _as_stored(plan, root)  # a refusal is quicker than the checks, and creates no folder
    runs = _seed_by_seed(plan, root)
    unfinished = {run.cell.folder for run in runs if run.read().state != "finished"}
    memory = check_cells([cell for cell in plan.cells if cell.folder in unfinished])
    _note_changed_code(plan, runs)
    if launcher.slurm is not None:
        launcher = replace(launcher, slurm=plan.slurm | launcher.slurm)
    with claimed(root):
        write_cells(root, joined_with_stored(root, cells_to_run(root, asked)))
        tally = _Tally(runs)
        pending = list(tally.pending)
        print(f"{len(pending):,} of {len(runs):,} runs to do in {root}", flush=True)
        machine = Machine(plan.imports, launcher.device, launcher.threads, plan.tensorboard)
        works = [Training(run, machine) for run in pending]
        launcher.launch(works, [memory[run.cell.folder] for run in pending], root, tally.status)
    words, _ = tally.status()
    for run in tally.pending:
        record = run.read()
        print(f"{record.state.upper()}: {run}. {record.error or 'It was cut off.'} See {run.folder / LOG}")
    print(f"{words}.")
    return not tally.pending


def _as_stored(plan: Plan, root: Path) -> Plan:
    cells = cells_to_run(root, plan.cells)
    joined_with_stored(root, cells)
    editions = {(cell.agent, cell.task): cell.edition for cell in plan.cells}
    for cell in cells:
        if cell.edition < editions[cell.agent, cell.task]:
            print(
                f"{cell.agent} on {cell.task}: {len(cell.seeds)} runs keep the settings of an earlier release. "
                "Any others get today's, and the report shows them apart."
            )
    return replace(plan, cells=cells)


def _note_changed_code(plan: Plan, runs: list[Run]) -> None:
    now = plan.imports.checksums()
    then = [versions for run in runs for versions in run.read().versions] if now else []
    if changed := [name for name in now if any(versions.get(name, now[name]) != now[name] for versions in then)]:
        print(
            f"Note: {', '.join(changed)} has been edited since some of the runs were made, and they are not repeated. "
            "If the edit changes results, use another --out."
        )


def _seed_by_seed(plan: Plan, root: Path) -> list[Run]:
    """In this order, a part of a study is already a fair comparison."""
    return sorted((run for cell in plan.cells for run in cell.runs(root)), key=lambda run: run.seed)


class _Tally:
    def __init__(self, runs: list[Run]) -> None:
        self._n_runs, self._steps = len(runs), sum(run.cell.n_timesteps for run in runs)
        self.pending = runs
        self.status()

    def status(self) -> tuple[str, float]:
        records = [(run, record) for run in self.pending if (record := run.read()).state != "finished"]
        self.pending = [run for run, _ in records]
        left = sum(max(run.cell.n_timesteps - rec.timesteps, 0) for run, rec in records if rec.state != "failed")
        failed = sum(record.state == "failed" for _, record in records)
        words = f"{self._n_runs - len(records):,} of {self._n_runs:,} runs finished"
        return words + (f", {failed:,} failed" if failed else ""), 1 - left / self._steps
