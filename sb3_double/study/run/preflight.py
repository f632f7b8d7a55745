"""Builds each agent once before any run starts, to find bad settings and the memory that a run needs."""

import contextlib
import inspect
import io
import json
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import psutil
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.utils import ALGOS
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_double.options import NAMES
from sb3_double.playing import Masked
from sb3_double.replay import TimelineReplayBuffer
from sb3_double.replay.foreign import reserved_bytes
from sb3_double.study.plan.runs import Cell, Run
from sb3_double.study.run.builder import RunBuilder
from sb3_double.study.run.evaluation import Scorekeeper
from sb3_double.validation import InputError, one_line, require_known
from sb3_double.zoo.agents import is_ours, own_keywords, parent_name

_ZOO_KEYS = (
    *("n_timesteps", "n_envs", "policy", "normalize", "frame_stack", "env_kwargs", "env_wrapper", "vec_env_wrapper"),
    *("callback", "monitor_kwargs", "noise_type", "noise_std"),
)
_SET_BY_THE_STUDY = {"env", "seed", "device", "verbose", "tensorboard_log", "_init_setup_model"}
_SMALL_BUFFER = 1024


def setting_names(algo: str) -> set[str]:
    arguments = NAMES if is_ours(algo) else inspect.signature(ALGOS[parent_name(algo)]).parameters
    return {*arguments, *own_keywords(algo), *_ZOO_KEYS} - _SET_BY_THE_STUDY


def check_cells(cells: list[Cell]) -> dict[str, int]:
    """The bytes that a run needs once its buffer is full, by cell folder."""
    names = {algo: setting_names(algo) for algo in {cell.algo for cell in cells}}
    for cell in cells:  # first, since building takes longer
        with _blaming(cell):
            for name in cell.settings:
                require_known("setting", name, names[cell.algo])
    buffers: dict[str, int] = {}
    kinds = {}
    for cell in cells:
        # All Atari games have the same screen, and building each of them for each agent would take minutes.
        kind = json.dumps(cell.identity | ({"env": "atari"} if ExperimentManager.is_atari(cell.env) else {}))
        kinds[cell.folder] = kind
        if kind not in buffers:
            with _blaming(cell):
                buffers[kind] = _build(cell)
    process = psutil.Process().memory_info().rss
    return {folder: process + buffers[kind] for folder, kind in kinds.items()}


@contextlib.contextmanager
def _blaming(cell: Cell) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise InputError(f"{cell.agent} on {cell.task}: {one_line(error)}") from error


def _build(cell: Cell) -> int:
    scale = 1.0
    parameters = {} if is_ours(cell.algo) else dict(inspect.signature(ALGOS[parent_name(cell.algo)]).parameters)
    for name in parameters.keys() & cell.settings.keys():  # SB3 checks nothing, and would fail at its first update
        if parameters[name].annotation in (int, float, bool) and isinstance(text := cell.settings[name], str):
            raise InputError(f"{name} must be a number or a flag, not the text {text!a}.")
    if parameter := parameters.get("buffer_size"):
        # SB3 reserves the whole buffer at once, which the machine that only submits jobs may not be able to.
        size = cell.settings.get("buffer_size", parameter.default)
        if type(size) is not int or size < 1:
            raise InputError(f"buffer_size must be a whole number from 1 up, not {size!r}.")
        scale, cell = size / _SMALL_BUFFER, replace(cell, settings=cell.settings | {"buffer_size": _SMALL_BUFFER})
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        # After an error a log would stay open, and Windows cannot remove its folder then.
        builder = RunBuilder(Run(cell, 0, Path(folder)), "cpu", [], logs_episodes=False)
        model = builder.build_model()
        assert model.env is not None
        with contextlib.closing(model.env):
            builder.create_evaluation_envs(1, lambda env: Scorekeeper(env, 1)).close()
            return round(scale * _buffer_bytes(model, model.env))


def _buffer_bytes(model: BaseAlgorithm, env: VecEnv) -> int:
    buffer = getattr(model, "replay_buffer", None) or getattr(model, "rollout_buffer", None)
    if not isinstance(buffer, TimelineReplayBuffer):
        return reserved_bytes(buffer) if buffer else 0
    player = Masked(model, env) if getattr(model, "action_masking", False) else model
    before = env.reset()
    after = env.step(player.predict(before, deterministic=True)[0])[0]  # type: ignore[arg-type]
    return buffer.bytes_when_full(before, after)
