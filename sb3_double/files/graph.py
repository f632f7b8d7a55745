"""The greedy policy as one torch module, from raw observations to `action` and `q_values`, fit for export."""

import copy
import itertools
import keyword
import re
import unicodedata
from collections.abc import Iterable
from inspect import Parameter, Signature

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor, nn

from sb3_double.adapters.raw_inputs import parts_of
from sb3_double.learning.dials import dials
from sb3_double.learning.masks import KEY, mask_keys, masks_in
from sb3_double.learning.trees import name_of
from sb3_double.networks.q_network import QNetwork

REFUSAL = "An observation is not finite or is outside its space, or a mask allows no action"


def state_name(space: spaces.Space) -> str:
    """Of the input that takes an agent's memory."""
    return next(name for count in itertools.count() if (name := "state" + "_" * count) not in parts_of(space))


class _Input(nn.Module):
    """One part of a raw observation, as SB3's wrappers pass it on, and whether each of its rows is valid."""

    mean: Tensor
    deviation: Tensor
    lowest: Tensor
    highest: Tensor

    def __init__(self, space: spaces.Space, is_transposed: bool) -> None:
        super().__init__()
        self.is_transposed, self.limit = is_transposed, 0.0
        self.is_discrete = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
        if self.is_discrete:
            sizes, starts = dials(space)
            self.register_buffer("lowest", th.tensor(starts.reshape(space.shape or ())))
            self.register_buffer("highest", th.tensor((starts + sizes - 1).reshape(space.shape or ())))

    def normalize_by(self, tracker: RunningMeanStd, normalizer: VecNormalize) -> None:
        self.register_buffer("mean", th.tensor(tracker.mean))
        self.register_buffer("deviation", th.tensor(np.sqrt(tracker.var + normalizer.epsilon)))
        self.limit = float(normalizer.clip_obs)

    def forward(self, obs: Tensor) -> tuple[Tensor, list[Tensor]]:
        checks = [obs.isfinite()] if obs.is_floating_point() else []
        if self.is_discrete:
            checks.append(is_known := (obs.long() >= self.lowest) & (obs.long() <= self.highest))
            obs = obs.long().where(is_known, self.lowest)  # or the one-hot encoding would fail first, and obscurely
        if self.is_transposed:
            obs = obs.permute(0, 3, 1, 2)
        if self.limit:
            obs = ((obs.double() - self.mean) / self.deviation).float().clamp(-self.limit, self.limit)
        return obs, checks


class Greedy(nn.Module):
    """:param names: of the inputs: the keys of the raw `space`, the mask if it is not among them, and any state"""

    worst: Tensor
    unknown: Tensor

    def __init__(
        self,
        network: QNetwork,
        space: spaces.Space,
        transposed: list[str],
        normalizer: VecNormalize | None,
        names: list[str],
        is_masked: bool,
    ) -> None:
        super().__init__()
        self.network, self.space, self.is_masked = copy.deepcopy(network).cpu().requires_grad_(False), space, is_masked
        parts = network.layout.dials.parts
        self.output_names = [name_of(("action", *part.path)) for part in parts] + ["q_values"]
        self.output_names += ["next_state"] if network.recall else []
        self.dtypes = [th.from_numpy(np.zeros(0, part.space.dtype)).dtype for part in parts]
        self.register_buffer("worst", th.tensor(-th.inf))  # as a tensor, since torch 2.8 cannot write such a number
        self.register_buffer("unknown", th.tensor(th.nan))
        self.parts = {key: _Input(part, key in transposed) for key, part in parts_of(space).items()}
        if normalizer:
            trackers = normalizer.obs_rms if isinstance(normalizer.obs_rms, dict) else {"": normalizer.obs_rms}
            for key, tracker in trackers.items():
                self.parts[key].normalize_by(tracker, normalizer)
        self.inputs = nn.ModuleList(self.parts.values())  # a ModuleDict would refuse many keys

        # Each input is an argument of its own, because a program would read the entries of a dict by their order.
        signature = Signature([Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in identifiers(names)])

        def forward(*arguments: Tensor, **keywords: Tensor) -> dict[str, Tensor]:
            return self._answer(dict(zip(names, signature.bind(*arguments, **keywords).args, strict=True)))

        vars(forward)["__signature__"] = signature
        self.forward = forward

    def _answer(self, raw: dict[str, Tensor]) -> dict[str, Tensor]:
        obs, checks = {}, []
        for key, part in zip(self.parts, self.inputs, strict=True):
            obs[key], own_checks = part(raw[key])
            checks += own_checks
        network, rows = self.network, obs.get("", obs)
        layout, memory = (
            network.layout.on(self.worst.device),
            network.recall and network.recall.memory.on(self.worst.device),
        )
        memories = memory.see(raw[state_name(self.space)], rows) if memory else None
        made, legal = network.run_on(rows, memories), None
        if self.is_masked:
            masks = (masks_in(raw, self.space, layout.space) if mask_keys(self.space) else raw[KEY]).float()
            checks += [masks >= 0, layout.open_dials(masks > 0)]
            legal = layout.legal_outputs(masks > 0)[None]
        values = network.returns.mean(network.readout.acting_outputs(made, legal)).mean(0)
        checks.append(values.isfinite())
        is_valid = th.cat([check.unsqueeze(1).flatten(1) for check in checks], 1).all(1)
        scores = network.readout.scores(made, legal)
        positions = layout.positions_of(layout.best(scores if legal is None else scores.where(legal[0], self.worst)))
        actions = [part.on(positions.device).actions_of(positions) for part in layout.dials.parts]
        answers = [
            _unless_invalid(action.to(dtype), is_valid) for action, dtype in zip(actions, self.dtypes, strict=True)
        ]
        answers.append(layout.as_action_values(values).where(is_valid[:, None], self.unknown))
        if memory and memories is not None:
            answers.append(memory.after(memories, positions, None if made.state is None else th.cat([*made.state], 1)))
        return dict(zip(self.output_names, answers, strict=True))


def _unless_invalid(rows: Tensor, is_valid: Tensor) -> Tensor:
    """An error, since any number could be taken for an action. ONNX has no assertions, but an index past the end."""
    th._assert_async(is_valid.all(), REFUSAL)  # noqa: SLF001  # torch's documented assertion for exported programs
    n_rows = rows.shape[0]
    return rows.index_select(0, th.arange(n_rows) + n_rows * (~is_valid).long())


def identifiers(names: Iterable[str]) -> list[str]:
    """The names of the inputs as Python's arguments."""
    taken: list[str] = []
    for name in names:
        plain = re.sub(r"\W", "_", unicodedata.normalize("NFKC", name or "observation"))
        while not plain.isidentifier() or keyword.iskeyword(plain) or plain in ("self", *taken):
            plain = f"observation_{plain}" if f"_{plain}".isidentifier() else "observation"
        taken.append(plain)
    return taken
