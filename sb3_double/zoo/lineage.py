"""What a run takes over from the one that it continues, and what it records so that reports pool it rightly."""

import hashlib
from pathlib import Path

import yaml
from filelock import FileLock
from stable_baselines3.common import logger
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.utils import configure_logger

from sb3_double.saving.archive import reading
from sb3_double.validation import Values
from sb3_double.zoo.blocks import Block

EDITION = 3
"""Rises when a release changes what a run does without its settings saying so: defaults, or environment seeds."""
_SAME_ON_ANY_BUDGET = ("gamma", "tau", "n_steps", "batch_size", "max_grad_norm", "n_estimators")


class EarlierRun:
    """The file after `-i`, and the Zoo's records beside it. A file that was moved away has none."""

    def __init__(self, path: str, env_name: str) -> None:
        self.path = path
        with reading(path, "", ("model", "checkpoint")) as archive:
            self.is_checkpoint = archive.kind == "checkpoint"
            self.settings = archive.values("data", may_withhold=True)["settings"]
        folder = Path(path).parent / env_name
        self.config, self.args = read_record(folder / "config.yml"), read_record(folder / "args.yml")

    def changes(self, block: Block) -> set[str]:
        return {name for name in block | self.config if block.get(name) != self.config.get(name)} - {"n_timesteps"}

    def handed_on(self, args: Values, steps_done: int, is_same_run: bool) -> Values:
        """The entries of `args.yml` that follow from this run. Equal pasts have an equal `history`."""
        history = self.args.get("history", self.args.get("trained_agent", self.path))
        entries = {
            "edition": self.args.get("edition", 1),
            "hyperparams": (self.args.get("hyperparams") or {}) | (args.get("hyperparams") or {}),
            "conf_file": args.get("conf_file") or self.args.get("conf_file"),
        }
        if is_same_run:
            kept = {"n_timesteps": self.args.get("n_timesteps", -1), "arguments": self.args.get("arguments", {})}
            return entries | kept | {"history": history}
        past = yaml.dump([history, self.config, steps_done])
        return entries | {"history": hashlib.sha256(past.encode()).hexdigest()[:16]}


def read_record(path: Path) -> Values:
    return dict(yaml.load(path.read_bytes(), yaml.UnsafeLoader)) if path.is_file() else {}  # it has Python's tags


def plain_arguments(model: BaseAlgorithm, names: set[str]) -> dict[str, object]:
    """With these filled in, a run that states a default equals one that leaves it out."""
    values = {name: getattr(model, name, None) for name in names - {"tensorboard_log"}}
    return {name: value for name, value in values.items() if type(value) in (bool, str) or name in _SAME_ON_ANY_BUDGET}


def open_curve(model: BaseAlgorithm, folder: str, earlier_curve: str | None) -> str | None:
    """Give the model its TensorBoard folder, and name it. SB3 would go on in the newest one, whoever's it is."""
    root = Path(folder).resolve()
    if earlier_curve and Path(earlier_curve).parent == root:
        model.set_logger(
            logger.configure(earlier_curve, ["stdout", "tensorboard"] if model.verbose else ["tensorboard"])
        )
    else:
        with FileLock(root / ".lock"):
            model.set_logger(configure_logger(model.verbose, str(root), type(model).__name__))
    return model.logger.dir
