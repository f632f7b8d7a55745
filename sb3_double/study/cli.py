"""The command line."""

import argparse
import io
import sys
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from pathlib import Path

import torch as th

from sb3_double.study.launch.launcher import Launcher
from sb3_double.validation import InputError, Values, one_line, whole
from sb3_double.zoo.yaml_input import parse_yaml

# Each command imports its own modules, which take seconds.


def main(argv: Sequence[str] | None = None) -> int:
    """0: done. 1: a run or a trial failed, or was cut off. 2: bad input. 130: Ctrl-C."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Windows writes redirected output without Greek letters
    try:
        args = _parser().parse_args(argv)
        return 0 if args.command(args) else 1
    except (InputError, OSError) as error:
        print(f"sb3-double: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("sb3-double: Stopped. The same command goes on from here.", file=sys.stderr)
        return 130


def _study(args: argparse.Namespace) -> bool:
    from sb3_double.study.launch.comparison import list_runs, run_study
    from sb3_double.study.plan.study_file import read_plan

    launcher, plan = _launcher(args), read_plan(args.file)
    plan = replace(plan, tensorboard=plan.tensorboard or args.tensorboard)
    if args.dry_run:
        list_runs(plan, args.out, launcher)
        return True
    return run_study(plan, args.out.absolute(), launcher)


def _report(args: argparse.Namespace) -> bool:
    from sb3_double.study.report.page import write_report
    from sb3_double.study.report.selection import Choices

    choices = Choices(**{field.name: getattr(args, field.name) for field in fields(Choices)})
    print(f"Wrote {write_report(args.folders, args.out or args.folders[0] / 'report', choices)}")
    return True


def _tune(args: argparse.Namespace) -> bool:
    from sb3_double.study.plan.study_file import slug
    from sb3_double.study.tune.search import Search, tune
    from sb3_double.study.tune.space import read_range

    study = {
        "algos": args.algo,
        "envs": args.env,
        "gym_packages": args.gym_packages,
        "env_kwargs": _values("--env-kwargs", args.env_kwargs),
        "env_wrapper": [parse_yaml(wrapper, "--env-wrapper") for wrapper in args.env_wrapper],
        "evaluation": _values("--evaluation", args.evaluation),
        **{key: value for key in ("conf", "n_timesteps") if (value := getattr(args, key)) is not None},
    }
    ranges = {name: read_range(name, text) for name, text in _pairs("--search", args.search).items()}
    counts = (_count(args, name) for name in ("trials", "seeds", "confirm", "confirm_seeds"))
    out = args.out or Path("searches") / f"{slug(args.algo)}_{slug(args.env)}"
    return tune(Search(study, _values("--set", args.set), ranges, *counts), out.absolute(), _launcher(args))


def _launcher(args: argparse.Namespace) -> Launcher:
    from sb3_double.zoo.manager import require_device

    try:
        th.device("cpu" if args.device == "auto" else args.device)
        if args.slurm is None and not getattr(args, "dry_run", False):  # or else each run looks for itself
            require_device(args.device)
    except RuntimeError as error:
        raise InputError(f"--device {args.device} cannot be used: {one_line(error)}") from error
    jobs = None if args.jobs is None else _count(args, "jobs")
    slurm = None if args.slurm is None else _values("--slurm", args.slurm)
    return Launcher(jobs, slurm, args.device, _count(args, "threads"))


def _count(args: argparse.Namespace, name: str) -> int:
    return whole(f"--{name.replace('_', '-')}", getattr(args, name), 1, 10_000)


def _pairs(option: str, items: list[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for item in items:
        name, equals, text = item.partition("=")
        if not (name and equals and text) or name in pairs:
            raise InputError(f"{option} needs KEY=VALUE, with each key once, not {item!r}.")
        pairs[name] = text
    return pairs


def _values(option: str, items: list[str]) -> dict[str, object]:
    return {name: parse_yaml(text, f"{option} {name}", name) for name, text in _pairs(option, items).items()}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="sb3-double", description="Compare and tune RL Zoo agents.")
    commands = parser.add_subparsers(required=True, metavar="{study,report,tune}")

    def command(function: Callable[[argparse.Namespace], bool], summary: str) -> Callable[..., object]:
        added = commands.add_parser(function.__name__.lstrip("_"), help=summary, description=summary)
        added.set_defaults(command=function)
        return added.add_argument

    def several(metavar: str) -> Values:
        return {"nargs": "+", "action": "extend", "default": [], "metavar": metavar}

    study = command(_study, "Train agents × tasks × seeds. The same command again goes on where it stopped.")
    study("file", type=Path, help="the study, in YAML")
    study("--out", type=Path, default=Path("runs"), help="the study's folder (default: runs)")
    study("--dry-run", action="store_true", help="check the file, and list the runs and their memory")
    study("--tensorboard", action="store_true", help="also write TensorBoard logs, into each run's folder")

    report = command(_report, "Write a page, tables and figures from studies or RL Zoo log folders.")
    report("folders", type=Path, nargs="+")
    report("--out", type=Path, help="default: report, in the first folder")
    report("--baseline", help="the agent to compare the others with (default: the first)")
    report("--reference", type=Path, help="a CSV file with the columns game, random and human")
    report("--agents", **several("NAME"), help="show only these, in this order; * stands for any text")
    report("--tasks", **several("NAME"), help="the same for tasks")
    report(
        "--metric", default="score", help="a number of the environment's info or the training log, such as is_success"
    )
    report("--minimize", action="store_true", help="a lower value of the metric is better")
    report("--band", default="t", choices=("t", "bootstrap", "sem", "std", "range", "none"), help="around curves")

    tune = command(_tune, "Search for settings on several seeds, and confirm the best on fresh ones.")
    tune("--algo", required=True, help="a name in the Zoo, or module.Class for an agent of your own")
    tune("--env", required=True)
    tune("--out", type=Path, help="default: searches/ALGO_ENV")
    tune("-n", "--n-timesteps", metavar="STEPS", help="of each run (default: that of the shipped settings)")
    tune("--trials", default=50, help="in all, with those of earlier commands (default: 50)")
    tune("--seeds", default=3, help="for each trial (default: 3)")
    tune("--confirm", default=3, metavar="TRIALS", help="how many of the best run again (default: 3)")
    tune("--confirm-seeds", default=10, metavar="SEEDS", help="default: 10")
    tune("--set", **several("KEY=VALUE"), help="fix a setting")
    tune("--search", **several("KEY=RANGE"), help="narrow or add a parameter: LOW..HIGH, or [A, B, C]")
    tune("--conf", help="a Zoo YAML file to start from, in place of the shipped one")
    tune("--gym-packages", **several("PACKAGE"), help="packages that register environments")
    tune("--env-kwargs", **several("KEY=VALUE"))
    tune("--env-wrapper", **several("WRAPPER"), help="a dotted name, or '{dotted.name: {key: value}}'")
    tune("--evaluation", **several("KEY=VALUE"), help="as under `evaluation` in a study file")

    for add in (study, tune):
        add("--jobs", help="runs at a time (default: 1; a study on SLURM, 256)")
        add("--slurm", nargs="*", metavar="KEY=VALUE", help="submit to SLURM, with these parameters of submitit")
        add("--device", default="auto")
        add("--threads", default=1, help="of torch, in each run (default: 1)")
    return parser
