"""`sb3-double tune`: a search on several seeds, and a confirmation of its best trials on fresh ones."""

import warnings
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import matplotlib
import numpy as np
import optuna
import yaml
from matplotlib import pyplot
from optuna.trial import TrialState
from optuna.visualization.matplotlib import plot_optimization_history, plot_param_importances

from sb3_double.saving.atomic import replacing
from sb3_double.statistics import mean_interval, with_interval
from sb3_double.study.launch.comparison import run_study
from sb3_double.study.launch.launcher import Launcher
from sb3_double.study.plan.folder import FORMAT, cells_to_run, changes_since, claimed, differences, read_numbered
from sb3_double.study.plan.runs import write_json
from sb3_double.study.plan.study_file import Plan, make_plan, slug
from sb3_double.study.run.preflight import check_cells, setting_names
from sb3_double.study.run.training import Machine
from sb3_double.study.tune.space import SearchSpace, scratch_trial
from sb3_double.study.tune.trials import ENDED, STUDY_NAME, Searching, open_storage
from sb3_double.validation import InputError, Values, one_line

# Far from the seeds that a study counts up from 0, so that no reported run was tuned on.
_FIRST_SEARCH_SEED, _FIRST_CONFIRMATION_SEED = 1_000_000, 2_000_000
_SHIPPED = "shipped"


@dataclass(frozen=True)
class Search:
    """:param study: the agent and the task, in the keys of a study file"""

    study: Values
    fixed: dict[str, object]
    ranges: dict[str, Values]
    n_trials: int
    n_seeds: int
    n_confirmed: int
    n_confirmation_seeds: int


def tune(search: Search, root: Path, launcher: Launcher) -> bool:
    """Tell whether it went without a failure."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    plan, space, memory = _prepare(search)
    with claimed(root):
        is_earlier = _require_same_search(root, space)
        study = optuna.create_study(
            storage=open_storage(root), study_name=STUDY_NAME, direction="maximize", load_if_exists=True
        )
        if is_earlier and (ended := len(study.get_trials(states=ENDED))) < search.n_trials:
            raise InputError(
                f"An earlier release began the search in {root}, so new trials would not compare with its {ended}. "
                f"Use another --out{f', or confirm the best of them with --trials {ended}' if ended else ''}."
            )
        failed_before = {trial.number for trial in study.get_trials(states=[TrialState.FAIL])}

        def status() -> tuple[str, float]:
            counts = Counter(trial.state for trial in study.get_trials(deepcopy=False))
            ended = sum(counts[state] for state in ENDED)
            words = f"{ended} of {search.n_trials} trials ended, {counts[TrialState.PRUNED]} of them pruned"
            failed = f", {counts[TrialState.FAIL]} more failed" if counts[TrialState.FAIL] else ""
            return words + failed, min(ended / search.n_trials, 1)

        machine = Machine(plan.imports, launcher.device, launcher.threads)
        n_workers = min(launcher.jobs or 1, search.n_trials - len(study.get_trials(states=ENDED)))
        workers = [Searching(space, root, search.n_trials, machine, number) for number in range(n_workers)]
        launcher.launch(workers, [memory] * n_workers, root, status)
        failures = [trial for trial in study.get_trials(states=[TrialState.FAIL]) if trial.number not in failed_before]
        for trial in failures:
            print(f"FAILED: trial {trial.number}. {trial.user_attrs['error']}")
        words, fraction = status()
        print(f"{words}.")
        if fraction < 1:
            print("The search is unfinished. The same command goes on with it.")
            return False
        _plot(study, root)
        return _confirm(search, plan, study, root, launcher) and not failures


def _prepare(search: Search) -> tuple[Plan, SearchSpace, int]:
    content = search.study | {"seeds": list(range(_FIRST_SEARCH_SEED, _FIRST_SEARCH_SEED + search.n_seeds))}
    space = SearchSpace(make_plan(content, Path()).cells[0], search.fixed, search.ranges)
    space.check_names()
    # What the user fixes holds for the shipped settings too, since they may be what is written.
    names = setting_names(space.base.algo)
    hyperparams = {name: value for name, value in search.fixed.items() if name.partition(".")[0] in names}
    plan = make_plan(content | {"hyperparams": hyperparams}, Path())
    space = replace(space, base=plan.cells[0])
    check_cells(plan.cells)
    needs: list[int] = []
    for name, value in [(None, None), *_extremes(search.ranges)]:
        extreme = space if name is None else replace(space, fixed=space.fixed | {name: value})
        try:
            cell = extreme.cell(scratch_trial())
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"The search space refuses --set or --search: {one_line(error)}") from error
        needs += check_cells([replace(cell, agent=cell.algo)]).values()
    return plan, space, max(needs)


def _extremes(ranges: dict[str, Values]) -> list[tuple[str, object]]:
    return [(name, value) for name, span in ranges.items() for value in span.get("choices") or span.values()]


def _require_same_search(root: Path, space: SearchSpace) -> bool:
    """Tell whether the folder's trials are of an earlier edition."""
    base, path = space.base, root / "search.json"
    options = {"--seeds": len(base.seeds), "--set": space.fixed, "--search": space.ranges}
    if not path.exists():
        if any(not entry.name.startswith(".") for entry in root.iterdir()):
            raise InputError(f"{root} is not empty, and holds no search. Use another --out.")
        write_json(path, {"format": FORMAT, "search": base.identity | options})
    stored = read_numbered(path)["search"]
    is_earlier, stored_options = stored.get("edition", 1) < base.edition, {name: stored.pop(name) for name in options}
    if changed := changes_since(stored, base, is_earlier) or differences(stored_options, options):
        raise InputError(f"{root} holds a search with other settings ({changed}). Use another --out.")
    return is_earlier


def _confirm(search: Search, plan: Plan, study: optuna.Study, root: Path, launcher: Launcher) -> bool:
    base = plan.cells[0]
    best = sorted(study.get_trials(states=[TrialState.COMPLETE]), key=lambda trial: -(trial.value or 0))
    if not best:
        print("Every trial diverged. Narrow the search.")
        return False
    candidates = {_SHIPPED: base.settings}
    candidates |= {f"trial {trial.number}": trial.user_attrs["settings"] for trial in best[: search.n_confirmed]}
    seeds = list(range(_FIRST_CONFIRMATION_SEED, _FIRST_CONFIRMATION_SEED + search.n_confirmation_seeds))
    evaluation = base.evaluation | {"points": min(10, base.n_timesteps), "overestimation": False}
    folder, fresh = root / "confirmation", replace(base, evaluation=evaluation, seeds=seeds)
    cells = [
        replace(fresh, agent=name, folder=f"{slug(name)}/{base.folder}", settings=settings)
        for name, settings in candidates.items()
    ]
    if len({cell.edition for cell in cells_to_run(folder, cells)}) > 1:
        raise InputError(f"New runs would not compare with those of an earlier release in {folder}. Move it away.")
    print(f"Confirming {', '.join(candidates)} on {len(seeds)} fresh seeds")
    is_whole = run_study(replace(plan, cells=cells), folder, launcher)

    cells = cells_to_run(folder, cells)
    candidates = {cell.agent: cell.settings for cell in cells}
    means, lines = {}, [f"Mean final score on {len(seeds)} fresh seeds, with its 95% interval:"]
    for cell in cells:
        records = [run.read() for run in cell.runs(folder)]
        # A full disk or a killed process says nothing about the settings.
        if any(r.state in ("missing", "unfinished") or r.error.startswith(("OSError", "Its process")) for r in records):
            print("The confirmation is unfinished. The same command goes on with it.")
            return False
        if failed := sum(record.state == "failed" for record in records):
            lines.append(f"  {cell.agent}: ruled out, as {failed} of its runs failed")
            continue
        estimate = mean_interval(np.array([np.mean(record.evaluations[-1]["scores"]) for record in records]))
        means[cell.agent] = float(estimate.value)
        lines.append(f"  {cell.agent}: {with_interval(estimate)}")
    if means:
        winner = max(means, key=means.__getitem__)  # the shipped settings come first, so they win a tie
        lines.append(f"Chosen: {winner}. Being chosen flatters its score, so report it on other seeds.")
        comments = (f"RL Zoo settings for {base.algo}, from sb3-double tune.", *lines)
        with replacing(root / "tuned.yml") as file:
            file.writelines(f"# {line}\n".encode() for line in comments)
            yaml.safe_dump({base.env: candidates[winner]}, file, encoding="utf-8", sort_keys=False)
        lines.append(f"Wrote {root / 'tuned.yml'}")
    print("\n".join(lines))
    return is_whole


def _plot(study: optuna.Study, root: Path) -> None:
    matplotlib.use("agg")
    study.trials_dataframe(("number", "state", "value", "params", "duration")).to_csv(root / "trials.csv", index=False)
    with warnings.catch_warnings(), matplotlib.rc_context({"text.parse_math": False}):
        # Optuna would draw equal importances from too few trials.
        warnings.filterwarnings("error", ".*importances will be equal")
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        plots: Values = {"history": plot_optimization_history, "importance": plot_param_importances}
        for name, plot in plots.items():
            try:
                figure = plot(study).figure
            except (ValueError, RuntimeError, UserWarning) as error:
                print(f"No {name} plot: {error}")
                continue
            figure.savefig(root / f"{name}.png", dpi=150, bbox_inches="tight")
            pyplot.close(figure)
