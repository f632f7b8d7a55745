"""Lets the log say how cautious offline learning must be, and when it should stop."""

import copy
import math
from collections.abc import Iterator

import numpy as np
import torch as th
from gymnasium import spaces
from torch import Tensor

from sb3_double.adapters.raw_inputs import parts_of
from sb3_double.learning.batch import Batch
from sb3_double.learning.conservative import offline_weight
from sb3_double.parts.assembly import Parts
from sb3_double.parts.generators import Generators
from sb3_double.parts.offline_run import OfflineRun, is_held_out
from sb3_double.settings.defaults import observation_kind

_BATCH_SIZE, _BATCHES_IN_SURVEY, _BATCHES_IN_CHECK = 256, 8, 32
_SMALLEST_LOG_TO_SPLIT = 400
_HORIZONS_TO_SETTLE = 1.5
_PATIENCE = 3
_STEPS_FOR_UNIT_DECAY, _STRONGEST_DECAY = 6_000, 5


def _same_batches(
    parts: Parts, n_batches: int, gamma: float | None = None
) -> Iterator[tuple[Batch, np.ndarray | None]]:
    """At each call. With a `gamma`, their rows are single steps."""
    replay = copy.copy(parts.replay)
    replay.generators = Generators()
    replay.generators.seed(0)
    return replay.batches(n_batches, _BATCH_SIZE, gamma)


def _log_size(parts: Parts) -> int:
    return parts.replay.buffer.size() * parts.replay.buffer.n_envs


def survey(parts: Parts, is_open: bool) -> OfflineRun:
    run, settings = parts.run, parts.run.settings
    batches = [batch for batch, _ in _same_batches(parts, _BATCHES_IN_SURVEY, gamma=1.0)]
    goes_on = th.cat([batch.discounts.flatten() for batch in batches]).cpu() > 0
    horizon = 1 / max(1 - settings.gamma, 1 - goes_on.float().mean().item(), 0.001)
    # A distance between two grids or pictures says little of how alike they are.
    has_distances = observation_kind(settings) == "vectors" and not settings.memory and goes_on.any()
    share = _share_within_a_step(batches, goes_on, settings.task.observation_space) if has_distances else 0.0
    # Each copy of the target network lets the values look n steps further. Until then, their errors say little.
    settling = round(
        _HORIZONS_TO_SETTLE * math.ceil(horizon / settings.n_steps) * settings.target_update_interval / settings.tau
    )
    can_stop, can_split = is_open or bool(settings.learning_rate_steps), _log_size(parts) >= _SMALLEST_LOG_TO_SPLIT
    return OfflineRun(
        offline_weight(horizon, share * _log_size(parts)),
        # A small log needs a smooth network, but the error that smoothing brings adds up over the horizon.
        min(_STEPS_FOR_UNIT_DECAY / _log_size(parts), _STRONGEST_DECAY) / horizon if can_split else 0.0,
        run.steps_of_all_runs,
        is_open,
        holds_out=can_stop and can_split and 2 * settling < run.remaining_steps,
        first_check=run.step + settling,
    )


def _share_within_a_step(batches: list[Batch], goes_on: Tensor, space: spaces.Space) -> float:
    """Of all states, those that are nearer to a typical one than the next state of its own episode is."""

    def column(field: str, key: str) -> Tensor:
        rows = [getattr(batch, field)[key] if key else getattr(batch, field) for batch in batches]
        return th.cat(rows).reshape(len(goes_on), -1).cpu().double()

    chosen = goes_on.nonzero()[:_BATCH_SIZE, 0]
    distances, steps = th.zeros(len(chosen), len(goes_on)), th.zeros(len(chosen))
    for key, part in parts_of(space).items():
        before, after = column("observations", key), column("next_observations", key)
        if isinstance(part, spaces.Discrete):
            distances += before[chosen] != before.T
            steps += (before != after)[chosen, 0]
        else:
            before, after = ((rows - before.mean(0)) / before.std(0).clamp(min=1e-30) for rows in (before, after))
            distances += th.cdist(before[chosen], before).square()
            steps += (after - before)[chosen].square().sum(1)
    return (distances < 0.999 * steps[:, None] + 1e-9).double().mean(1).median().item()


def check_held_out(parts: Parts) -> None:
    """Call it after each update. Once the held-out rows gain no more, all rows teach, at a rate that soon dies away."""
    run, offline = parts.run, parts.run.offline
    if offline.cooling_steps:
        ramp = run.ramps["rate"]
        ramp.fraction = min(ramp.fraction + 1 / offline.cooling_steps, 1.0)
    n_done, interval = run.step - run.settings.plan.first_step, min(max(_log_size(parts) // 64, 100), 1_000)
    if not offline.holds_out or run.step < offline.first_check or n_done % interval:
        return
    error = _held_out_error(parts)
    offline.n_checks_without_gain = 0 if error < offline.lowest_error else offline.n_checks_without_gain + 1
    offline.lowest_error = min(error, offline.lowest_error)
    if math.isnan(error) or run.remaining_steps <= n_done // 2:
        offline.holds_out = False
    elif offline.n_checks_without_gain == _PATIENCE:
        offline.holds_out, offline.cooling_steps = False, n_done // 2
        if offline.is_open:
            run.last_step = run.step + offline.cooling_steps


@th.no_grad()
def _held_out_error(parts: Parts) -> float:
    """The mean squared error of the values. NaN for one of SB3's buffers, which cannot hold rows out."""
    errors = []
    for batch, slots in _same_batches(parts, _BATCHES_IN_CHECK):
        if slots is None:
            return math.nan
        step = parts.learner.step_for(batch)
        squares = ((step.rewards + step.discounts * step.next_value - step.q_taken) * step.unit).double().square()
        errors.append(squares.cpu()[th.from_numpy(is_held_out(slots, parts.replay.buffer)).expand_as(squares)])
    return th.cat(errors).mean().item()
